#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace retrograde {

enum class DType : std::uint8_t {
    Bool,
    UInt8,
    Int8,
    Int16,
    Int32,
    Int64,
    Half,
    BFloat16,
    Float32,
    Float64,
    Complex64,
    Complex128
};

/// How elements are held in memory, so that a kernel needs four instances and not twelve. Narrow
/// integers are held as int64 and 16-bit floats as float, rounded to their dtype after each op. A complex number is
/// two of its real type.
enum class Element : std::uint8_t { Bool, Int, Float, Double };

constexpr bool isFloating(DType dtype) {
    return dtype >= DType::Half && dtype <= DType::Float64;
}
constexpr bool isComplex(DType dtype) {
    return dtype >= DType::Complex64;
}
/// Bool is not an integer type here.
constexpr bool isInteger(DType dtype) {
    return dtype >= DType::UInt8 && dtype <= DType::Int64;
}
constexpr bool isDifferentiable(DType dtype) {
    return dtype >= DType::Half;
}

/// The type of a complex number's parts. Any other type is its own.
constexpr DType realTypeOf(DType dtype) {
    if (!isComplex(dtype)) {
        return dtype;
    }
    return dtype == DType::Complex128 ? DType::Float64 : DType::Float32;
}
constexpr DType complexTypeOf(DType dtype) {
    return realTypeOf(dtype) == DType::Float64 ? DType::Complex128 : DType::Complex64;
}

constexpr Element elementOf(DType dtype) {
    if (dtype == DType::Bool) {
        return Element::Bool;
    }
    if (isInteger(dtype)) {
        return Element::Int;
    }
    return realTypeOf(dtype) == DType::Float64 ? Element::Double : Element::Float;
}

/// Bytes of one element in our memory.
constexpr int heldSize(DType dtype) {
    const Element element = elementOf(dtype);
    if (element == Element::Bool) {
        return 1;
    }
    return (element == Element::Float ? 4 : 8) * (isComplex(dtype) ? 2 : 1);
}

/// Bytes of one element under PyTorch; every figure shown to the user uses this one.
int itemSize(DType dtype);

/// PyTorch's name without "torch.", such as "float32".
std::string_view dtypeName(DType dtype);
/// Also takes the aliases ("long", "double"...) and a leading "torch.".
std::optional<DType> dtypeNamed(std::string_view name);

DType promoteTypes(DType a, DType b);
/// Whether an in-place op may store a result of one type in a tensor of the other.
bool canCast(DType from, DType to);

float halfToFloat(std::uint16_t bits);
std::uint16_t floatToHalf(float value);
float bfloat16ToFloat(std::uint16_t bits);
std::uint16_t floatToBFloat16(float value);

/// Calls `visit(T{})` with the C++ type that holds `dtype`: bool, int64_t, float or double.
template <class Visit>
decltype(auto) withElement(DType dtype, Visit&& visit) {
    switch (elementOf(dtype)) {
    case Element::Bool:
        return visit(bool{});
    case Element::Int:
        return visit(std::int64_t{});
    case Element::Float:
        return visit(float{});
    case Element::Double:
        break;
    }
    return visit(double{});
}

/// The same for a dtype that is known to be floating.
template <class Visit>
decltype(auto) withFloating(DType dtype, Visit&& visit) {
    if (dtype == DType::Float64) {
        return visit(double{});
    }
    return visit(float{});
}

} // namespace retrograde
