#include "core/kernels/parallel.h"
#include "core/kernels/typed.h"
#include "core/kernels/vector_math.h"

#include <numbers>

namespace retrograde {
namespace {

using simd::Vector;

/// Calls visit(row, offset of its first element).
template <class Visit>
void forEachRow(int64_t rows, int64_t columns, Visit visit) {
    parallelFor(rows, grainFor(2 * columns), [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row) {
            visit(row, row * columns);
        }
    });
}

template <class T>
double total(const T* x, int64_t count) {
    return simd::sum<T>(count, [](Vector<T> v) { return v; }, x);
}

/// NaN if any element is.
template <class T>
T maximum(const T* x, int64_t count) {
    const Eigen::Map<const Eigen::Array<T, Eigen::Dynamic, 1>> values(x, count);
    return count > 0 ? values.template maxCoeff<Eigen::PropagateNaN>() : -std::numeric_limits<T>::infinity();
}

/// Returns the logarithm of the sum of exponentials.
template <class T>
T softmaxRow(RgSoftmax kind, const T* x, T* y, int64_t count) {
    using V = Vector<T>;
    const T top = maximum(x, count);
    if (kind == RG_SAFE_SOFTMAX && top == -std::numeric_limits<T>::infinity()) {
        std::fill_n(y, count, T{0});
        return 0;
    }
    const auto exponential = [top](V v) { return simd::exp<T>(v - top); };
    if (kind == RG_LOG_SOFTMAX) {
        const T logSum = std::log(static_cast<T>(simd::sum<T>(count, exponential, x)));
        simd::transform(y, count, [=](V v) { return v - top - logSum; }, x);
        return top + logSum;
    }
    simd::transform(y, count, exponential, x);
    const T sum = static_cast<T>(total(y, count));
    simd::transform(y, count, [scale = 1 / sum](V v) { return v * scale; }, y);
    return top + std::log(sum);
}

template <class T>
void softmax(RgSoftmax kind, const T* x, T* y, T* logSumExp, int64_t rows, int64_t columns) {
    forEachRow(rows, columns, [=](int64_t row, int64_t at) {
        const T value = softmaxRow(kind, x + at, y + at, columns);
        if (logSumExp) {
            logSumExp[row] = value;
        }
    });
}

template <class T>
void softmaxGrad(RgSoftmax kind, const T* gradY, const T* y, T* gradX, int64_t rows, int64_t columns) {
    using V = Vector<T>;
    forEachRow(rows, columns, [=](int64_t, int64_t at) {
        if (kind == RG_LOG_SOFTMAX) {
            const T sum = static_cast<T>(total(gradY + at, columns));
            const auto grad = [sum](V g, V v) { return g - simd::exp<T>(v) * sum; };
            simd::transform(gradX + at, columns, grad, gradY + at, y + at);
        } else {
            const T dot = static_cast<T>(simd::sum<T>(columns, [](V g, V v) { return g * v; }, gradY + at, y + at));
            simd::transform(gradX + at, columns, [dot](V g, V v) { return (g - dot) * v; }, gradY + at, y + at);
        }
    });
}

template <class T>
struct Gelu {
    using V = Vector<T>;
    static constexpr T kHalf = 0.5;
    static constexpr T kCubic = 0.044715;
    static constexpr T kSqrtHalf = std::numbers::sqrt2 / 2;
    static constexpr T kSqrtTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;

    static V exact(V x) { return x * kHalf * (T{1} + simd::erf<T>(x * kSqrtHalf)); }
    static V tanhOf(V x) { return simd::tanh<T>(kSqrtTwoOverPi * (x + kCubic * (x * x * x))); }
    static V approximate(V x) { return kHalf * x * (T{1} + tanhOf(x)); }

    static V exactSlope(V x) {
        const V density = kSqrtTwoOverPi * kHalf * simd::exp<T>(x * x * -kHalf);
        return kHalf * (T{1} + simd::erf<T>(x * kSqrtHalf)) + x * density;
    }

