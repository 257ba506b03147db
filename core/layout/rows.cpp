#include "core/layout/rows.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace retrograde::layout {
namespace {

constexpr int kSmallestPiece = 50;
constexpr int kLargestPiece = 140;
constexpr int kWidestRow = 8;
constexpr int kSpanCap = 16;
constexpr int kWaypointsPerPiece = 300;

/// Ranks slots. A slot is a box together with the one beside it, and has the index of the first of them.
class Ranker {
public:
    explicit Ranker(const Graph& graph)
        : graph_(graph), size_(static_cast<int>(graph.boxes.size())), slot_(size_), row_(size_), inputs_(size_),
          firstArc_(size_ + 1) {
        for (int box = 0; box < size_; ++box) {
            slot_[box] = box > 0 && graph.boxes[box].besidePrevious ? slot_[box - 1] : box;
        }
        collectArcs();
    }

    Rows run() {
        const std::vector<bool> startsPiece = cutPieces();
        const std::vector<bool> startsBand = bandStarts(startsPiece);
        Rows rows;
        int base = 0;
        for (int first = 0, end = 0; first < size_; first = end) {
            for (end = first + 1; end < size_ && !startsBand[end];) {
                ++end;
            }
            if (startsPiece[first]) {
                rows.pieceStarts.push_back(base);
            }
            const int last = rankEarly(first, end, base);
            pullDown(first, end, last);
            base = last + 1;
        }
        rows.pieceStarts.push_back(base);
        rows.ofBox.resize(size_);
        std::transform(slot_.begin(), slot_.end(), rows.ofBox.begin(), [&](int slot) { return row_[slot]; });
        return rows;
    }

private:
    struct Arc {
        int lower = 0;
        /// The least number of rows that the arc descends: none between the columns.
        int drop = 0;
    };

    std::span<const Arc> arcsOf(int slot) const {
        return std::span(arcs_).subspan(firstArc_[slot], firstArc_[slot + 1] - firstArc_[slot]);
    }

    void collectArcs() {
        for (const Edge& edge : graph_.edges) {
            if (slot_[edge.from] != slot_[edge.to]) {
                ++firstArc_[std::min(slot_[edge.from], slot_[edge.to])];
            }
        }
        std::partial_sum(firstArc_.begin(), firstArc_.end(), firstArc_.begin());
        arcs_.resize(firstArc_.back());
        for (const Edge& edge : graph_.edges) {
            const auto [upper, lower] = std::minmax(slot_[edge.from], slot_[edge.to]);
            if (upper != lower) {
                const int drop = graph_.boxes[edge.from].column == graph_.boxes[edge.to].column ? 1 : 0;
                arcs_[--firstArc_[upper]] = {lower, drop};
                inputs_[lower] += drop;
            }
        }
    }

    /// Ties go to the earliest waist, so the cuts of a repeating model repeat too and the cache hits.
    std::vector<bool> cutPieces() const {
        std::vector<int> waist(size_ + 1);
        for (int upper = 0; upper < size_; ++upper) {
            for (const Arc& arc : arcsOf(upper)) {
                if (arc.lower - upper <= kLargestPiece) {
                    ++waist[upper + 1];
                    --waist[arc.lower + 1];
                }
            }
        }
        std::partial_sum(waist.begin(), waist.end(), waist.begin());
        std::vector<bool> starts(size_ + 1);
        starts[0] = true;
        for (int first = 0; size_ - first > kLargestPiece;) {
            const auto narrowest =
                std::min_element(waist.begin() + first + kSmallestPiece, waist.begin() + first + kLargestPiece);
            first = static_cast<int>(narrowest - waist.begin());
            starts[slot_[first]] = true;
        }
        return starts;
    }

    std::vector<bool> bandStarts(std::vector<bool> starts) const {
        for (const Group& group : graph_.groups) {
            starts[slot_[group.first]] = true;
            starts[group.end < size_ ? slot_[group.end] : size_] = true;
        }
        for (int box = 0; box < size_; ++box) {
            if (graph_.boxes[box].startsRow) {
                starts[slot_[box]] = true;
            }
        }
        return starts;
    }

    int& occupancy(int row, int slot) {
        occupancy_.resize(std::max(occupancy_.size(), static_cast<size_t>(row) + 1));
        return occupancy_[row][graph_.boxes[slot].column];
    }

    /// Puts each slot of a band as high as it can go, and returns the band's last row.
    int rankEarly(int first, int end, int base) {
        int last = base;
        for (int slot = first; slot < end; ++slot) {
            if (slot_[slot] != slot) {
                continue;
            }
            int row = std::max(row_[slot], base);
            while (occupancy(row, slot) >= kWidestRow) {
                ++row;
            }
            ++occupancy(row, slot);
            row_[slot] = row;
            last = std::max(last, row);
            for (const Arc& arc : arcsOf(slot)) {
                row_[arc.lower] = std::max(row_[arc.lower], row + arc.drop);
            }
        }
        return last;
    }

    /// Moves slots down wherever that makes no edge longer in sum. This folds a parameter, and the transpose
    /// or cast after it, into the rows just above their consumer.
    void pullDown(int first, int end, int last) {
        for (int slot = end - 1; slot >= first; --slot) {
            int row = last;
            int outputs = 0;
            for (const Arc& arc : arcsOf(slot)) {
                row = arc.lower < end ? std::min(row, row_[arc.lower] - arc.drop) : row;
                outputs += arc.drop;
            }
            if (outputs == 0 || outputs < inputs_[slot]) {
                continue;
            }
            while (row > row_[slot] && occupancy(row, slot) >= kWidestRow) {
                --row;
            }
            --occupancy(row_[slot], slot);
            ++occupancy(row, slot);
            row_[slot] = row;
        }
    }

    const Graph& graph_;
    int size_;
    std::vector<int> slot_;
    std::vector<int> row_;
    std::vector<int> inputs_;
    std::vector<int> firstArc_;
    std::vector<Arc> arcs_;
    std::vector<std::array<int, 2>> occupancy_;
};

} // namespace

Rows assignRows(const Graph& graph) {
    return Ranker(graph).run();
}

std::vector<bool> chooseDetours(const Graph& graph, const Rows& rows) {
    std::vector<bool> detours(graph.edges.size(), true);
    std::array<std::vector<int>, kSpanCap + 1> bySpan;
    for (size_t i = 0; i < graph.edges.size(); ++i) {
        const Edge& edge = graph.edges[i];
        const int span = std::abs(rows.ofBox[edge.from] - rows.ofBox[edge.to]);
        if (span > 0 && span <= kSpanCap && graph.boxes[edge.from].column == graph.boxes[edge.to].column) {
            bySpan[span].push_back(static_cast<int>(i));
        }
    }
    std::vector<std::array<int, 2>> waypoints(rows.pieceStarts.size());
    for (int span = 1; span <= kSpanCap; ++span) {
        for (const int i : bySpan[span]) {
            const Edge& edge = graph.edges[i];
            const int top = std::min(rows.ofBox[edge.from], rows.ofBox[edge.to]);
            const auto next = std::upper_bound(rows.pieceStarts.begin(), rows.pieceStarts.end(), top);
            int& used = waypoints[next - rows.pieceStarts.begin()][graph.boxes[edge.from].column];
            if (used + span - 1 <= kWaypointsPerPiece) {
                used += span - 1;
                detours[i] = false;
            }
        }
    }
    return detours;
}

} // namespace retrograde::layout
