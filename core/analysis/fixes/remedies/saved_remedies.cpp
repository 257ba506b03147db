// What to try when what backward needs was overwritten, freed or detached.

#include "core/analysis/fixes/remedies/proposer.h"

#include <algorithm>

namespace retrograde::fixes {
namespace {

bool hasGraphFromBefore(const Trace& trace, TensorId tensor, EventId boundary) {
    const TensorRecord& record = trace.tensors[tensor];
    const auto writes = trace.bumpsOf(record.counter);
    const bool joinedByWrite = std::any_of(writes.begin(), writes.end(), [&](WriteId id) {
        return trace.writes[id].op && trace.ops[trace.writes[id].op].node;
    });
    return record.born < boundary && (record.gradFn || joinedByWrite);
}

/// The places where a call's new nodes lead into the graph of an earlier step, which is rebuilt at each step.
std::vector<Edit> carriedInto(const Proposer& out, const evidence::SecondPass& calls) {
    const EventId boundary = out.trace.calls[calls.first].start;
    const std::vector<PlannedNode>& plan = out.trace.calls[calls.second].plan;
    std::vector<bool> ranAgain(out.trace.sources().stackCount());
    for (const PlannedNode& planned : plan) {
        if (const NodeRecord& node = out.trace.nodes[planned.node]; node.born > boundary && node.stack) {
            ranAgain[node.stack.index] = true;
        }
    }
    std::vector<Edit> edits;
    bool isRebuilt = false;
    for (const PlannedNode& planned : plan) {
        const NodeRecord& node = out.trace.nodes[planned.node];
        if (node.born < boundary) {
            isRebuilt =
                isRebuilt || (node.kind != NodeKind::AccumulateGrad && node.stack && ranAgain[node.stack.index]);
        } else if (node.op) {
            forEachInput(out.trace, node.op, [&](std::size_t, TensorId input) {
                if (hasGraphFromBefore(out.trace, input, boundary)) {
                    edits.push_back(out.onOp(EditKind::DetachCarried, node.op, input));
                    edits.back().call = calls.first;
                }
            });
        }
    }
    return isRebuilt ? edits : std::vector<Edit>();
}

/// Returns whether anything is carried over.
bool detachCarried(Proposer& out, const evidence::SecondPass& calls) {
    std::vector<Edit> edits = carriedInto(out, calls);
    if (edits.empty()) {
        return false;
    }
    const auto arguments = out.trace.argumentsOf(edits[0].op);
    const bool isList = !arguments.empty() && arguments[0].isTensorList() && edits.size() > 1;
    Message summary = compose("Detach {}, which {} carries over from the step before", out.describe(edits[0].tensor),
                              out.place(edits[0].stack));
    if (isList) {
        summary = compose(
            "Detach the tensors of earlier steps in the list at {}, or better, empty the list after each backward",
            out.place(edits[0].stack));
    }
    if (const CallRecord& first = out.trace.calls[calls.first]; first.retainGraph && !first.createGraph) {
        edits.push_back(out.onCall(EditKind::ReleaseGraph, calls.first));
        summary += ", and drop `retain_graph=True`";
    }
    out.add(std::move(summary), std::move(edits),
            "Gradients then stop at the start of each step, as in truncated backpropagation through time.");
    return true;
}

void cloneKeptOnContext(Proposer& out, const evidence::Overwrite& overwrite) {
    const FunctionId function = overwrite.node ? out.trace.nodes[overwrite.node].function : FunctionId();
    if (!function || !overwrite.write) {
        return;
    }
    for (const TensorId input : out.trace.functions[function].inputs) {
        if (input && out.trace.tensors[input].storage == out.trace.writes[overwrite.write].storage) {
            const Edit edit = out.onFunction(EditKind::CloneOperand, function, input);
            out.add(compose("Give {} at {} a clone of {}", makerName(out.trace, overwrite.node), out.place(edit.stack),
                            out.describe(input)),
                    {edit});
        }
    }
    out.add("Keep the tensor with `ctx.save_for_backward`, so that PyTorch reports such a write");
}

void cloneSaved(Proposer& out, SlotId id, bool isUpdate) {
    const SlotRecord& slot = out.trace.slots[id];
    const auto edit =
        out.onMaker(slot.isOutput ? EditKind::CloneResult : EditKind::CloneOperand, slot.node, slot.tensor);
    if (!edit ||
        (isUpdate && out.isInLibrary(edit->stack) && out.trace.tensors[baseOf(out.trace, slot.tensor)].isParameter)) {
        return;
    }
    const Message maker = makerName(out.trace, slot.node);
    out.add(slot.isOutput ? compose("Clone the result of {} at {}, so that the write goes to a copy", maker,
                                    out.place(edit->stack))
                          : compose("Give {} at {} a clone of {}", maker, out.place(edit->stack),
                                    out.describe(namedAlias(out.trace, slot.tensor))),
            {*edit}, isUpdate ? "The gradient is then taken at the values from before the update." : "");
}

void moveWrite(Proposer& out, OpId write, CallId reader, bool isUpdate) {
    const OpRecord& op = out.trace.ops[write];
    if (!op.inPlace) {
        // The write is the side effect of a forward op, such as a batch norm's statistics.
        out.add(compose("Run the backward through {} before the op at {} changes what it saved",
                        out.place(out.finding.createdAt), out.place(op.stack)));
        return;
    }
    Edit edit = out.onOp(EditKind::MoveAfter, write);
    edit.call = reader;
    out.add(compose("Move {} at {} after the backward at {}", codeOr(out.trace, op.stack, "the write"),
                    out.place(op.stack), out.place(out.trace.calls[reader].stack)),
            {edit}, isUpdate ? "An update that reads `.grad` then sees the gradients of that backward too." : "")
        .mustKeepLoss = true;
}

/// DistributedDataParallel sends rank 0's buffers to the others at the start of each forward pass.
bool isBufferBroadcast(const Trace& trace, WriteId write) {
    const Sources& sources = trace.sources();
    return std::ranges::any_of(sources.unwind(trace.writes[write].stack),
                               [&](StackId at) { return sources.frame(at).function == "_sync_module_buffers"; });
}

void protectFromWrite(Proposer& out, const evidence::Overwrite& overwrite,
                      const std::optional<evidence::SecondPass>& secondPass) {
    const Trace& trace = out.trace;
    if (overwrite.write && isBufferBroadcast(trace, overwrite.write)) {
        out.add("Pass `broadcast_buffers=False` to `DistributedDataParallel`, which writes to the buffers at each "
                "forward pass; or run one forward pass for each backward");
        return;
    }
    const bool isCarried = secondPass && detachCarried(out, *secondPass);
    const OpId write = overwrite.write ? trace.writes[overwrite.write].op : OpId();
    const bool isUpdate = write && !trace.ops[write].run && (!trace.ops[write].gradMode || out.writesToLeaf(write));
    if (write && trace.ops[write].inPlace && !isUpdate) {
        out.outOfPlace(write);
    }
    const std::size_t before = out.remedies.size();
    if (overwrite.slot) {
        cloneSaved(out, overwrite.slot, isUpdate);
    } else {
        cloneKeptOnContext(out, overwrite);
    }
    if (isCarried) {
        if (out.remedies.size() > before) {
            out.remedies.back().hides = true;
            out.remedies.back().caveat =
                "This only hides the error: every backward still goes through all earlier steps.";
        }
        return;
    }
    if (write && overwrite.reader) {
        moveWrite(out, write, overwrite.reader, isUpdate);
    }
    if (isUpdate && secondPass) {
        out.add(
            compose("Run the forward at {} again after the update, so that the later backward has a graph of its own",
                    out.place(out.finding.createdAt)));
    }
}

} // namespace

void propose(Proposer& out, const evidence::SavedTensorModified& found) {
    protectFromWrite(out, found.overwrite, found.secondPass);
}

void propose(Proposer& out, const evidence::SilentMutation& found) {
    protectFromWrite(out, found.overwrite, std::nullopt);
}

void propose(Proposer& out, const evidence::GraphFreed& found) {
    if (!found.calls.first) {
        return;
    }
    const bool isCarried = found.calls.second && !found.precomputed && detachCarried(out, found.calls);
    if (found.precomputed) {
        out.add(compose("Compute it again for each backward call, by moving the code at {} into the loop or the "
                        "closure. If it is meant to be a constant, `detach()` it there",
                        out.place(out.trace.nodes[found.precomputed].stack)));
    }
    const Message retain = compose("Pass `retain_graph=True` to {} at {}", describeCall(out.trace, found.calls.first),
                                   out.place(out.trace.calls[found.calls.first].stack));
    const Edit edit = out.onCall(EditKind::RetainGraph, found.calls.first);
    if (isCarried) {
        out.addHiding(retain, {edit},
                      "This only hides the error: each backward then goes through all earlier steps, so the gradients "
                      "change, and time and memory grow with every step.");
    } else if (found.isOutOfDate) {
        out.addHiding(retain, {edit},
                      "This only hides the error: the tensor keeps the value that it had before the update.");
    } else {
        out.add(retain, {edit});
    }
}

void propose(Proposer& out, const evidence::SavedTensorDetached& found) {
    if (found.detach) {
        out.add(compose("Use `detach()` in place of `detach_()` at {}, and go on with its result",
                        out.place(out.trace.actions[found.detach].stack)),
                {out.onAction(EditKind::DetachOutOfPlace, found.detach, found.tensor)});
    }
    if (found.slot) {
        cloneSaved(out, found.slot, false);
    }
}

} // namespace retrograde::fixes
