#pragma once

#include "core/layout/geometry.h"

namespace retrograde::layout {

/// The vertical structure of a picture.
struct Rows {
    /// The row of each box.
    std::vector<int> ofBox;
    /// The first row of each piece, and then the number of rows.
    std::vector<int> pieceStarts;

    int count() const { return pieceStarts.back(); }
};

/// Cuts the boxes into pieces at narrow waists, and gives each a row. A piece or a group has its rows to itself.
Rows assignRows(const Graph& graph);

/// Which edges take a detour beside the picture instead of a lane through its rows: those between the
/// columns, and those too long for their piece's budget. Lanes are what makes a layered layout slow.
std::vector<bool> chooseDetours(const Graph& graph, const Rows& rows);

} // namespace retrograde::layout
