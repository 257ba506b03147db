#include "core/kernels/kernels.h"
#include "core/kernels/parallel.h"
#include "core/kernels/vector_math.h"

#include <atomic>

namespace retrograde {
namespace {

using simd::Vector;

template <class T, class Function, class... Inputs>
void map(T* y, int64_t count, Function function, const Inputs*... inputs) {
    parallelFor(count, kParallelGrain, [=](int64_t begin, int64_t end) {
        simd::transform(y + begin, end - begin, function, (inputs + begin)...);
    });
}

template <class T>
void unary(RgUnary function, const T* x, T* y, int64_t count) {
    using V = Vector<T>;
    const auto apply = [&](auto lanes) { map(y, count, lanes, x); };
    switch (function) {
    case RG_EXP:
        return apply([](V v) { return simd::exp<T>(v); });
    case RG_LOG:
        return apply([](V v) { return simd::log<T>(v); });
    case RG_TANH:
        return apply([](V v) { return simd::tanh<T>(v); });
    case RG_SIGMOID:
        return apply([](V v) { return simd::sigmoid<T>(v); });
    case RG_SQRT:
        return apply([](V v) { return simd::sqrt<T>(v); });
    case RG_RSQRT:
        return apply([](V v) { return T{1} / simd::sqrt<T>(v); });
    case RG_ERF:
        return apply([](V v) { return simd::erf<T>(v); });
    case RG_SIN:
        return apply([](V v) { return simd::sin<T>(v); });
    case RG_COS:
        return apply([](V v) { return simd::cos<T>(v); });
    case RG_RELU:
        return apply([](V v) { return v < 0 ? V{} : v; });
    }
}

template <class T>
void binary(RgBinary function, const T* a, int aStep, const T* b, int bStep, T* y, int64_t count) {
    using V = Vector<T>;
    if (count == 0) {
        return;
    }
    const auto apply = [&](auto lanes) {
        const V left = simd::broadcast(*a);
        const V right = simd::broadcast(*b);
        if (aStep && bStep) {
            map(y, count, lanes, a, b);
        } else if (aStep) {
            map(y, count, [=](V v) { return lanes(v, right); }, a);
        } else if (bStep) {
            map(y, count, [=](V v) { return lanes(left, v); }, b);
        } else {
            std::fill_n(y, count, lanes(left, right)[0]);
        }
    };
    switch (function) {
    case RG_ADD:
        return apply([](V u, V v) { return u + v; });
    case RG_SUB:
        return apply([](V u, V v) { return u - v; });
    case RG_MUL:
        return apply([](V u, V v) { return u * v; });
    case RG_DIV:
        return apply([](V u, V v) { return u / v; });
    case RG_PASS_IF_POSITIVE:
        return apply([](V u, V v) { return v <= 0 ? V{} : u; });
    }
}

template <class T>
int classify(const T* x, int64_t count) {
    int found = 0;
    for (int64_t at = 0; at < count; ++at) {
        found |= (std::isnan(x[at]) ? RG_HAS_NAN : 0) | (std::isinf(x[at]) ? RG_HAS_INF : 0);
    }
    return found;
}

template <class T>
int scan(const T* x, int64_t count) {
    constexpr int64_t kLanes = simd::kLanes<T>;
    constexpr int64_t kBlock = 8 * kLanes;
    int found = 0;
    int64_t at = 0;
    for (; at + kBlock <= count; at += kBlock) {
        // Zero times a finite number is zero, and NaN otherwise.
        Vector<T> probe{};
        for (int64_t offset = 0; offset < kBlock; offset += kLanes) {
            probe += simd::load(x + at + offset) * T{0};
        }
        if (!simd::allWithin<T>(probe, 0, 0)) {
            found |= classify(x + at, kBlock);
        }
    }
    return found | classify(x + at, count - at);
}

template <class T>
int nonFinite(const T* x, int64_t count) {
    if (count < 8 * kParallelGrain) {
        return scan(x, count);
    }
    std::atomic<int> found{0};
    parallelFor(count, 4 * kParallelGrain, [&](int64_t begin, int64_t end) { found |= scan(x + begin, end - begin); });
    return found;
}

} // namespace
} // namespace retrograde

void rg_unary_f32(RgUnary function, const float* x, float* y, int64_t count) {
    retrograde::unary(function, x, y, count);
}

void rg_unary_f64(RgUnary function, const double* x, double* y, int64_t count) {
    retrograde::unary(function, x, y, count);
}

void rg_binary_f32(RgBinary function, const float* a, int aStep, const float* b, int bStep, float* y, int64_t count) {
    retrograde::binary(function, a, aStep, b, bStep, y, count);
}

void rg_binary_f64(RgBinary function, const double* a, int aStep, const double* b, int bStep, double* y,
                   int64_t count) {
    retrograde::binary(function, a, aStep, b, bStep, y, count);
}

double rg_sum_f32(const float* x, int64_t count) {
    return retrograde::simd::sum<float>(count, [](auto v) { return v; }, x);
}

double rg_sum_f64(const double* x, int64_t count) {
    return retrograde::simd::sum<double>(count, [](auto v) { return v; }, x);
}

int rg_non_finite_f32(const float* x, int64_t count) {
    return retrograde::nonFinite(x, count);
}

int rg_non_finite_f64(const double* x, int64_t count) {
    return retrograde::nonFinite(x, count);
}
