#include "views/panels/tensor/statistics.h"

#include <algorithm>
#include <cmath>

namespace retrograde {
namespace {

/// Calls `visit(offset)` for each element of a layout in row-major order, until it returns false.
template <class Visit>
void forEachOffset(const Shape& sizes, const Shape& strides, Visit visit) {
    if (numel(sizes) == 0) {
        return;
    }
    Shape index(sizes.size(), 0);
    std::int64_t offset = 0;
    while (visit(offset)) {
        std::size_t dim = sizes.size();
        for (; dim > 0 && ++index[dim - 1] == sizes[dim - 1]; --dim) {
            offset -= (sizes[dim - 1] - 1) * strides[dim - 1];
            index[dim - 1] = 0;
        }
        if (dim == 0) {
            return;
        }
        offset += strides[dim - 1];
    }
}

template <class Visit>
void forEachValue(const Array& array, const Progress* progress, Visit visit) {
    withElement(array.dtype, [&]<class T>(T) {
        const T* data = array.data<T>();
        std::uint16_t sinceCheck = 0;
        forEachOffset(array.sizes, array.strides, [&](std::int64_t offset) {
            if (++sinceCheck == 0 && progress != nullptr && progress->cancelled) {
                throw Cancelled();
            }
            visit(static_cast<double>(data[offset]));
            return true;
        });
    });
}

bool isMoreStriking(double value, double than) {
    return !std::isnan(than) && (std::isnan(value) || std::abs(value) > std::abs(than));
}

} // namespace

Statistics statisticsOf(const Array& array, const Progress* progress) {
    if (isComplex(array.dtype)) {
        return statisticsOf(magnitudesOf(array), progress);
    }
    Statistics s;
    double squares = 0;
    double spread = 0;
    forEachValue(array, progress, [&](double value) {
        squares += value * value;
        if (!std::isfinite(value)) {
            ++(std::isnan(value) ? s.nanCount : s.infCount);
            return;
        }
        s.min = s.finiteCount == 0 ? value : std::min(s.min, value);
        s.max = s.finiteCount == 0 ? value : std::max(s.max, value);
        s.zeroCount += value == 0 ? 1 : 0;
        // Welford's update, which loses nothing when the mean is far from zero.
        const double distance = value - s.mean;
        s.mean += distance / static_cast<double>(++s.finiteCount);
        spread += distance * (value - s.mean);
    });
    s.norm = std::sqrt(squares);
    s.deviation = s.finiteCount > 1 ? std::sqrt(spread / static_cast<double>(s.finiteCount - 1)) : 0;
    return s;
}

std::optional<std::int64_t> firstNonFinite(const Array& array, const Statistics& statistics, const Progress* progress) {
    const std::int64_t count = statistics.nanCount + statistics.infCount > 0 ? array.numel() : 0;
    for (std::int64_t position = 0; position < count; ++position) {
        if (progress != nullptr && progress->cancelled) {
            throw Cancelled();
        }
        if (const double value = array.at(position); statistics.nanCount > 0 ? std::isnan(value) : std::isinf(value)) {
            return position;
        }
    }
    return std::nullopt;
}

std::vector<std::int64_t> histogramOf(const Array& array, const Statistics& statistics, int bins,
                                      const Progress* progress) {
    std::vector<std::int64_t> counts(bins);
    // Halved, so that the range of the largest doubles does not overflow.
    const double range = statistics.max / 2 - statistics.min / 2;
    forEachValue(array, progress, [&](double value) {
        if (std::isfinite(value)) {
            const double fraction = range > 0 ? (value / 2 - statistics.min / 2) / range : 0.5;
            ++counts[std::min(static_cast<int>(fraction * bins), bins - 1)];
        }
    });
    return counts;
}

Array changeBetween(const Array& before, const Array& after, const Progress* progress) {
    if (isComplex(after.dtype) || isComplex(before.dtype)) {
        return magnitudesOf(after, &before);
    }
    Array change = Array::empty(after.sizes, DType::Float64);
    auto* next = change.mutableData<double>();
    forEachValue(before, progress, [&](double value) { *next++ = value; });
    next = change.mutableData<double>();
    forEachValue(after, progress, [&](double value) {
        *next = value == *next || (std::isnan(value) && std::isnan(*next)) ? 0 : value - *next;
        ++next;
    });
    return change;
}

Thumbnail thumbnailOf(const Array& matrix, int longestSide, const Progress* progress) {
    const std::int64_t rows = matrix.sizes[0];
    const std::int64_t columns = matrix.sizes[1];
    Thumbnail small{static_cast<int>(std::min<std::int64_t>(rows, longestSide)),
                    static_cast<int>(std::min<std::int64_t>(columns, longestSide))};
    small.cells.resize(static_cast<std::size_t>(small.rows) * small.columns);
    std::int64_t position = 0;
    forEachValue(matrix, progress, [&](double value) {
        const std::int64_t row = position / columns * small.rows / rows;
        const std::int64_t column = position % columns * small.columns / columns;
        double& cell = small.cells[row * small.columns + column];
        cell = isMoreStriking(value, cell) ? value : cell;
        ++position;
    });
    return small;
}

std::vector<bool> coverageOf(const Layout& layout, std::int64_t binWidth, int bins) {
    std::vector<bool> covered(bins);
    if (layout.numel() == 0) {
        return covered;
    }
    std::vector<std::pair<std::int64_t, std::int64_t>> dims;
    dims.reserve(layout.sizes.size());
    for (std::size_t dim = 0; dim < layout.sizes.size(); ++dim) {
        dims.emplace_back(layout.strides[dim], layout.sizes[dim]);
    }
    std::sort(dims.begin(), dims.end());

    // Dimensions that leave no gap as wide as a bin merge into one run, so the work follows the bins, not the elements.
    std::int64_t run = 1;
    Shape sizes;
    Shape strides;
    for (const auto& [stride, size] : dims) {
        if (sizes.empty() && stride < run + binWidth) {
            run += (size - 1) * stride;
        } else {
            sizes.push_back(size);
            strides.push_back(stride);
        }
    }
    int budget = 16 * bins;
    forEachOffset(sizes, strides, [&](std::int64_t offset) {
        const std::int64_t last = std::min<std::int64_t>((layout.offset + offset + run - 1) / binWidth, bins - 1);
        for (std::int64_t bin = (layout.offset + offset) / binWidth; bin <= last; ++bin) {
            covered[bin] = true;
        }
        return --budget > 0;
    });
    return covered;
}

} // namespace retrograde
