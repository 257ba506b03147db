// What to try when autograd refuses a write.

#include "core/analysis/fixes/remedies/proposer.h"

#include <algorithm>

namespace retrograde::fixes {
namespace {

class WriteProposer : public Proposer {
public:
    using Proposer::Proposer;

    std::vector<Remedy> run() {
        return applyRule<WriteProposer>({
            {"mark-dirty-misuse", &WriteProposer::markDirty},
            {"leaf-modified", &WriteProposer::leafModified},
            {"view-modified", &WriteProposer::viewModified},
            {"overlapping-write", &WriteProposer::overlappingWrite},
            {"inference-tensor", &WriteProposer::inferenceTensor},
        });
    }

private:
    void markDirty() {
        if (const ActionId mark = lastAction(trace_, Opcode::MarkDirty, finding_.tensor, failure_.event)) {
            const auto& inputs = trace_.functions[trace_.actions[mark].function].inputs;
            const bool isInput = std::count(inputs.begin(), inputs.end(), finding_.tensor) > 0;
            add(fmt::format("Drop {} from the `mark_dirty` at {}", describe(finding_.tensor),
                            place(trace_.actions[mark].stack)),
                {onAction(EditKind::DropDirty, mark, finding_.tensor)},
                isInput ? "This only hides the error: forward still changes its input, and autograd no longer knows."
                        : "")
                .hides = isInput;
            if (isInput) {
                add(fmt::format("Return {} itself from forward, or work on a clone of it and mark nothing",
                                describe(finding_.tensor)));
            }
        }
    }

    /// For a Function that marks its input as dirty.
    void cloneDirtyInput() {
        const ActionId mark = lastAction(trace_, Opcode::MarkDirty, finding_.tensor, failure_.event);
        if (const FunctionId function = mark ? trace_.actions[mark].function : FunctionId(); function && !failure_.op) {
            const Edit edit = onFunction(EditKind::CloneOperand, function, finding_.tensor);
            add(fmt::format("Give `{}` at {} a clone of {} to write to", trace_.functions[function].name.str(),
                            place(edit.stack), describe(finding_.tensor)),
                {edit});
        }
    }

    /// As `total += loss` does: it puts a result with a graph into a leaf that nothing was computed from.
    bool collectsResults(OpId write) const {
        bool writesGraph = false;
        forEachInput(trace_, write, [&](std::size_t position, TensorId input) {
            writesGraph = writesGraph || (position > 0 && trace_.tensors[input].gradFn);
        });
        const TensorId target = argumentOf(write, 0);
        if (!writesGraph || !target) {
            return false;
        }
        const auto isInLeaf = [&](TensorId tensor) {
            return tensor && trace_.tensors[tensor].storage == trace_.tensors[target].storage;
        };
        bool wasUsed = false;
        for (OpId op(0); op < write && !wasUsed; ++op.index) {
            if (trace_.ops[op].node && !trace_.outputsOf(op).empty() && !isInLeaf(trace_.outputsOf(op)[0])) {
                forEachInput(trace_, op, [&](std::size_t, TensorId input) { wasUsed = wasUsed || isInLeaf(input); });
            }
        }
        return !wasUsed;
    }

    void leafModified() {
        cloneDirtyInput();
        if (failure_.op && collectsResults(failure_.op)) {
            outOfPlace(failure_.op,
                       "If the tensor only collects results, it is simpler to make it without `requires_grad=True`.");
            add(fmt::format("Do the write at {} under `torch.no_grad()`", place(failure_.stack)),
                {onOp(EditKind::UnderNoGrad, failure_.op)},
                "Unless it is an initialisation, this only hides the error: no gradient reaches what is written.")
                .hides = true;
        } else if (failure_.op) {
            add(fmt::format("Do the write at {} under `torch.no_grad()`", place(failure_.stack)),
                {onOp(EditKind::UnderNoGrad, failure_.op)},
                "Right for an update or an initialisation: the tensor stays a leaf, and no gradient flows through the "
                "write.");
            outOfPlace(failure_.op, "The result is no longer a leaf, so its `.grad` stays `None`.");
        }
    }

    void viewModified() {
        cloneDirtyInput();
        const OpId write = finding_.write ? trace_.writes[finding_.write].op : failure_.op;
        if (write && trace_.ops[write].inPlace) {
            outOfPlace(write);
        }
        cloneResult(finding_.tensor);
        keepTheAlias();
    }

    /// Unlike a copy, these let the write still reach the memory that it shares.
    void keepTheAlias() {
        for (TensorId view = finding_.tensor; view && trace_.tensors[view].base; view = trace_.tensors[view].source) {
            const OpId op = trace_.tensors[view].op;
            if (op && trace_.outputsOf(op).size() > 1) {
                add(fmt::format("Take the views at {} one by one, by indexing", place(trace_.ops[op].stack)),
                    {onOp(EditKind::SingleViews, op)});
                return;
            }
            const ActionId mode = op && !trace_.ops[op].gradMode && !trace_.ops[op].function
                                      ? lastAction(trace_, Opcode::SetGradMode, {}, trace_.ops[op].start)
                                      : ActionId();
            if (mode) {
                add(fmt::format("Take the view at {} with grad mode on", place(trace_.ops[op].stack)),
                    {onAction(EditKind::LeaveNoGrad, mode)}, "Gradients then flow through everything in that block.");
                return;
            }
        }
    }

    void overlappingWrite() {
        if (failure_.other && failure_.op) {
            add(fmt::format("Give the write at {} a clone of {} to read", place(failure_.stack),
                            describe(failure_.other)),
                {onOp(EditKind::CloneOperand, failure_.op, failure_.other)});
        } else if (TensorId expanded = finding_.tensor) {
            while (trace_.tensors[expanded].source &&
                   trace_.layoutOf(trace_.tensors[expanded].source).hasInternalOverlap()) {
                expanded = trace_.tensors[expanded].source;
            }
            cloneResult(expanded);
        }
        outOfPlace(failure_.op);
    }

    void inferenceTensor() {
        if (!finding_.tensor) {
            return;
        }
        const EventId born = trace_.tensors[trace_.storages[trace_.tensors[finding_.tensor].storage].firstTensor].born;
        if (const ActionId mode = lastAction(trace_, Opcode::SetInference, {}, born)) {
            add(fmt::format("Use `torch.no_grad()` in place of the inference mode at {}",
                            place(trace_.actions[mode].stack)),
                {onAction(EditKind::SoftenToNoGrad, mode)});
        }
        if (failure_.op && trace_.ops[failure_.op].inPlace && argumentOf(failure_.op, 0) == finding_.tensor) {
            outOfPlace(failure_.op);
        } else if (failure_.op) {
            add(fmt::format("Use a clone of {} at {}", describe(finding_.tensor), place(failure_.stack)),
                {onOp(EditKind::CloneOperand, failure_.op, finding_.tensor)});
        }
    }
};

} // namespace

std::vector<Remedy> writeRemedies(const Trace& trace, const Finding& finding) {
    return WriteProposer(trace, finding).run();
}

} // namespace retrograde::fixes
