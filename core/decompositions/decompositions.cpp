#include "core/decompositions/decompositions.h"

#include <Eigen/Dense>
#include <unsupported/Eigen/FFT>
#include <unsupported/Eigen/MatrixFunctions>

namespace retrograde::decompositions {
namespace {

using Dense = Eigen::MatrixXd;
using RowMajor = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

Dense toDense(const Matrix& matrix) {
    return Eigen::Map<const RowMajor>(matrix.values.data(), matrix.rows, matrix.columns);
}

Matrix fromDense(const Dense& dense) {
    Matrix matrix{dense.rows(), dense.cols(), std::vector<double>(dense.size())};
    Eigen::Map<RowMajor>(matrix.values.data(), matrix.rows, matrix.columns) = dense;
    return matrix;
}

Matrix unknown(std::int64_t rows, std::int64_t columns) {
    return {rows, columns, std::vector<double>(rows * columns, NAN)};
}

} // namespace

Lu lu(const Matrix& a) {
    if (a.values.empty()) {
        return {a};
    }
    const Eigen::PartialPivLU<Dense> factored(toDense(a));
    Lu result{fromDense(factored.matrixLU()), static_cast<double>(factored.permutationP().determinant())};
    for (std::int64_t i = 0; i < a.rows; ++i) {
        const double pivot = factored.matrixLU()(i, i);
        result.sign *= pivot == 0 ? 0 : std::copysign(1, pivot);
        result.logAbsDeterminant += std::log(std::abs(pivot));
        result.zeroPivot = result.zeroPivot == 0 && pivot == 0 ? i + 1 : result.zeroPivot;
    }
    return result;
}

Matrix solve(const Matrix& a, const Matrix& b) {
    return b.values.empty() ? b : fromDense(Eigen::PartialPivLU<Dense>(toDense(a)).solve(toDense(b)));
}

Matrix solveTriangular(const Matrix& a, const Matrix& b, bool upper, bool hasUnitDiagonal) {
    if (b.values.empty()) {
        return b;
    }
    Dense triangle = toDense(a);
    if (hasUnitDiagonal) {
        triangle.diagonal().setOnes();
    }
    Dense solution = toDense(b);
    if (upper) {
        triangle.triangularView<Eigen::Upper>().solveInPlace(solution);
    } else {
        triangle.triangularView<Eigen::Lower>().solveInPlace(solution);
    }
    return fromDense(solution);
}

Matrix cholesky(const Matrix& a, std::int64_t& failure) {
    const Dense whole = toDense(a);
    const auto factor = [&](std::int64_t order, Dense& lower) {
        const Eigen::LLT<Dense> factored(Dense(whole.topLeftCorner(order, order)));
        lower = factored.matrixL();
        return factored.info() == Eigen::Success && !lower.hasNaN();
    };
    Dense lower;
    failure = 0;
    if (a.values.empty() || factor(a.rows, lower)) {
        return fromDense(lower);
    }
    failure = a.rows;
    for (std::int64_t good = 0; failure - good > 1;) {
        const std::int64_t middle = (good + failure) / 2;
        (factor(middle, lower) ? good : failure) = middle;
    }
    return fromDense(whole.triangularView<Eigen::Lower>());
}

std::vector<Matrix> qr(const Matrix& a, bool complete) {
    const std::int64_t kept = complete ? a.rows : std::min(a.rows, a.columns);
    Dense q = Dense::Identity(a.rows, kept);
    if (a.values.empty()) {
        return {fromDense(q), unknown(kept, a.columns)};
    }
    const Eigen::HouseholderQR<Dense> factored(toDense(a));
    q.applyOnTheLeft(factored.householderQ());
    return {fromDense(q), fromDense(Dense(factored.matrixQR().topRows(kept)).triangularView<Eigen::Upper>())};
}

std::vector<Matrix> svd(const Matrix& a, bool complete) {
    const std::int64_t rank = std::min(a.rows, a.columns);
    const std::int64_t left = complete ? a.rows : rank;
    const std::int64_t right = complete ? a.columns : rank;
    const Dense dense = toDense(a);
    if (a.values.empty()) {
        return {fromDense(Dense::Identity(a.rows, left)), unknown(1, 0), fromDense(Dense::Identity(right, a.columns))};
    }
    if (!dense.allFinite()) {
        return {unknown(a.rows, left), unknown(1, rank), unknown(right, a.columns)};
    }
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations" // Eigen 5 would have the options as template arguments.
    const Eigen::BDCSVD<Dense> factored(dense, complete ? Eigen::ComputeFullU | Eigen::ComputeFullV
                                                        : Eigen::ComputeThinU | Eigen::ComputeThinV);
#pragma GCC diagnostic pop
    return {fromDense(factored.matrixU()), fromDense(factored.singularValues().transpose()),
            fromDense(factored.matrixV().transpose())};
}

std::vector<Matrix> eigh(const Matrix& a) {
    const Dense lower = toDense(a).triangularView<Eigen::Lower>();
    if (a.values.empty() || !lower.allFinite()) {
        return {unknown(1, a.rows), unknown(a.rows, a.rows)};
    }
    const Eigen::SelfAdjointEigenSolver<Dense> factored(lower);
    return {fromDense(factored.eigenvalues().transpose()), fromDense(factored.eigenvectors())};
}

Matrix exponential(const Matrix& a) {
    const Dense dense = toDense(a);
    return a.values.empty() || !std::isfinite(dense.cwiseAbs().sum()) ? unknown(a.rows, a.rows)
                                                                      : fromDense(dense.exp());
}

void fourier(std::vector<std::complex<double>>& values, std::size_t length, bool inverse) {
    Eigen::FFT<double> transform({}, Eigen::FFT<double>::Unscaled);
    std::vector<std::complex<double>> result(length);
    for (std::size_t start = 0; length > 1 && start < values.size(); start += length) {
        if (inverse) {
            transform.inv(result.data(), &values[start], static_cast<Eigen::Index>(length));
        } else {
            transform.fwd(result.data(), &values[start], static_cast<Eigen::Index>(length));
        }
        std::ranges::copy(result, &values[start]);
    }
}

} // namespace retrograde::decompositions
