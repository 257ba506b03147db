#include "core/layout/routing.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <tuple>

namespace retrograde::layout {
namespace {

constexpr double kRowGap = 34;
constexpr double kWidestRowGap = 80;
constexpr double kGroupPadding = 10;
constexpr double kLaneGap = 7;
constexpr double kLaneMargin = 22;
constexpr double kPortGap = 20;
constexpr double kMargin = 24;
constexpr int kMostLanes = 32;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Extent {
    double left = kInfinity;
    double right = -kInfinity;

    void cover(double from, double to) {
        left = std::min(left, from);
        right = std::max(right, to);
    }
    bool isEmpty() const { return left > right; }
};

struct Row {
    double top = 0;
    double height = 0;
    /// Room for the frames that open above the row and close below it.
    double above = 0;
    double below = 0;
    double gapAbove = kRowGap;

    double bottom() const { return top + height; }
};

enum Corridor { LeftSide, Gutter, RightSide, CorridorCount };

/// Detours that share a box, the hub, and run along one lane. They are sorted by their distance from the hub.
struct Trunk {
    std::vector<int> edges;
    int hub = 0;
    int firstRow = 0;
    int lastRow = 0;
    Corridor corridor = RightSide;
    int lane = 0;
};

class Router {
public:
    Router(const Graph& graph, Skeleton skeleton)
        : graph_(graph), skeleton_(std::move(skeleton)), rows_(skeleton_.rows.count()), ports_(graph.edges.size()),
          twoColumns_(std::any_of(graph.boxes.begin(), graph.boxes.end(), [](const Box& box) { return box.column; })) {}

    Layout run() {
        bundleDetours();
        assignLanes();
        placeColumns();
        reserveGroupRoom();
        placeRows();
        frameGroups();
        assignPorts();
        result_.routes.resize(graph_.edges.size());
        for (int edge = 0; edge < edgeCount(); ++edge) {
            if (!skeleton_.detours[edge]) {
                routeThroughRows(edge);
            }
        }
        for (const Trunk& trunk : trunks_) {
            routeTrunk(trunk);
        }
        measure();
        return std::move(result_);
    }

private:
    struct Ports {
        double upper = 0;
        double lower = 0;
    };

    int edgeCount() const { return static_cast<int>(graph_.edges.size()); }
    int rowOf(int box) const { return skeleton_.rows.ofBox[box]; }
    int columnOf(int box) const { return graph_.boxes[box].column; }
    bool pointsDown(int edge) const {
        const Edge& ends = graph_.edges[edge];
        return std::pair(rowOf(ends.from), ends.from) < std::pair(rowOf(ends.to), ends.to);
    }
    int upper(int edge) const { return pointsDown(edge) ? graph_.edges[edge].from : graph_.edges[edge].to; }
    int lower(int edge) const { return pointsDown(edge) ? graph_.edges[edge].to : graph_.edges[edge].from; }
    int span(int edge) const { return rowOf(lower(edge)) - rowOf(upper(edge)); }

    /// Where an edge that is no detour crosses the row that lies `depth` rows below its upper box.
    double xAt(int edge, int depth) const {
        if (depth == 0 || depth == span(edge)) {
            return skeleton_.x[depth == 0 ? upper(edge) : lower(edge)];
        }
        return skeleton_.x[skeleton_.firstWaypoint[edge] + depth - 1];
    }

    Corridor corridorOf(int edge) const {
        if (columnOf(upper(edge)) != columnOf(lower(edge))) {
            return Gutter;
        }
        return twoColumns_ && columnOf(upper(edge)) == 0 ? LeftSide : RightSide;
    }

