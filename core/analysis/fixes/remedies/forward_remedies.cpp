// What to try when the forward pass computes something other than what was meant, or too much of it.

#include "core/analysis/fixes/remedies/proposer.h"

namespace retrograde::fixes {

void propose(Proposer& out, const evidence::OutOfMemory& found) {
    const Message at = out.place(out.finding.causedAt);
    if (found.isMostlySaved) {
        out.add(compose("Run the code at {} under `torch.utils.checkpoint.checkpoint(..., use_reentrant=False)`, or "
                        "under `torch.no_grad()` if no backward follows",
                        at),
                {}, "A checkpoint runs that code a second time in backward.");
    } else {
        out.add(compose("Let go of the tensors from {} sooner, or make them smaller", at));
    }
    out.add("Use a smaller batch, and accumulate the gradients of several");
}

void propose(Proposer& out, const evidence::StaleWeights& found) {
    out.add(compose("Put only the forward pass at {} inside the `torch.autocast` block, so that the block ends before "
                    "the update at {}",
                    out.place(out.trace.ops[found.use].stack), out.place(out.trace.writes[found.update].stack)));
    // The block may be in any of the user's files that the forward pass was called from.
    for (const StackId frame : out.frameInEachFile(out.trace.ops[found.use].stack)) {
        Remedy& remedy =
            out.addRewrite("Pass `cache_enabled=False` to `torch.autocast`", EditKind::DisableAutocastCache, frame, {},
                           "A weight is then cast at each use, and backward still runs inside the block.");
        remedy.needsPatch = remedy.correctsForward = true;
    }
}

void propose(Proposer& out, const evidence::AccidentalBroadcast& found) {
    Edit edit = out.onOp(EditKind::ConvertOperand, found.op, found.column);
    edit.suffix = ".squeeze(-1)";
    out.add(compose("Give {} the shape of {} at {}", out.describe(found.column), out.describe(found.row),
                    out.place(out.finding.causedAt)),
            {edit}, "If all pairs are meant, say so by writing `[:, None]` in that statement.")
        .correctsForward = true;
}

} // namespace retrograde::fixes
