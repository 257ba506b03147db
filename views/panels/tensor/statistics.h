#pragma once

#include "core/autograd/options.h"
#include "core/tensor/array.h"

namespace retrograde {

/// Up to this many elements are measured on the spot, and more on a worker thread.
constexpr std::int64_t kQuickToMeasure = 4096;

struct Statistics {
    std::int64_t nanCount = 0;
    std::int64_t infCount = 0;
    std::int64_t zeroCount = 0;
    /// Of all elements, so it is NaN or Inf if one of them is.
    double norm = 0;

    // Of the finite elements.
    std::int64_t finiteCount = 0;
    double min = 0;
    double max = 0;
    double mean = 0;
    double deviation = 0;
};

// These need an array with values, and throw Cancelled when `progress` says so.
/// Of a complex array, those of its magnitudes. The other measures take real arrays.
Statistics statisticsOf(const Array& array, const Progress* progress = nullptr);
/// The row-major position of the first NaN, or with none of the first Inf.
std::optional<std::int64_t> firstNonFinite(const Array& array, const Statistics& statistics,
                                           const Progress* progress = nullptr);
/// Counts of the finite elements in equal bins from the minimum to the maximum.
std::vector<std::int64_t> histogramOf(const Array& array, const Statistics& statistics, int bins,
                                      const Progress* progress = nullptr);
/// `after - before`, as float64. Equal elements give zero, even if both are NaN or Inf. If complex, its magnitude.
Array changeBetween(const Array& before, const Array& after, const Progress* progress = nullptr);

/// A matrix shrunk to fit, in which each cell has the most striking of the elements that it stands for.
struct Thumbnail {
    int rows = 0;
    int columns = 0;
    std::vector<double> cells;
};
Thumbnail thumbnailOf(const Array& matrix, int longestSide, const Progress* progress = nullptr);

/// The elements of a storage that a layout covers, in bins of `binWidth` elements.
std::vector<bool> coverageOf(const Layout& layout, std::int64_t binWidth, int bins);

} // namespace retrograde
