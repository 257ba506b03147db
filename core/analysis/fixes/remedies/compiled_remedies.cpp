// What to try for the faults that only a compiled run has.

#include "core/analysis/fixes/remedies/proposer.h"

namespace retrograde::fixes {

void propose(Proposer& out, const evidence::DonatedBuffer& /*found*/) {
    const std::vector<StackId> frames = out.frameInEachFile(out.finding.causedAt);
    out.addRewrite("Set `torch._functorch.config.donated_buffer = False` before anything is compiled",
                   EditKind::KeepBuffers, frames.empty() ? StackId() : frames.back(), {},
                   "The backward of each region may then take more memory.");
    out.add(compose("Add up the losses, and call backward once in place of the call at {}",
                    out.place(out.finding.causedAt)));
}

void propose(Proposer& out, const evidence::CompileMismatch& found) {
    out.uncompile(out.trace.functions[found.region].stack);
    out.add(compose("Move the code at {} into a function with `@torch.compiler.disable`, and report the fault to "
                    "whoever wrote the compiler's rule for it",
                    out.place(out.finding.causedAt)));
}

} // namespace retrograde::fixes
