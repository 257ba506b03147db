#pragma once

#include "core/layout/geometry.h"

#include <QRectF>

namespace retrograde::graph {

/// Finds the rectangles that meet an area, at a cost that follows the area and not the size of the picture.
class GridIndex {
public:
    GridIndex() = default;
    GridIndex(std::vector<layout::Rect> items, const layout::Rect& bounds);

    /// In ascending order. Touching counts, so a point or a line can be asked for and found.
    std::vector<int> query(const QRectF& area) const;
    /// Blocks of at least `grain` in height that cover the items in an area: a picture seen from far away.
    std::vector<QRectF> silhouette(const QRectF& area, double grain) const;

private:
    struct Cells {
        int left, top, right, bottom;
    };

    Cells cellsOf(const layout::Rect& rect) const;
    std::span<const int> itemsIn(int row, int left, int right) const;

    std::vector<layout::Rect> items_;
    layout::Point origin_;
    double cellSize_ = 1;
    int columns_ = 0;
    int rows_ = 0;
    std::vector<int> cellStarts_;
    std::vector<int> cellItems_;
    /// Items that would fill too many cells.
    std::vector<int> large_;
};

} // namespace retrograde::graph
