#include "core/analysis/findings/queries.h"
#include "core/analysis/training/checks.h"
#include "core/trace/phases.h"

#include <algorithm>
#include <unordered_set>

namespace retrograde::training {
namespace {

/// The last single number before a step that depends on the step's parameters, and that no backward call follows.
TensorId lossBefore(const Trace& trace, const ActionRecord& step) {
    const std::span<const TensorId> parameters = trace.tensorsOf(trace.actions.idOf(step));
    const std::unordered_set<TensorId> held(parameters.begin(), parameters.end());
    EventId since(0);
    for (const CallRecord& call : trace.calls) {
        since = !call.isGrad && call.start < step.event ? call.start : since;
    }
    std::unordered_set<NodeId> seen;
    for (std::size_t op = firstOpFrom(trace, step.event); op-- > 0 && trace.ops[OpId(op)].start > since;) {
        const std::span<const TensorId> outputs = trace.outputsOf(OpId(op));
        const NodeId root = trace.ops[OpId(op)].node;
        if (!root || outputs.empty() || !outputs.front() || trace.layoutOf(outputs.front()).numel() != 1) {
            continue;
        }
        for (std::vector<NodeId> queue{root}; !queue.empty();) {
            const NodeId node = queue.back();
            queue.pop_back();
            if (trace.nodes[node].kind == NodeKind::AccumulateGrad && held.contains(trace.nodes[node].tensor)) {
                return outputs.front();
            }
            for (const EdgeRecord& edge : trace.edgesOf(node)) {
                if (edge.node && seen.insert(edge.node).second) {
                    queue.push_back(edge.node);
                }
            }
        }
    }
    return {};
}

const ActionRecord* actionOf(const Run& run, const Moment& step) {
    const EventId event = run.eventOf(step);
    const EventId from = event ? startOf(run.trace, run.trace.steps[run.trace.stepOf(event)]) : EventId();
    const auto found = std::ranges::find_if(run.trace.actions, [&](const ActionRecord& action) {
        return action.opcode == Opcode::OptimizerStep && action.event >= from &&
               onSameLine(run.trace, action.stack, step.stack());
    });
    return found == run.trace.actions.end() ? nullptr : &*found;
}

/// A method that needs no gradient moves the weights all the same.
bool movesWeights(const Run& run, const std::vector<const UpdateFate*>& steps) {
    const std::vector<LeafId>& held = run.ledger.optimizers[steps.front()->at.act->optimizer].holds;
    return std::ranges::any_of(steps, [&](const UpdateFate* step) {
        return std::ranges::any_of(held, [&](LeafId leaf) {
            const Measure* measure = run.ledger.measureOf(*step->at.row, leaf);
            return measure && measure->change > 0;
        });
    });
}

Finding explain(const Run& run, const std::vector<const UpdateFate*>& steps, TensorId loss) {
    const Trace& trace = run.trace;
    const Moment& first = steps.front()->at;
    const OptimizerId optimizer = first.act->optimizer;
    const std::vector<LeafId>& held = run.ledger.optimizers[optimizer].holds;
    LedgerStory story(run);
    story.finding.tensor = loss;
    story.say("{} steps at {} with no gradient, because no backward call has run{}", run.describe(optimizer),
              run.place(first.stack()), loss ? compose(" on {}", describeTensor(trace, loss)) : Message());
    story.addBirth(Role::Made, "this loss is computed, and `backward()` is never called on it", loss);
    story.tell(Role::Cause, "the step finds no gradient, and does nothing", first);
    story.note("{} did not move in {}", run.describe(held), counted(steps.size(), "step"));
    const auto isGrad = [&](const CallRecord& call) { return call.isGrad && std::ranges::count(call.roots, loss) > 0; };
    if (const auto call = std::ranges::find_if(trace.calls, isGrad); call != trace.calls.end()) {
        story.note("`grad` at {} returns gradients, and does not put them in `.grad`", run.place(call->stack));
    }
    if (!loss) {
        story.note("no ops were kept, so it is not known whether a loss was computed");
    }
    story.recurs(first, std::ssize(steps), std::ssize(steps), "step");
    return story.finishAs(loss ? Severity::Warning : Severity::Note, evidence::MissingBackward{first.stack(), loss});
}

} // namespace

std::vector<Finding> findMissingBackward(const Run& run) {
    std::map<std::pair<OptimizerId, StackId>, std::vector<const UpdateFate*>> sites;
    for (const UpdateFate& update : run.lives.updates) {
        if (update.at.act->optimizer) {
            sites[{update.at.act->optimizer, update.at.stack()}].push_back(&update);
        }
    }
    std::vector<Finding> findings;
    for (const auto& [site, steps] : sites) {
        if (steps.size() < 2 || std::ranges::any_of(steps, &UpdateFate::hasNewGradient) || movesWeights(run, steps)) {
            continue;
        }
        const auto followsBackward = [](const UpdateFate* step) {
            return step->previous && step->lastBackward.order > step->previous.order;
        };
        const ActionRecord* action = actionOf(run, steps.front()->at);
        const TensorId loss = action ? lossBefore(run.trace, *action) : TensorId();
        // With no loss at all, the steps only wind a scheduler forward.
        if (loss || (!action && std::ranges::none_of(steps, followsBackward))) {
            findings.push_back(explain(run, steps, loss));
        }
    }
    return findings;
}

} // namespace retrograde::training
