#include "core/analysis/fixes/remedies/proposer.h"

#include "core/analysis/fixes/patches/modes.h"

#include <set>

namespace retrograde::fixes {

Remedy& Proposer::add(Message summary, std::vector<Edit> edits, Message caveat) {
    return remedies.emplace_back(Remedy{std::move(summary), std::move(caveat), std::move(edits)});
}

void Proposer::addHiding(Message summary, std::vector<Edit> edits, Message caveat) {
    add(std::move(summary), std::move(edits), std::move(caveat)).hides = true;
}

Remedy& Proposer::addRewrite(Message summary, EditKind kind, StackId stack, StackId other, Message caveat) {
    return add(std::move(summary), {{.kind = kind, .stack = stack, .other = other}}, std::move(caveat));
}

void Proposer::outOfPlace(OpId write, Message caveat) {
    if (!write) {
        return;
    }
    // An update with grad mode off is meant to last; but in backward, grad mode is off for everything.
    const bool failsInBackward =
        finding.failure && trace.failures[finding.failure].op == write && trace.failures[finding.failure].call;
    const bool isInBackward = trace.ops[write].run || failsInBackward;
    if (trace.ops[write].gradMode || (isInBackward && !writesToLeaf(write))) {
        dropInplaceFlag(write);
        add(compose("Make the write at {} out of place, and go on with its result", place(trace.ops[write].stack)),
            {onOp(EditKind::OutOfPlace, write, tensorArgument(trace, write, 0))}, std::move(caveat));
    }
}

void Proposer::dropInplaceFlag(OpId write) {
    const StackId stack = trace.ops[write].stack;
    for (const StackId frame : frameInEachFile(stack)) {
        addRewrite(compose("Build the layer that writes at {} without `inplace=True`", place(stack)),
                   EditKind::DropInplaceFlag, frame, stack)
            .needsPatch = true;
    }
}

std::vector<StackId> Proposer::frameInEachFile(StackId stack) const {
    const Sources& sources = trace.sources();
    std::set<FileId> files;
    std::vector<StackId> frames = sources.unwind(stack);
    std::erase_if(frames, [&](StackId frame) {
        return sources.userFrame(frame) != frame || !files.insert(sources.frame(frame).file).second;
    });
    return frames;
}

std::pair<Edit, Message> Proposer::onMode(EditKind kind, ActionId mode, StackId inside) const {
    Edit edit = onAction(kind, mode);
    if (trace.inputKind == InputKind::ModelFile) {
        return {edit, " at " + place(edit.stack)};
    }
    const ModeSwitch found =
        findModeSwitch(trace, inside, kind == EditKind::LeaveNoGrad ? Mode::NoGrad : Mode::Inference);
    edit.stack = found.frame;
    return {edit, found ? compose(" at {}", locationText(found.place)) : Message(" further out")};
}

void Proposer::cloneResult(TensorId tensor) {
    if (!tensor) {
        return;
    }
    const TensorRecord& record = trace.tensors[tensor];
    const FunctionId function = record.gradFn ? trace.nodes[record.gradFn].function : FunctionId();
    if (!function && !record.op) {
        return;
    }
    const Edit edit =
        function ? onFunction(EditKind::CloneResult, function, tensor) : onOp(EditKind::CloneResult, record.op, tensor);
    add(compose("Clone {} where it is made, at {}, and go on with the copy", describe(tensor), place(edit.stack)),
        {edit});
}

void Proposer::uncompile(StackId region) {
    const Message summary = compose("Leave `torch.compile` off the code that is called at {}", place(region));
    for (const StackId frame : frameInEachFile(region)) {
        addRewrite(summary, EditKind::Uncompile, frame, {}, "That code then runs at the speed of eager mode.");
    }
}

Message Proposer::place(StackId stack) const {
    const bool isOneFile = trace.inputKind == InputKind::ModelFile && stack;
    return isOneFile ? compose("line {}", locate(trace, stack).span.line) : describePlace(trace, stack);
}

bool Proposer::writesToLeaf(OpId write) const {
    for (TensorId alias = tensorArgument(trace, write, 0); alias; alias = trace.tensors[alias].source) {
        if (trace.tensors[alias].requiresGrad && !trace.tensors[alias].gradFn) {
            return true;
        }
    }
    return false;
}

Edit Proposer::onOp(EditKind kind, OpId op, TensorId tensor) const {
    return {.kind = kind,
            .stack = trace.ops[op].stack,
            .instruction = trace.ops[op].instruction,
            .op = op,
            .tensor = tensor};
}

Edit Proposer::onFunction(EditKind kind, FunctionId id, TensorId tensor) const {
    const FunctionRecord& function = trace.functions[id];
    return {
        .kind = kind, .stack = function.stack, .instruction = function.instruction, .function = id, .tensor = tensor};
}

Edit Proposer::onCall(EditKind kind, CallId call, TensorId tensor) const {
    return {.kind = kind,
            .stack = trace.calls[call].stack,
            .instruction = trace.calls[call].instruction,
            .call = call,
            .tensor = tensor};
}

Edit Proposer::onAction(EditKind kind, ActionId action, TensorId tensor) const {
    return {.kind = kind,
            .stack = trace.actions[action].stack,
            .instruction = trace.actions[action].instruction,
            .tensor = tensor};
}

std::optional<Edit> Proposer::onMaker(EditKind kind, NodeId id, TensorId tensor) const {
    const NodeRecord& node = trace.nodes[trace.nodes[id].wrapped ? trace.nodes[id].wrapped : id];
    if (node.function) {
        return onFunction(kind, node.function, tensor);
    }
    return node.op ? std::optional(onOp(kind, node.op, tensor)) : std::nullopt;
}

std::vector<Remedy> remediesFor(const Trace& trace, const Finding& finding) {
    Proposer proposer(trace, finding);
    std::visit([&](const auto& found) { propose(proposer, found); }, *finding.evidence);
    return std::move(proposer.remedies);
}

} // namespace retrograde::fixes
