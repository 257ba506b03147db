#include "core/ops/support/strides.h"

#include "core/ops/support/definition.h"

#include <algorithm>
#include <numeric>

namespace retrograde::ops {
namespace {

void eraseDim(Layout& layout, std::int64_t dim) {
    layout.sizes.erase(layout.sizes.begin() + dim);
    layout.strides.erase(layout.strides.begin() + dim);
}

Layout denseFromInnermost(const Shape& sizes, const Shape& innermostFirst, DType dtype) {
    Layout layout = Layout::contiguous(sizes, dtype);
    std::int64_t stride = 1;
    for (const std::int64_t dim : innermostFirst) {
        layout.strides[dim] = stride;
        stride *= std::max<std::int64_t>(sizes[dim], 1);
    }
    return layout;
}

/// Positive if dimension `a` should lie outside `b`, negative if inside, and 0 if no strides say.
int compareDims(const Shape& sizes, std::span<const Shape> strides, std::int64_t a, std::int64_t b) {
    for (const Shape& operand : strides) {
        if (operand[a] == 0 || operand[b] == 0) {
            continue;
        }
        if (operand[a] != operand[b]) {
            return operand[a] < operand[b] ? -1 : 1;
        }
        if (sizes[a] > sizes[b]) {
            return 1;
        }
    }
    return 0;
}

} // namespace

Layout permuted(const Layout& layout, const Shape& order) {
    Layout result = layout;
    for (std::size_t d = 0; d < order.size(); ++d) {
        result.sizes[d] = layout.sizes[order[d]];
        result.strides[d] = layout.strides[order[d]];
    }
    return result;
}

Layout selected(Layout layout, std::int64_t dim, std::int64_t index) {
    layout.offset += index * layout.strides[dim];
    eraseDim(layout, dim);
    return layout;
}

Layout narrowed(Layout layout, std::int64_t dim, std::int64_t start, std::int64_t length) {
    layout.offset += start * layout.strides[dim];
    layout.sizes[dim] = length;
    return layout;
}

Layout unsqueezed(Layout layout, std::int64_t dim) {
    const std::int64_t stride = dim < layout.dim() ? layout.sizes[dim] * layout.strides[dim] : 1;
    layout.sizes.insert(layout.sizes.begin() + dim, 1);
    layout.strides.insert(layout.strides.begin() + dim, stride);
    return layout;
}

Layout sliced(Layout layout, std::int64_t dim, const Value& start, const Value& end, std::int64_t step) {
    if (layout.dim() == 0) {
        refuseIndex("a tensor with no dimensions cannot be sliced");
    }
    if (step <= 0) {
        refuse("a slice's step must be positive, but is {}", step);
    }
    dim = wrapDim(dim, layout.dim());
    const std::int64_t size = layout.sizes[dim];
    const auto bound = [size](const Value& given, std::int64_t fallback) {
        const std::int64_t index = given.isNone() ? fallback : given.integer();
        return std::clamp<std::int64_t>(index < 0 ? index + size : index, 0, size);
    };
    const std::int64_t first = bound(start, 0);
    const std::int64_t span = bound(end, size) - first;
    layout = narrowed(std::move(layout), dim, first, span > 0 ? 1 + (span - 1) / step : 0);
    layout.strides[dim] *= std::min(step, std::int64_t{INT32_MAX} + size);
    return layout;
}

Layout selectedChecked(const Layout& layout, std::int64_t dim, std::int64_t index) {
    if (layout.dim() == 0) {
        refuseIndex("a tensor with no dimensions cannot be indexed");
    }
    dim = wrapDim(dim, layout.dim());
    const std::int64_t size = layout.sizes[dim];
    if (index < -size || index >= size) {
        refuseIndex("index {} is out of bounds for dimension {} of size {}", index, dim, size);
    }
    return selected(layout, dim, index < 0 ? index + size : index);
}

Layout diagonalOf(const Layout& layout, std::int64_t offset, std::int64_t dim1, std::int64_t dim2) {
    dim1 = wrapDim(dim1, layout.dim());
    dim2 = wrapDim(dim2, layout.dim());
    if (dim1 == dim2) {
        refuse("a diagonal needs two different dimensions, but both are {}", dim1);
    }
    offset = std::clamp(offset, -layout.sizes[dim1], layout.sizes[dim2]);
    const std::int64_t row = std::max<std::int64_t>(-offset, 0);
    const std::int64_t column = std::max<std::int64_t>(offset, 0);
    const std::int64_t length = std::min(layout.sizes[dim1] - row, layout.sizes[dim2] - column);
    Layout result = layout;
    if (length > 0) {
        result.offset += row * layout.strides[dim1] + column * layout.strides[dim2];
    }
    eraseDim(result, std::max(dim1, dim2));
    eraseDim(result, std::min(dim1, dim2));
    result.sizes.push_back(length);
    result.strides.push_back(layout.strides[dim1] + layout.strides[dim2]);
    return result;
}

Layout unfolded(Layout layout, std::int64_t dim, std::int64_t size, std::int64_t step) {
    dim = wrapDim(dim, layout.dim());
    const bool isScalar = layout.dim() == 0;
    const std::int64_t available = isScalar ? 1 : layout.sizes[dim];
    if (size < 0 || size > available || step <= 0) {
        refuse("cannot unfold {} elements into windows of {} with step {}", available, size, step);
    }
    const std::int64_t stride = isScalar ? 1 : layout.strides[dim];
    if (!isScalar) {
        layout.sizes[dim] = (available - size) / step + 1;
        layout.strides[dim] *= step;
    }
    layout.sizes.push_back(size);
    layout.strides.push_back(stride);
    return layout;
}

void requireValidStrides(const Layout& layout) {
    constexpr double kLargestExtent = 0x1p59;
    bool valid = layout.sizes.size() == layout.strides.size() && layout.offset >= 0;
    auto extent = static_cast<double>(layout.offset);
    for (std::size_t d = 0; valid && d < layout.sizes.size(); ++d) {
        valid = layout.sizes[d] >= 0 && layout.strides[d] >= 0;
        extent += static_cast<double>(layout.strides[d]) *
                  static_cast<double>(std::max<std::int64_t>(layout.sizes[d] - 1, 0));
    }
    if (!valid || extent > kLargestExtent) {
        refuse("shape {} with strides {} at offset {} is no valid layout", shapeText(layout.sizes),
               shapeText(layout.strides), layout.offset);
    }
    numel(layout.sizes); // Refuses a count that overflows.
}

Shape inferSizes(Shape sizes, std::int64_t count) {
    const auto unknown = std::find(sizes.begin(), sizes.end(), -1);
    if (unknown != sizes.end()) {
        *unknown = 1;
        const std::int64_t known = numel(sizes);
        *unknown = known > 0 && count % known == 0 ? count / known : -1;
    }
    if (contains(sizes, -1) || numel(sizes) != count) {
        refuse("shape {} is invalid for {} elements", shapeText(sizes), count);
    }
    return sizes;
}

std::optional<Shape> viewStrides(const Layout& layout, const Shape& sizes) {
    if (layout.dim() == 0) {
        return Shape(sizes.size(), 1);
    }
    if (layout.numel() == 0) {
        return sizes == layout.sizes ? layout.strides : contiguousStrides(sizes);
    }
    // Each stretch of old dimensions that is contiguous in itself must be covered by whole new ones.
    Shape strides(sizes.size());
    std::int64_t next = std::ssize(sizes) - 1;
    for (std::int64_t d = layout.dim() - 1; d >= 0;) {
        const std::int64_t unit = layout.strides[d];
        std::int64_t stretch = layout.sizes[d--];
        while (d >= 0 && (layout.sizes[d] == 1 || layout.strides[d] == stretch * unit)) {
            stretch *= layout.sizes[d--];
        }
        std::int64_t covered = 1;
        for (; next >= 0 && (covered < stretch || sizes[next] == 1); --next) {
            strides[next] = covered * unit;
            covered *= sizes[next];
        }
        if (covered != stretch) {
            return std::nullopt;
        }
    }
    return next < 0 ? std::optional(strides) : std::nullopt;
}

Shape outermostFirst(const Layout& layout) {
    Shape order = allDims(layout.dim());
    std::sort(order.begin(), order.end(), [&](std::int64_t a, std::int64_t b) {
        return layout.strides[a] != layout.strides[b] ? layout.strides[a] > layout.strides[b] : a < b;
    });
    return order;
}

Layout denseInOrderOf(const Shape& sizes, std::span<const Shape> strides, DType dtype) {
    Shape order = allDims(std::ssize(sizes));
    std::reverse(order.begin(), order.end());
    // The comparison is no strict order, so the result depends on this being an insertion sort.
    for (std::size_t i = 1; i < order.size(); ++i) {
        std::size_t moving = i;
        for (std::size_t inner = i; inner-- > 0;) {
            const int comparison = compareDims(sizes, strides, order[inner], order[moving]);
            if (comparison < 0) {
                break;
            }
            if (comparison > 0) {
                std::swap(order[inner], order[moving]);
                moving = inner;
            }
        }
    }
    return denseFromInnermost(sizes, order, dtype);
}

Layout channelsLast(const Shape& sizes, DType dtype) {
    if (sizes.size() != 4 && sizes.size() != 5) {
        refuse("the channels-last format needs 4 or 5 dimensions, but the shape is {}", shapeText(sizes));
    }
    return denseFromInnermost(sizes, sizes.size() == 4 ? Shape{1, 3, 2, 0} : Shape{1, 4, 3, 2, 0}, dtype);
}

bool isChannelsLast(const Layout& layout) {
    if (layout.dim() != 4 && layout.dim() != 5) {
        return false;
    }
    return permuted(layout, layout.dim() == 4 ? Shape{0, 2, 3, 1} : Shape{0, 2, 3, 4, 1}).isContiguous();
}

Layout formatted(const Layout& like, const Value& memoryFormat, DType dtype) {
    if (memoryFormat.isNone() || memoryFormat.string().starts_with("preserve")) {
        Layout layout = like.denseLike();
        layout.dtype = dtype;
        return layout;
    }
    const bool isLast = memoryFormat.string().starts_with("channels_last");
    return isLast ? channelsLast(like.sizes, dtype) : Layout::contiguous(like.sizes, dtype);
}

Shape wrapDims(const Shape& dims, std::int64_t rank) {
    Shape wrapped;
    for (const std::int64_t given : dims) {
        const std::int64_t dim = wrapDim(given, rank);
        if (contains(wrapped, dim)) {
            refuse("dimension {} comes twice in {}", dim, shapeText(dims));
        }
        wrapped.push_back(dim);
    }
    return wrapped;
}

Shape allDims(std::int64_t rank) {
    Shape dims(rank);
    std::iota(dims.begin(), dims.end(), 0);
    return dims;
}

bool contains(const Shape& dims, std::int64_t dim) {
    return std::find(dims.begin(), dims.end(), dim) != dims.end();
}

} // namespace retrograde::ops
