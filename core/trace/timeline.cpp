#include "core/trace/timeline.h"

#include "core/trace/state.h"

#include <algorithm>

namespace retrograde {
namespace {

using Steps = std::vector<StepId>;

StepId stepOfWrite(const Trace& trace, WriteId write) {
    return stepShowing(trace, trace.writes[write].op, trace.writes[write].event);
}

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

/// An attention mask gives an Inf in every forward, so the first of backward is a stop of its own.
Steps nonFiniteHits(const Trace& trace) {
    StepId inProgram;
    StepId inDerivative;
    const auto note = [&](OpId op, EventId event) {
        StepId& first = op && trace.ops[op].phase == Phase::Derivative ? inDerivative : inProgram;
        first = std::min(first, stepShowing(trace, op, event));
    };
    for (const TensorRecord& tensor : trace.tensors) {
        if (tensor.nonFinite != kFinite && (tensor.origin == Origin::Op || tensor.origin == Origin::Input)) {
            note(tensor.op, tensor.born);
        }
    }
    for (const WriteRecord& write : trace.writes) {
        if (write.nonFinite != kFinite) {
            note(write.op, write.event);
        }
    }
    return {inProgram, inDerivative};
}

Steps writeHits(const Trace& trace, StorageId storage) {
    Steps hits;
    for (const WriteId write : trace.writesTo(storage)) {
        hits.push_back(stepOfWrite(trace, write));
    }
    return hits;
}

Steps findHits(const Trace& trace, const Breakpoint& breakpoint) {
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

} // namespace

Timeline::Timeline(TracePtr trace) : trace_(std::move(trace)) {
    if (trace_ && !trace_->steps.empty()) {
        step_ = StepId(trace_->steps.size() - 1);
    }
}

void Timeline::seek(StepId step) {
    if (step_ && step) {
        step_ = std::min(step, StepId(trace_->steps.size() - 1));
    }
}

bool Timeline::canMove(Direction direction) const {
    return step_ && (direction == Direction::Forward ? step_.index + 1 < trace_->steps.size() : step_.index > 0);
}

template <class Stop>
void Timeline::moveUntil(Direction direction, Stop stop) {
    if (!step_) {
        return;
    }
    const Step& from = trace_->steps[step_];
    while (canMove(direction)) {
        step_ = StepId(direction == Direction::Forward ? step_.index + 1 : step_.index - 1);
        if (stop(from, trace_->steps[step_])) {
            return;
        }
    }
}

void Timeline::stepInto(Direction direction) {
    moveUntil(direction, [](const Step&, const Step&) { return true; });
}

void Timeline::stepOver(Direction direction) {
    moveUntil(direction, [](const Step& from, const Step& to) { return to.depth <= from.depth; });
}

void Timeline::stepOut(Direction direction) {
    moveUntil(direction, [](const Step& from, const Step& to) {
        if (from.depth > 0) {
            return to.depth < from.depth;
        }
        const bool isBoundary = to.kind == StepKind::CallStart || to.kind == StepKind::CallEnd;
        return to.depth == 0 && (isBoundary || (from.call && to.call != from.call));
    });
}

void Timeline::resume(Direction direction) {
    if (!step_) {
        return;
    }
    const bool forward = direction == Direction::Forward;
    StepId nearest(forward ? trace_->steps.size() - 1 : 0);
    const auto consider = [&](StepId hit) {
        if (hit && (forward ? hit > step_ && hit < nearest : hit < step_ && hit > nearest)) {
            nearest = hit;
        }
    };
    for (const Steps& hits : hits_) {
        const auto [first, last] = std::equal_range(hits.begin(), hits.end(), step_);
        consider(first == hits.begin() ? StepId() : *(first - 1));
        consider(last == hits.end() ? StepId() : *last);
    }
    for (const Failure& failure : trace_->failures) {
        consider(failure.outcome == Outcome::Caught ? StepId() : failure.step);
    }
    step_ = nearest;
}

bool Timeline::runBackToWrite(StorageId storage) {
    if (!step_ || !storage) {
        return false;
    }
    const auto writes = trace_->writesTo(storage);
    const auto later = std::partition_point(writes.begin(), writes.end(),
                                            [&](WriteId write) { return stepOfWrite(*trace_, write) < step_; });
    const StorageRecord& record = trace_->storages[storage];
    const OpId maker = record.firstTensor ? trace_->tensors[record.firstTensor].op : OpId();
    const StepId target =
        later == writes.begin() ? stepShowing(*trace_, maker, record.born) : stepOfWrite(*trace_, *(later - 1));
    if (target >= step_) {
        return false;
    }
    step_ = target;
    return true;
}

bool Timeline::has(const Breakpoint& breakpoint) const {
    return std::find(breakpoints_.begin(), breakpoints_.end(), breakpoint) != breakpoints_.end();
}

void Timeline::toggle(const Breakpoint& breakpoint) {
    const auto found = std::find(breakpoints_.begin(), breakpoints_.end(), breakpoint);
    if (found != breakpoints_.end()) {
        hits_.erase(hits_.begin() + (found - breakpoints_.begin()));
        breakpoints_.erase(found);
    } else {
        hits_.push_back(trace_ ? findHits(*trace_, breakpoint) : Steps());
        breakpoints_.push_back(breakpoint);
    }
}

void Timeline::clearBreakpoints() {
    breakpoints_.clear();
    hits_.clear();
}

} // namespace retrograde
