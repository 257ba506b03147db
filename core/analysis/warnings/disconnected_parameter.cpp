#include "core/analysis/findings/cut_steps.h"
#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/value_flow.h"
#include "core/analysis/warnings/warnings.h"

#include <algorithm>
#include <map>
#include <unordered_set>

namespace retrograde {
namespace {

/// The tensors that got a gradient in some way, or that a failed call was about to give one.
std::unordered_set<TensorId> tensorsWithGradients(const Trace& trace) {
    std::unordered_set<TensorId> found;
    for (const RunRecord& run : trace.runs) {
        if (run.accumulated) {
            found.insert(trace.nodes[run.node].tensor);
        }
    }
    for (const CallRecord& call : trace.calls) {
        for (std::size_t i = 0; i < call.results.size(); ++i) {
            if (call.results[i]) {
                found.insert(call.inputs[i]);
            }
        }
        for (const PlannedNode& planned : call.plan) {
            if (!call.end && trace.nodes[planned.node].kind == NodeKind::AccumulateGrad) {
                found.insert(trace.nodes[planned.node].tensor);
            }
        }
    }
    for (const ActionRecord& action : trace.actions) {
        const auto tensors = trace.tensorsOf(trace.actions.idOf(action));
        if (action.opcode == Opcode::SetGrad && tensors.size() == 2) {
            found.insert(tensors.front());
        }
    }
    return found;
}

/// Whether the training loop itself fills a parameter from other tensors, as for a moving average.
bool isUpdatedByHand(const Trace& trace, TensorId parameter, EventId since, ActionId step) {
    const StorageId storage = trace.placementAt(parameter, since).storage;
    if (trace.placementAt(parameter, trace.lastEvent).storage != storage) {
        return true;
    }
    const StackId stepFrame = trace.sources().userFrame(trace.actions[step].stack);
    bool updated = false;
    for (const WriteId write : writesBetween(trace, trace.writesTo(storage), since, {})) {
        // L-BFGS also writes to the parameters that have no gradient.
        const bool inStep = trace.sources().userFrame(trace.writes[write].stack) == stepFrame;
        if (const OpId op = trace.writes[write].op; op && !updated && !inStep) {
            forEachInput(trace, op, [&](std::size_t position, TensorId) { updated = updated || position > 0; });
        }
    }
    return updated;
}

/// Each parameter that an optimizer stepped over and that never had a gradient, with the first such step.
std::map<TensorId, ActionId> idleParameters(const Trace& trace) {
    std::map<TensorId, ActionId> idle;
    for (const ActionRecord& action : trace.actions) {
        if (action.opcode == Opcode::OptimizerStep) {
            for (const TensorId parameter : trace.tensorsOf(trace.actions.idOf(action))) {
                if (trace.tensors[parameter].requiresGrad) {
                    idle.emplace(parameter, trace.actions.idOf(action));
                }
            }
        }
    }
    if (!idle.empty()) {
        for (const TensorId tensor : tensorsWithGradients(trace)) {
            idle.erase(tensor);
        }
    }
    return idle;
}

struct Disconnection {
    Cut cut;
    CallId call;
    ActionId step;
    std::vector<TensorId> parameters;
};

Finding explain(const Trace& trace, const Disconnection& found) {
    const std::vector<Message> names = describeTensors(trace, found.parameters);
    const bool one = names.size() == 1;
    const CallRecord& call = trace.calls[found.call];
    const ActionRecord& step = trace.actions[found.step];

    Story story(trace);
    story.finding.tensor = found.parameters.front();
    if (found.cut.kind == CutKind::None) {
        story.say("{} never {} a gradient, because the backward call at {} leaves {} out of its `inputs`",
                  listText(names), one ? "gets" : "get", describePlace(trace, call.stack), one ? "it" : "them");
        story.blame("only the tensors in `inputs` get gradients", call.stack, call.start, call.instruction);
    } else {
        story.say("{} never {} a gradient, because at {} {}", listText(names), one ? "gets" : "get",
                  describePlace(trace, found.cut.stack), describeCut(trace, found.cut));
        blameCut(trace, found.cut, story);
        story.add(Role::Context, "the value reaches this loss, but no gradient goes back to it", call.stack,
                  call.start);
    }
    story.add(Role::Failed, compose("`{}` steps here, and skips {}", step.name.str(), one ? "it" : "them"), step.stack,
              step.event, {}, found.parameters.front());
    story.note("an optimizer silently skips a parameter whose `.grad` is `None`. If that is meant, set "
               "`requires_grad=False` or leave the parameter out of the optimizer");
    story.finding.step = trace.stepOf(found.cut.kind == CutKind::None ? call.start : found.cut.event);
    return story.finish(evidence::DisconnectedParameter{found.cut});
}

} // namespace

std::vector<Finding> findDisconnectedParameters(const Trace& trace) {
    const std::map<TensorId, ActionId> idle = idleParameters(trace);
    if (idle.empty()) {
        return {};
    }
    std::vector<CallId> calls;
    for (const CallRecord& call : trace.calls) {
        // The root of `grad` is a loss only if parameters are trained on it; a gradient penalty's is not.
        const bool trains = !call.isGrad || std::any_of(call.inputs.begin(), call.inputs.end(), [&](TensorId input) {
            return trace.tensors[input].isParameter;
        });
        if (call.end && trains) {
            calls.push_back(trace.calls.idOf(call));
        }
    }
    const ValueFlow flow(trace);
    const ValueFlow::Routes routes = flow.routesTo(calls);

    std::map<LineKey, Disconnection> byLine;
    for (const auto& [parameter, step] : idle) {
        const std::optional<Cut> cut = routes.cutFrom(parameter);
        const CallId call = routes.callFrom(parameter);
        if (!cut || cut->kind == CutKind::Frozen ||
            isUpdatedByHand(trace, parameter, trace.calls[calls.front()].start, step)) {
            continue;
        }
        const bool leftOut = cut->kind == CutKind::None;
        if (leftOut && (trace.calls[call].isGrad || trace.calls[call].inputs.empty())) {
            continue;
        }
        const LineKey line = lineKey(trace, leftOut ? trace.calls[call].stack : cut->stack);
        const auto entry = byLine.try_emplace(line, Disconnection{*cut, call, step}).first;
        entry->second.parameters.push_back(parameter);
    }
    std::vector<Finding> findings;
    findings.reserve(byLine.size());
    for (const auto& [line, found] : byLine) {
        findings.push_back(explain(trace, found));
    }
    return findings;
}

} // namespace retrograde
