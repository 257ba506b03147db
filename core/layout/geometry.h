#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace retrograde::layout {

struct Point {
    double x = 0;
    double y = 0;
};

struct Rect {
    double x = 0;
    double y = 0;
    double width = 0;
    double height = 0;

    double right() const { return x + width; }
    double bottom() const { return y + height; }
    double centerX() const { return x + width / 2; }
};

struct Box {
    double width = 0;
    double height = 0;
    /// 0 or 1. The two columns share their rows, and edges between them run through a gutter.
    int column = 0;
    /// Shares a row with the previous box, which is in the other column.
    bool besidePrevious = false;
    /// Goes below every earlier box, whether or not an edge asks for that.
    bool startsRow = false;
};

struct Edge {
    int from = 0;
    int to = 0;
    /// Detours of one bundle that share a box also share a trunk. A negative bundle is never shared.
    int bundle = 0;
};

/// A frame round the boxes [first, end). Groups nest or are disjoint.
struct Group {
    int first = 0;
    int end = 0;
    double titleWidth = 0;
};

/// Boxes come in program order: whichever way an edge points, its earlier box is placed above its later one.
struct Graph {
    std::vector<Box> boxes;
    std::vector<Edge> edges;
    /// Sorted by first box, outer groups before the groups inside them.
    std::vector<Group> groups;
};

/// The way of one edge, from its `from` box to its `to` box. It crosses no box.
struct Route {
    std::uint32_t firstPoint = 0;
    std::uint32_t pointCount = 0;
    /// A detour has right angles. Any other route is to be drawn as curves that pass its points vertically.
    bool detour = false;
    /// False at an end that joins the trunk of another route, which goes on to the box.
    bool touchesFrom = true;
    bool touchesTo = true;
};

struct Statistics {
    int pieces = 0;
    int byGraphviz = 0;
    int fromCache = 0;
    int byFallback = 0;
    int detours = 0;
};

struct Layout {
    std::vector<Rect> boxes;
    std::vector<Rect> groups;
    std::vector<Route> routes;
    std::vector<Point> points;
    Rect bounds;
    /// The space between the columns. It has no width if there is only one.
    Rect gutter;
    Statistics statistics;

    std::span<const Point> pointsOf(const Route& route) const {
        return std::span(points).subspan(route.firstPoint, route.pointCount);
    }
};

/// Room for a title at the top of a group's frame.
inline constexpr double kGroupTitleHeight = 26;

} // namespace retrograde::layout
