// What to try when what backward needs was overwritten, freed or detached.

#include "core/analysis/fixes/remedies/proposer.h"

#include <algorithm>

namespace retrograde::fixes {
namespace {

class SavedProposer : public Proposer {
public:
    using Proposer::Proposer;

    std::vector<Remedy> run() {
        return applyRule<SavedProposer>({
            {"saved-tensor-modified", &SavedProposer::overwritten},
            {"silent-mutation", &SavedProposer::overwritten},
            {"graph-freed", &SavedProposer::graphFreed},
            {"saved-tensor-detached", &SavedProposer::detached},
        });
    }

private:
    /// The places where a call's new nodes lead into the graph of an earlier step, which is rebuilt at each step.
    std::vector<Edit> carriedInto(CallId call, CallId earlier) const {
        const EventId boundary = trace_.calls[earlier].start;
        const std::vector<PlannedNode>& plan = trace_.calls[call].plan;
        std::vector<bool> ranAgain(trace_.sources().stackCount());
        for (const PlannedNode& planned : plan) {
            if (const NodeRecord& node = trace_.nodes[planned.node]; node.born > boundary && node.stack) {
                ranAgain[node.stack.index] = true;
            }
        }
        std::vector<Edit> edits;
        bool isRebuilt = false;
        for (const PlannedNode& planned : plan) {
            const NodeRecord& node = trace_.nodes[planned.node];
            if (node.born < boundary) {
                isRebuilt =
                    isRebuilt || (node.kind != NodeKind::AccumulateGrad && node.stack && ranAgain[node.stack.index]);
            } else if (node.op) {
                forEachInput(trace_, node.op, [&](std::size_t, TensorId input) {
                    if (hasGraphFromBefore(input, boundary)) {
                        edits.push_back(onOp(EditKind::DetachCarried, node.op, input));
                        edits.back().call = earlier;
                    }
                });
            }
        }
        return isRebuilt ? edits : std::vector<Edit>();
    }

    bool hasGraphFromBefore(TensorId tensor, EventId boundary) const {
        const TensorRecord& record = trace_.tensors[tensor];
        const auto writes = trace_.bumpsOf(record.counter);
        const bool joinedByWrite = std::any_of(writes.begin(), writes.end(), [&](WriteId id) {
            return trace_.writes[id].op && trace_.ops[trace_.writes[id].op].node;
        });
        return record.born < boundary && (record.gradFn || joinedByWrite);
    }

    void detachCarried(std::vector<Edit> edits, CallId earlier) {
        const auto arguments = trace_.argumentsOf(edits[0].op);
        std::string summary = !arguments.empty() && arguments[0].isTensorList() && edits.size() > 1
                                  ? fmt::format("Detach the tensors of earlier steps in the list at {}, or better, "
                                                "empty the list after each backward",
                                                place(edits[0].stack))
                                  : fmt::format("Detach {}, which {} carries over from the step before",
                                                describe(edits[0].tensor), place(edits[0].stack));
        if (trace_.calls[earlier].retainGraph && !trace_.calls[earlier].createGraph) {
            edits.push_back(onCall(EditKind::ReleaseGraph, earlier));
            summary += ", and drop `retain_graph=True`";
        }
        add(std::move(summary), std::move(edits),
            "Gradients then stop at the start of each step, as in truncated backpropagation through time.");
    }

    /// The last call before the failing one that went through the failing node.
    CallId earlierPass() const {
        CallId found;
        for (const RunId run : finding_.node ? trace_.runsOf(finding_.node) : std::span<const RunId>()) {
            found = run < failure_.run && trace_.runs[run].end ? trace_.runs[run].call : found;
        }
        return found;
    }

    void overwritten() {
        const CallId earlier = failure_.run ? earlierPass() : CallId();
        std::vector<Edit> carried =
            earlier ? carriedInto(trace_.runs[failure_.run].call, earlier) : std::vector<Edit>();
        const bool isCarried = !carried.empty();
        if (isCarried) {
            detachCarried(std::move(carried), earlier);
        }
        const OpId write = finding_.write ? trace_.writes[finding_.write].op : culpritOp();
        const bool isUpdate = write && !trace_.ops[write].run && (!trace_.ops[write].gradMode || writesToLeaf(write));
        if (write && trace_.ops[write].inPlace && !isUpdate) {
            outOfPlace(write);
        }
        const std::size_t before = remedies_.size();
        cloneSaved(isUpdate);
        if (isCarried && remedies_.size() > before) {
            remedies_.back().hides = true;
            remedies_.back().caveat = "This only hides the error: every backward still goes through all earlier steps.";
        }
        const CallId call = write && !isCarried ? callAfter(finding_.write) : CallId();
        if (call && !trace_.ops[write].inPlace) {
            // The write is the side effect of a forward op, such as a batch norm's statistics.
            add(fmt::format("Run the backward through {} before the op at {} changes what it saved",
                            place(finding_.createdAt), place(trace_.ops[write].stack)));
        } else if (call) {
            Edit edit = onOp(EditKind::MoveAfter, write);
            edit.call = call;
            add(fmt::format("Move {} at {} after the backward at {}", codeOr(trace_, edit.stack, "the write"),
                            place(edit.stack), place(trace_.calls[call].stack)),
                {edit}, isUpdate ? "An update that reads `.grad` then sees the gradients of that backward too." : "")
                .mustKeepLoss = true;
        }
        if (isUpdate && earlier && !isCarried) {
            add(fmt::format(
                "Run the forward at {} again after the update, so that the later backward has a graph of its own",
                place(finding_.createdAt)));
        }
    }

