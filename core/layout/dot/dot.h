#pragma once

#include "core/layout/piece.h"

namespace retrograde::layout {

/// Orders and positions a piece with Graphviz's dot. Not thread-safe, and it cannot be interrupted.
std::optional<Placement> placeWithDot(const Piece& piece);

} // namespace retrograde::layout
