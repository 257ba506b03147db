#include "views/graph/grid_index.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace retrograde::graph {
namespace {

constexpr double kSmallestCell = 384;
constexpr int kMostCellsPerItem = 48;

} // namespace

GridIndex::GridIndex(std::vector<layout::Rect> items, const layout::Rect& bounds)
    : items_(std::move(items)), origin_{bounds.x, bounds.y},
      cellSize_(
          std::max(kSmallestCell, std::sqrt(bounds.width * bounds.height / static_cast<double>(items_.size() + 1)))),
      columns_(static_cast<int>(bounds.width / cellSize_) + 1), rows_(static_cast<int>(bounds.height / cellSize_) + 1),
      cellStarts_(columns_ * rows_ + 1) {
    std::vector<std::pair<int, int>> entries;
    for (int item = 0; item < std::ssize(items_); ++item) {
        const Cells cells = cellsOf(items_[item]);
        if ((cells.right - cells.left + 1) * (cells.bottom - cells.top + 1) > kMostCellsPerItem) {
            large_.push_back(item);
            continue;
        }
        for (int row = cells.top; row <= cells.bottom; ++row) {
            for (int column = cells.left; column <= cells.right; ++column) {
                entries.emplace_back(row * columns_ + column, item);
                ++cellStarts_[entries.back().first];
            }
        }
    }
    std::partial_sum(cellStarts_.begin(), cellStarts_.end(), cellStarts_.begin());
    cellItems_.resize(entries.size());
    for (const auto& [cell, item] : entries) {
        cellItems_[--cellStarts_[cell]] = item;
    }
}

GridIndex::Cells GridIndex::cellsOf(const layout::Rect& rect) const {
    const auto cell = [&](double offset, int count) {
        return static_cast<int>(std::clamp(offset / cellSize_, 0.0, count - 1.0));
    };
    return {cell(rect.x - origin_.x, columns_), cell(rect.y - origin_.y, rows_),
            cell(rect.right() - origin_.x, columns_), cell(rect.bottom() - origin_.y, rows_)};
}

std::span<const int> GridIndex::itemsIn(int row, int left, int right) const {
    const int first = cellStarts_[row * columns_ + left];
    return std::span(cellItems_).subspan(first, cellStarts_[row * columns_ + right + 1] - first);
}

std::vector<int> GridIndex::query(const QRectF& area) const {
    std::vector<int> found;
    if (items_.empty()) {
        return found;
    }
    const layout::Rect wanted{area.x(), area.y(), area.width(), area.height()};
    const auto collect = [&](std::span<const int> candidates) {
        std::copy_if(candidates.begin(), candidates.end(), std::back_inserter(found), [&](int item) {
            const layout::Rect& rect = items_[item];
            return rect.y <= wanted.bottom() && rect.bottom() >= wanted.y && rect.x <= wanted.right() &&
                   rect.right() >= wanted.x;
        });
    };
    const Cells cells = cellsOf(wanted);
    for (int row = cells.top; row <= cells.bottom; ++row) {
        collect(itemsIn(row, cells.left, cells.right));
    }
    collect(large_);
    std::sort(found.begin(), found.end());
    found.erase(std::unique(found.begin(), found.end()), found.end());
    return found;
}

std::vector<QRectF> GridIndex::silhouette(const QRectF& area, double grain) const {
    std::vector<QRectF> blocks;
    if (items_.empty()) {
        return blocks;
    }
    const Cells cells = cellsOf({area.x(), area.y(), area.width(), area.height()});
    const int stride = std::max(1, static_cast<int>(std::ceil(grain / cellSize_)));
    for (int row = cells.top - cells.top % stride; row <= cells.bottom; row += stride) {
        QRectF block;
        for (const int item : itemsIn(row, cells.left, cells.right)) {
            block |= QRectF(items_[item].x, origin_.y + row * cellSize_, items_[item].width, stride * cellSize_);
        }
        if (!block.isNull()) {
            blocks.push_back(block);
        }
    }
    return blocks;
}

} // namespace retrograde::graph
