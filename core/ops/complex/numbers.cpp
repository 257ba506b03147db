#include "core/ops/complex/numbers.h"

#include <algorithm>

namespace retrograde::ops {

std::vector<Complex> complexValues(const Array& array, const Shape& sizes) {
    const Array packed = array.viewed(array.expanded(sizes)).packed(DType::Complex128).asReal();
    const auto* first = reinterpret_cast<const Complex*>(packed.data<double>());
    return {first, first + numel(sizes)};
}

void storeComplex(const Array& target, const std::vector<Complex>& values) {
    const Array packed = Array::empty(target.sizes, DType::Complex128);
    std::ranges::copy(values, reinterpret_cast<Complex*>(packed.mutableData<double>()));
    copyInto(target, packed);
}

} // namespace retrograde::ops
