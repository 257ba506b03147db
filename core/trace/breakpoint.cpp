#include "core/trace/breakpoint.h"

#include "core/trace/state.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>

namespace retrograde {
namespace {

using Steps = std::vector<StepId>;

Steps nodeHits(const Trace& trace, NodeId node) {
    if (node.index >= trace.nodes.size()) {
        return {};
    }
    const NodeRecord& record = trace.nodes[node];
    Steps hits{record.function ? trace.stepOf(trace.functions[record.function].start)
                               : stepShowing(trace, record.op, record.born)};
    for (const RunId run : trace.runsOf(record.wrapper ? record.wrapper : node)) {
        hits.push_back(trace.runs[run].step);
    }
    return hits;
}

/// `linear` and the like decompose, so that only the class of their module or the text of their call names them.
bool isCallOf(const Sources& sources, StackId stack, std::string_view name) {
    const auto lowered = [](unsigned char letter) { return std::tolower(letter); };
    if (std::ranges::equal(sources.classOf(sources.moduleOf(stack)).str(), name, {}, lowered, lowered)) {
        return true;
    }
    const Frame& frame = sources.frame(stack);
    const std::string_view code =
        frame.file && frame.span.column >= 0 ? sources.file(frame.file).excerpt(frame.span) : "";
    const std::size_t opening = code.find('(');
    const bool isOneCall =
        opening != std::string_view::npos && code.ends_with(')') && code.find(").") == std::string_view::npos;
    const std::string_view callee = code.substr(0, opening);
    return isOneCall && callee.substr(callee.rfind('.') + 1) == name;
}

Steps opTypeHits(const Trace& trace, std::string_view name) {
    const auto matches = [&](Symbol symbol) {
        const std::string_view text = symbol.str();
        return text.starts_with(name) && (text.size() == name.size() || text[name.size()] == '.');
    };
    const auto isHit = [&](const Step& step) {
        switch (step.kind) {
        case StepKind::Op:
            return matches(trace.ops[OpId(step.subject)].name);
        case StepKind::Function:
            return matches(trace.functions[FunctionId(step.subject)].name);
        case StepKind::Node: {
            const NodeRecord& node = trace.nodes[trace.runs[RunId(step.subject)].node];
            return matches(node.name) || (node.wrapped && matches(trace.nodes[node.wrapped].name));
        }
        case StepKind::Action:
        case StepKind::CallStart:
        case StepKind::CallEnd:
        case StepKind::Failure:
            break;
        }
        return false;
    };
    Steps hits;
    for (const Step& step : trace.steps) {
        if (isHit(step)) {
            hits.push_back(trace.steps.idOf(step));
        }
    }
    if (!hits.empty() || name.empty()) {
        return hits;
    }
    // One stop for each call, at the op that gives its result.
    StackId previous;
    for (const Step& step : trace.steps) {
        const bool isInCall = step.kind == StepKind::Op && step.stack && isCallOf(trace.sources(), step.stack, name);
        if (isInCall && step.stack == previous) {
            hits.pop_back();
        }
        if (isInCall) {
            hits.push_back(trace.steps.idOf(step));
        }
        previous = isInCall ? step.stack : StackId();
    }
    return hits;
}

/// Any frame of a step's stack counts, so that a line that only calls a function stops too.
Steps lineHits(const Trace& trace, const std::string& path, int line) {
    const Sources& sources = trace.sources();
    // A caller is interned before its callee, so one pass finds the frame on the line for every stack.
    Table<StackId, StackId> onLine;
    onLine.reserve(sources.stackCount());
    for (std::size_t i = 0; i < sources.stackCount(); ++i) {
        const Frame& frame = sources.frame(StackId(i));
        const bool here = frame.span.line == line && frame.file && sources.file(frame.file).path() == path;
        const StackId inCaller = frame.caller.index < i ? onLine[frame.caller] : StackId();
        onLine.push_back(here ? StackId(i) : inCaller);
    }

    Steps hits;
    StackId previous;
    for (const Step& step : trace.steps) {
        const StackId frame = step.stack ? onLine[step.stack] : StackId();
        // One stop for each call made from the line, and not one for every op inside it.
        if (frame && (frame != previous || frame == step.stack)) {
            hits.push_back(trace.steps.idOf(step));
        }
        previous = frame;
    }
    return hits;
}

/// What an op is given, in its tensors or as a number such as the `-inf` of a mask.
std::uint8_t nonFiniteGiven(const Trace& trace, OpId op) {
    std::uint8_t given = kFinite;
    for (const Argument& argument : trace.argumentsOf(op)) {
        if (argument.is<double>() && std::isinf(argument.real())) {
            given |= kHasInf;
        }
        argument.forEachTensor([&](TensorId tensor) {
            const TensorRecord& record = trace.tensors[tensor];
            given |= record.nonFinite | trace.tensors[record.base ? record.base : tensor].nonFinite;
            const auto writes = trace.writesTo(record.storage);
            const auto later = std::ranges::partition_point(
                writes, [&](WriteId write) { return trace.writes[write].event <= trace.ops[op].start; });
            given |= later == writes.begin() ? std::uint8_t{kFinite} : trace.writes[*std::prev(later)].nonFinite;
        });
    }
    return given;
}

/// An infinity that the program writes itself is meant, and so is no stop. A NaN in the data is one.
Steps nonFiniteHits(const Trace& trace) {
    // By whether it is in a derivative, and whether it is a NaN.
    std::array<std::array<StepId, 2>, 2> first;
    const auto note = [&](std::uint8_t held, OpId op, EventId event) {
        const int born = op ? held & ~nonFiniteGiven(trace, op) : held & kHasNan;
        if (born != kFinite) {
            StepId& stop = first[op && trace.ops[op].phase == Phase::Derivative ? 1 : 0][(born & kHasNan) != 0 ? 1 : 0];
            stop = std::min(stop, stepShowing(trace, op, event));
        }
    };
    for (const TensorRecord& tensor : trace.tensors) {
        if (tensor.nonFinite != kFinite && (tensor.origin == Origin::Op || tensor.origin == Origin::Input)) {
            note(tensor.nonFinite, tensor.op, tensor.born);
        }
    }
    for (const WriteRecord& write : trace.writes) {
        if (write.nonFinite != kFinite) {
            note(write.nonFinite, write.op, write.event);
        }
    }
    return {first[0][0], first[0][1], first[1][0], first[1][1]};
}

Steps writeHits(const Trace& trace, StorageId storage) {
    Steps hits;
    for (const WriteId write : trace.writesTo(storage)) {
        hits.push_back(stepShowing(trace, trace.writes[write].op, trace.writes[write].event));
    }
    return hits;
}

} // namespace

std::vector<StepId> hitsOf(const Trace& trace, const Breakpoint& breakpoint) {
    Steps hits;
    switch (breakpoint.kind) {
    case Breakpoint::Kind::Node:
        hits = nodeHits(trace, breakpoint.node);
        break;
    case Breakpoint::Kind::OpType:
        hits = opTypeHits(trace, breakpoint.name);
        break;
    case Breakpoint::Kind::Line:
        hits = lineHits(trace, breakpoint.name, breakpoint.line);
        break;
    case Breakpoint::Kind::NonFinite:
        hits = nonFiniteHits(trace);
        break;
    case Breakpoint::Kind::Write:
        hits = writeHits(trace, breakpoint.storage);
        break;
    }
    std::erase(hits, StepId());
    std::sort(hits.begin(), hits.end());
    hits.erase(std::unique(hits.begin(), hits.end()), hits.end());
    return hits;
}

} // namespace retrograde
