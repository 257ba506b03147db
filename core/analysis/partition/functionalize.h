#pragma once

#include "core/analysis/partition/joint_graph.h"

namespace retrograde::partition {

/// Fills in the nodes, results and eager storages of a graph whose trace and call are set. The nodes have
/// no names, users or sides yet, and some may be dead.
void functionalize(JointGraph& graph);

} // namespace retrograde::partition
