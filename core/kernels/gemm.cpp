#include "core/kernels/kernels.h"
#include "core/kernels/parallel.h"

#include <Eigen/Core>
#include <vector>

namespace retrograde {
namespace {

/// Below this many multiplications, packing costs more than it saves.
constexpr int64_t kSmallProduct = 512;
/// Multiplications that pay for waking a thread.
constexpr int64_t kProductGrain = 1 << 21;
/// Threads split the result at multiples of this, which every register tile divides.
constexpr int64_t kPanel = 48;

template <class T>
using Buffer = std::vector<T, Eigen::aligned_allocator<T>>;

template <class T>
struct Matrix {
    T* data;
    int64_t rows;
    int64_t columns;
    RgStrides strides;

    T& at(int64_t row, int64_t column) const { return data[row * strides.row + column * strides.column]; }
    bool isColumnMajor() const { return strides.row == 1 || rows == 1; }
    bool isRowMajor() const { return strides.column == 1 || columns == 1; }
    Matrix transposed() const { return {data, columns, rows, {strides.column, strides.row}}; }
    Matrix rowRange(int64_t begin, int64_t end) const { return {&at(begin, 0), end - begin, columns, strides}; }
    Matrix columnRange(int64_t begin, int64_t end) const { return {&at(0, begin), rows, end - begin, strides}; }
};

/// Eigen's block sizes, with packing buffers that outlive the call: fresh ones would be page-faulted in each time.
template <class T>
class Blocking : public Eigen::internal::level3_blocking<T, T> {
public:
    Blocking(Eigen::Index m, Eigen::Index n, Eigen::Index k) {
        thread_local Buffer<T> packedA;
        thread_local Buffer<T> packedB;
        Eigen::internal::computeProductBlockingSizes<T, T, 1>(k, m, n, Eigen::Index{1});
        packedA.resize(std::max<size_t>(packedA.size(), m * k));
        packedB.resize(std::max<size_t>(packedB.size(), k * n));
        this->m_mc = m;
        this->m_nc = n;
        this->m_kc = k;
        this->m_blockA = packedA.data();
        this->m_blockB = packedB.data();
    }
};

template <class T, int AOrder, int BOrder>
void addProduct(T alpha, Matrix<const T> a, Matrix<const T> b, Matrix<T> c) {
    using Product = Eigen::internal::general_matrix_matrix_product<Eigen::Index, T, AOrder, false, T, BOrder, false,
                                                                   Eigen::ColMajor, 1>;
    Blocking<T> blocking(c.rows, c.columns, a.columns);
    Product::run(c.rows, c.columns, a.columns, a.data, AOrder == Eigen::ColMajor ? a.strides.column : a.strides.row,
                 b.data, BOrder == Eigen::ColMajor ? b.strides.column : b.strides.row, c.data, 1, c.strides.column,
                 alpha, blocking);
}

template <class T>
void scale(Matrix<T> c, T beta) {
    if (beta == 1) {
        return;
    }
    for (int64_t column = 0; column < c.columns; ++column) {
        Eigen::Map<Eigen::Array<T, Eigen::Dynamic, 1>> values(&c.at(0, column), c.rows);
        if (beta == 0) {
            values.setZero();
        } else {
            values *= beta;
        }
    }
}

/// `c` is column-major, and each of `a` and `b` has a unit stride.
template <class T>
void multiplyPacked(T alpha, Matrix<const T> a, Matrix<const T> b, T beta, Matrix<T> c) {
    constexpr int kRow = Eigen::RowMajor;
    constexpr int kColumn = Eigen::ColMajor;
    const auto add = a.isColumnMajor()
                         ? (b.isColumnMajor() ? addProduct<T, kColumn, kColumn> : addProduct<T, kColumn, kRow>)
                         : (b.isColumnMajor() ? addProduct<T, kRow, kColumn> : addProduct<T, kRow, kRow>);
    scale(c, beta);
    add(alpha, a, b, c);
}

template <class T>
void multiplySmall(T alpha, Matrix<const T> a, Matrix<const T> b, T beta, Matrix<T> c) {
    for (int64_t row = 0; row < c.rows; ++row) {
        for (int64_t column = 0; column < c.columns; ++column) {
            T sum = 0;
            for (int64_t inner = 0; inner < a.columns; ++inner) {
                sum += a.at(row, inner) * b.at(inner, column);
            }
            c.at(row, column) = beta == 0 ? alpha * sum : alpha * sum + beta * c.at(row, column);
        }
    }
}

template <class From, class T>
void copy(Matrix<From> from, Matrix<T> to) {
    for (int64_t column = 0; column < to.columns; ++column) {
        for (int64_t row = 0; row < to.rows; ++row) {
            to.at(row, column) = from.at(row, column);
        }
    }
}

template <class Element, class T>
Matrix<Element> columnMajorCopy(Matrix<Element> matrix, Buffer<T>& buffer) {
    buffer.resize(matrix.rows * matrix.columns);
    copy(matrix, Matrix<T>{buffer.data(), matrix.rows, matrix.columns, {1, matrix.rows}});
    return {buffer.data(), matrix.rows, matrix.columns, {1, matrix.rows}};
}

template <class T>
Matrix<const T> withUnitStride(Matrix<const T> matrix, Buffer<T>& buffer) {
    return matrix.isColumnMajor() || matrix.isRowMajor() ? matrix : columnMajorCopy(matrix, buffer);
}

template <class T>
void multiplyInParallel(T alpha, Matrix<const T> a, Matrix<const T> b, T beta, Matrix<T> c) {
    const bool byRows = c.rows > c.columns;
    const int64_t extent = byRows ? c.rows : c.columns;
    const int64_t panelCost = kPanel * (byRows ? c.columns : c.rows) * a.columns;
    parallelFor((extent + kPanel - 1) / kPanel, 1 + kProductGrain / panelCost, [&](int64_t first, int64_t last) {
        const int64_t begin = first * kPanel;
        const int64_t end = std::min(last * kPanel, extent);
        if (byRows) {
            multiplyPacked(alpha, a.rowRange(begin, end), b, beta, c.rowRange(begin, end));
        } else {
            multiplyPacked(alpha, a, b.columnRange(begin, end), beta, c.columnRange(begin, end));
        }
    });
}

template <class T>
void multiply(T alpha, Matrix<const T> a, Matrix<const T> b, T beta, Matrix<T> c) {
    if (c.rows * c.columns * a.columns <= kSmallProduct) {
        multiplySmall(alpha, a, b, beta, c);
        return;
    }
    if (c.isRowMajor() && (!c.isColumnMajor() || c.columns > c.rows)) {
        const Matrix<const T> left = b.transposed();
        b = a.transposed();
        a = left;
        c = c.transposed();
    }
    Buffer<T> aCopy;
    Buffer<T> bCopy;
    Buffer<T> cCopy;
    const Matrix<T> result = c.isColumnMajor() ? c : columnMajorCopy(c, cCopy);
    multiplyInParallel(alpha, withUnitStride(a, aCopy), withUnitStride(b, bCopy), beta, result);
    if (result.data != c.data) {
        copy(result, c);
    }
}

} // namespace
} // namespace retrograde

void rg_gemm_f32(int64_t m, int64_t n, int64_t k, float alpha, const float* a, RgStrides aStrides, const float* b,
                 RgStrides bStrides, float beta, float* c, RgStrides cStrides) {
    retrograde::multiply<float>(alpha, {a, m, k, aStrides}, {b, k, n, bStrides}, beta, {c, m, n, cStrides});
}

void rg_gemm_f64(int64_t m, int64_t n, int64_t k, double alpha, const double* a, RgStrides aStrides, const double* b,
                 RgStrides bStrides, double beta, double* c, RgStrides cStrides) {
    retrograde::multiply<double>(alpha, {a, m, k, aStrides}, {b, k, n, bStrides}, beta, {c, m, n, cStrides});
}
