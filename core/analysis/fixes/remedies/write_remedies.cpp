// What to try when autograd refuses a write.

#include "core/analysis/fixes/remedies/proposer.h"

namespace retrograde::fixes {
namespace {

/// For a Function that marks its input as dirty.
void cloneDirtyInput(Proposer& out, const evidence::RefusedWrite& write) {
    const FunctionId function = write.mark ? out.trace.actions[write.mark].function : FunctionId();
    if (!function || write.op) {
        return;
    }
    const Edit edit = out.onFunction(EditKind::CloneOperand, function, write.tensor);
    out.add(compose("Give `{}` at {} a clone of {} to write to", out.trace.functions[function].name.str(),
                    out.place(edit.stack), out.describe(write.tensor)),
            {edit});
}

/// As `total += loss` does: it puts a result with a graph into a leaf that nothing was computed from.
bool collectsResults(const Trace& trace, OpId write) {
    bool writesGraph = false;
    forEachInput(trace, write, [&](std::size_t position, TensorId input) {
        writesGraph = writesGraph || (position > 0 && trace.tensors[input].gradFn);
    });
    const TensorId target = tensorArgument(trace, write, 0);
    if (!writesGraph || !target) {
        return false;
    }
    const auto isInLeaf = [&](TensorId tensor) {
        return tensor && trace.tensors[tensor].storage == trace.tensors[target].storage;
    };
    bool wasUsed = false;
    for (OpId op(0); op < write && !wasUsed; ++op.index) {
        if (trace.ops[op].node && !trace.outputsOf(op).empty() && !isInLeaf(trace.outputsOf(op)[0])) {
            forEachInput(trace, op, [&](std::size_t, TensorId input) { wasUsed = wasUsed || isInLeaf(input); });
        }
    }
    return !wasUsed;
}

/// Unlike a copy, these let the write still reach the memory that it shares.
void keepTheAlias(Proposer& out, TensorId tensor) {
    for (TensorId view = tensor; view && out.trace.tensors[view].base; view = out.trace.tensors[view].source) {
        const OpId op = out.trace.tensors[view].op;
        if (op && out.trace.outputsOf(op).size() > 1) {
            out.add(compose("Take the views at {} one by one, by indexing", out.place(out.trace.ops[op].stack)),
                    {out.onOp(EditKind::SingleViews, op)});
            return;
        }
        const ActionId mode = op && !out.trace.ops[op].gradMode && !out.trace.ops[op].function
                                  ? lastAction(out.trace, Opcode::SetGradMode, {}, out.trace.ops[op].start)
                                  : ActionId();
        if (mode) {
            out.add(compose("Take the view at {} with grad mode on", out.place(out.trace.ops[op].stack)),
                    {out.onMode(EditKind::LeaveNoGrad, mode, out.trace.ops[op].stack).first},
                    "Gradients then flow through everything in that block.")
                .alters = true;
            return;
        }
    }
}

} // namespace

void propose(Proposer& out, const evidence::MarkDirtyMisuse& found) {
    if (!found.mark) {
        return;
    }
    const Message drop = compose("Drop {} from the `mark_dirty` at {}", out.describe(found.tensor),
                                 out.place(out.trace.actions[found.mark].stack));
    const Edit edit = out.onAction(EditKind::DropDirty, found.mark, found.tensor);
    if (!found.isInput) {
        out.add(drop, {edit});
        return;
    }
    if (!out.trace.tensors[found.tensor].requiresGrad) {
        out.add(drop, {edit}, "It needs no gradient, so autograd has no history of it to correct.");
        return;
    }
    out.addHiding(drop, {edit},
                  "This only hides the error: forward still changes its input, and autograd no longer knows.");
    out.add(compose("Return {} itself from forward, or work on a clone of it and mark nothing",
                    out.describe(found.tensor)));
}

void propose(Proposer& out, const evidence::LeafModified& found) {
    cloneDirtyInput(out, found.write);
    const OpId write = found.write.op;
    if (!write) {
        return;
    }
    const Edit edit = out.onOp(EditKind::UnderNoGrad, write);
    const Message underNoGrad = compose("Do the write at {} under `torch.no_grad()`", out.place(edit.stack));
    if (collectsResults(out.trace, write)) {
        out.outOfPlace(write,
                       "If the tensor only collects results, it is simpler to make it without `requires_grad=True`.");
        out.addHiding(
            underNoGrad, {edit},
            "Unless it is an initialisation, this only hides the error: no gradient reaches what is written.");
    } else {
        out.add(underNoGrad, {edit},
                "Right for an update or an initialisation: the tensor stays a leaf, and no gradient flows through the "
                "write.");
        out.outOfPlace(write, "The result is no longer a leaf, so its `.grad` stays `None`.");
    }
}

void propose(Proposer& out, const evidence::ViewModified& found) {
    cloneDirtyInput(out, found.write);
    if (found.write.op && out.trace.ops[found.write.op].inPlace) {
        out.outOfPlace(found.write.op);
    }
    out.cloneResult(found.write.tensor);
    keepTheAlias(out, found.write.tensor);
}

void propose(Proposer& out, const evidence::OverlappingWrite& found) {
    if (found.operand && found.write) {
        const Edit edit = out.onOp(EditKind::CloneOperand, found.write, found.operand);
        out.add(
            compose("Give the write at {} a clone of {} to read", out.place(edit.stack), out.describe(found.operand)),
            {edit});
    }
    out.cloneResult(found.expanded);
    out.outOfPlace(found.write);
}

void propose(Proposer& out, const evidence::InferenceTensor& found) {
    if (found.mode) {
        const auto [edit, at] = out.onMode(EditKind::SoftenToNoGrad, found.mode, out.finding.causedAt);
        out.add("Use `torch.no_grad()` in place of the inference mode" + at, {edit});
    }
    if (found.isWrite) {
        out.outOfPlace(found.use);
    } else if (found.use && found.tensor) {
        const Edit edit = out.onOp(EditKind::CloneOperand, found.use, found.tensor);
        out.add(compose("Use a clone of {} at {}", out.describe(found.tensor), out.place(edit.stack)), {edit});
    }
}

} // namespace retrograde::fixes
