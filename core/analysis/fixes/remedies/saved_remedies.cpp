// What to try when what backward needs was overwritten, freed or detached.

#include "core/analysis/fixes/remedies/proposer.h"

#include <algorithm>
#include <map>
#include <set>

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
    std::map<LineKey, std::set<TensorId>> byLine;
    for (const Edit& edit : edits) {
        byLine[lineKey(out.trace, edit.stack)].insert(edit.tensor);
    }
    for (Edit& edit : edits) {
        edit.count = byLine[lineKey(out.trace, edit.stack)].size();
    }
    return isRebuilt ? edits : std::vector<Edit>();
}

/// Returns whether anything is carried over.
bool detachCarried(Proposer& out, const evidence::SecondPass& calls) {
    std::vector<Edit> edits = carriedInto(out, calls);
    if (edits.empty()) {
        return false;
    }
    Edit clearing = edits[0];
    clearing.kind = EditKind::ClearList;
    Remedy& emptied = out.add(
        compose("Empty the list at {} after each backward, so that it holds only new terms", out.place(clearing.stack)),
        {clearing});
    emptied.needsPatch = emptied.correctsForward = true;

    const auto arguments = out.trace.argumentsOf(edits[0].op);
    const bool isList = !arguments.empty() && arguments[0].isTensorList() && edits.size() > 1;
    const std::string name = tensorName(out.trace, namedAlias(out.trace, edits[0].tensor));
    Message summary =
        compose("Detach {}, which {} carries over from the iteration before",
                name.empty() || edits[0].count > 1 ? Message("the state") : asCode(name), out.place(edits[0].stack));
    if (isList) {
        summary = compose("Detach the tensors of earlier iterations in the list at {}", out.place(edits[0].stack));
    }
    if (const CallRecord& first = out.trace.calls[calls.first]; first.retainGraph && !first.createGraph) {
        edits.push_back(out.onCall(EditKind::ReleaseGraph, calls.first));
        summary += ", and drop `retain_graph=True`";
    }
    out.add(std::move(summary), std::move(edits),
            "Gradients then stop at the start of each iteration, as in truncated backpropagation through time.");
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

/// Whether a stack runs inside the user's call at another, as a closure does inside `optimizer.step(closure)`.
bool isInside(const Trace& trace, StackId inner, StackId outer) {
    return std::ranges::count(trace.sources().unwind(inner), trace.sources().userFrame(outer)) > 0;
}

/// Whether a backward call adds to the gradient of the leaf that an update writes.
bool reachesWritten(const Trace& trace, CallId call, OpId update) {
    const auto updates = [&](const PlannedNode& planned) {
        const NodeRecord& node = trace.nodes[planned.node];
        return node.kind == NodeKind::AccumulateGrad &&
               std::ranges::count(trace.writesTo(trace.tensors[node.tensor].storage), update,
                                  [&](WriteId write) { return trace.writes[write].op; }) > 0;
    };
    const bool followsBackward = !trace.calls.empty() && trace.calls[CallId(0)].start < trace.ops[update].start;
    return followsBackward && std::ranges::any_of(trace.calls[call].plan, updates);
}

void moveWrite(Proposer& out, OpId write, CallId reader, bool isUpdate) {
    const OpRecord& op = out.trace.ops[write];
    if (!op.inPlace) {
        // The write is the side effect of a forward op, such as a batch norm's statistics.
        out.add(compose("Run the backward through {} before the op at {} changes what it saved",
                        out.place(out.finding.createdAt), out.place(op.stack)));
        out.addRewrite(
               compose("Run the op at {} before the one at {}", out.place(op.stack), out.place(out.finding.createdAt)),
               EditKind::RunEarlier, op.stack, out.finding.createdAt,
               "That forward pass then sees the changed values too.")
            .needsPatch = true;
        return;
    }
    if (isInside(out.trace, out.trace.calls[reader].stack, op.stack)) {
        return;
    }
    Edit edit = out.onOp(EditKind::MoveAfter, write);
    edit.call = reader;
    const bool mixesLosses = isUpdate && reachesWritten(out.trace, reader, write);
    Remedy& moved = out.add(compose("Move {} at {} after the backward at {}", codeOr(out.trace, op.stack, "the write"),
                                    out.place(op.stack), out.place(out.trace.calls[reader].stack)),
                            {edit},
                            mixesLosses ? "The update then follows the gradient of that backward's loss too, which is "
                                          "wrong if the two losses are for different optimizers."
                                        : "");
    moved.mustKeepLoss = true;
    moved.alters = mixesLosses;
    moved.needsPatch = !isUpdate && out.trace.inputKind == InputKind::Recording;
}

/// The last call of the user's that went through a node before an event.
CallId earlierCallThrough(const Trace& trace, NodeId node, EventId event) {
    CallId found;
    for (const RunId run : trace.runsOf(node)) {
        if (trace.runs[run].start < event) {
            found = outermostCall(trace, trace.runs[run].call);
        }
    }
    return found;
}

void runForwardAgain(Proposer& out, const evidence::Overwrite& overwrite, OpId update) {
    const OpRecord& op = out.trace.ops[update];
    const Edit edit{.kind = EditKind::RunAgain,
                    .stack = out.trace.nodes[overwrite.node].stack,
                    .other = op.stack,
                    .call = overwrite.reader,
                    .earlierCall = earlierCallThrough(out.trace, overwrite.node, op.start)};
    Remedy& again = out.add(
        compose("Run the forward at {} after the update at {}, so that the later loss has a graph of the new weights",
                out.place(edit.stack), out.place(op.stack)),
        {edit});
    again.correctsForward = true;
    // Without an earlier backward the update is in the wrong place, and not the forward.
    again.needsPatch = !edit.earlierCall;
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
    const bool followsBackward = write && !trace.calls.empty() && trace.calls[CallId(0)].start < trace.ops[write].start;
    if (isUpdate && followsBackward && !isCarried && overwrite.node && overwrite.reader) {
        runForwardAgain(out, overwrite, write);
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
}

void computeEachTime(Proposer& out, const evidence::GraphFreed& found) {
    const NodeRecord& node = out.trace.nodes[found.precomputed];
    const auto edges = out.trace.edgesOf(found.precomputed);
    const bool scalesNewLeaf =
        node.op && std::ranges::any_of(edges, [&](const EdgeRecord& edge) {
            return edge.node && out.trace.nodes[edge.node].kind == NodeKind::AccumulateGrad &&
                   onSameLine(out.trace, out.trace.tensors[out.trace.nodes[edge.node].tensor].stack, node.stack);
        });
    if (scalesNewLeaf) {
        Edit edit = out.onOp(EditKind::ConvertResult, node.op, node.tensor);
        edit.suffix = ".detach().requires_grad_()";
        out.add(compose("Make {} itself the leaf at {}", out.describe(node.tensor), out.place(node.stack)), {edit});
        return;
    }
    const Edit edit{.kind = EditKind::MoveIntoLoop,
                    .stack = node.stack,
                    .call = outermostCall(out.trace, found.calls.second),
                    .earlierCall = found.calls.first};
    out.add(compose("Compute it again for each backward call, by moving the code at {} into the loop or the closure",
                    out.place(node.stack)),
            {edit}, "If it is meant to be a constant, `detach()` it there instead.")
        .correctsForward = true;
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
    if (found.precomputed && found.calls.second) {
        computeEachTime(out, found);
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
