#pragma once

// What the ops on batches of matrices share.

#include "core/decompositions/decompositions.h"
#include "core/ops/support/definition.h"

namespace retrograde::ops::linalg {

using decompositions::Matrix;
using Matrices = std::vector<Matrix>;

/// Checks that an argument is a batch of real matrices, and gives its sizes without the last two.
Shape batchOf(const Arguments& op, const Layout& layout, bool mustBeSquare);

/// One result of an op on each matrix of a batch.
struct BatchResult {
    /// Those that follow the batch's. Two make a matrix, which is laid out by columns, as under PyTorch.
    Shape sizes;
    DType dtype = DType::Float32;
};

/// Declares the results. If there are values, `compute` gets one matrix of each input, broadcast to the batch.
void outputForEach(OpCall& op, const Shape& batch, const std::vector<Array>& inputs,
                   const std::vector<BatchResult>& results, const std::function<Matrices(const Matrices&)>& compute);

Matrix transposed(const Matrix& matrix);
Matrix single(double value);

Tensor mT(const Tensor& a);
Tensor matmul(const Tensor& a, const Tensor& b);
Tensor solveTriangular(const Tensor& a, const Tensor& b, bool upper, bool left, bool hasUnitDiagonal = false);

} // namespace retrograde::ops::linalg
