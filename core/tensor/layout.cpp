#include "core/tensor/layout.h"

#include "core/tensor/errors.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace retrograde {
namespace {

// Leaves room to multiply by an item size without overflow.
constexpr std::int64_t kMostElements = std::int64_t{1} << 58;

[[noreturn, gnu::noinline]] void refuseShape(const Shape& sizes, const char* fault) {
    throw OpError(fmt::format("the shape {} {}", shapeText(sizes), fault));
}

inline std::int64_t checkedProduct(std::int64_t a, std::int64_t b, const Shape& sizes) {
    std::int64_t product = 0;
    if (__builtin_mul_overflow(a, b, &product) || product > kMostElements) {
        refuseShape(sizes, "is too large to address");
    }
    return product;
}

/// Dimensions from the fastest to the slowest. A zero stride says nothing about order, so such a
/// dimension keeps its place.
Shape dimensionsByStride(const Layout& layout) {
    Shape order(layout.sizes.size());
    std::iota(order.rbegin(), order.rend(), 0);
    Shape strided;
    std::copy_if(order.begin(), order.end(), std::back_inserter(strided),
                 [&](std::int64_t d) { return layout.strides[d] != 0; });
    std::stable_sort(strided.begin(), strided.end(), [&](std::int64_t a, std::int64_t b) {
        return std::pair(layout.strides[a], layout.sizes[a]) < std::pair(layout.strides[b], layout.sizes[b]);
    });
    auto next = strided.begin();
    for (std::int64_t& d : order) {
        if (layout.strides[d] != 0) {
            d = *next++;
        }
    }
    return order;
}

} // namespace

std::int64_t numel(const Shape& sizes) {
    std::int64_t count = 1;
    for (const std::int64_t size : sizes) {
        if (size < 0) {
            refuseShape(sizes, "has a negative size");
        }
        count = checkedProduct(count, size, sizes);
    }
    return count;
}

Shape contiguousStrides(const Shape& sizes) {
    Shape strides(sizes.size());
    std::int64_t stride = 1;
    for (std::size_t d = sizes.size(); d-- > 0;) {
        if (sizes[d] < 0) {
            refuseShape(sizes, "has a negative size");
        }
        strides[d] = stride;
        stride = checkedProduct(stride, std::max<std::int64_t>(sizes[d], 1), sizes);
    }
    return strides;
}

Shape broadcastShapes(const Shape& a, const Shape& b) {
    const Shape& shorter = a.size() < b.size() ? a : b;
    Shape result = a.size() < b.size() ? b : a;
    const std::size_t lead = result.size() - shorter.size();
    for (std::size_t d = 0; d < shorter.size(); ++d) {
        std::int64_t& size = result[lead + d];
        if (size == 1) {
            size = shorter[d];
        } else if (shorter[d] != 1 && shorter[d] != size) {
            throw OpError(fmt::format("the shapes {} and {} do not broadcast: they differ in dimension {}, and "
                                      "neither size there is 1",
                                      shapeText(a), shapeText(b), lead + d));
        }
    }
    return result;
}

bool isExpandableTo(const Shape& sizes, const Shape& target) {
    return sizes.size() <= target.size() &&
           std::equal(sizes.rbegin(), sizes.rend(), target.rbegin(),
                      [](std::int64_t size, std::int64_t wanted) { return size == wanted || size == 1; });
}

std::int64_t wrapDim(std::int64_t dim, std::int64_t rank) {
    const std::int64_t bound = std::max<std::int64_t>(rank, 1);
    if (dim < -bound || dim >= bound) {
        throw OpError(
            fmt::format("dimension {} is out of range: it must lie between {} and {}", dim, -bound, bound - 1),
            "IndexError");
    }
    return dim < 0 ? dim + bound : dim;
}

std::string shapeText(const Shape& sizes) {
    std::string text = "[";
    for (std::size_t d = 0; d < sizes.size(); ++d) {
        text += (d > 0 ? ", " : "") + std::to_string(sizes[d]);
    }
    return text + "]";
}

Layout Layout::contiguous(const Shape& sizes, DType dtype) {
    return {sizes, contiguousStrides(sizes), 0, dtype};
}

std::int64_t Layout::size(std::int64_t dimension) const {
    if (sizes.empty()) {
        throw OpError(fmt::format("dimension {} was asked of a tensor that has none", dimension), "IndexError");
    }
    return sizes[wrapDim(dimension, dim())];
}

std::int64_t Layout::numel() const {
    return retrograde::numel(sizes);
}

std::int64_t Layout::extent() const {
    if (strides.size() != sizes.size() || offset < 0 || offset > kMostElements) {
        throw OpError(fmt::format("the strides {} and offset {} do not fit the shape {}", shapeText(strides), offset,
                                  shapeText(sizes)));
    }
    if (numel() == 0) {
        return 0;
    }
    std::int64_t last = offset;
    for (std::size_t d = 0; d < sizes.size(); ++d) {
        if (strides[d] < 0) {
            throw OpError(fmt::format("the strides {} include a negative one", shapeText(strides)));
        }
        last = checkedProduct(last + checkedProduct(sizes[d] - 1, strides[d], sizes), 1, sizes);
    }
    return last + 1;
}

bool Layout::isContiguous() const {
    std::int64_t expected = 1;
    for (std::size_t d = sizes.size(); d-- > 0;) {
        if (sizes[d] != 1 && strides[d] != expected) {
            return numel() == 0;
        }
        expected *= sizes[d];
    }
    return true;
}

bool Layout::isDense() const {
    if (isContiguous()) {
        return true;
    }
    std::int64_t expected = 1;
    for (const std::int64_t d : dimensionsByStride(*this)) {
        if (sizes[d] != 1 && strides[d] != expected) {
            return false;
        }
        expected *= sizes[d];
    }
    return true;
}

bool Layout::hasInternalOverlap() const {
    for (std::size_t d = 0; d < sizes.size(); ++d) {
        if (sizes[d] > 1 && strides[d] == 0) {
            return numel() > 0;
        }
    }
    return false;
}

Layout Layout::denseLike() const {
    Layout dense{sizes, strides, 0, dtype};
    if (!isDense()) {
        std::int64_t stride = 1;
        for (const std::int64_t d : dimensionsByStride(*this)) {
            dense.strides[d] = stride;
            stride *= sizes[d];
        }
    }
    return dense;
}

Layout Layout::asPairs() const {
    if (!isComplex(dtype)) {
        return *this;
    }
    Layout pairs{sizes, strides, 2 * offset, realTypeOf(dtype)};
    for (std::int64_t& stride : pairs.strides) {
        stride *= 2;
    }
    pairs.sizes.push_back(2);
    pairs.strides.push_back(1);
    return pairs;
}

Layout Layout::expanded(const Shape& target) const {
    if (!isExpandableTo(sizes, target)) {
        throw OpError(fmt::format("the shape {} does not broadcast to {}", shapeText(sizes), shapeText(target)));
    }
    Layout result{target, Shape(target.size(), 0), offset, dtype, isConjugate};
    const std::size_t lead = target.size() - sizes.size();
    for (std::size_t d = 0; d < sizes.size(); ++d) {
        if (sizes[d] == target[lead + d]) {
            result.strides[lead + d] = strides[d];
        }
    }
    return result;
}

} // namespace retrograde
