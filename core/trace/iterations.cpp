#include "core/trace/iterations.h"

#include "core/program/operands.h"
#include "core/trace/ledger.h"
#include "core/trace/phases.h"

#include <algorithm>
#include <unordered_map>

namespace retrograde {
namespace {

/// Where an iteration begins. A negative number begins a stretch outside any loop.
struct Start {
    EventId event;
    std::int64_t number = 0;
};

std::vector<Start> recordedStarts(const Trace& trace) {
    std::vector<Start> starts;
    for (const ActionRecord& action : trace.actions) {
        if (action.opcode != Opcode::BeginIteration || !action.instruction) {
            continue;
        }
        const Instruction instruction = trace.program->instructions[action.instruction];
        const std::int64_t number = readOperands<operands::BeginIteration>(instruction.operands).number;
        // A recording says so again wherever it is cut.
        if (starts.empty() || starts.back().number != number) {
            starts.push_back({action.event, number});
        }
    }
    return starts;
}

/// Whether a program can get from one stack to another without jumping back.
bool comesLater(const Sources& sources, StackId later, StackId earlier) {
    const std::vector<StackId> to = sources.unwind(later);
    const std::vector<StackId> from = sources.unwind(earlier);
    for (auto a = from.rbegin(), b = to.rbegin(); a != from.rend() && b != to.rend(); ++a, ++b) {
        const Frame& before = sources.frame(*a);
        const Frame& after = sources.frame(*b);
        if (before.file != after.file || before.function != after.function) {
            return false;
        }
        if (before.span.line != after.span.line) {
            return after.span.line > before.span.line;
        }
    }
    return false;
}

/// A backward call or a step, by which a pass of the loop is known.
struct Mark {
    StackId stack;
    EventId start;
    EventId end;
};

/// The calls of `backward`. Failing those, the steps of one optimizer, and failing those the calls of `grad`.
std::vector<Mark> marksOf(const Trace& trace) {
    const auto calls = [&](bool isGrad) {
        std::vector<Mark> marks;
        for (const CallRecord& call : trace.calls) {
            if (!call.outer && call.isGrad == isGrad) {
                marks.push_back({call.stack, call.start, call.end ? call.end : call.start});
            }
        }
        return marks;
    };
    std::vector<Mark> marks = calls(false);
    if (!marks.empty()) {
        return marks;
    }
    for (const ActionRecord& action : trace.actions) {
        if (action.opcode == Opcode::OptimizerStep && (marks.empty() || marks.front().stack == action.stack)) {
            marks.push_back({action.stack, action.event, action.event});
        }
    }
    return marks.empty() ? calls(true) : marks;
}

/// Finds the points at which the program jumps back to the top of its loop.
class LoopFinder {
public:
    explicit LoopFinder(const Trace& trace) : trace_(trace), marks_(marksOf(trace)) {
        for (const Mark& mark : marks_) {
            Visits& visits = visits_[mark.stack];
            ++visits.count;
            visits.last = mark.start;
        }
    }

    std::vector<Start> starts() const {
        std::vector<Start> found;
        for (std::size_t i = 0; i < marks_.size(); ++i) {
            const Mark* next = i + 1 < marks_.size() ? &marks_[i + 1] : nullptr;
            if (const EventId event = jumpAfter(marks_[i], next)) {
                found.push_back({event, static_cast<std::int64_t>(found.size()) + 1});
            }
        }
        return found;
    }

private:
    struct Visits {
        std::size_t count = 0;
        EventId last;
    };

    /// The first event of the next iteration, if one begins between two marks.
    EventId jumpAfter(const Mark& mark, const Mark* next) const {
        const Sources& sources = trace_.sources();
        const EventId until = next ? next->start : EventId();
        EventId jump;
        EventId forward;
        const auto first =
            std::ranges::partition_point(trace_.steps, [&](const Step& step) { return step.event <= mark.end; });
        for (auto step = first; step != trace_.steps.end() && step->event < until; ++step) {
            const OpRecord* op = step->kind == StepKind::Op ? &trace_.ops[OpId(step->subject)] : nullptr;
            const EventId event = startOf(trace_, *step);
            const bool buildsGraph = op && op->node;
            if (buildsGraph && !forward) {
                forward = event;
            }
            const bool isEarlier = step->stack && comesLater(sources, mark.stack, step->stack);
            if (isEarlier && !jump) {
                jump = event;
            }
            // A last pass that ends before its backward call counts once it has begun its forward.
            if (isEarlier && (next || buildsGraph)) {
                return jump;
            }
        }
        if (!next) {
            return {};
        }
        const Visits& visits = visits_.at(mark.stack);
        const bool leavesLoop = visits.count > 1 && visits.last == mark.start &&
                                visits_.at(next->stack).last != next->start && isFirstVisit(*next);
        if (leavesLoop || !comesLater(sources, next->stack, mark.stack)) {
            return forward ? forward : next->start;
        }
        return {};
    }

