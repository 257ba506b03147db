#include "core/analysis/findings/wording.h"

#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/source_text.h"
#include "core/ops/ops.h"
#include "core/python/text.h"
#include "core/trace/iterations.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>

namespace retrograde {
namespace {

constexpr std::size_t kTabWidth = 4;
constexpr std::size_t kLongestExpression = 32;
/// How far a label follows a chain of unnamed aliases.
constexpr int kLongestAliasChain = 8;
/// More ops than any one library call that gives a named tensor takes.
constexpr std::size_t kLongestStatement = 64;

/// Whether a tensor is what the user's expression gave, and not a step on the way there.
bool endsItsExpression(const Trace& trace, TensorId tensor) {
    const OpId maker = trace.tensors[tensor].op;
    const Location place = maker ? locateCode(trace, trace.ops[maker].stack) : Location();
    if (!place || trace.ops[maker].phase != Phase::Program) {
        return false;
    }
    OpId last = maker;
    for (std::size_t next = maker.index + 1; next < trace.ops.size(); ++next) {
        const Location other = locateCode(trace, trace.ops[OpId(next)].stack);
        if (other.file != place.file || other.span != place.span) {
            break;
        }
        if (next - maker.index > kLongestStatement) {
            return false;
        }
        last = OpId(next);
    }
    const auto outputs = trace.outputsOf(last);
    return outputs.size() == 1 && outputs.front() == tensor;
}

/// Recordings name few tensors, so the result of a line `name = ...` takes that name.
std::string nameFromSource(const Trace& trace, TensorId tensor) {
    if (trace.inputKind != InputKind::Recording || !endsItsExpression(trace, tensor)) {
        return {};
    }
    const Location place = locateCode(trace, trace.tensors[tensor].stack);
    return place ? std::string(assignedName(trace.sources().file(place.file), place.span)) : "";
}

std::string aliasSuffix(const Trace& trace, const TensorRecord& record) {
    switch (record.origin) {
    case Origin::Data:
        return ".data";
    case Origin::Detach:
        return ".detach()";
    case Origin::View: {
        const std::string name = record.op ? opName(trace.ops[record.op].name) : "view";
        if (factsOf(Symbol(name)).spelling.isSubscript()) {
            return "[…]";
        }
        return name == "t" ? ".t()" : "." + name + "(…)";
    }
    case Origin::Input:
    case Origin::Op:
    case Origin::Unpacked:
    case Origin::Number:
        break;
    }
    return {};
}

/// Whether a library made it with an op that says nothing of what it is.
bool isMadeBlank(const Trace& trace, const TensorRecord& record) {
    return record.op && factsOf(trace.ops[record.op].name).has(kFactory) &&
           trace.sources().userFrame(record.stack) != record.stack;
}

/// The code whose value a tensor is. Empty if that is long or unknown.
std::string expressionOf(const Trace& trace, TensorId tensor) {
    const StackId stack = trace.tensors[tensor].stack;
    if (locateCode(trace, stack).span.column < 0 || !endsItsExpression(trace, tensor)) {
        return {};
    }
    const std::string code = codeAt(trace, stack);
    return code.size() <= kLongestExpression ? code : "";
}

/// The leaf whose `.grad` a tensor is from its birth, if there is one.
TensorId leafWithGradient(const Trace& trace, TensorId tensor) {
    const auto next = std::ranges::upper_bound(trace.runs, trace.tensors[tensor].born, {}, &RunRecord::start);
    if (next == trace.runs.begin() || std::prev(next)->accumulated != tensor) {
        return {};
    }
    return trace.nodes[std::prev(next)->node].tensor;
}

Message describeUnnamed(const Trace& trace, TensorId tensor) {
    const TensorRecord& record = trace.tensors[tensor];
    if (record.origin == Origin::Number) {
        return "a Python number";
    }
    if (record.gradFn && trace.nodes[record.gradFn].function) {
        return "the result of " + asCode(trace.functions[trace.nodes[record.gradFn].function].name.str());
    }
    if (record.op && trace.ops[record.op].phase == Phase::Derivative) {
        return "a gradient";
    }
    if (isFreshParameter(trace, tensor) || isMadeBlank(trace, record)) {
        const char* noun = isFreshParameter(trace, tensor) ? "parameter" : "tensor";
        return compose("the {} {} from {}", typeText(trace.layoutOf(tensor)), noun, describePlace(trace, record.stack));
    }
    if (record.op) {
        const std::string code = expressionOf(trace, tensor);
        return code.empty() ? "the result of " + asCode(opName(trace.ops[record.op].name)) : asCode(code);
    }
    return compose("a {} tensor", typeText(trace.layoutOf(tensor)));
}

Message describeOp(const Trace& trace, OpId id) {
    std::string arguments;
    int shown = 0;
    for (const Argument& argument : trace.argumentsOf(id)) {
        argument.forEachTensor([&](TensorId tensor) {
            if (++shown <= 3) {
                arguments += (shown > 1 ? ", " : "") + tensorLabel(trace, tensor);
            }
        });
    }
    const OpRecord& op = trace.ops[id];
    const std::string call = fmt::format("{}({}{})", opName(op.name), arguments, shown > 3 ? ", …" : "");
    const auto outputs = trace.outputsOf(id);
    const std::string result = outputs.size() == 1 && !op.inPlace ? tensorName(trace, outputs.front()) : "";
    return asCode(result.empty() ? call : result + " = " + call);
}

Message describeAction(const Trace& trace, ActionId id) {
    const ActionRecord& action = trace.actions[id];
    const auto tensors = trace.tensorsOf(id);
    const Message subject = describeTensor(trace, tensors.empty() ? TensorId() : tensors.front());
    switch (action.opcode) {
    case Opcode::Input:
        return describeTensor(trace, tensors.empty() ? TensorId() : tensors.back()).capitalized() + " is made";
    case Opcode::SetGradMode:
        return action.flag ? "Grad mode is switched on" : "Grad mode is switched off";
    case Opcode::SetInference:
        return action.flag ? "Inference mode starts" : "Inference mode ends";
    case Opcode::SetRequiresGrad:
        return subject.capitalized() + (action.flag ? " now requires grad" : " no longer requires grad");
    case Opcode::DetachInPlace:
        return subject.capitalized() + " is detached in place";
    case Opcode::GetData:
        return "`.data` is taken of " + subject;
    case Opcode::SetData:
        return "`.data` is replaced on " + subject;
    case Opcode::GetGrad:
        return "`.grad` is read from " + subject;
    case Opcode::SetGrad:
        return "`.grad` is set on " + subject;
    case Opcode::ReadValue:
        return subject.capitalized() + " leaves the graph through " + asCode(action.name.str());
    case Opcode::ExternalWrite:
        return subject.capitalized() + " is written from outside PyTorch";
    case Opcode::RetainGrad:
        return subject.capitalized() + " will retain its gradient";
    case Opcode::AddHook:
        return "A hook is added to " + subject;
    case Opcode::SaveForBackward:
        return compose("`save_for_backward` saves {}", counted(tensors.size(), "tensor"));
    case Opcode::MarkDirty:
        return subject.capitalized() + " is marked as dirty";
    case Opcode::MarkNonDifferentiable:
        return subject.capitalized() + " is marked as not differentiable";
    case Opcode::SavedTensors:
        return "`ctx.saved_tensors` is unpacked";
    case Opcode::OptimizerStep:
        return asCode(action.name.str()) + " takes a step";
    case Opcode::Op:
    case Opcode::Drop:
    case Opcode::Name:
    case Opcode::ReadGradFn:
    case Opcode::UseValue:
    case Opcode::Rewind:
    case Opcode::RemoveHook:
    case Opcode::Function:
    case Opcode::SetMaterializeGrads:
    case Opcode::Checkpoint:
    case Opcode::SetSavedHooks:
    case Opcode::Backward:
    case Opcode::Grad:
    case Opcode::BeginIteration:
    case Opcode::Raise:

        break;
    }
    return asCode(opcodeName(action.opcode));
}

} // namespace

std::string opName(Symbol overload) {
    return overload.str().substr(0, overload.str().rfind('.'));
}

std::string tensorName(const Trace& trace, TensorId tensor) {
    if (!tensor) {
        return {};
    }
    const Symbol name = trace.tensors[tensor].name;
    return name.empty() ? nameFromSource(trace, tensor) : name.str();
}

std::string tensorLabel(const Trace& trace, TensorId tensor) {
    if (!tensor) {
        return "None";
    }
    std::string suffix;
    TensorId at = tensor;
    for (int depth = 0; at && depth < kLongestAliasChain; ++depth, at = trace.tensors[at].source) {
        if (const std::string name = tensorName(trace, at); !name.empty()) {
            return name + suffix;
        }
        suffix.insert(0, aliasSuffix(trace, trace.tensors[at]));
    }
    const TensorRecord& record = trace.tensors[tensor];
    if (record.origin == Origin::Number) {
        return "number";
    }
    if (isFreshParameter(trace, tensor)) {
        return "parameter";
    }
    if (const std::string leaf = tensorName(trace, leafWithGradient(trace, tensor)); !leaf.empty()) {
        return leaf + ".grad";
    }
    if (!record.op) {
        return record.origin == Origin::Input ? "input" : "tensor";
    }
    const OpRecord& op = trace.ops[record.op];
    if (op.phase == Phase::Derivative) {
        return "gradient";
    }
    if (isMadeBlank(trace, record) && phaseAt(trace, op.start) == IterationPhase::Update) {
        const std::string weight = tensorName(trace, tensorArgument(trace, record.op, 0));
        return weight.empty() ? "optimizer state" : "optimizer state of " + weight;
    }
    return opName(op.name) + " result";
}

Message describeTensor(const Trace& trace, TensorId tensor) {
    if (!tensor) {
        return "a tensor";
    }
    const TensorId given = tensor;
    const char* relation = "";
    for (int depth = 0;; ++depth) {
        const TensorRecord& record = trace.tensors[tensor];
        if (const std::string name = tensorName(trace, tensor); !name.empty()) {
            return relation + asCode(name);
        }
        const bool isFunctionResult = record.gradFn && trace.nodes[record.gradFn].function;
        if (!record.source || isFunctionResult || isFreshParameter(trace, tensor) || depth == kLongestAliasChain) {
            // With no variable behind it, its own expression says more than its base does.
            const std::string code = tensor != given && !isFunctionResult ? expressionOf(trace, given) : "";
            return code.empty() ? relation + describeUnnamed(trace, tensor) : asCode(code);
        }
        if (record.origin == Origin::Data) {
            relation = "the `.data` of ";
        } else if (record.origin == Origin::Detach) {
            relation = "a detached alias of ";
        } else if (record.origin == Origin::View && *relation == '\0') {
            relation = "a view of ";
        }
        tensor = record.source;
    }
}

std::string typeText(const Layout& layout) {
    return std::string(dtypeName(layout.dtype)) + shapeText(layout.sizes);
}

std::string positionText(const Shape& sizes, std::int64_t position) {
    Shape indices(sizes.size());
    for (std::size_t dim = sizes.size(); dim-- > 0;) {
        indices[dim] = position % sizes[dim];
        position /= sizes[dim];
    }
    return shapeText(indices);
}

Message describeCall(const Trace& trace, CallId call) {
    if (!call) {
        return "backward";
    }
    const std::string code = codeAt(trace, trace.calls[call].stack);
    if (!code.empty()) {
        return asCode(code);
    }
    return trace.calls[call].isGrad ? "`grad()`" : "`backward()`";
}

Message describeStep(const Trace& trace, StepId step) {
    const std::uint32_t subject = trace.steps[step].subject;
    switch (trace.steps[step].kind) {
    case StepKind::Op:
        return describeOp(trace, OpId(subject));
    case StepKind::Action:
        return describeAction(trace, ActionId(subject));
    case StepKind::Function:
        return asCode(trace.functions[FunctionId(subject)].name.str() + ".apply") + " is called";
    case StepKind::CallStart:
        return describeCall(trace, CallId(subject)) + " starts";
    case StepKind::Node: {
        const RunRecord& run = trace.runs[RunId(subject)];
        const NodeRecord& node = trace.nodes[run.node];
        if (node.kind == NodeKind::AccumulateGrad && run.end) {
            return "`AccumulateGrad` adds to the gradient of " + describeTensor(trace, node.tensor);
        }
        return asCode(node.name.str()) + (run.end ? " runs" : " fails");
    }
    case StepKind::CallEnd:
        return describeCall(trace, CallId(subject)) + " returns";
    case StepKind::Failure:
        break;
    }
    return asCode(trace.failures[FailureId(subject)].exception.str()) + " is raised";
}

std::string_view severityName(Severity severity) {
    constexpr std::array<std::string_view, 3> kNames{"error", "warning", "note"};
    return kNames[static_cast<std::size_t>(severity)];
}

std::string summarize(const std::vector<Finding>& findings, const Coverage& coverage) {
    std::vector<std::string> parts;
    for (const Severity severity : {Severity::Error, Severity::Warning}) {
        const auto count = std::count_if(findings.begin(), findings.end(),
                                         [&](const Finding& finding) { return finding.severity == severity; });
        if (count > 0) {
            parts.push_back(counted(count, severityName(severity)));
        }
    }
    if (!parts.empty()) {
        return listText(parts);
    }
    return coverage.complete() ? "No problems found" : "Nothing found, but part of the run was not examined";
}

std::string counted(std::size_t count, std::string_view noun) {
    std::string digits = std::to_string(count);
    for (auto at = static_cast<std::ptrdiff_t>(digits.size()) - 3; at > 0; at -= 3) {
        digits.insert(at, ",");
    }
    return fmt::format("{} {}{}", digits, noun, count == 1 ? "" : "s");
}

std::string bytesText(std::int64_t bytes) {
    constexpr std::array kUnits{"B", "KB", "MB", "GB", "TB"};
    auto size = static_cast<double>(bytes);
    std::size_t unit = 0;
    for (; size >= 1024 && unit + 1 < kUnits.size(); ++unit) {
        size /= 1024;
    }
    return fmt::format("{:.{}f} {}", size, unit == 0 || size >= 100 ? 0 : 1, kUnits[unit]);
}

Message listText(const std::vector<Message>& items, std::size_t atMost) {
    const bool cut = items.size() > atMost;
    const std::size_t shown = cut ? atMost - 1 : items.size();
    Message text;
    for (std::size_t i = 0; i < shown; ++i) {
        if (i > 0) {
            text += i + 1 == items.size() ? " and " : ", ";
        }
        text += items[i];
    }
    return cut ? compose("{} and {} more", text, items.size() - shown) : text;
}

std::string listText(const std::vector<std::string>& items, std::size_t atMost) {
    std::vector<Message> pieces(items.size());
    std::ranges::transform(items, pieces.begin(), Message::prose);
    return listText(pieces, atMost).text();
}

std::string printable(std::string_view text) {
    std::string shown;
    for (const std::string_view character : python::characters(text)) {
        const bool isControl =
            character < " " || character == "\x7f" || (character >= "\u0080" && character <= "\u009f");
        if (character == "\t") {
            shown.append(kTabWidth, ' ');
        } else if (character == "\n") {
            shown += ' ';
        } else {
            shown += isControl ? "\uFFFD" : character;
        }
    }
    return shown;
}

std::string capitalized(std::string text) {
    if (!text.empty()) {
        text[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(text[0])));
    }
    return text;
}

} // namespace retrograde
