#include "core/analysis/warnings/non_finite/outbreaks.h"

#include "core/analysis/findings/queries.h"
#include "core/ops/ops.h"
#include "core/trace/fault_detail.h"

#include <algorithm>
#include <map>
#include <unordered_set>

namespace retrograde {
namespace {

/// From a tensor to the bool that a guard reads: `isfinite` alone is four ops.
constexpr std::size_t kMostGuardOps = 12;
/// A guard may log before it raises.
constexpr std::size_t kMostReadsBeforeRaise = 8;

std::vector<Arrival> gradientArrivals(const Trace& trace, const BirthFinder& finder) {
    std::vector<Arrival> arrivals;
    for (const RunRecord& run : trace.runs) {
        const auto incoming = trace.incomingOf(trace.runs.idOf(run));
        const TensorId leaf = trace.nodes[run.node].tensor;
        if (!run.accumulated || incoming.empty() || finder.flagsAt(incoming.front(), run.start) == kFinite) {
            continue;
        }
        // The leaves that a reentrant checkpoint makes in backward only pass their gradients on.
        if (const OpId maker = trace.tensors[leaf].op; !maker || !trace.ops[maker].run) {
            arrivals.push_back({leaf, incoming.front(), run.call, run.node, run.start});
        }
    }
    for (const CallRecord& call : trace.calls) {
        for (std::size_t i = 0; i < call.results.size() && !call.outer; ++i) {
            if (call.results[i] && finder.flagsAt(call.results[i], call.end) != kFinite) {
                arrivals.push_back({call.inputs[i], call.results[i], trace.calls.idOf(call), {}, call.end});
            }
        }
    }
    return arrivals;
}

void addLosses(const Trace& trace, const BirthFinder& finder, std::vector<Arrival>& arrivals) {
    std::unordered_set<CallId> withBadGradient;
    for (const Arrival& arrival : arrivals) {
        withBadGradient.insert(outermostCall(trace, arrival.call));
    }
    std::unordered_set<StackId> lossLines;
    std::unordered_set<TensorId> roots;
    for (const CallRecord& call : trace.calls) {
        const TensorId root = call.roots.size() == 1 && !call.outer ? call.roots.front() : TensorId();
        if (!root || trace.layoutOf(root).numel() != 1) {
            continue;
        }
        roots.insert(root);
        lossLines.insert(trace.tensors[root].stack);
        const CallId id = trace.calls.idOf(call);
        if (call.end && !withBadGradient.contains(id) && finder.flagsAt(root, call.start) != kFinite) {
            arrivals.push_back({{}, root, id, {}, call.start});
        }
    }
    // A line that makes the loss in other iterations makes one here too, although a guard keeps it from backward.
    for (const TensorRecord& tensor : trace.tensors) {
        const TensorId id = trace.tensors.idOf(tensor);
        const bool isBadScalar = tensor.nonFinite != kFinite && tensor.gradFn && trace.layoutOf(id).numel() == 1;
        if (isBadScalar && lossLines.contains(tensor.stack) && !roots.contains(id) &&
            trace.runsOf(tensor.gradFn).empty()) {
            arrivals.push_back({{}, id, {}, {}, tensor.born});
        }
    }
}

/// A written `-inf`, as in a mask, raises nothing, so an infinity counts only in a single number.
bool isHarmful(const Trace& trace, const BirthFinder& finder, TensorId tensor, EventId event) {
    const std::uint8_t flags = finder.possibleFlagsAt(tensor, event);
    return (flags & kHasNan) != 0 || (flags != kFinite && trace.layoutOf(tensor).numel() == 1);
}

/// The tensor itself, or the one of which it is a test, such as `isnan(x).any()`.
std::optional<Arrival> testedBy(const Trace& trace, const BirthFinder& finder, TensorId read, EventId event) {
    std::vector<std::pair<TensorId, EventId>> pending{{read, event}};
    for (std::size_t next = 0; next < std::min(pending.size(), kMostGuardOps); ++next) {
        const auto [tensor, when] = pending[next];
        if (isHarmful(trace, finder, tensor, when)) {
            return Arrival{.value = tensor, .event = when};
        }
        const OpId op = trace.tensors[tensor].op;
        if (op && !isFloating(trace.layoutOf(tensor).dtype)) {
            forEachInput(trace, op, [&](std::size_t, TensorId input) {
                if (trace.tensors[input].origin != Origin::Number) {
                    pending.emplace_back(input, trace.ops[op].start);
                }
            });
        }
    }
    return std::nullopt;
}

bool hasOperandsOfOneType(const Trace& trace, OpId op) {
    const TensorId first = tensorArgument(trace, op, 0);
    bool isSame = static_cast<bool>(first);
    forEachInput(trace, op, [&](std::size_t, TensorId input) {
        isSame = isSame && trace.layoutOf(input).sizes == trace.layoutOf(first).sizes &&
                 trace.layoutOf(input).dtype == trace.layoutOf(first).dtype;
    });
    return isSame && !factsOf(trace.ops[op].name).has(kHeavy) && !factsOf(trace.ops[op].name).has(kReshapes);
}

/// Whether forward went on between an event and a failure, so that the two are not one guard.
bool isGraphBuiltBetween(const Trace& trace, EventId since, EventId until) {
    std::size_t nodes = 0;
    for (std::size_t op = firstOpFrom(trace, since); op < firstOpFrom(trace, until); ++op) {
        nodes += trace.ops[OpId(op)].node ? 1 : 0;
    }
    return nodes > kMostGuardOps;
}

/// A stage of a pipeline learns its shapes from a pass over uninitialised tensors, whose results nothing uses.
bool isShapeProbe(const Trace& trace, CallId call) {
    const StackId stack = call ? trace.calls[outermostCall(trace, call)].stack : StackId();
    return std::ranges::any_of(trace.sources().unwind(stack), [&](StackId at) {
        return trace.sources().frame(at).function == "_backward_metadata_inference";
    });
}

} // namespace

std::vector<Arrival> arrivalsOf(const Trace& trace, const BirthFinder& finder) {
    std::vector<Arrival> arrivals = gradientArrivals(trace, finder);
    addLosses(trace, finder, arrivals);
    std::erase_if(arrivals, [&](const Arrival& arrival) { return isShapeProbe(trace, arrival.call); });
    std::ranges::stable_sort(arrivals, {}, &Arrival::event);
    std::unordered_set<CallId> spoilt;
    EventId firstSpoilt;
    std::map<TensorId, CallId> firstCalls;
    for (const Arrival& arrival : arrivals) {
        const CallId call = outermostCall(trace, arrival.call);
        if (arrival.leaf && firstCalls.try_emplace(arrival.leaf, call).first->second != call &&
            finder.flagsAt(arrival.leaf, arrival.event) != kFinite) {
            spoilt.insert(call);
            firstSpoilt = std::min(firstSpoilt, arrival.event);
        }
    }
    std::erase_if(arrivals, [&](const Arrival& arrival) {
        return arrival.leaf ? spoilt.contains(outermostCall(trace, arrival.call)) : arrival.event > firstSpoilt;
    });
    return arrivals;
}

std::optional<Arrival> nonFiniteBehind(const Trace& trace, const BirthFinder& finder, const Failure& failure) {
    const bool isOrdinary = failure.kind == FaultKind::ForwardRaised || failure.kind == FaultKind::BackwardRaised;
    if (!isOrdinary || failure.detail != FaultDetail::None) {
        return std::nullopt;
    }
    // A wrong type, name or index is wrong whatever the values are.
    for (const char* exception : {"TypeError", "NameError", "AttributeError", "IndexError", "KeyError"}) {
        if (failure.exception == exception) {
            return std::nullopt;
        }
    }
    std::optional<Arrival> found;
    if (failure.op) {
        // The engine's own ops mostly fail over shapes, and then the values are beside the point.
        if (!failure.isQuoted && !hasOperandsOfOneType(trace, failure.op)) {
            return std::nullopt;
        }
        const EventId start = trace.ops[failure.op].start;
        forEachInput(trace, failure.op, [&](std::size_t, TensorId input) {
            if (!found && isHarmful(trace, finder, input, start)) {
                found = Arrival{.value = input, .event = start};
            }
        });
        return found;
    }
    EventId until = failure.event;
    for (std::size_t reads = 0; reads < kMostReadsBeforeRaise && !found; ++reads) {
        const ActionId read = lastAction(trace, Opcode::ReadValue, {}, until);
        if (!read || isGraphBuiltBetween(trace, trace.actions[read].event, failure.event)) {
            break;
        }
        found = testedBy(trace, finder, trace.tensorsOf(read).front(), trace.actions[read].event);
        until = EventId(trace.actions[read].event.index - 1);
    }
    return found;
}

Handling::Handling(const Trace& trace) : ledger_(ledgerOf(trace)), incidents_(nonFiniteIterations(*ledger_)) {
    for (const LedgerRow& row : ledger_->rows) {
        if (const NonFiniteIteration* incident = incidentIn(row.number); incident != nullptr && incident->isHandled) {
            continue;
        }
        for (const Act& act : ledger_->actsOf(row)) {
            if (act.kind == ActKind::Updated || act.kind == ActKind::Written) {
                lastUpdate_ = row.number;
            }
        }
    }
    hasScaler_ =
        std::ranges::any_of(trace.ops, [](const OpRecord& op) { return factsOf(op.name).has(kChecksOverflow); });
}

const NonFiniteIteration* Handling::incidentIn(std::int64_t iteration) const {
    const auto found = std::ranges::lower_bound(incidents_, iteration, {}, &NonFiniteIteration::iteration);
    return found != incidents_.end() && found->iteration == iteration ? &*found : nullptr;
}

Handling::Fate Handling::fateOf(std::optional<std::int64_t> iteration) const {
    const NonFiniteIteration* incident = incidentIn(iteration.value_or(0));
    if (incident == nullptr) {
        return {.isScaled = hasScaler_};
    }
    Fate fate{.isScaled = hasScaler_ || incident->isScaled};
    fate.isSkipped = incident->isHandled && (fate.isScaled || lastUpdate_);
    if (fate.isSkipped && lastUpdate_ < incident->iteration) {
        fate.skippedToTheEnd = incidents_.size() - (incident - incidents_.data());
    }
    return fate;
}

} // namespace retrograde
