#pragma once

#include "core/ops/support/definition.h"

#include <complex>

namespace retrograde::ops {

using Complex = std::complex<double>;

/// In row-major order, broadcast to `sizes`. A real array gives numbers with no imaginary part.
std::vector<Complex> complexValues(const Array& array, const Shape& sizes);
/// A real target takes the real parts.
void storeComplex(const Array& target, const std::vector<Complex>& values);

} // namespace retrograde::ops
