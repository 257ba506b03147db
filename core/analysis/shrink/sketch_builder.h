#pragma once

#include "core/analysis/findings/finding.h"
#include "core/analysis/shrink/run_index.h"

#include <set>

namespace retrograde::shrinking {

struct Selection {
    std::set<InstructionId> kept;
    /// Made-up tensors that may be leaves although the originals were not.
    std::set<Register> leaves;
    /// Sum a result just before the backward that needs it, as people do, and not as soon as it is made.
    bool sumsLate = false;
};

/// A result whose sum can stand in for the roots of a backward call.
struct Anchor {
    InstructionId maker;
    Register result;
};

/// The error that a sketch has to repeat.
struct Fault {
    const Finding& finding;
    const Failure& failure;
    /// The instruction that made the failing node.
    InstructionId saver;
    /// By backward call.
    std::map<InstructionId, Anchor> anchors;
};

/// Makes a whole program of any selection of a run's instructions. A tensor whose maker is left out is made up, a
/// backward call whose root is left out starts from its anchor, and an opaque op gets a stand-in.
Sketch buildSketch(const Trace& trace, const RunIndex& index, const Fault& fault, const Selection& selection);

} // namespace retrograde::shrinking
