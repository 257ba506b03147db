#include "core/tensor/dtype.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

namespace retrograde {
namespace {

struct Description {
    std::string_view name;
    std::string_view alias;
    int itemSize;
};

constexpr std::array<Description, 12> kDescriptions{{
    {"bool", "bool", 1},
    {"uint8", "uint8", 1},
    {"int8", "int8", 1},
    {"int16", "short", 2},
    {"int32", "int", 4},
    {"int64", "long", 8},
    {"float16", "half", 2},
    {"bfloat16", "bfloat16", 2},
    {"float32", "float", 4},
    {"float64", "double", 8},
    {"complex64", "cfloat", 8},
    {"complex128", "cdouble", 16},
}};

constexpr std::uint16_t kHalfInfinity = 0x7c00;
constexpr std::uint16_t kHalfSign = 0x8000;

} // namespace

int itemSize(DType dtype) {
    return kDescriptions[static_cast<std::size_t>(dtype)].itemSize;
}

std::string_view dtypeName(DType dtype) {
    return kDescriptions[static_cast<std::size_t>(dtype)].name;
}

std::optional<DType> dtypeNamed(std::string_view name) {
    constexpr std::string_view kPrefix = "torch.";
    if (name.starts_with(kPrefix)) {
        name.remove_prefix(kPrefix.size());
    }
    for (std::size_t i = 0; i < kDescriptions.size(); ++i) {
        if (kDescriptions[i].name == name || kDescriptions[i].alias == name) {
            return static_cast<DType>(i);
        }
    }
    return std::nullopt;
}

DType promoteTypes(DType a, DType b) {
    const auto [low, high] = std::minmax(a, b);
    // The three pairs in which neither type can hold the other.
    if (low == DType::UInt8 && high == DType::Int8) {
        return DType::Int16;
    }
    if (low == DType::Half && high == DType::BFloat16) {
        return DType::Float32;
    }
    if (low == DType::Float64 && high == DType::Complex64) {
        return DType::Complex128;
    }
    return high;
}

bool canCast(DType from, DType to) {
    if (isComplex(from)) {
        return isComplex(to);
    }
    if (isFloating(from)) {
        return isDifferentiable(to);
    }
    return from == DType::Bool || to != DType::Bool;
}

float halfToFloat(std::uint16_t bits) {
    const int exponent = (bits >> 10) & 0x1f;
    const int fraction = bits & 0x3ff;
    float magnitude = 0;
    if (exponent == 0x1f) {
        magnitude = fraction != 0 ? std::numeric_limits<float>::quiet_NaN() : std::numeric_limits<float>::infinity();
    } else {
        magnitude =
            std::ldexp(static_cast<float>(exponent != 0 ? fraction + 0x400 : fraction), std::max(exponent, 1) - 25);
    }
    return (bits & kHalfSign) != 0 ? -magnitude : magnitude;
}

std::uint16_t floatToHalf(float value) {
    const int sign = std::signbit(value) ? kHalfSign : 0;
    const float magnitude = std::fabs(value);
    if (std::isnan(value)) {
        return kHalfInfinity | 0x200;
    }
    if (magnitude >= 65520.0F) {
        return static_cast<std::uint16_t>(sign | kHalfInfinity);
    }
    // A fraction that rounds up to the next power of two carries into the exponent by itself.
    const int exponent = std::max(std::ilogb(magnitude), -14);
    const int units = static_cast<int>(std::nearbyint(std::ldexp(magnitude, 10 - exponent)));
    return static_cast<std::uint16_t>(sign | (((exponent + 14) << 10) + units));
}

float bfloat16ToFloat(std::uint16_t bits) {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16);
}

std::uint16_t floatToBFloat16(float value) {
    if (std::isnan(value)) {
        return 0x7fc0;
    }
    const auto bits = std::bit_cast<std::uint32_t>(value);
    return static_cast<std::uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16); // To nearest, ties to even.
}

} // namespace retrograde
