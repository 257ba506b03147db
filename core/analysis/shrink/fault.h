#pragma once

#include "core/analysis/findings/finding.h"
#include "core/autograd/options.h"
#include "core/trace/trace.h"

#include <map>

namespace retrograde::shrinking {

/// A result whose sum can stand in for the roots of a backward call.
struct Anchor {
    InstructionId maker;
    Register result;
};

/// The error or warning that a repro has to repeat. Any of the ids may be none.
struct Fault {
    Finding finding;
    /// Null for a warning.
    const Failure* failure = nullptr;
    /// The node that goes wrong, and the run in which it does.
    NodeId node;
    RunId run;
    /// The instruction that fails, or the backward call that gives the bad gradient.
    InstructionId showsAt;
    EventId event;
    /// The backward call that freed the node.
    InstructionId freedBy;
    /// The tensors whose aliases tie the fault together.
    std::vector<TensorId> tensors;
    /// The operands of the culprit that have to be made up with these values.
    std::map<Register, double> fills;

    // The extractor works these out.
    /// The instruction that made the node.
    InstructionId saver;
    /// By backward call.
    std::map<InstructionId, Anchor> anchors;

    bool is(FaultKind kind) const { return failure != nullptr && failure->kind == kind; }
};

/// The run's first error, or else the first warning that a short script can show. Throws CannotShrink or Cancelled.
Fault faultOf(const Trace& trace, const EngineOptions& options);

} // namespace retrograde::shrinking
