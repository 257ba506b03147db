#include "core/analysis/findings/story.h"

#include "core/analysis/findings/queries.h"

#include <algorithm>

namespace retrograde {
namespace {

bool isReentrantCheckpoint(const Cut& cut) {
    return cut.kind == CutKind::FunctionBody && cut.name == "CheckpointFunction";
}

std::string cutLabel(const Cut& cut) {
    switch (cut.kind) {
    case CutKind::Detach:
    case CutKind::Data:
        return "the graph is cut here";
    case CutKind::NoGrad:
        return "computed here with grad mode off";
    case CutKind::Discrete:
        return fmt::format("the graph ends here: `{}` has a discrete result", cut.name.str());
    case CutKind::Copied:
        return "the values are copied here, without their graph";
    case CutKind::Read:
        return "the value leaves the graph here";
    case CutKind::Frozen:
        return "frozen here";
    case CutKind::FunctionBody:
        return "the graph is cut inside this call";
    case CutKind::NonDifferentiable:
        return "marked as not differentiable here";
    case CutKind::NoneReturned:
        return "its gradient is returned as `None` here";
    case CutKind::NoCreateGraph:
        return "the gradient is computed here, without `create_graph=True`";
    default:
        return "no gradient goes back through this";
    }
}

} // namespace

Story::Story(const Trace& trace, std::string kind, Severity severity) : trace_(trace) {
    finding.kind = std::move(kind);
    finding.severity = severity;
}

std::string Story::sentence(std::string text) {
    if (!text.ends_with('.') && !text.ends_with('!') && !text.ends_with('?')) {
        text += '.';
    }
    return capitalized(std::move(text));
}

void Story::add(Role role, std::string label, StackId stack, EventId event, NodeId node, TensorId tensor) {
    steps_.emplace_back(event, StoryStep{role, std::move(label), stack, trace_.stepOf(event), node, tensor});
}

void Story::blame(std::string label, StackId stack, EventId event, InstructionId culprit, TensorId tensor) {
    add(Role::Cause, std::move(label), stack, event, {}, tensor);
    finding.causedAt = stack;
    finding.culprit = culprit;
}

void Story::addBirth(Role role, std::string label, TensorId tensor) {
    if (!tensor) {
        return;
    }
    const TensorRecord& record = trace_.tensors[tensor];
    if (role == Role::Cause) {
        blame(std::move(label), record.stack, record.born, instructionOf(trace_, tensor), tensor);
    } else if (record.stack) {
        add(role, std::move(label), record.stack, record.born, record.gradFn, tensor);
    }
}

void Story::addCut(Role role, const Cut& cut) {
    if (role == Role::Cause) {
        blame(cutLabel(cut), cut.stack, cut.event, cut.instruction, cut.tensor);
    } else {
        add(role, "also cut: " + describeCut(trace_, cut), cut.stack, cut.event, {}, cut.tensor);
    }
    if (role == Role::Cause && cut.kind == CutKind::NoGrad) {
        addModeChange(Opcode::SetGradMode, cut.event);
    }
}

void Story::addModeChange(Opcode mode, EventId before) {
    const ActionId id = lastAction(trace_, mode, {}, before);
    const Location place = id ? locate(trace_, trace_.actions[id].stack) : Location();
    // A recording learns of a change only at the next op, whose line would mislead.
    const std::string_view line = place ? trace_.sources().file(place.file).line(place.span.line) : "";
    for (const std::string_view word : {"no_grad", "grad_enabled", "inference_mode"}) {
        if (line.find(word) != std::string_view::npos) {
            add(Role::Context,
                mode == Opcode::SetGradMode ? "grad mode is switched off here" : "inference mode starts here",
                trace_.actions[id].stack, trace_.actions[id].event);
            return;
        }
    }
}

Finding Story::finish() {
    std::stable_sort(steps_.begin(), steps_.end(), [](const auto& a, const auto& b) { return a.first < b.first; });
    for (auto& [event, step] : steps_) {
        finding.story.push_back(std::move(step));
    }
    if (!finding.step && !finding.story.empty()) {
        finding.step = finding.story.back().step;
    }
    if (finding.node) {
        finding.createdAt = trace_.nodes[finding.node].stack;
    }
    return std::move(finding);
}

std::string describeCut(const Trace& trace, const Cut& cut) {
    const std::string tensor = describeTensor(trace, cut.tensor);
    const std::string name = asCode(cut.name.str());
    switch (cut.kind) {
    case CutKind::Detach:
        return tensor + " is detached";
    case CutKind::Data:
        return "`.data` takes " + tensor + " out of the graph";
    case CutKind::NoGrad:
        return tensor + " is used with grad mode off";
    case CutKind::Discrete:
        return name + " turns " + tensor + " into integers or booleans";
    case CutKind::Copied:
        return tensor + " is copied into a new tensor";
    case CutKind::Read:
        return name + " takes " + tensor + " out of the graph";
    case CutKind::Frozen:
        return tensor + " is frozen";
    case CutKind::FunctionBody:
        return isReentrantCheckpoint(cut) ? "a reentrant checkpoint uses " + tensor + " without recording it"
                                          : "the forward of " + name + " uses " + tensor + " without recording it";
    case CutKind::NonDifferentiable:
        return name + " marks its result as not differentiable";
    case CutKind::NoneReturned:
        return "the backward of " + name + " returns `None` for " + tensor;
    case CutKind::NoCreateGraph:
        return "a gradient is computed without `create_graph=True`";
    default:
        return name + " passes no gradient back to " + tensor;
    }
}

std::string explainCut(const Cut& cut) {
    switch (cut.kind) {
    case CutKind::Detach:
    case CutKind::Data:
        return "What is computed from the detached tensor keeps its value, but is a constant to backward.";
    case CutKind::NoGrad:
        return "Under `no_grad` or `inference_mode`, ops make no nodes, so their results are constants to backward.";
    case CutKind::Discrete:
        return "Only floating tensors carry gradients, and converting back to float does not restore the graph. "
               "Train on the scores from before this op, or on a soft version of it.";
    case CutKind::Copied:
        return "`torch.tensor(...)` copies numbers into a new leaf. `torch.stack` joins tensors and keeps their graph.";
    case CutKind::Read:
        return "Python numbers and NumPy arrays have no graph, and a tensor made from them starts a new one.";
    case CutKind::Frozen:
        return "Ops make nodes only when one of their inputs requires grad.";
    case CutKind::FunctionBody:
        return isReentrantCheckpoint(cut)
                   ? "With `use_reentrant=True`, a checkpoint joins the graph only if one of its own arguments "
                     "requires grad; the parameters inside it do not count. `use_reentrant=False` has no such rule."
                   : "A Function's forward runs with grad mode off, so only the arguments of `apply` get gradients.";
    case CutKind::NonDifferentiable:
        return "A result given to `mark_non_differentiable` has no `grad_fn`.";
    case CutKind::NoneReturned:
        return "Autograd takes `None` from a custom backward to mean that the input has no gradient.";
    case CutKind::NoCreateGraph:
        return "Without `create_graph=True` a gradient is a plain tensor, which cannot be differentiated again.";
    default:
        return "The op has no derivative for that argument.";
    }
}

std::string nodeName(const Trace& trace, NodeId node) {
    return node ? asCode(trace.nodes[node].name.str()) : "backward";
}

std::string makerName(const Trace& trace, NodeId node) {
    if (!node) {
        return "an op";
    }
    const NodeRecord& record = trace.nodes[trace.nodes[node].wrapped ? trace.nodes[node].wrapped : node];
    if (record.function) {
        return asCode(trace.functions[record.function].name.str());
    }
    return record.op ? asCode(opName(trace.ops[record.op].name)) : nodeName(trace, node);
}

std::string codeOr(const Trace& trace, StackId stack, const std::string& fallback) {
    const std::string code = codeAt(trace, stack);
    return code.empty() ? fallback : asCode(code);
}

TensorId namedAlias(const Trace& trace, TensorId tensor) {
    while (tensor && trace.tensors[tensor].source && tensorName(trace, tensor).empty()) {
        tensor = trace.tensors[tensor].source;
    }
    return tensor;
}

InstructionId instructionOf(const Trace& trace, TensorId tensor) {
    const TensorRecord& record = trace.tensors[tensor];
    if (record.op) {
        return trace.ops[record.op].instruction;
    }
    const ActionId made =
        lastAction(trace, record.origin == Origin::Data ? Opcode::GetData : Opcode::Input, tensor, {});
    return made ? trace.actions[made].instruction : InstructionId();
}

} // namespace retrograde
