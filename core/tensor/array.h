#pragma once

#include "core/tensor/buffer.h"
#include "core/tensor/errors.h"
#include "core/tensor/layout.h"

#include <complex>
#include <cstddef>
#include <span>
#include <vector>

namespace retrograde {

/// Strided values with no autograd state. Without a buffer it is a shape alone; every function here
/// then gives a shape alone too, or throws NeedsValues if it must return a number.
struct Array : Layout {
    BufferPtr buffer;

    static Array shapeOnly(const Layout& layout) { return Array{layout, nullptr}; }
    /// Uninitialised.
    static Array empty(const Layout& layout);
    /// The memory of such an array.
    static BufferPtr bufferFor(const Layout& layout);
    static Array empty(const Shape& sizes, DType dtype) { return empty(Layout::contiguous(sizes, dtype)); }
    static Array full(const Shape& sizes, DType dtype, double value);
    static Array zeros(const Shape& sizes, DType dtype) { return full(sizes, dtype, 0); }
    static Array fromDoubles(const Shape& sizes, DType dtype, std::span<const double> values);
    static Array fromIntegers(const Shape& sizes, DType dtype, std::span<const std::int64_t> values);
    /// Reads little-endian elements of PyTorch's own width. Throws OpError if the count is wrong.
    static Array fromBytes(const Shape& sizes, DType dtype, std::span<const std::byte> bytes);

    bool hasValues() const { return buffer != nullptr; }
    const Layout& layout() const { return *this; }
    /// The same memory under another layout.
    Array viewed(const Layout& other) const { return Array{other, buffer}; }

    /// The first element; `T` is the type that withElement gives.
    template <class T>
    const T* data() const {
        return reinterpret_cast<const T*>(buffer->data()) + offset;
    }
    /// Only for an array that the caller has just made.
    template <class T>
    T* mutableData() const {
        return reinterpret_cast<T*>(buffer->data()) + offset;
    }

    /// For a complex array: what its storage holds of the real parts (0) or the imaginary ones (1).
    Array part(int which) const;
    /// Its values as real numbers: a complex array gets a last dimension of 2.
    Array asReal() const;
    /// The reverse, if these are the pairs of such a complex tensor, as files store one. Else the array as it is.
    Array asComplex(const Shape& complexSizes, DType complexType) const;

    /// The element at a row-major position.
    std::complex<double> complexAt(std::int64_t index) const;
    /// These three give the real parts of complex numbers.
    double at(std::int64_t index) const;
    std::int64_t integerAt(std::int64_t index) const;
    std::vector<std::int64_t> toIntegers() const;
    /// Row-major. A complex element gives two: its real part, and then its imaginary one.
    std::vector<double> toDoubles() const;
    /// Row-major, in PyTorch's own element width.
    std::vector<std::byte> toBytes() const;

    /// Row-major and of type `to`. Shares the memory when nothing needs to change.
    Array packed(DType to) const;
    Array packed() const { return packed(dtype); }
    /// Always a fresh, contiguous copy.
    Array clone() const;
};

/// Those of two arrays, which line up even if only one of them is complex.
std::pair<std::vector<double>, std::vector<double>> pairedDoubles(const Array& a, const Array& b);
/// The absolute values of a complex array, or of its change from `before`, as float64. A NaN in either part gives NaN,
/// and a part that stays the same is no change even if it is not finite.
Array magnitudesOf(const Array& array, const Array* before = nullptr);
/// With so many significant digits, and if it is complex as Python writes it.
std::string elementText(const Array& array, std::int64_t position, int digits);

/// Writes `source`, broadcast and converted, into the memory of `target`. A real target takes the real parts.
void copyInto(const Array& target, const Array& source);
void fill(const Array& target, double value);
/// Rounds floats to half or bfloat16 and wraps narrow integers; other types are left alone.
void roundToDType(const Array& target);

} // namespace retrograde