    static V approximateSlope(V x) {
        const V tanh = tanhOf(x);
        const V innerSlope = kSqrtTwoOverPi * (T{1} + 3 * kCubic * (x * x));
        return kHalf * (T{1} + tanh) + kHalf * x * (T{1} - tanh * tanh) * innerSlope;
    }
};

template <class T>
void gelu(int approximate, const T* x, T* y, int64_t count) {
    const auto value = [=](Vector<T> v) { return approximate ? Gelu<T>::approximate(v) : Gelu<T>::exact(v); };
    parallelFor(count, kParallelGrain,
                [=](int64_t begin, int64_t end) { simd::transform(y + begin, end - begin, value, x + begin); });
}

template <class T>
void geluGrad(int approximate, const T* gradY, const T* x, T* gradX, int64_t count) {
    const auto grad = [=](Vector<T> g, Vector<T> v) {
        return g * (approximate ? Gelu<T>::approximateSlope(v) : Gelu<T>::exactSlope(v));
    };
    parallelFor(count, kParallelGrain, [=](int64_t begin, int64_t end) {
        simd::transform(gradX + begin, end - begin, grad, gradY + begin, x + begin);
    });
}

template <class T>
double squaredDeviation(const T* x, T mean, int64_t count) {
    return simd::sum<T>(count, [mean](Vector<T> v) { return (v - mean) * (v - mean); }, x);
}

template <class T>
double centeredDot(const T* grad, const T* x, T mean, int64_t count) {
    return simd::sum<T>(count, [mean](Vector<T> g, Vector<T> v) { return g * (v - mean); }, grad, x);
}

template <class T>
void normalize(const T* x, T mean, T scale, T shift, T* y, int64_t count) {
    simd::transform(y, count, [=](Vector<T> v) { return (v - mean) * scale + shift; }, x);
}

template <class T>
void normalizeGrad(const T* grad, T gradScale, const T* x, T mean, T scale, T shift, T* y, int64_t count) {
    const auto combine = [=](Vector<T> g, Vector<T> v) { return g * gradScale + (v - mean) * scale + shift; };
    simd::transform(y, count, combine, grad, x);
}

template <class T>
void layerNorm(const T* x, const T* weight, const T* bias, double eps, T* y, T* means, T* rstds, int64_t rows,
               int64_t columns) {
    using V = Vector<T>;
    forEachRow(rows, columns, [=](int64_t row, int64_t at) {
        const T mean = means[row] = static_cast<T>(total(x + at, columns) / columns);
        const T rstd = rstds[row] =
            static_cast<T>(1 / std::sqrt(squaredDeviation(x + at, mean, columns) / columns + eps));
        const auto affine = [=](V v, V w, V b) { return (v - mean) * rstd * w + b; };
        simd::transform(y + at, columns, affine, x + at, weight, bias);
    });
}

template <class T>
void layerNormGradInput(const T* gradY, const T* x, T mean, T rstd, const T* weight, T* gradX, int64_t count) {
    simd::transform(gradX, count, [](Vector<T> g, Vector<T> w) { return g * w; }, gradY, weight);
    const double scale = -centeredDot(gradX, x, mean, count) * rstd * rstd * rstd / count;
    const double shift = -total(gradX, count) * rstd / count;
    normalizeGrad<T>(gradX, rstd, x, mean, scale, shift, gradX, count);
}

template <class T>
void layerNormGrad(const T* gradY, const T* x, const T* means, const T* rstds, const T* weight, T* gradX, T* gradWeight,
                   T* gradBias, int64_t rows, int64_t columns) {
    using V = Vector<T>;
    if (gradX) {
        forEachRow(rows, columns, [=](int64_t row, int64_t at) {
            layerNormGradInput(gradY + at, x + at, means[row], rstds[row], weight, gradX + at, columns);
        });
    }
    if (gradWeight) {
        std::fill_n(gradWeight, columns, T{0});
        for (int64_t row = 0; row < rows; ++row) {
            const auto add = [mean = means[row], rstd = rstds[row]](V sum, V g, V v) {
                return sum + g * (v - mean) * rstd;
            };
            simd::transform(gradWeight, columns, add, gradWeight, gradY + row * columns, x + row * columns);
        }
    }
    if (gradBias) {
        std::fill_n(gradBias, columns, T{0});
        for (int64_t row = 0; row < rows; ++row) {
            simd::transform(gradBias, columns, [](V sum, V g) { return sum + g; }, gradBias, gradY + row * columns);
        }
    }
}

} // namespace
} // namespace retrograde

using namespace retrograde;

void rg_softmax(RgType type, RgSoftmax kind, const void* x, void* y, void* logSumExp, int64_t rows, int64_t columns) {
    callTyped<softmax<float>, softmax<double>>(type, kind, x, y, logSumExp, rows, columns);
}

void rg_softmax_grad(RgType type, RgSoftmax kind, const void* gradY, const void* y, void* gradX, int64_t rows,
                     int64_t columns) {
    callTyped<softmaxGrad<float>, softmaxGrad<double>>(type, kind, gradY, y, gradX, rows, columns);
}

void rg_gelu(RgType type, int approximate, const void* x, void* y, int64_t count) {
    callTyped<gelu<float>, gelu<double>>(type, approximate, x, y, count);
}

void rg_gelu_grad(RgType type, int approximate, const void* gradY, const void* x, void* gradX, int64_t count) {
    callTyped<geluGrad<float>, geluGrad<double>>(type, approximate, gradY, x, gradX, count);
}

void rg_layer_norm(RgType type, const void* x, const void* weight, const void* bias, double eps, void* y, void* mean,
                   void* rstd, int64_t rows, int64_t columns) {
    callTyped<layerNorm<float>, layerNorm<double>>(type, x, weight, bias, eps, y, mean, rstd, rows, columns);
}

void rg_layer_norm_grad(RgType type, const void* gradY, const void* x, const void* mean, const void* rstd,
                        const void* weight, void* gradX, void* gradWeight, void* gradBias, int64_t rows,
                        int64_t columns) {
    callTyped<layerNormGrad<float>, layerNormGrad<double>>(type, gradY, x, mean, rstd, weight, gradX, gradWeight,
                                                           gradBias, rows, columns);
}

double rg_squared_deviation(RgType type, const void* x, double mean, int64_t count) {
    return callTyped<squaredDeviation<float>, squaredDeviation<double>>(type, x, mean, count);
}

double rg_centered_dot(RgType type, const void* grad, const void* x, double mean, int64_t count) {
    return callTyped<centeredDot<float>, centeredDot<double>>(type, grad, x, mean, count);
}

void rg_normalize(RgType type, const void* x, double mean, double scale, double shift, void* y, int64_t count) {
    callTyped<normalize<float>, normalize<double>>(type, x, mean, scale, shift, y, count);
}

void rg_normalize_grad(RgType type, const void* grad, double gradScale, const void* x, double mean, double scale,
                       double shift, void* y, int64_t count) {
    callTyped<normalizeGrad<float>, normalizeGrad<double>>(type, grad, gradScale, x, mean, scale, shift, y, count);
}
