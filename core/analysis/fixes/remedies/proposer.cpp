#include "core/analysis/fixes/remedies/proposer.h"

#include <algorithm>

namespace retrograde::fixes {

std::string Proposer::place(StackId stack) const {
    const bool isOneFile = trace_.inputKind == InputKind::ModelFile && stack;
    return isOneFile ? fmt::format("line {}", locate(trace_, stack).span.line) : locationText(trace_, stack);
}

std::string Proposer::describe(TensorId tensor) const {
    return describeTensor(trace_, tensor);
}

bool Proposer::isInLibrary(StackId stack) const {
    return trace_.sources().userFrame(stack) != stack;
}

Remedy& Proposer::add(std::string summary, std::vector<Edit> edits, std::string caveat) {
    return remedies_.emplace_back(Remedy{std::move(summary), std::move(caveat), std::move(edits)});
}

Edit Proposer::onOp(EditKind kind, OpId op, TensorId tensor) const {
    return {.kind = kind,
            .stack = trace_.ops[op].stack,
            .instruction = trace_.ops[op].instruction,
            .op = op,
            .tensor = tensor};
}

Edit Proposer::onFunction(EditKind kind, FunctionId id, TensorId tensor) const {
    const FunctionRecord& function = trace_.functions[id];
    return {
        .kind = kind, .stack = function.stack, .instruction = function.instruction, .function = id, .tensor = tensor};
}

Edit Proposer::onCall(EditKind kind, CallId call, TensorId tensor) const {
    return {.kind = kind,
            .stack = trace_.calls[call].stack,
            .instruction = trace_.calls[call].instruction,
            .call = call,
            .tensor = tensor};
}

Edit Proposer::onAction(EditKind kind, ActionId action, TensorId tensor) const {
    return {.kind = kind,
            .stack = trace_.actions[action].stack,
            .instruction = trace_.actions[action].instruction,
            .tensor = tensor};
}

std::optional<Edit> Proposer::onMaker(EditKind kind, NodeId id, TensorId tensor) const {
    const NodeRecord& node = trace_.nodes[trace_.nodes[id].wrapped ? trace_.nodes[id].wrapped : id];
    if (node.function) {
        return onFunction(kind, node.function, tensor);
    }
    return node.op ? std::optional(onOp(kind, node.op, tensor)) : std::nullopt;
}

std::optional<Edit> Proposer::onBirth(EditKind kind, TensorId tensor) const {
    const TensorRecord& record = trace_.tensors[tensor];
    if (record.gradFn && trace_.nodes[record.gradFn].function) {
        return onMaker(kind, record.gradFn, tensor);
    }
    return record.op ? std::optional(onOp(kind, record.op, tensor)) : std::nullopt;
}

OpId Proposer::culpritOp() const {
    return opOf(finding_.culprit);
}

OpId Proposer::opOf(InstructionId instruction) const {
    const auto found = std::find_if(trace_.ops.begin(), trace_.ops.end(), [&](const OpRecord& op) {
        return instruction && op.instruction == instruction && op.phase == Phase::Program;
    });
    return found == trace_.ops.end() ? OpId() : trace_.ops.idOf(*found);
}

TensorId Proposer::argumentOf(OpId op, std::size_t position) const {
    const auto arguments = trace_.argumentsOf(op);
    return position < arguments.size() && arguments[position].isTensor() ? arguments[position].tensor() : TensorId();
}

bool Proposer::writesToLeaf(OpId write) const {
    for (TensorId alias = argumentOf(write, 0); alias; alias = trace_.tensors[alias].source) {
        if (trace_.tensors[alias].requiresGrad && !trace_.tensors[alias].gradFn) {
            return true;
        }
    }
    return false;
}

void Proposer::outOfPlace(OpId write, std::string caveat) {
    // An update with grad mode off is meant to last; but in backward, grad mode is off for everything.
    const bool isInBackward = write && (trace_.ops[write].run || (write == failure_.op && failure_.call));
    if (write && (trace_.ops[write].gradMode || (isInBackward && !writesToLeaf(write)))) {
        add(fmt::format("Make the write at {} out of place, and go on with its result", place(trace_.ops[write].stack)),
            {onOp(EditKind::OutOfPlace, write, argumentOf(write, 0))}, std::move(caveat));
    }
}

void Proposer::cloneResult(TensorId tensor) {
    if (const auto edit = tensor ? onBirth(EditKind::CloneResult, tensor) : std::nullopt) {
        add(fmt::format("Clone {} where it is made, at {}, and go on with the copy", describe(tensor),
                        place(edit->stack)),
            {*edit});
    }
}

std::vector<Remedy> remediesFor(const Trace& trace, const Finding& finding) {
    for (const auto family : {savedRemedies, writeRemedies, callRemedies, nodeRemedies}) {
        if (std::vector<Remedy> remedies = family(trace, finding); !remedies.empty()) {
            return remedies;
        }
    }
    return {};
}

} // namespace retrograde::fixes
