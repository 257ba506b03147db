#include "core/analysis/findings/write_steps.h"
#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/regions.h"

namespace retrograde {
namespace {

/// What the tensor that a write went through is to `owner`.
Message aliasRelation(const Trace& trace, TensorId through, TensorId owner) {
    const TensorId base = baseOf(trace, through);
    if (base == baseOf(trace, owner)) {
        return trace.tensors[owner].base ? "view of the same tensor" : "view of it";
    }
    return trace.tensors[base].origin == Origin::Detach ? "detached alias of it" : "alias of it";
}

Message writeLabel(const Trace& trace, const WriteRecord& write, TensorId owner) {
    Message label = "overwritten here";
    if (write.op && trace.sources().userFrame(write.stack) != write.stack) {
        label += ", by " + asCode(opName(trace.ops[write.op].name));
    }
    if (write.through == owner || write.kind == WriteKind::External) {
        return label;
    }
    if (baseOf(trace, owner) == write.through) {
        return compose("{}, through {}, of which it is a view", label, describeTensor(trace, write.through));
    }
    const TensorId base = baseOf(trace, write.through);
    const bool isView = base == baseOf(trace, owner);
    const Origin origin = trace.tensors[base].origin;
    const Message relation = aliasRelation(trace, write.through, owner);
    if (const std::string name = tensorName(trace, write.through); !name.empty()) {
        return compose("{}, through `{}`, {} {}", label, name, isView || origin == Origin::Detach ? "a" : "an",
                       relation);
    }
    if (!isView && origin == Origin::Data) {
        return label + ", through `.data`";
    }
    return label + ", through this " + relation;
}

} // namespace

void addSave(const Trace& trace, SlotId id, Story& story, bool withVersion) {
    const SlotRecord& slot = trace.slots[id];
    const NodeId node = trace.nodes[slot.node].wrapper ? trace.nodes[slot.node].wrapper : slot.node;
    const Message what =
        slot.isOutput && tensorName(trace, slot.tensor).empty() ? "its result" : describeTensor(trace, slot.tensor);
    const Message version = withVersion ? compose(" at version {}", slot.version) : "";
    if (const StackId reader = readerOf(trace, id)) {
        story.add(Role::Saved,
                  compose("saved{}: the compiled region keeps {} for this line's backward", version,
                          describeTensor(trace, namedAlias(trace, slot.tensor))),
                  reader, slot.saved, node, slot.tensor);
        return;
    }
    story.add(Role::Saved, compose("saved here{}: {} keeps {} for backward", version, makerName(trace, node), what),
              trace.nodes[node].stack, slot.saved, node, slot.tensor);
}

Message describeWriter(const Trace& trace, WriteId id) {
    const WriteRecord& write = trace.writes[id];
    if (write.kind == WriteKind::External) {
        return "a write from outside PyTorch";
    }
    return codeOr(trace, write.stack, write.op ? asCode(opName(trace.ops[write.op].name)) : "`mark_dirty`");
}

void blameWrite(const Trace& trace, WriteId id, TensorId owner, Story& story) {
    const WriteRecord& write = trace.writes[id];
    StackId stack = write.stack;
    // A write from outside is noticed somewhere on its line, so the whole line is marked.
    if (const Location place = locate(trace, stack); place && write.kind == WriteKind::External) {
        if (const StackId line = lineStack(trace.sources(), place.file, place.span.line)) {
            stack = line;
        }
    }
    story.blame(writeLabel(trace, write, owner), stack, write.event, instructionOf(trace, write.op), write.through);
}

} // namespace retrograde