    /// Sharing trunks keeps the ink linear when a weight feeds every step of an unrolled loop.
    void bundleDetours() {
        std::vector<int> detours;
        std::vector<int> degree(graph_.boxes.size());
        for (int edge = 0; edge < edgeCount(); ++edge) {
            if (skeleton_.detours[edge] && upper(edge) != lower(edge)) {
                detours.push_back(edge);
                ++degree[upper(edge)];
                ++degree[lower(edge)];
            }
        }
        std::stable_sort(detours.begin(), detours.end(), [&](int a, int b) { return span(a) < span(b); });
        std::map<std::tuple<int, int, bool, bool, Corridor>, size_t> known;
        for (const int edge : detours) {
            const bool hubIsUpper = degree[upper(edge)] >= degree[lower(edge)];
            const int hub = hubIsUpper ? upper(edge) : lower(edge);
            const int bundle = graph_.edges[edge].bundle < 0 || span(edge) == 0 ? -1 - edge : graph_.edges[edge].bundle;
            const auto [entry, isNew] =
                known.try_emplace({hub, bundle, hubIsUpper, pointsDown(edge), corridorOf(edge)}, trunks_.size());
            if (isNew) {
                trunks_.push_back({.hub = hub, .corridor = corridorOf(edge)});
            }
            Trunk& trunk = trunks_[entry->second];
            trunk.edges.push_back(edge);
            trunk.firstRow = rowOf(upper(edge));
            trunk.lastRow = rowOf(lower(edge));
        }
        result_.statistics.detours = static_cast<int>(detours.size());
    }

    /// Interval colouring. When a corridor is full, its lanes are shared.
    void assignLanes() {
        std::stable_sort(trunks_.begin(), trunks_.end(),
                         [](const Trunk& a, const Trunk& b) { return a.firstRow < b.firstRow; });
        for (Trunk& trunk : trunks_) {
            std::vector<int>& busyUntil = lanes_[trunk.corridor];
            auto lane = std::find_if(busyUntil.begin(), busyUntil.end(), [&](int row) { return row < trunk.firstRow; });
            if (lane == busyUntil.end()) {
                lane = busyUntil.size() < kMostLanes ? busyUntil.insert(lane, 0)
                                                     : std::min_element(busyUntil.begin(), busyUntil.end());
            }
            *lane = std::max(*lane, trunk.lastRow);
            trunk.lane = static_cast<int>(lane - busyUntil.begin());
        }
    }

    template <class Visit>
    void forEachPosition(Visit visit) {
        for (size_t box = 0; box < graph_.boxes.size(); ++box) {
            visit(skeleton_.x[box], graph_.boxes[box].width, graph_.boxes[box].column);
        }
        for (int edge = 0; edge < edgeCount(); ++edge) {
            for (int depth = 1; !skeleton_.detours[edge] && depth < span(edge); ++depth) {
                visit(skeleton_.x[skeleton_.firstWaypoint[edge] + depth - 1], 0.0, columnOf(upper(edge)));
            }
        }
    }

    void placeColumns() {
        std::array<Extent, 2> columns;
        forEachPosition(
            [&](double x, double width, int column) { columns[column].cover(x - width / 2, x + width / 2); });
        if (columns[0].isEmpty()) {
            columns[0] = {0, 0};
        }
        const double leftWidth = columns[0].right - columns[0].left;
        const double gutter = twoColumns_ ? 3 * kLaneMargin + kLaneGap * static_cast<double>(lanes_[Gutter].size()) : 0;
        const std::array shift{-columns[0].left, leftWidth + gutter - columns[1].left};
        forEachPosition([&](double& x, double, int column) { x += shift[column]; });
        result_.gutter = {leftWidth, 0, gutter, 0};
        content_ = {0, twoColumns_ ? columns[1].right + shift[1] : leftWidth};
    }

    std::pair<int, int> rowsOf(const Group& group) const {
        const auto begin = skeleton_.rows.ofBox.begin();
        const auto [first, last] = std::minmax_element(begin + group.first, begin + group.end);
        return {*first, *last};
    }

    void reserveGroupRoom() {
        for (const Group& group : graph_.groups) {
            const auto [first, last] = rowsOf(group);
            rows_[first].above += kGroupTitleHeight;
            rows_[last].below += kGroupPadding;
        }
    }

