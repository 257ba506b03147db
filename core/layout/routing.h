#pragma once

#include "core/layout/rows.h"

namespace retrograde::layout {

/// A graph whose boxes and waypoints have their rows and their horizontal positions within their columns.
struct Skeleton {
    Rows rows;
    std::vector<bool> detours;
    /// The centre of each box, and after those the position of each waypoint.
    std::vector<double> x;
    /// For each edge, the index in `x` of its top waypoint. It has one in each row between its ends.
    std::vector<int> firstWaypoint;
};

/// Gives the rows their heights, sets the columns side by side, frames the groups and routes every edge.
Layout route(const Graph& graph, Skeleton skeleton);

} // namespace retrograde::layout
