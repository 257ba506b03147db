// A step that shows its phase begins that phase: an op that builds a graph, a backward call, work on a gradient or a
// weight, or a use of a weight with grad mode off. Any other step stays in the phase that it finds.

#include "core/trace/phases.h"

#include <algorithm>

namespace retrograde {
namespace {

class PhaseReader {
public:
    explicit PhaseReader(const Trace& trace) : trace_(trace), roles_(trace.storages.size(), Role::None) {
        for (const RunRecord& run : trace.runs) {
            if (run.accumulated) {
                give(run.accumulated, Role::Gradient);
                give(trace.nodes[run.node].tensor, Role::Weight);
            }
        }
    }

    IterationPhase phaseOf(const Step& step, IterationPhase current) {
        if (step.call || step.kind == StepKind::CallStart || step.kind == StepKind::CallEnd) {
            return IterationPhase::Backward;
        }
        if (step.kind == StepKind::Action) {
            const ActionRecord& action = trace_.actions[ActionId(step.subject)];
            if (action.opcode == Opcode::OptimizerStep) {
                optimizerLine_ = trace_.sources().userFrame(action.stack);
                return IterationPhase::Update;
            }
        }
        // What follows backward belongs to the update, until something says otherwise.
        const IterationPhase unchanged = current == IterationPhase::Backward ? IterationPhase::Update : current;
        if (step.kind == StepKind::Function && trace_.functions[FunctionId(step.subject)].node) {
            return IterationPhase::Forward;
        }
        if (step.kind != StepKind::Op || step.depth > 0) {
            return unchanged;
        }
        return phaseOfOp(OpId(step.subject), unchanged);
    }

private:
    enum class Role : std::uint8_t { None, Weight, Gradient };

    void give(TensorId tensor, Role role) {
        if (tensor) {
            if (const StorageId storage = trace_.placementAt(tensor, trace_.lastEvent).storage) {
                roles_[storage.index] = role;
            }
        }
    }

    IterationPhase phaseOfOp(OpId id, IterationPhase unchanged) const {
        const OpRecord& op = trace_.ops[id];
        if (op.node) {
            return IterationPhase::Forward;
        }
        if (unchanged == IterationPhase::SetUp) {
            return unchanged;
        }
        if (optimizerLine_ && trace_.sources().userFrame(op.stack) == optimizerLine_) {
            return IterationPhase::Update;
        }
        bool usesWeight = false;
        bool usesOther = false;
        bool usesGradient = false;
        for (const Argument& argument : trace_.argumentsOf(id)) {
            argument.forEachTensor([&](TensorId tensor) {
                const StorageId storage = tensor ? trace_.placementAt(tensor, op.start).storage : StorageId();
                const Role role = storage ? roles_[storage.index] : Role::None;
                usesWeight = usesWeight || role == Role::Weight;
                usesGradient = usesGradient || role == Role::Gradient;
                usesOther = usesOther || role == Role::None;
            });
        }
        if (usesGradient || (usesWeight && op.inPlace)) {
            // Clearing gradients, or a look at them, does not end a forward pass.
            return unchanged == IterationPhase::Forward ? unchanged : IterationPhase::Update;
        }
        const bool appliesWeight = usesWeight && usesOther && !op.gradMode && !readsGradient(op);
        return appliesWeight && unchanged != IterationPhase::Forward ? IterationPhase::Evaluation : unchanged;
    }

    /// As in `w - 0.1 * w.grad`, whose operand is computed from a gradient on the same line.
    bool readsGradient(const OpRecord& op) const {
        const auto after = std::ranges::partition_point(
            trace_.actions, [&](const ActionRecord& action) { return action.event <= op.start; });
        if (after == trace_.actions.begin() || !op.stack) {
            return false;
        }
        const ActionRecord& last = *std::prev(after);
        const Sources& sources = trace_.sources();
        return last.opcode == Opcode::GetGrad && last.stack &&
               sources.frame(last.stack).span.line == sources.frame(op.stack).span.line;
    }

    const Trace& trace_;
    std::vector<Role> roles_;
    StackId optimizerLine_;
};

void begin(IterationRecord& iteration, IterationPhase phase, EventId event) {
    PhaseRecord& open = iteration.phases.back();
    if (open.phase == phase) {
        return;
    }
    if (event <= open.first) {
        open.phase = phase;
        return;
    }
    open.last = EventId(event.index - 1);
    iteration.phases.push_back({phase, event, iteration.last});
}

} // namespace

EventId startOf(const Trace& trace, const Step& step) {
    const StepId id = trace.steps.idOf(step);
    return id.index == 0 ? EventId(0) : EventId(trace.steps[StepId(id.index - 1)].event.index + 1);
}

void fillPhases(Trace& trace, EventId loopStart) {
    PhaseReader reader(trace);
    auto step = trace.steps.begin();
    for (IterationRecord& iteration : trace.iterations) {
        const bool hasSetUp = iteration.first == EventId(0);
        iteration.phases = {
            {hasSetUp ? IterationPhase::SetUp : IterationPhase::Forward, iteration.first, iteration.last}};
        const bool knowsStart = hasSetUp && loopStart <= iteration.last;
        if (knowsStart) {
            begin(iteration, IterationPhase::Forward, loopStart);
        }
        const EventId from = knowsStart ? loopStart : iteration.first;
        for (; step != trace.steps.end() && step->event <= iteration.last; ++step) {
            if (step->event >= from) {
                begin(iteration, reader.phaseOf(*step, iteration.phases.back().phase),
                      std::max(from, startOf(trace, *step)));
            }
        }
    }
}

} // namespace retrograde