    void placeRows() {
        for (size_t box = 0; box < graph_.boxes.size(); ++box) {
            Row& row = rows_[skeleton_.rows.ofBox[box]];
            row.height = std::max(row.height, graph_.boxes[box].height);
        }
        // Flat curves are hard to follow, so a gap grows with the sideways reach of its edges.
        constexpr double kSlope = 0.1;
        for (int edge = 0; edge < edgeCount(); ++edge) {
            for (int depth = 1; !skeleton_.detours[edge] && depth <= span(edge); ++depth) {
                const double wanted = kRowGap + std::round(kSlope * std::abs(xAt(edge, depth) - xAt(edge, depth - 1)));
                double& gap = rows_[rowOf(upper(edge)) + depth].gapAbove;
                gap = std::clamp(wanted, gap, kWidestRowGap);
            }
        }
        double y = 0;
        for (Row& row : rows_) {
            row.top = y + row.gapAbove + row.above;
            y = row.bottom() + row.below;
        }
        height_ = y + kRowGap;
        result_.boxes.reserve(graph_.boxes.size());
        for (size_t i = 0; i < graph_.boxes.size(); ++i) {
            const Box& box = graph_.boxes[i];
            const Row& row = rows_[skeleton_.rows.ofBox[i]];
            const double top = row.top + std::floor((row.height - box.height) / 2);
            result_.boxes.push_back({std::round(skeleton_.x[i] - box.width / 2), top, box.width, box.height});
        }
    }

    /// Inner groups come first, so that each frame can wrap the frames inside it.
    void frameGroups() {
        result_.groups.resize(graph_.groups.size());
        std::vector<size_t> unwrapped;
        for (size_t i = graph_.groups.size(); i-- > 0;) {
            const Group& group = graph_.groups[i];
            const auto [first, last] = rowsOf(group);
            Extent across;
            Extent down{rows_[first].top, rows_[last].bottom()};
            for (int box = group.first; box < group.end; ++box) {
                across.cover(result_.boxes[box].x, result_.boxes[box].right());
            }
            for (; !unwrapped.empty() && graph_.groups[unwrapped.back()].first < group.end; unwrapped.pop_back()) {
                const Rect& inner = result_.groups[unwrapped.back()];
                across.cover(inner.x, inner.right());
                down.cover(inner.y, inner.bottom());
            }
            const double width = std::max(across.right - across.left, group.titleWidth) + 2 * kGroupPadding;
            result_.groups[i] = {std::round((across.left + across.right - width) / 2), down.left - kGroupTitleHeight,
                                 width, down.right - down.left + kGroupTitleHeight + kGroupPadding};
            content_.cover(result_.groups[i].x, result_.groups[i].right());
            unwrapped.push_back(i);
        }
    }

    double laneX(const Trunk& trunk) const {
        const double offset = kLaneMargin + kLaneGap * trunk.lane;
        if (trunk.corridor == Gutter) {
            return result_.gutter.x + offset;
        }
        return trunk.corridor == LeftSide ? content_.left - offset : content_.right + offset;
    }

    /// Spreads the edges at each side of a box in the order of where they head, so that they do not cross there.
    void assignPorts() {
        struct End {
            int box;
            bool atTop;
            double heading;
            double* port;
        };
        std::vector<End> ends;
        ends.reserve(2 * graph_.edges.size());
        for (int edge = 0; edge < edgeCount(); ++edge) {
            if (!skeleton_.detours[edge]) {
                ends.push_back({upper(edge), false, xAt(edge, 1), &ports_[edge].upper});
                ends.push_back({lower(edge), true, xAt(edge, span(edge) - 1), &ports_[edge].lower});
            }
        }
        for (const Trunk& trunk : trunks_) {
            for (const int edge : trunk.edges) {
                const bool leads = edge == trunk.edges.front();
                if (leads || upper(edge) != trunk.hub) {
                    ends.push_back({upper(edge), false, laneX(trunk), &ports_[edge].upper});
                }
                if (leads || lower(edge) != trunk.hub) {
                    ends.push_back({lower(edge), span(edge) > 0, laneX(trunk), &ports_[edge].lower});
                }
            }
        }
        std::stable_sort(ends.begin(), ends.end(), [](const End& a, const End& b) {
            return std::tie(a.box, a.atTop, a.heading) < std::tie(b.box, b.atTop, b.heading);
        });
        for (auto first = ends.begin(), last = first; first != ends.end(); first = last) {
            last = std::find_if(first, ends.end(),
                                [&](const End& end) { return end.box != first->box || end.atTop != first->atTop; });
            const auto count = static_cast<double>(last - first);
            const double pitch = std::min(kPortGap, 0.8 * graph_.boxes[first->box].width / count);
            double x = skeleton_.x[first->box] - pitch * (count - 1) / 2;
            for (auto end = first; end != last; ++end, x += pitch) {
                *end->port = x;
            }
        }
    }

