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
    out.add("Pass `cache_enabled=False` to `torch.autocast`");
}

void propose(Proposer& out, const evidence::AccidentalBroadcast& found) {
    out.add(compose("Give {} the shape of {} at {}, with `.squeeze(1)`", out.describe(found.column),
                    out.describe(found.row), out.place(out.finding.causedAt)),
            {}, "If all pairs are meant, say so by writing `[:, None]` in that statement.");
}

} // namespace retrograde::fixes
