#include "core/ops/linalg/matrices.h"

#include <algorithm>

namespace retrograde::ops::linalg {

Shape batchOf(const Arguments& op, const Layout& layout, bool mustBeSquare) {
    if (isComplex(layout.dtype)) {
        throw Unsupported(op.schema().name + " of a complex matrix");
    }
    if (layout.dtype != DType::Float32 && layout.dtype != DType::Float64) {
        refuse("{} needs float32 or float64, but got {}", op.schema().name, dtypeName(layout.dtype));
    }
    if (layout.dim() < 2 || (mustBeSquare && layout.size(-1) != layout.size(-2))) {
        refuse("{} needs {}matrices, but got shape {}", op.schema().name, mustBeSquare ? "square " : "",
               shapeText(layout.sizes));
    }
    return {layout.sizes.begin(), layout.sizes.end() - 2};
}

void outputForEach(OpCall& op, const Shape& batch, const std::vector<Array>& inputs,
                   const std::vector<BatchResult>& results, const std::function<Matrices(const Matrices&)>& compute) {
    const auto whole = [&](const Shape& own) {
        Shape sizes = batch;
        sizes.insert(sizes.end(), own.begin(), own.end());
        return sizes;
    };
    std::vector<Array> outputs;
    for (const BatchResult& result : results) {
        Layout layout = Layout::contiguous(whole(result.sizes), result.dtype);
        if (result.sizes.size() == 2) {
            layout.strides[layout.strides.size() - 2] = 1;
            layout.strides.back() = std::max<std::int64_t>(result.sizes[0], 1);
        }
        outputs.push_back(op.output(layout));
    }
    if (!op.hasValues() || std::ranges::all_of(outputs, [](const Array& output) { return output.numel() == 0; })) {
        return;
    }
    std::vector<Array> given;
    given.reserve(inputs.size());
    for (const Array& input : inputs) {
        given.push_back(input.viewed(input.expanded(whole({input.size(-2), input.size(-1)}))).packed(DType::Float64));
    }
    std::vector<std::vector<double>> made(results.size());
    for (std::int64_t index = 0; index < numel(batch); ++index) {
        Matrices matrices;
        for (const Array& input : given) {
            const std::int64_t count = input.size(-2) * input.size(-1);
            const double* first = input.data<double>() + index * count;
            matrices.push_back({input.size(-2), input.size(-1), {first, first + count}});
        }
        const Matrices computed = compute(matrices);
        for (std::size_t i = 0; i < made.size(); ++i) {
            made[i].insert(made[i].end(), computed[i].values.begin(), computed[i].values.end());
        }
    }
    for (std::size_t i = 0; i < made.size(); ++i) {
        if (outputs[i].numel() > 0) {
            copyInto(outputs[i], Array::fromDoubles(outputs[i].sizes, DType::Float64, made[i]));
        }
    }
}

Matrix transposed(const Matrix& matrix) {
    Matrix result{matrix.columns, matrix.rows, matrix.values};
    for (std::int64_t i = 0; i < std::ssize(matrix.values); ++i) {
        result.values[i % matrix.columns * matrix.rows + i / matrix.columns] = matrix.values[i];
    }
    return result;
}

Matrix single(double value) {
    return {1, 1, {value}};
}

Tensor mT(const Tensor& a) {
    return aten("transpose.int", a, -2, -1);
}

Tensor matmul(const Tensor& a, const Tensor& b) {
    return aten("matmul", a, b);
}

Tensor solveTriangular(const Tensor& a, const Tensor& b, bool upper, bool left, bool hasUnitDiagonal) {
    return aten("linalg_solve_triangular", a, b, upper, left, hasUnitDiagonal);
}

} // namespace retrograde::ops::linalg