    /// Makes a route of the points added since `first`, which run from the upper box to the lower.
    Route& finish(int edge, size_t first) {
        auto& points = result_.points;
        const auto begin = points.begin() + static_cast<std::ptrdiff_t>(first);
        points.erase(std::unique(begin, points.end(), [](Point a, Point b) { return a.x == b.x && a.y == b.y; }),
                     points.end());
        if (!pointsDown(edge)) {
            std::reverse(begin, points.end());
        }
        return result_.routes[edge] = {static_cast<std::uint32_t>(first),
                                       static_cast<std::uint32_t>(points.size() - first)};
    }

    void routeThroughRows(int edge) {
        auto& points = result_.points;
        const size_t first = points.size();
        const int top = rowOf(upper(edge));
        points.push_back({ports_[edge].upper, result_.boxes[upper(edge)].bottom()});
        points.push_back({ports_[edge].upper, rows_[top].bottom()});
        for (int depth = 1; depth < span(edge); ++depth) {
            points.push_back({xAt(edge, depth), rows_[top + depth].top});
            points.push_back({xAt(edge, depth), rows_[top + depth].bottom()});
        }
        points.push_back({ports_[edge].lower, rows_[top + span(edge)].top});
        points.push_back({ports_[edge].lower, result_.boxes[lower(edge)].y});
        finish(edge, first);
    }

    /// A detour leaves in the gap below its upper box and arrives in the gap above its lower one.
    void routeTrunk(const Trunk& trunk) {
        constexpr double kClearance = 13;
        constexpr double kOverlap = 8;
        const double x = laneX(trunk);
        const double stagger = 4.0 * (trunk.lane % 3);
        auto& points = result_.points;
        double reached = 0;
        for (const int edge : trunk.edges) {
            const Row& from = rows_[rowOf(upper(edge))];
            const Row& to = rows_[rowOf(lower(edge))];
            const Rect& target = result_.boxes[lower(edge)];
            const double leave = from.bottom() + from.below + kClearance + stagger;
            const double arrive = span(edge) <= 1 ? leave : to.top - to.above - kClearance - stagger;
            const bool hubIsUpper = trunk.hub == upper(edge);
            const bool touchesUpper = edge == trunk.edges.front() || !hubIsUpper;
            const bool touchesLower = edge == trunk.edges.front() || hubIsUpper;
            const auto [upperX, lowerX] = ports_[edge];
            const size_t first = points.size();
            if (touchesUpper) {
                points.insert(points.end(),
                              {{upperX, result_.boxes[upper(edge)].bottom()}, {upperX, leave}, {x, leave}});
            } else {
                points.push_back({x, reached});
            }
            if (touchesLower) {
                points.insert(points.end(),
                              {{x, arrive}, {lowerX, arrive}, {lowerX, span(edge) == 0 ? target.bottom() : target.y}});
            } else {
                points.push_back({x, reached});
            }
            // Corners are drawn round, so the next route starts a little before this one turns off.
            const double overlap = edge == trunk.edges.front() && span(edge) <= 1 ? 0 : kOverlap;
            reached = hubIsUpper ? arrive - overlap : leave + overlap;
            Route& route = finish(edge, first);
            route.detour = true;
            route.touchesFrom = pointsDown(edge) ? touchesUpper : touchesLower;
            route.touchesTo = pointsDown(edge) ? touchesLower : touchesUpper;
        }
    }

    void measure() {
        Extent across = content_;
        for (const Trunk& trunk : trunks_) {
            across.cover(laneX(trunk), laneX(trunk));
        }
        result_.bounds = {across.left - kMargin, 0, across.right - across.left + 2 * kMargin, height_};
        result_.gutter.height = height_;
    }

    const Graph& graph_;
    Skeleton skeleton_;
    std::vector<Row> rows_;
    std::vector<Ports> ports_;
    bool twoColumns_;
    std::vector<Trunk> trunks_;
    std::array<std::vector<int>, CorridorCount> lanes_;
    Extent content_;
    double height_ = 0;
    Layout result_;
};

} // namespace

Layout route(const Graph& graph, Skeleton skeleton) {
    return Router(graph, std::move(skeleton)).run();
}

} // namespace retrograde::layout
