#include "core/ops/indexing/selection.h"

#include "core/tensor/loop.h"

#include <cmath>

namespace retrograde::ops {
namespace {

template <class T>
T combined(T old, T value, Combining combining) {
    switch (combining) {
    case Combining::Assign:
        return value;
    case Combining::Add:
        return static_cast<T>(old + value);
    case Combining::Multiply:
        return std::multiplies<T>()(old, value);
    case Combining::Max:
        return old < value || std::isnan(value) ? value : old;
    case Combining::Min:
        break;
    }
    return old > value || std::isnan(value) ? value : old;
}

} // namespace

Array offsetsAlong(const Array& indices, const Layout& layout, std::int64_t dim, bool allowsNegative,
                   const char* pythonType) {
    if (indices.dtype != DType::Int64 && indices.dtype != DType::Int32) {
        throw OpError(fmt::format("indices must be int64 or int32, but are {}", dtypeName(indices.dtype)), pythonType);
    }
    if (!indices.hasValues()) {
        return Array::shapeOnly(Layout::contiguous(indices.sizes, DType::Int64));
    }
    const std::int64_t size = layout.sizes[dim];
    std::vector<std::int64_t> offsets = indices.toIntegers();
    for (std::int64_t& index : offsets) {
        if (index >= size || index < (allowsNegative ? -size : 0)) {
            throw OpError(fmt::format("index {} is out of bounds for dimension {} of size {}", index, dim, size),
                          pythonType);
        }
        index = (index < 0 ? index + size : index) * layout.strides[dim];
    }
    return Array::fromIntegers(indices.sizes, DType::Int64, offsets);
}

std::vector<std::int64_t> nonzeroPositions(const Array& array) {
    const Array flags = array.packed(DType::Bool);
    std::vector<std::int64_t> positions;
    for (std::int64_t i = 0, count = flags.numel(); i < count; ++i) {
        if (flags.data<bool>()[i]) {
            positions.push_back(i);
        }
    }
    return positions;
}

void outputSelected(OpCall& op, const Array& source, const Selection& selection) {
    const Array result = op.output(selection.sizes, source.dtype);
    if (!op.hasValues()) {
        return;
    }
    const Layout spread = selection.offsets.expanded(selection.sizes);
    const auto* offsets = selection.offsets.data<std::int64_t>();
    withElement(source.dtype, [&]<class T>(T) {
        T* next = result.mutableData<T>();
        const T* from = source.data<T>();
        forEachElement<2>(selection.sizes, {&spread.strides, &selection.strides},
                          [&](const auto& at) { *next++ = from[offsets[at[0]] + at[1]]; });
    });
}

void writeSelected(const Array& target, const Selection& selection, const Array& values, Combining combining) {
    const Array source = values.dtype == target.dtype ? values : values.packed(target.dtype);
    const Layout spreadOffsets = selection.offsets.expanded(selection.sizes);
    const Layout spreadValues = source.expanded(selection.sizes);
    const auto* offsets = selection.offsets.data<std::int64_t>();
    withElement(target.dtype, [&]<class T>(T) {
        T* into = target.mutableData<T>();
        const T* from = source.data<T>();
        forEachElement<3>(selection.sizes, {&spreadOffsets.strides, &selection.strides, &spreadValues.strides},
                          [&](const auto& at) {
                              T& element = into[offsets[at[0]] + at[1]];
                              element = combined(element, from[at[2]], combining);
                          });
    });
}

void requireSameType(const Arguments& op, const Layout& self, const Layout& source) {
    if (self.dtype != source.dtype) {
        refuse("{} cannot put {} values into a {} tensor", op.schema().name, dtypeName(source.dtype),
               dtypeName(self.dtype));
    }
}

} // namespace retrograde::ops
