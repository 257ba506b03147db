#pragma once

// Decompositions of one real matrix, and the Fourier transform of one sequence, in double precision.

#include <complex>
#include <cstdint>
#include <vector>

namespace retrograde::decompositions {

/// Row by row.
struct Matrix {
    std::int64_t rows = 0;
    std::int64_t columns = 0;
    std::vector<double> values;
};

struct Lu {
    /// Both factors, without the ones of the lower.
    Matrix factors;
    double sign = 1;
    double logAbsDeterminant = 0;
    /// The position of the first pivot that is zero, from 1. 0 if there is none.
    std::int64_t zeroPivot = 0;
};
Lu lu(const Matrix& a);
/// A singular matrix gives infinities or NaN.
Matrix solve(const Matrix& a, const Matrix& b);
Matrix solveTriangular(const Matrix& a, const Matrix& b, bool upper, bool hasUnitDiagonal);

/// Reads the lower triangle. `failure` becomes the order of the first leading minor that is not positive, or 0.
Matrix cholesky(const Matrix& a, std::int64_t& failure);

/// Q and R.
std::vector<Matrix> qr(const Matrix& a, bool complete);
/// U, the falling singular values as a row, and the transpose of V.
std::vector<Matrix> svd(const Matrix& a, bool complete);
/// Reads the lower triangle. The rising eigenvalues as a row, and the eigenvectors as columns.
std::vector<Matrix> eigh(const Matrix& a);
Matrix exponential(const Matrix& a);

/// Transforms each stretch of `length` values. It is not scaled, in either direction.
void fourier(std::vector<std::complex<double>>& values, std::size_t length, bool inverse);

} // namespace retrograde::decompositions