    CallId callAfter(WriteId write) const {
        if (failure_.call || !write || !finding_.node) {
            return failure_.call ? outermostCall(trace_, failure_.call) : CallId();
        }
        for (const RunId run : trace_.runsOf(finding_.node)) {
            if (trace_.runs[run].start > trace_.writes[write].event) {
                return outermostCall(trace_, trace_.runs[run].call);
            }
        }
        return {};
    }

    void cloneSaved(bool isUpdate) {
        if (!finding_.slot) {
            cloneKeptOnContext();
            return;
        }
        const SlotRecord& slot = trace_.slots[finding_.slot];
        const auto edit =
            onMaker(slot.isOutput ? EditKind::CloneResult : EditKind::CloneOperand, slot.node, slot.tensor);
        if (!edit ||
            (isUpdate && isInLibrary(edit->stack) && trace_.tensors[baseOf(trace_, slot.tensor)].isParameter)) {
            return;
        }
        const std::string maker = makerName(trace_, slot.node);
        add(slot.isOutput ? fmt::format("Clone the result of {} at {}, so that the write goes to a copy", maker,
                                        place(edit->stack))
                          : fmt::format("Give {} at {} a clone of {}", maker, place(edit->stack),
                                        describe(namedAlias(trace_, slot.tensor))),
            {*edit}, isUpdate ? "The gradient is then taken at the values from before the update." : "");
    }

    void cloneKeptOnContext() {
        const FunctionId function = finding_.node ? trace_.nodes[finding_.node].function : FunctionId();
        if (!function || !finding_.write) {
            return;
        }
        for (const TensorId input : trace_.functions[function].inputs) {
            if (input && trace_.tensors[input].storage == trace_.writes[finding_.write].storage) {
                const Edit edit = onFunction(EditKind::CloneOperand, function, input);
                add(fmt::format("Give {} at {} a clone of {}", makerName(trace_, finding_.node), place(edit.stack),
                                describe(input)),
                    {edit});
            }
        }
        add("Keep the tensor with `ctx.save_for_backward`, so that PyTorch reports such a write");
    }

    void graphFreed() {
        const CallId freer = finding_.slot && trace_.slots[finding_.slot].releasedBy
                                 ? trace_.slots[finding_.slot].releasedBy
                                 : earlierPass();
        if (!freer || !failure_.run) {
            return;
        }
        const CallId earlier = isInLibrary(trace_.calls[freer].stack) ? outermostCall(trace_, freer) : freer;
        std::vector<Edit> carried = carriedInto(trace_.runs[failure_.run].call, earlier);
        const bool isCarried = !carried.empty();
        if (isCarried) {
            detachCarried(std::move(carried), earlier);
        }
        add(fmt::format("Pass `retain_graph=True` to {} at {}", describeCall(trace_, earlier),
                        place(trace_.calls[earlier].stack)),
            {onCall(EditKind::RetainGraph, earlier)},
            isCarried ? "This only hides the error: each backward then goes through all earlier steps, so the "
                        "gradients change, and time and memory grow with every step."
                      : "")
            .hides = isCarried;
    }

    void detached() {
        const TensorId tensor = finding_.slot ? trace_.slots[finding_.slot].tensor : finding_.tensor;
        if (const ActionId detach = lastAction(trace_, Opcode::DetachInPlace, tensor, failure_.event)) {
            add(fmt::format("Use `detach()` in place of `detach_()` at {}, and go on with its result",
                            place(trace_.actions[detach].stack)),
                {onAction(EditKind::DetachOutOfPlace, detach, tensor)});
        }
        cloneSaved(false);
    }
};

} // namespace

std::vector<Remedy> savedRemedies(const Trace& trace, const Finding& finding) {
    return SavedProposer(trace, finding).run();
}

} // namespace retrograde::fixes
