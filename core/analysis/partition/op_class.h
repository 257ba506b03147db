#pragma once

#include "core/analysis/partition/joint_graph.h"
#include "core/autograd/op.h"

namespace retrograde::partition {

/// The op's name as a functional graph has it: "add" for "add_.Tensor".
std::string functionalName(Symbol overload);
/// `definition` is null for an op that the engine lacks.
OpClass classOf(const OpDef* definition);
/// JointNode::cost, for a node of the graph.
double costOf(const JointGraph& graph, const JointNode& node);

} // namespace retrograde::partition
