#include "core/tensor/array.h"

#include "core/tensor/loop.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

namespace retrograde {
namespace {

template <class To, class From>
To convert(From value) {
    if constexpr (std::is_same_v<To, std::int64_t> && std::is_floating_point_v<From>) {
        // Undefined in C++; this is what x86 gives, and so PyTorch.
        if (!(value >= From(-0x1p63) && value < From(0x1p63))) {
            return INT64_MIN;
        }
    }
    return static_cast<To>(value);
}

bool isNarrow(DType dtype) {
    return itemSize(dtype) < heldSize(dtype);
}

void requireValues(const Array& array) {
    if (!array.hasValues()) {
        throw NeedsValues("this needs a tensor's values, and the run has only its shape");
    }
}

template <class To>
To elementAt(const Array& array, std::int64_t index) {
    requireValues(array);
    if (index < 0 || index >= array.numel()) {
        throw OpError(fmt::format("a tensor of shape {} has no element {}", shapeText(array.sizes), index),
                      "IndexError");
    }
    if (isComplex(array.dtype)) {
        return elementAt<To>(array.part(0), index);
    }
    std::int64_t position = 0;
    for (std::size_t d = array.sizes.size(); d-- > 0;) {
        position += index % array.sizes[d] * array.strides[d];
        index /= array.sizes[d];
    }
    return withElement(array.dtype, [&]<class T>(T) { return convert<To>(array.data<T>()[position]); });
}

template <class T>
Array fromElements(const Shape& sizes, DType held, DType dtype, std::span<const T> values) {
    if (numel(sizes) != static_cast<std::int64_t>(values.size())) {
        throw OpError(fmt::format("{} values do not fill the shape {}", values.size(), shapeText(sizes)));
    }
    const Array array = Array::empty(sizes, held);
    std::copy(values.begin(), values.end(), array.mutableData<T>());
    return array.packed(dtype);
}

template <class T>
std::vector<T> toElements(const Array& array, DType held) {
    requireValues(array);
    const Array packed = array.packed(held);
    return {packed.data<T>(), packed.data<T>() + packed.numel()};
}

template <class T, class Change>
void changeEach(const Array& target, Change change) {
    T* data = target.mutableData<T>();
    forEachElement<1>(target.sizes, {&target.strides}, [&](const auto& at) { data[at[0]] = change(data[at[0]]); });
}

/// Calls `visit(Held{}, decode, encode)` with the conversions between a dtype's element here and under PyTorch.
template <class Visit>
void withCodec(DType dtype, Visit visit) {
    const auto plain = [&]<class Held, class Stored>(Held held, Stored) {
        visit(
            held, [](Stored value) { return static_cast<Held>(value); },
            [](Held value) { return static_cast<Stored>(value); });
    };
    switch (dtype) {
    case DType::Bool:
        return plain(bool{}, std::uint8_t{});
    case DType::UInt8:
        return plain(std::int64_t{}, std::uint8_t{});
    case DType::Int8:
        return plain(std::int64_t{}, std::int8_t{});
    case DType::Int16:
        return plain(std::int64_t{}, std::int16_t{});
    case DType::Int32:
        return plain(std::int64_t{}, std::int32_t{});
    case DType::Half:
        return visit(float{}, halfToFloat, floatToHalf);
    case DType::BFloat16:
        return visit(float{}, bfloat16ToFloat, floatToBFloat16);
    default:
        return withElement(dtype, [&](auto held) { plain(held, held); });
    }
}

void copyComplex(const Array& target, const Array& source) {
    const Array real = isComplex(source.dtype) ? source.part(0) : source;
    if (!isComplex(target.dtype)) {
        copyInto(target, real);
        return;
    }
    copyInto(target.part(0), real);
    const Array imaginary = target.part(1);
    if (!isComplex(source.dtype)) {
        fill(imaginary, 0);
        return;
    }
    copyInto(imaginary, source.part(1));
    if (target.isConjugate != source.isConjugate) {
        withFloating(imaginary.dtype, [&]<class T>(T) { changeEach<T>(imaginary, std::negate<T>()); });
    }
}

} // namespace

Array Array::empty(const Layout& layout) {
    return {layout, bufferFor(layout)};
}

BufferPtr Array::bufferFor(const Layout& layout) {
    return Buffer::allocate(layout.extent() * heldSize(layout.dtype));
}

Array Array::part(int which) const {
    Array one = viewed(asPairs());
    one.sizes.pop_back();
    one.strides.pop_back();
    one.offset += which;
    return one;
}

Array Array::asComplex(const Shape& complexSizes, DType complexType) const {
    const Layout whole = Layout::contiguous(complexSizes, complexType);
    return isComplex(complexType) && layout() == whole.asPairs() ? viewed(whole) : *this;
}

Array Array::asReal() const {
    const Array plain = isConjugate ? clone() : *this;
    return plain.viewed(plain.asPairs());
}

Array Array::full(const Shape& sizes, DType dtype, double value) {
    Array array = empty(sizes, dtype);
    fill(array, value);
    return array;
}

Array Array::fromDoubles(const Shape& sizes, DType dtype, std::span<const double> values) {
    return fromElements(sizes, DType::Float64, dtype, values);
}

Array Array::fromIntegers(const Shape& sizes, DType dtype, std::span<const std::int64_t> values) {
    return fromElements(sizes, DType::Int64, dtype, values);
}

Array Array::fromBytes(const Shape& sizes, DType dtype, std::span<const std::byte> bytes) {
    const std::int64_t count = retrograde::numel(sizes);
    if (count * itemSize(dtype) != static_cast<std::int64_t>(bytes.size())) {
        throw OpError(
            fmt::format("{} bytes are not a {} tensor of shape {}", bytes.size(), dtypeName(dtype), shapeText(sizes)));
    }
    Array array = empty(sizes, dtype);
    withCodec(dtype, [&]<class Held>(Held, auto decode, auto encode) {
        Held* data = array.mutableData<Held>();
        for (std::int64_t i = 0, numbers = array.asPairs().numel(); i < numbers; ++i) {
            decltype(encode(Held{})) stored{};
            std::memcpy(&stored, bytes.data() + i * sizeof stored, sizeof stored);
            data[i] = decode(stored); // NOLINT(bugprone-signed-char-misuse): int8 is a number.
        }
    });
    return array;
}

std::vector<std::byte> Array::toBytes() const {
    requireValues(*this);
    const Array source = asReal().packed();
    std::vector<std::byte> result(static_cast<std::size_t>(bytes()));
    withCodec(dtype, [&]<class Held>(Held, auto, auto encode) {
        const Held* data = source.data<Held>();
        for (std::int64_t i = 0, count = source.numel(); i < count; ++i) {
            const auto stored = encode(data[i]);
            std::memcpy(result.data() + i * sizeof stored, &stored, sizeof stored);
        }
    });
    return result;
}

double Array::at(std::int64_t index) const {
    return elementAt<double>(*this, index);
}

std::int64_t Array::integerAt(std::int64_t index) const {
    return elementAt<std::int64_t>(*this, index);
}

std::complex<double> Array::complexAt(std::int64_t index) const {
    if (!isComplex(dtype)) {
        return at(index);
    }
    const double imaginary = part(1).at(index);
    return {part(0).at(index), isConjugate ? -imaginary : imaginary};
}

std::vector<double> Array::toDoubles() const {
    return toElements<double>(isComplex(dtype) ? asReal() : *this, DType::Float64);
}

std::vector<std::int64_t> Array::toIntegers() const {
    return toElements<std::int64_t>(*this, DType::Int64);
}

Array Array::packed(DType to) const {
    Layout wanted = Layout::contiguous(sizes, to);
    if (!hasValues()) {
        return shapeOnly(wanted);
    }
    if (to == dtype && isContiguous() && !isConjugate) {
        wanted.offset = offset;
        return viewed(wanted);
    }
    Array result = empty(wanted);
    copyInto(result, *this);
    return result;
}

Array Array::clone() const {
    if (!hasValues()) {
        return packed();
    }
    Array result = empty(sizes, dtype);
    copyInto(result, *this);
    return result;
}

std::pair<std::vector<double>, std::vector<double>> pairedDoubles(const Array& a, const Array& b) {
    if (isComplex(a.dtype) == isComplex(b.dtype)) {
        return {a.toDoubles(), b.toDoubles()};
    }
    return {a.packed(DType::Complex128).toDoubles(), b.packed(DType::Complex128).toDoubles()};
}

Array magnitudesOf(const Array& array, const Array* before) {
    std::vector<double> parts = array.packed(DType::Complex128).toDoubles();
    if (before != nullptr) {
        std::ranges::transform(parts, before->packed(DType::Complex128).toDoubles(), parts.begin(),
                               [](double now, double then) {
                                   return now == then || (std::isnan(now) && std::isnan(then)) ? 0 : now - then;
                               });
    }
    Array magnitudes = Array::empty(array.sizes, DType::Float64);
    for (std::size_t i = 0; 2 * i < parts.size(); ++i) {
        const double real = parts[2 * i];
        const double imaginary = parts[2 * i + 1];
        magnitudes.mutableData<double>()[i] =
            std::isnan(real) || std::isnan(imaginary) ? NAN : std::hypot(real, imaginary);
    }
    return magnitudes;
}

std::string elementText(const Array& array, std::int64_t position, int digits) {
    // The sign of a NaN means nothing.
    const auto shown = [](double part) { return std::isnan(part) ? std::abs(part) : part; };
    const std::complex<double> element = array.complexAt(position);
    const std::string real = fmt::format("{:.{}g}", shown(element.real()), digits);
    return isComplex(array.dtype) ? fmt::format("{}{:+.{}g}j", real, shown(element.imag()), digits) : real;
}

void copyInto(const Array& target, const Array& source) {
    const Layout from = source.expanded(target.sizes);
    if (!target.hasValues()) {
        return;
    }
    requireValues(source);
    if (isComplex(target.dtype) || isComplex(source.dtype)) {
        copyComplex(target, source);
        return;
    }
    withElement(target.dtype, [&]<class To>(To) {
        withElement(source.dtype, [&]<class From>(From) {
            To* out = target.mutableData<To>();
            const From* in = source.data<From>();
            forEachRun<2>(target.sizes, {&target.strides, &from.strides},
                          [&](const auto& at, const auto& steps, std::int64_t count) {
                              if (std::is_same_v<To, From> && steps[0] == 1 && steps[1] == 1) {
                                  std::memmove(out + at[0], in + at[1], count * sizeof(To));
                              } else if (steps[0] == 1 && steps[1] == 0) {
                                  std::fill_n(out + at[0], count, convert<To>(in[at[1]]));
                              } else {
                                  for (std::int64_t i = 0; i < count; ++i) {
                                      out[at[0] + i * steps[0]] = convert<To>(in[at[1] + i * steps[1]]);
                                  }
                              }
                          });
        });
    });
    if (source.dtype != target.dtype) {
        roundToDType(target);
    }
}

void fill(const Array& target, double value) {
    if (!target.hasValues()) {
        return;
    }
    if (isComplex(target.dtype)) {
        fill(target.part(0), value);
        fill(target.part(1), 0);
        return;
    }
    withElement(target.dtype, [&]<class T>(T) {
        if (target.isContiguous()) {
            std::fill_n(target.mutableData<T>(), target.numel(), convert<T>(value));
        } else {
            changeEach<T>(target, [held = convert<T>(value)](const T&) { return held; });
        }
    });
    roundToDType(target);
}

void roundToDType(const Array& target) {
    if (target.hasValues() && isNarrow(target.dtype)) {
        withCodec(target.dtype, [&]<class Held>(Held, auto decode, auto encode) {
            changeEach<Held>(target, [&](Held value) { return decode(encode(value)); });
        });
    }
}

} // namespace retrograde
