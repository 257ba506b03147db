// Private to the kernels: elementary functions on one SIMD register.
//
// Note [Special values]
// Eigen's vector functions are wrong outside their ordinary range: sqrt(inf) is NaN, exp(-inf) is not 0, and
// denormals are flushed. So each function here states the range in which Eigen is trusted, and the lanes outside it,
// NaN included, are redone with the C library. Array tails are padded to a whole register, so that a result never
// depends on its position.
#pragma once

#include <Eigen/Core>
#include <cmath>
#include <cstring>
#include <limits>
#include <unsupported/Eigen/SpecialFunctions>

namespace retrograde::simd {

template <class T>
constexpr int64_t kLanes = Eigen::internal::packet_traits<T>::size;

/// One register of T. Arithmetic, comparisons and ?: work lane by lane.
template <class T>
using Vector = typename Eigen::internal::packet_traits<T>::type;

template <class T>
constexpr bool kIsFloat = std::is_same_v<T, float>;

template <class T>
Vector<T> broadcast(T value) {
    return Eigen::internal::pset1<Vector<T>>(value);
}

template <class T>
Vector<T> load(const T* from) {
    return Eigen::internal::ploadu<Vector<T>>(from);
}

/// Loads fewer elements than a register holds.
template <class T>
Vector<T> loadSome(const T* from, int64_t count, T padding) {
    Vector<T> result = broadcast(padding);
    for (int64_t lane = 0; lane < count; ++lane) {
        result[lane] = from[lane];
    }
    return result;
}

template <class T>
void store(T* to, Vector<T> value) {
    Eigen::internal::pstoreu<T, Vector<T>>(to, value);
}

template <class T>
Vector<T> abs(Vector<T> x) {
    return Eigen::internal::pabs<Vector<T>>(x);
}

template <class T>
T sumOfLanes(Vector<T> x) {
    return Eigen::internal::predux<Vector<T>>(x);
}

/// Whether every lane is in [low, high], which NaN is not.
template <class T>
bool allWithin(Vector<T> x, T low, T high) {
#if defined(__AVX512F__)
    if constexpr (kIsFloat<T>) {
        return _mm512_mask_cmp_ps_mask(_mm512_cmp_ps_mask(x, broadcast(low), _CMP_GE_OQ), x, broadcast(high),
                                       _CMP_LE_OQ) == 0xffff;
    } else {
        return _mm512_mask_cmp_pd_mask(_mm512_cmp_pd_mask(x, broadcast(low), _CMP_GE_OQ), x, broadcast(high),
                                       _CMP_LE_OQ) == 0xff;
    }
#else
    const auto outside = ~((x >= low) & (x <= high));
    return !Eigen::internal::predux_any(reinterpret_cast<Vector<float>>(outside));
#endif
}

template <class T>
[[gnu::noinline]] Vector<T> redoLanes(Vector<T> x, Vector<T> result, Vector<T> key, T low, T high, T (*exact)(T)) {
    for (int64_t lane = 0; lane < kLanes<T>; ++lane) {
        if (!(key[lane] >= low && key[lane] <= high)) {
            result[lane] = exact(x[lane]);
        }
    }
    return result;
}

/// `fast` in the lanes whose `key` is in [low, high], and exact(x) in the others.
template <class T>
Vector<T> trusted(Vector<T> x, Vector<T> fast, Vector<T> key, T low, T high, T (*exact)(T)) {
    return allWithin(key, low, high) ? fast : redoLanes(x, fast, key, low, high, exact);
}

template <class T>
Vector<T> eachLane(Vector<T> x, T (*exact)(T)) {
    for (int64_t lane = 0; lane < kLanes<T>; ++lane) {
        x[lane] = exact(x[lane]);
    }
    return x;
}

template <class T>
Vector<T> exp(Vector<T> x) {
    constexpr T kLimit = kIsFloat<T> ? 86 : 700;
    constexpr T kUnderflow = kIsFloat<T> ? -104 : -746;
    const Vector<T> zero{};
    // Attention masks make -inf common, so it stays on the fast path.
    const Vector<T> key = x < kUnderflow ? zero : x;
    const Vector<T> fast = Eigen::internal::pexp<Vector<T>>(key);
    return trusted<T>(x, x < kUnderflow ? zero : fast, key, -kLimit, kLimit, std::exp);
}

template <class T>
Vector<T> log(Vector<T> x) {
    using Limits = std::numeric_limits<T>;
    return trusted<T>(x, Eigen::internal::plog<Vector<T>>(x), x, Limits::min(), Limits::max(), std::log);
}

template <class T>
Vector<T> sqrt(Vector<T> x) {
    // The compiler turns this loop into the hardware's square root, which is exact. Eigen's is an estimate.
    Vector<T> result;
    for (int64_t lane = 0; lane < kLanes<T>; ++lane) {
        result[lane] = std::sqrt(x[lane]);
    }
    return result;
}

template <class T>
Vector<T> sigmoid(Vector<T> x) {
    return T{1} / (T{1} + exp<T>(-x));
}

/// For odd functions that level off at 1: exactly 1 from `flat` on, which makes their derivative exactly 0.
inline Vector<float> saturating(Vector<float> x, Vector<float> fast, float accurate, float flat,
                                float (*exact)(float)) {
    const Vector<float> one = broadcast(1.0F);
    const Vector<float> size = abs<float>(x);
    const Vector<float> key = size >= flat ? one : size == 0 ? one : size;
    const Vector<float> result = size >= flat ? (x > 0 ? one : -one) : size == 0 ? x : fast;
    return trusted<float>(x, result, key, 1e-20F, accurate, exact);
}

template <class T>
Vector<T> tanh(Vector<T> x) {
    if constexpr (kIsFloat<T>) {
        return saturating(x, Eigen::internal::ptanh<Vector<T>>(x), 6.0F, 9.1F, std::tanh);
    } else {
        return eachLane<T>(x, std::tanh);
    }
}

template <class T>
Vector<T> erf(Vector<T> x) {
    if constexpr (kIsFloat<T>) {
#if EIGEN_VERSION_AT_LEAST(5, 0, 0)
        const Vector<T> estimate = Eigen::internal::generic_fast_erf<T>::run(x);
#else
        const Vector<T> estimate = Eigen::internal::generic_fast_erf_float<Vector<T>>(x);
#endif
        return saturating(x, estimate, 3.0F, 3.93F, std::erf);
    } else {
        return eachLane<T>(x, std::erf);
    }
}

template <class T>
Vector<T> sin(Vector<T> x) {
    if constexpr (kIsFloat<T>) {
        return trusted<T>(x, Eigen::internal::psin<Vector<T>>(x), abs<T>(x), 1e-20F, 100.0F, std::sin);
    } else {
        return eachLane<T>(x, std::sin);
    }
}

template <class T>
Vector<T> cos(Vector<T> x) {
    if constexpr (kIsFloat<T>) {
        return trusted<T>(x, Eigen::internal::pcos<Vector<T>>(x), x, -100.0F, 100.0F, std::cos);
    } else {
        return eachLane<T>(x, std::cos);
    }
}

/// y[i] = function(inputs[i]...), a register at a time.
template <class T, class Function, class... Inputs>
[[gnu::flatten]] void transform(T* y, int64_t count, Function function, const Inputs*... inputs) {
    int64_t at = 0;
    for (; at + kLanes<T> <= count; at += kLanes<T>) {
        store<T>(y + at, function(load(inputs + at)...));
    }
    if (at < count) {
        const Vector<T> tail = function(loadSome(inputs + at, count - at, T{1})...);
        for (int64_t lane = 0; at + lane < count; ++lane) {
            y[at + lane] = tail[lane];
        }
    }
}

/// The sum of function(inputs[i]...). Short runs keep the rounding error from growing with the count.
template <class T, class Function, class... Inputs>
[[gnu::flatten]] double sum(int64_t count, Function function, const Inputs*... inputs) {
    constexpr int64_t kRun = 32 * kLanes<T>;
    const int64_t whole = count - count % kLanes<T>;
    double total = 0;
    for (int64_t start = 0; start < whole; start += kRun) {
        Vector<T> run{};
        for (int64_t at = start; at < std::min(start + kRun, whole); at += kLanes<T>) {
            run += function(load(inputs + at)...);
        }
        total += sumOfLanes<T>(run);
    }
    if (whole < count) {
        const Vector<T> tail = function(loadSome(inputs + whole, count - whole, T{1})...);
        for (int64_t lane = 0; whole + lane < count; ++lane) {
            total += tail[lane];
        }
    }
    return total;
}

} // namespace retrograde::simd
