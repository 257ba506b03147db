#pragma once

#include "core/load/exported/pt2/graph.h"

namespace retrograde::exported::pt2 {

bool isSupported(const Node& node);

/// Runs every node in order, since one whose result is unused may still write through a view.
Values runGraph(Engine& engine, FileId listing, const Graph& graph, const Values& inputs);

} // namespace retrograde::exported::pt2
