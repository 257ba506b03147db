#include "core/analysis/findings/error_stories.h"
#include "core/analysis/findings/queries.h"

#include <algorithm>

namespace retrograde::stories {
namespace {

/// "its result", "its input `self`".
std::string slotRole(const SlotRecord& slot) {
    if (slot.isOutput) {
        return "its result";
    }
    return slot.name.str().starts_with("saved_tensors") ? "a saved tensor" : "its input " + asCode(slot.name.str());
}

/// Where a node made after an earlier backward call leads into that call's graph, on the way to the failure.
struct Bridge {
    NodeId newer;
    NodeId older;
};

Bridge findBridge(const Trace& trace, const Failure& failure, CallId earlier) {
    if (!failure.run) {
        return {};
    }
    const CallId call = trace.runs[failure.run].call;
    const std::vector<PlannedNode>& plan = trace.calls[call].plan;
    const std::vector<bool> leads = nodesLeadingTo(trace, call, failure.node);
    const EventId boundary = trace.calls[earlier].start;
    for (const PlannedNode& planned : plan) {
        if (trace.nodes[planned.node].born < boundary) {
            continue;
        }
        for (const EdgeRecord& edge : trace.edgesOf(planned.node)) {
            const PlannedNode* target = edge.node ? trace.planned(call, edge.node) : nullptr;
            if (target != nullptr && leads[target - plan.data()] && trace.nodes[edge.node].born < boundary) {
                return {planned.node, edge.node};
            }
        }
    }
    return {};
}

/// The tensor through which the newer node reaches the older.
TensorId bridgeTensor(const Trace& trace, const Bridge& bridge) {
    TensorId found = trace.nodes[bridge.older].tensor;
    if (const OpId op = trace.nodes[bridge.newer].op) {
        forEachInput(trace, op, [&](std::size_t, TensorId input) {
            found = trace.tensors[input].gradFn == bridge.older ? input : found;
        });
    }
    return found;
}

bool isSameCallSite(const Trace& trace, CallId a, CallId b) {
    return a && b && trace.calls[a].stack == trace.calls[b].stack;
}

/// Tells how a later step of a loop came to reach into an earlier step's graph.
void addCarry(const Trace& trace, const Bridge& bridge, Story& story) {
    const TensorId carried = bridgeTensor(trace, bridge);
    const NodeRecord& newer = trace.nodes[bridge.newer];
    const bool isNamed = !tensorName(trace, namedAlias(trace, carried)).empty();
    story.add(Role::Context,
              fmt::format("the next step uses {}, which still has the old step's graph",
                          isNamed ? describeTensor(trace, carried) : "a tensor from before"),
              newer.stack, newer.born, bridge.newer, carried);
}

/// The last outermost backward call before the failing one that went through the failing node.
CallId earlierPass(const Trace& trace, const Failure& failure) {
    CallId found;
    for (const RunId run : failure.node ? trace.runsOf(failure.node) : std::span<const RunId>()) {
        if (run < failure.run && trace.runs[run].end) {
            found = trace.runs[run].call;
        }
    }
    return found;
}

void addAliasChain(const Trace& trace, const WriteRecord& write, TensorId owner, Story& story) {
    const TensorId alias = namedAlias(trace, write.through);
    if (alias != owner && trace.tensors[alias].source &&
        !locate(trace, trace.tensors[alias].stack).onSameLineAs(locate(trace, write.stack))) {
        story.addBirth(
            Role::Context,
            fmt::format("{} shares its memory with {}", describeTensor(trace, alias), describeTensor(trace, owner)),
            alias);
    }
}

void noteWhyItCounts(const Trace& trace, const SlotRecord& slot, const WriteRecord& write, Story& story) {
    const auto layoutAt = [&](TensorId tensor, EventId event) {
        return trace.layouts[trace.placementAt(tensor, event).layout];
    };
    if (write.kind == WriteKind::Metadata) {
        story.note("this op changes only the shape or strides, but it bumps the version like any write");
    } else if (!mayOverlap(layoutAt(slot.tensor, slot.saved), layoutAt(write.through, write.event))) {
        story.note("the write touches none of the saved elements, but all views of a tensor share one version counter");
    } else if (trace.tensors[baseOf(trace, write.through)].origin == Origin::Detach &&
               baseOf(trace, write.through) != baseOf(trace, slot.tensor)) {
        story.note("`detach()` does not copy: the detached tensor shares the memory and the version counter");
    }
}

} // namespace

void addSave(const Trace& trace, SlotId id, Story& story, bool withVersion) {
    const SlotRecord& slot = trace.slots[id];
    const NodeId node = trace.nodes[slot.node].wrapper ? trace.nodes[slot.node].wrapper : slot.node;
    const std::string what =
        slot.isOutput && tensorName(trace, slot.tensor).empty() ? "its result" : describeTensor(trace, slot.tensor);
    const std::string version = withVersion ? fmt::format(" at version {}", slot.version) : "";
    story.add(Role::Saved, fmt::format("saved here{}: {} keeps {} for backward", version, makerName(trace, node), what),
              trace.nodes[node].stack, slot.saved, node, slot.tensor);
}

std::string describeWriter(const Trace& trace, WriteId id) {
    const WriteRecord& write = trace.writes[id];
    if (write.kind == WriteKind::External) {
        return "a write from outside PyTorch";
    }
    return codeOr(trace, write.stack, write.op ? asCode(opName(trace.ops[write.op].name)) : "`mark_dirty`");
}

std::string writeLabel(const Trace& trace, WriteId id, TensorId owner) {
    const WriteRecord& write = trace.writes[id];
    std::string label = "overwritten here";
    if (write.op && trace.sources().userFrame(write.stack) != write.stack) {
        label += ", by " + asCode(opName(trace.ops[write.op].name));
    }
    if (write.through == owner || write.kind == WriteKind::External) {
        return label;
    }
    const Origin origin = trace.tensors[baseOf(trace, write.through)].origin;
    const bool sameBase = baseOf(trace, write.through) == baseOf(trace, owner);
    std::string relation = "view of it";
    if (!sameBase) {
        relation = origin == Origin::Detach ? "detached alias of it" : "alias of it";
    } else if (baseOf(trace, owner) == write.through) {
        return fmt::format("{}, through {}, of which it is a view", label, describeTensor(trace, write.through));
    } else if (trace.tensors[owner].base) {
        relation = "view of the same tensor";
    }
    const std::string name = tensorName(trace, write.through);
    if (!name.empty()) {
        return fmt::format("{}, through `{}`, {} {}", label, name, relation.starts_with('a') ? "an" : "a", relation);
    }
    return !sameBase && origin == Origin::Data ? label + ", through `.data`" : label + ", through this " + relation;
}

void savedTensorModified(const Trace& trace, const Failure& failure, Story& story) {
    const std::string node = nodeName(trace, failure.node);
    const SlotRecord* slot = failure.slot ? &trace.slots[failure.slot] : nullptr;
    const auto writes = slot != nullptr ? writesBetween(trace, trace.bumpsOf(slot->counter), slot->saved, failure.event)
                                        : std::span<const WriteId>();
    if (writes.empty()) {
        story.say("a tensor that {} saved for backward was overwritten", node);
        story.note("{}", failure.message);
        addFailure(failure, story, "needed here, by " + node);
        return;
    }
    const WriteRecord& write = trace.writes[writes.front()];
    const TensorId owner = namedAlias(trace, slot->tensor);
    story.finding.write = writes.front();
    story.say("{} was overwritten by {} at {}, after {} saved {} for backward", describeTensor(trace, owner),
              describeWriter(trace, writes.front()), locationText(trace, write.stack), node,
              owner == slot->tensor ? "it" : "a view of it");
    addSave(trace, failure.slot, story, true);
    addAliasChain(trace, write, owner, story);
    story.blame(writeLabel(trace, writes.front(), owner), write.stack, write.event,
                write.op ? trace.ops[write.op].instruction : InstructionId(), write.through);
    const std::uint32_t version = trace.writes[writes.back()].version;
    addFailure(failure, story, fmt::format("needed here, by {}, which finds version {}", node, version));

    story.note(
        "{} needs {} ({}) as it was at version {}. PyTorch says that it was \"modified by an inplace operation\"", node,
        slotRole(*slot), typeText(trace.layoutOf(slot->tensor)), slot->version);
    noteWhyItCounts(trace, *slot, write, story);
    const auto elsewhere = std::find_if(writes.begin(), writes.end(), [&](WriteId other) {
        return !locate(trace, trace.writes[other].stack).onSameLineAs(locate(trace, write.stack));
    });
    if (elsewhere != writes.end()) {
        story.note("this is the first of {}; the next line to write it is {}", counted(writes.size(), "write"),
                   locationText(trace, trace.writes[*elsewhere].stack));
    }
    if (const CallId earlier = earlierPass(trace, failure); isSameCallSite(trace, earlier, failure.call)) {
        if (const Bridge bridge = findBridge(trace, failure, earlier); bridge.newer) {
            addCarry(trace, bridge, story);
            story.note("the node belongs to an earlier step. `retain_graph=True` kept it, and this step's backward "
                       "reaches it through a tensor that was carried over without `detach()`");
        }
    }
}

void graphFreed(const Trace& trace, const Failure& failure, Story& story) {
    const std::string node = nodeName(trace, failure.node);
    const CallId releasedBy = failure.slot ? trace.slots[failure.slot].releasedBy : CallId();
    const CallId earlier = releasedBy ? releasedBy : earlierPass(trace, failure);
    if (failure.node) {
        const NodeRecord& record = trace.nodes[failure.node];
        story.add(Role::Saved, fmt::format("{} is made here, and saves what its derivative needs", node), record.stack,
                  record.born, failure.node, record.tensor);
    }
    addFailure(failure, story, "needed again here, by " + node);
    story.note("backward frees what each node saved as it passes, unless it is given `retain_graph=True`. PyTorch says "
               "that this goes \"through the graph a second time\"");
    if (!earlier) {
        story.say("{} needs tensors that an earlier backward has freed", node);
        return;
    }
    // A reentrant call, such as a checkpoint's, frees on behalf of the one that the user made.
    const bool inLibrary = trace.sources().userFrame(trace.calls[earlier].stack) != trace.calls[earlier].stack;
    const CallId culprit = inLibrary ? outermostCall(trace, earlier) : earlier;
    const CallRecord& call = trace.calls[culprit];
    const EventId freed = failure.slot && releasedBy ? trace.slots[failure.slot].released : call.start;
    const bool inLoop = isSameCallSite(trace, culprit, outermostCall(trace, failure.call)) &&
                        culprit != outermostCall(trace, failure.call);
    story.blame(inLoop ? "freed here, the previous time round" : "freed here, as this call passes through it",
                call.stack, freed, call.instruction);
    const Bridge bridge = findBridge(trace, failure, culprit);
    if (inLoop) {
        story.say("{} at {} reaches {}, whose saved tensors the same call freed in an earlier step",
                  describeCall(trace, culprit), locationText(trace, call.stack), node);
        if (bridge.newer) {
            addCarry(trace, bridge, story);
        }
        return;
    }
    story.say("{} needs its saved tensors again, but {} at {} has already freed them", node,
              describeCall(trace, culprit), locationText(trace, call.stack));
    if (bridge.newer && !locate(trace, trace.nodes[bridge.newer].stack).onSameLineAs(locate(trace, failure.stack))) {
        const NodeRecord& newer = trace.nodes[bridge.newer];
        const TensorId shared = bridgeTensor(trace, bridge);
        story.add(Role::Context, describeTensor(trace, shared) + " is used again here, with its freed graph",
                  newer.stack, newer.born, bridge.newer, shared);
    }
    if (call.isGrad) {
        story.note("`torch.autograd.grad` frees the graph just as `backward` does");
    }
}

void savedTensorDetached(const Trace& trace, const Failure& failure, Story& story) {
    const std::string node = nodeName(trace, failure.node);
    const TensorId tensor = failure.slot ? trace.slots[failure.slot].tensor : failure.tensor;
    if (failure.slot) {
        addSave(trace, failure.slot, story, false);
    }
    if (const ActionId id = lastAction(trace, Opcode::DetachInPlace, tensor, failure.event)) {
        const ActionRecord& detach = trace.actions[id];
        story.blame("detached in place here", detach.stack, detach.event, detach.instruction, tensor);
    }
    story.say("{} was detached in place at {}, after {} saved it for backward", describeTensor(trace, tensor),
              locationText(trace, story.finding.causedAt), node);
    addFailure(failure, story, "needed here, by " + node);
    story.note("a node saves its input as the tensor itself, so `detach_()` also takes the saved one out of the graph. "
               "It bumps no version. PyTorch says that the saved tensor \"has been detached in-place\"");
    if (failure.slot) {
        const SlotRecord& slot = trace.slots[failure.slot];
        const auto writes = writesBetween(trace, trace.bumpsOf(slot.counter), slot.saved, failure.event);
        if (!writes.empty()) {
            story.note("it is also overwritten at {}, which is the next error once this one is fixed",
                       locationText(trace, trace.writes[writes.front()].stack));
        }
    }
}

} // namespace retrograde::stories
