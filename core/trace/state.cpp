#include "core/trace/state.h"

#include <algorithm>
#include <bit>
#include <tuple>

namespace retrograde {
namespace {

bool isRunningAt(const Trace& trace, RunId run, StepId step) {
    for (RunId running = runningAt(trace, step); running; running = trace.calls[trace.runs[running].call].outer) {
        if (running == run) {
            return true;
        }
    }
    return false;
}

/// Whether the node itself has raised by a step, as opposed to one in a call nested inside it.
bool hasFailedBy(const Trace& trace, RunId run, StepId step) {
    const RunRecord& record = trace.runs[run];
    auto failure = std::partition_point(trace.failures.begin(), trace.failures.end(),
                                        [&](const Failure& f) { return f.event < record.start; });
    for (; failure != trace.failures.end() && failure->event <= record.end && failure->step <= step; ++failure) {
        if (failure->run == run && (failure->outcome != Outcome::Caught || !record.end)) {
            return true;
        }
    }
    return false;
}

/// The state of a node that a call under way has yet to start.
std::optional<NodeState> plannedState(const Trace& trace, NodeId node, StepId step) {
    const EventId now = trace.steps[step].event;
    for (CallId call = trace.steps[step].call; call; call = outerCallOf(trace, call)) {
        const PlannedNode* planned = trace.planned(call, node);
        if (planned == nullptr || (planned->run && trace.runs[planned->run].start <= now)) {
            continue;
        }
        const bool callFails = !trace.calls[call].end;
        if (!planned->run && callFails && failureAt(trace, step)) {
            return NodeState::NeverReached;
        }
        if (planned->ready > now) {
            return NodeState::Waiting;
        }
        // `grad` collects the gradient that reaches an input without running its node.
        return planned->run || callFails ? NodeState::Ready : NodeState::Done;
    }
    return std::nullopt;
}

bool isFreedAt(const Trace& trace, NodeId node, EventId now) {
    const auto slots = trace.slotsOf(node);
    return trace.nodes[node].died <= now || (!slots.empty() && trace.slots[slots.front()].released <= now);
}

TensorId firstDefined(std::span<const TensorId> tensors) {
    const auto found = std::find_if(tensors.begin(), tensors.end(), [](TensorId id) { return bool(id); });
    return found == tensors.end() ? TensorId() : *found;
}

} // namespace

std::string_view stateName(NodeState state) {
    constexpr std::string_view kNames[] = {"not yet made", "idle",  "waiting", "ready",        "running",
                                           "done",         "freed", "failed",  "never reached"};
    return kNames[static_cast<std::size_t>(state)];
}

std::string_view stateName(SlotState state) {
    constexpr std::string_view kNames[] = {"not yet saved",  "held",         "overwritten",
                                           "packed by hook", "checkpointed", "released"};
    return kNames[static_cast<std::size_t>(state)];
}

NodeState nodeStateAt(const Trace& trace, NodeId node, StepId step) {
    if (!step) {
        return NodeState::Idle;
    }
    if (const NodeId wrapper = trace.nodes[node].wrapper) {
        node = wrapper;
    }
    const EventId now = trace.steps[step].event;
    if (trace.nodes[node].born > now) {
        return NodeState::NotYetMade;
    }
    const RunId run = latestRunAt(trace, node, step);
    if (run && isRunningAt(trace, run, step)) {
        return hasFailedBy(trace, run, step) ? NodeState::Failed : NodeState::Running;
    }
    if (const auto state = plannedState(trace, node, step)) {
        return *state;
    }
    if (run && (!trace.runs[run].end || hasFailedBy(trace, run, step))) {
        return NodeState::Failed;
    }
    if (isFreedAt(trace, node, now)) {
        return NodeState::Freed;
    }
    if (run) {
        return NodeState::Done;
    }
    const bool isOver = step.index + 1 == trace.steps.size() && !trace.calls.empty();
    return isOver ? NodeState::NeverReached : NodeState::Idle;
}

std::int64_t slotVersionAt(const Trace& trace, SlotId slot, StepId step) {
    const SlotRecord& record = trace.slots[slot];
    const EventId now = step ? trace.steps[step].event : trace.lastEvent;
    const auto bumps = trace.bumpsOf(record.counter);
    const auto after =
        std::partition_point(bumps.begin(), bumps.end(), [&](WriteId id) { return trace.writes[id].event <= now; });
    if (after == bumps.begin() || trace.writes[*(after - 1)].event < record.saved) {
        return record.version;
    }
    return trace.writes[*(after - 1)].version;
}

SlotState slotStateAt(const Trace& trace, SlotId slot, StepId step) {
    const SlotRecord& record = trace.slots[slot];
    const EventId now = step ? trace.steps[step].event : trace.lastEvent;
    if (record.saved > now) {
        return SlotState::NotYetSaved;
    }
    if (record.released <= now || trace.nodes[record.node].died <= now) {
        return SlotState::Released;
    }
    if (record.keeping != Keeping::Checked) {
        return record.keeping == Keeping::Hooked ? SlotState::Unchecked : SlotState::Recomputed;
    }
    return slotVersionAt(trace, slot, step) == record.version ? SlotState::Held : SlotState::Overwritten;
}

RunId latestRunAt(const Trace& trace, NodeId node, StepId step) {
    const NodeId wrapper = trace.nodes[node].wrapper;
    const auto runs = trace.runsOf(wrapper ? wrapper : node);
    const auto after =
        std::partition_point(runs.begin(), runs.end(), [&](RunId id) { return trace.runs[id].step <= step; });
    return after == runs.begin() ? RunId() : *(after - 1);
}

RunId runningAt(const Trace& trace, StepId step) {
    const Step& at = trace.steps[step];
    switch (at.kind) {
    case StepKind::Op:
        return trace.ops[OpId(at.subject)].run;
    case StepKind::Action:
        return trace.actions[ActionId(at.subject)].run;
    case StepKind::Node:
        return RunId(at.subject);
    case StepKind::CallStart:
    case StepKind::CallEnd:
        return trace.calls[CallId(at.subject)].outer;
    case StepKind::Failure:
        return trace.failures[FailureId(at.subject)].run;
    case StepKind::Function:
        break;
    }
    // A Function's record names no run, so ask the node step that encloses it.
    for (std::size_t earlier = at.call ? step.index : 0; earlier-- > 0;) {
        const Step& enclosing = trace.steps[StepId(earlier)];
        if (enclosing.call == at.call && enclosing.kind == StepKind::Node) {
            return RunId(enclosing.subject);
        }
        if (enclosing.call == at.call && enclosing.kind == StepKind::CallStart) {
            return trace.calls[at.call].outer;
        }
    }
    return {};
}

CallId outerCallOf(const Trace& trace, CallId call) {
    const RunId outer = trace.calls[call].outer;
    return outer ? trace.runs[outer].call : CallId();
}

FailureId failureAt(const Trace& trace, StepId step) {
    auto failure = std::partition_point(trace.failures.begin(), trace.failures.end(),
                                        [&](const Failure& f) { return f.step < step; });
    FailureId found;
    for (; failure != trace.failures.end() && failure->step == step; ++failure) {
        if (!found || trace.failures[found].outcome == Outcome::Caught) {
            found = trace.failures.idOf(*failure);
        }
    }
    return found;
}

NodeId nodeOfStep(const Trace& trace, StepId step) {
    const Step& at = trace.steps[step];
    NodeId node;
    if (at.kind == StepKind::Op) {
        node = trace.ops[OpId(at.subject)].node;
    } else if (at.kind == StepKind::Function) {
        node = trace.functions[FunctionId(at.subject)].node;
    }
    if (node) {
        return trace.nodes[node].wrapper ? trace.nodes[node].wrapper : node;
    }
    const RunId run = runningAt(trace, step);
    return run ? trace.runs[run].node : NodeId();
}

TensorId tensorOfStep(const Trace& trace, StepId step) {
    const Step& at = trace.steps[step];
    switch (at.kind) {
    case StepKind::Op:
        return firstDefined(trace.outputsOf(OpId(at.subject)));
    case StepKind::Action:
        return firstDefined(trace.tensorsOf(ActionId(at.subject)));
    case StepKind::Function:
        return firstDefined(trace.functions[FunctionId(at.subject)].inputs);
    case StepKind::Node:
        return firstDefined(trace.incomingOf(RunId(at.subject)));
    case StepKind::CallStart:
    case StepKind::CallEnd:
        return firstDefined(trace.calls[CallId(at.subject)].roots);
    case StepKind::Failure:
        break;
    }
    return trace.failures[FailureId(at.subject)].tensor;
}

StepId stepShowing(const Trace& trace, OpId op, EventId event) {
    if (op && trace.ops[op].run && trace.ops[op].phase == Phase::Derivative) {
        if (const StepId step = trace.runs[trace.ops[op].run].step) {
            return step;
        }
    }
    return trace.stepOf(event);
}

SchedulerIndex::SchedulerIndex(const Trace& trace) : trace_(trace) {
    runsByCall_.build(trace.calls.size(), trace.runs.size(), [&](RunId run) { return trace.runs[run].call; });
    calls_.reserve(trace.calls.size());
    for (std::size_t call = 0; call < trace.calls.size(); ++call) {
        calls_.push_back(indexCall(CallId(call)));
    }
}

SchedulerIndex::CallIndex SchedulerIndex::indexCall(CallId call) const {
    const CallRecord& record = trace_.calls[call];
    std::vector<std::pair<NodeId, EventId>> deliveries;
    for (const EdgeRecord& root : record.rootEdges) {
        deliveries.emplace_back(root.node, record.start);
    }
    for (const RunId run : runsByCall_[call]) {
        for (const EdgeRecord& edge : trace_.edgesOf(trace_.runs[run].node)) {
            if (edge.node && trace_.runs[run].end) {
                deliveries.emplace_back(edge.node, trace_.runs[run].end);
            }
        }
    }
    std::sort(deliveries.begin(), deliveries.end());

    CallIndex index;
    auto delivery = deliveries.begin();
    for (const PlannedNode& planned : record.plan) {
        const auto first = static_cast<std::uint32_t>(index.arrivals.size());
        for (; delivery != deliveries.end() && delivery->first <= planned.node; ++delivery) {
            if (delivery->first == planned.node) {
                index.arrivals.push_back(delivery->second);
            }
        }
        const Range arrivals{first, static_cast<std::uint32_t>(index.arrivals.size()) - first};
        const EventId from = std::min(planned.ready, arrivals.count > 0 ? index.arrivals[first] : EventId());
        const EventId collected = record.end ? planned.ready : EventId();
        if (from) {
            index.waits.push_back({&planned, from, planned.run ? trace_.runs[planned.run].start : collected, arrivals});
        }
    }
    std::sort(index.waits.begin(), index.waits.end(), [](const Wait& a, const Wait& b) { return a.from < b.from; });

    const std::size_t leaves = std::bit_ceil(index.waits.size());
    index.latest.assign(2 * leaves, EventId(0));
    for (std::size_t i = 0; i < index.waits.size(); ++i) {
        index.latest[leaves + i] = index.waits[i].until;
    }
    for (std::size_t i = leaves - 1; i > 0; --i) {
        index.latest[i] = std::max(index.latest[2 * i], index.latest[2 * i + 1]);
    }
    return index;
}

std::vector<QueuedNode> SchedulerIndex::queueAt(CallId call, StepId step) const {
    const CallIndex& index = calls_[call];
    const EventId now = trace_.steps[step].event;
    const std::size_t leaves = index.latest.size() / 2;

    std::vector<const Wait*> found;
    std::vector<std::size_t> pending{1};
    while (!pending.empty()) {
        const std::size_t entry = pending.back();
        pending.pop_back();
        const std::size_t firstWait = (entry << (std::bit_width(leaves) - std::bit_width(entry))) - leaves;
        if (index.latest[entry] <= now || firstWait >= index.waits.size() || index.waits[firstWait].from > now) {
            continue;
        }
        if (entry >= leaves) {
            found.push_back(&index.waits[firstWait]);
        } else {
            pending.insert(pending.end(), {2 * entry, 2 * entry + 1});
        }
    }

    // Nodes that never start keep the scheduler's own order: leaves first, then the newest.
    const auto order = [&](const Wait* wait) {
        const NodeId node = wait->planned->node;
        return std::tuple(wait->planned->ready > now, wait->until, trace_.nodes[node].kind != NodeKind::AccumulateGrad,
                          ~node.index);
    };
    std::sort(found.begin(), found.end(), [&](const Wait* a, const Wait* b) { return order(a) < order(b); });

    std::vector<QueuedNode> queue;
    queue.reserve(found.size());
    for (const Wait* wait : found) {
        const auto arrivals = std::span(index.arrivals).subspan(wait->arrivals.first, wait->arrivals.count);
        const auto arrived = std::upper_bound(arrivals.begin(), arrivals.end(), now) - arrivals.begin();
        queue.push_back({wait->planned->node, static_cast<std::uint32_t>(arrived), wait->planned->dependencies,
                         wait->planned->ready <= now});
    }
    return queue;
}

std::size_t SchedulerIndex::startedAt(CallId call, StepId step) const {
    const auto runs = runsByCall_[call];
    const EventId now = trace_.steps[step].event;
    return std::partition_point(runs.begin(), runs.end(), [&](RunId id) { return trace_.runs[id].start <= now; }) -
           runs.begin();
}

} // namespace retrograde
