#pragma once

#include "core/analysis/shrink/fault.h"
#include "core/analysis/shrink/run_index.h"

#include <set>

namespace retrograde::shrinking {

struct Selection {
    std::set<InstructionId> kept;
    /// Made-up tensors that may be leaves although the originals were not.
    std::set<Register> leaves;
    /// Sum a result just before the backward that needs it, as people do, and not as soon as it is made.
    bool sumsLate = false;
    /// Square it first, so that a NaN in its values reaches its gradient.
    bool squaresLoss = false;
    /// A GPU's op becomes a Function even if the CPU has an op like it.
    bool standsInForKernels = false;
};

/// Makes a whole program of any selection of a run's instructions. A tensor whose maker is left out is made up, a
/// backward call whose root is left out starts from its anchor, and an opaque op gets a stand-in.
Sketch buildSketch(const Trace& trace, const RunIndex& index, const Fault& fault, const Selection& selection);

} // namespace retrograde::shrinking
