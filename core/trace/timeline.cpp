#include "core/trace/timeline.h"

#include "core/trace/iterations.h"
#include "core/trace/state.h"

#include <algorithm>

namespace retrograde {
namespace {

using Steps = std::vector<StepId>;

StepId stepOfWrite(const Trace& trace, WriteId write) {
    return stepShowing(trace, trace.writes[write].op, trace.writes[write].event);
}

/// The line that the source view shows for a stack: the innermost whose text is at hand.
std::pair<FileId, int> lineOf(const Sources& sources, StackId stack) {
    for (; stack; stack = sources.frame(stack).caller) {
        const Frame& frame = sources.frame(stack);
        if (frame.file && !sources.file(frame.file).text().empty()) {
            return {frame.file, frame.span.line};
        }
    }
    return {};
}

/// An accumulator's line is where its leaf was made, which is no part of the way through the program.
bool accumulates(const Trace& trace, const Step& step) {
    return step.kind == StepKind::Node &&
           trace.nodes[trace.runs[RunId(step.subject)].node].kind == NodeKind::AccumulateGrad;
}

/// An optimizer or a clip makes hundreds of ops from one call of the user's.
bool isInSameUpdate(const Trace& trace, const Step& a, const Step& b) {
    const StackId call = trace.sources().userFrame(b.stack);
    return call != b.stack && call == trace.sources().userFrame(a.stack) &&
           phaseAt(trace, b.event) == IterationPhase::Update;
}

std::span<const Step> stepsOf(const Trace& trace, const IterationRecord& iteration) {
    return {std::ranges::lower_bound(trace.steps, iteration.first, {}, &Step::event),
            std::ranges::upper_bound(trace.steps, iteration.last, {}, &Step::event)};
}

/// The step of another iteration that does what `step` does in its own. Failing that, the start of its backward call.
StepId counterpartIn(const Trace& trace, const Step& step, std::span<const Step> steps) {
    const auto isAlike = [&](const Step& other) { return other.kind == step.kind && other.stack == step.stack; };
    const IterationId own = iterationHolding(trace, step.event);
    const Step* first = own ? stepsOf(trace, trace.iterations[own]).data() : &step;
    auto skipped = std::count_if(first, &step, isAlike);
    for (const Step& other : steps) {
        if (isAlike(other) && skipped-- == 0) {
            return trace.steps.idOf(other);
        }
    }
    const auto call = std::ranges::find(steps, StepKind::CallStart, &Step::kind);
    return trace.steps.idOf(call == steps.end() ? steps.front() : *call);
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
    moveUntil(direction, [&](const Step& from, const Step& to) {
        return to.depth <= from.depth && !isInSameUpdate(*trace_, from, to);
    });
}

void Timeline::stepBy(Stride stride, Direction direction) {
    if (!step_) {
        return;
    }
    const Sources& sources = trace_->sources();
    switch (stride) {
    case Stride::Line:
        return moveUntil(direction, [&](const Step& from, const Step& to) {
            return to.stack && !accumulates(*trace_, to) &&
                   (to.call != from.call || lineOf(sources, to.stack) != lineOf(sources, from.stack));
        });
    case Stride::Module:
        return moveUntil(direction, [&](const Step& from, const Step& to) {
            return !accumulates(*trace_, to) &&
                   (to.call != from.call || sources.moduleOf(to.stack) != sources.moduleOf(from.stack));
        });
    case Stride::Iteration:
        return stepByIteration(direction);
    }
}

void Timeline::stepByIteration(Direction direction) {
    const EventId now = trace_->steps[step_].event;
    const auto& iterations = trace_->iterations;
    if (direction == Direction::Forward) {
        auto next = std::ranges::upper_bound(iterations, now, {}, &IterationRecord::first);
        while (next != iterations.end() && !enter(iterations.idOf(*next))) {
            ++next;
        }
    } else {
        auto next = std::make_reverse_iterator(std::ranges::lower_bound(iterations, now, {}, &IterationRecord::last));
        while (next != iterations.rend() && !enter(iterations.idOf(*next))) {
            ++next;
        }
    }
}

bool Timeline::enter(IterationId iteration) {
    const std::span<const Step> steps = stepsOf(*trace_, trace_->iterations[iteration]);
    if (steps.empty()) {
        return false;
    }
    step_ = counterpartIn(*trace_, trace_->steps[step_], steps);
    return true;
}

bool Timeline::runTo(const Breakpoint& place) {
    const Steps hits = step_ ? retrograde::hitsOf(*trace_, place) : Steps();
    if (hits.empty()) {
        return false;
    }
    const auto next = std::ranges::upper_bound(hits, step_);
    step_ = next == hits.end() ? hits.back() : *next;
    return true;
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
        hits_.push_back(trace_ ? retrograde::hitsOf(*trace_, breakpoint) : Steps());
        breakpoints_.push_back(breakpoint);
    }
}

void Timeline::clearBreakpoints() {
    breakpoints_.clear();
    hits_.clear();
}

} // namespace retrograde