    bool isFirstVisit(const Mark& mark) const { return &*std::ranges::find(marks_, mark.stack, &Mark::stack) == &mark; }

    const Trace& trace_;
    std::vector<Mark> marks_;
    std::unordered_map<StackId, Visits> visits_;
};

std::span<const OpRecord> opsOf(const Trace& trace, const IterationRecord& iteration) {
    const auto first =
        std::ranges::partition_point(trace.ops, [&](const OpRecord& op) { return op.start < iteration.first; });
    const auto end =
        std::ranges::partition_point(trace.ops, [&](const OpRecord& op) { return op.start <= iteration.last; });
    return {first, end};
}

} // namespace

void fillIterations(Trace& trace) {
    std::vector<Start> starts = recordedStarts(trace);
    const bool isRecorded = !starts.empty();
    if (!isRecorded) {
        starts = LoopFinder(trace).starts();
        starts.insert(starts.begin(), {EventId(0), 0});
    }
    trace.iterations.clear();
    for (std::size_t i = 0; i < starts.size(); ++i) {
        const EventId last = i + 1 < starts.size() ? EventId(starts[i + 1].event.index - 1) : trace.lastEvent;
        if (starts[i].number >= 0) {
            // What comes before the first iteration is its set-up.
            const bool takesSetUp = trace.iterations.empty() && starts[i].number == 0;
            trace.iterations.add({starts[i].number, takesSetUp ? EventId(0) : starts[i].event, last});
        }
    }
    if (trace.iterations.empty()) {
        trace.iterations.add({0, EventId(0), trace.lastEvent});
    }
    const auto firstPass = std::ranges::find(starts, 0, &Start::number);
    fillPhases(trace, isRecorded && firstPass != starts.end() ? firstPass->event : EventId());
}

std::string_view phaseName(IterationPhase phase) {
    switch (phase) {
    case IterationPhase::SetUp:
        return "set-up";
    case IterationPhase::Forward:
        return "forward";
    case IterationPhase::Backward:
        return "backward";
    case IterationPhase::Update:
        return "update";
    case IterationPhase::Evaluation:
        return "evaluation";
    }
    return "";
}

IterationId iterationHolding(const Trace& trace, EventId event) {
    const auto found =
        std::ranges::partition_point(trace.iterations, [&](const IterationRecord& each) { return each.last < event; });
    return found != trace.iterations.end() && found->first <= event ? trace.iterations.idOf(*found) : IterationId();
}

std::optional<IterationPhase> phaseAt(const Trace& trace, EventId event) {
    const IterationId id = iterationHolding(trace, event);
    if (!id) {
        return std::nullopt;
    }
    const std::vector<PhaseRecord>& phases = trace.iterations[id].phases;
    return std::ranges::partition_point(phases, [&](const PhaseRecord& phase) { return phase.last < event; })->phase;
}

IterationId keptIteration(const Trace& trace, std::int64_t number) {
    const auto found = std::ranges::find(trace.iterations, number, &IterationRecord::number);
    if (found == trace.iterations.end() || opsOf(trace, *found).empty()) {
        return {};
    }
    return trace.iterations.idOf(*found);
}

std::int64_t iterationCount(const Trace& trace) {
    std::int64_t last = -1;
    if (!trace.iterations.empty()) {
        last = trace.iterations.back().number;
    }
    if (trace.ledger && !trace.ledger->rows.empty()) {
        last = std::max(last, trace.ledger->rows.back().number);
    }
    return std::min(last, INT64_MAX - 1) + 1;
}

std::optional<std::int64_t> iterationAt(const Trace& trace, EventId event) {
    const IterationId id = iterationHolding(trace, event);
    if (!id) {
        return std::nullopt;
    }
    const IterationRecord& iteration = trace.iterations[id];
    const bool knowsLoop = trace.ledger && std::ranges::any_of(trace.ledger->rows, &LedgerRow::isInLoop);
    if (iterationCount(trace) < 2 && !knowsLoop) {
        return std::nullopt;
    }
    const PhaseRecord& opening = iteration.phases.front();
    if (opening.phase == IterationPhase::SetUp && event <= opening.last) {
        return std::nullopt;
    }
    return iteration.number;
}

} // namespace retrograde
