// What to try for the faults that lie between ranks.

#include "core/analysis/fixes/remedies/proposer.h"

namespace retrograde::fixes {

void propose(Proposer& out, const evidence::ReductionUnfinished& found) {
    out.addRewrite(
        compose("Pass `find_unused_parameters=True` where the model is wrapped, at {}", out.place(found.wrapper)),
        EditKind::FindUnused, found.wrapper, {}, "Each forward pass then ends with a walk over its graph.");
    out.add("Use every parameter in every iteration on every rank, or freeze those that are never used before the "
            "model is wrapped");
}

void propose(Proposer& out, const evidence::ReducedTwice& found) {
    if (found.checkpoint && out.trace.functions[found.checkpoint].name == "CheckpointFunction") {
        out.add(compose("Pass `use_reentrant=False` to the checkpoint at {}", out.place(out.finding.causedAt)),
                {out.onFunction(EditKind::NonReentrant, found.checkpoint)});
    }
    out.add("Wrap the model with `static_graph=True`, if every iteration has the same graph");
}

void propose(Proposer& out, const evidence::CollectiveMismatch& found) {
    if (found.isUnexplained) {
        out.add("Check the files of all ranks together, and look in the system's log for a process that was killed");
    } else if (found.isOrder) {
        out.add("Make the backward calls in the same order on every rank, or add up the losses and make one");
    } else if (found.isInBackward) {
        out.add("Let the loss of every rank depend on the same collectives; a term that one rank must not count can be "
                "multiplied by 0");
    } else if (found.isOfPair) {
        out.add("Give each `recv` a `send` of the same size, in the same order. Where both ends would wait, let one "
                "send first, or use `batch_isend_irecv`");
    } else {
        out.add("Let every rank take the same branches and as many batches, and agree on a decision with a collective "
                "before acting on it");
    }
}

void propose(Proposer& out, const evidence::ReplicaDrift& found) {
    using Cause = evidence::ReplicaDrift::Cause;
    const Message at = out.place(out.finding.causedAt);
    switch (found.cause) {
    case Cause::Bypass:
        out.addRewrite(compose("Call the wrapper at {}, and not the module inside it", at), EditKind::CallWrapper,
                       out.finding.causedAt);
        break;
    case Cause::NotReduced:
        out.add(compose(
            "Run the last forward and backward before each update outside `no_sync()`, and through the wrapper"));
        break;
    case Cause::Start:
        out.add("Broadcast the weights from one rank before the first update, or build them from the same seed");
        break;
    case Cause::GradientsChanged:
    case Cause::Update:
    case Cause::Write:
        out.add(compose("Do the same on every rank at {}, with numbers that were reduced or broadcast", at));
        break;
    }
}

} // namespace retrograde::fixes
