#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/story.h"
#include "core/analysis/warnings/non_finite_origin.h"
#include "core/analysis/warnings/warnings.h"
#include "core/ops/ops.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_set>

namespace retrograde {
namespace {

/// A non-finite gradient that reached a leaf, or that `grad` returned.
struct Arrival {
    TensorId leaf;
    TensorId gradient;
    CallId call;
    NodeId node;
    EventId event;
};

struct Outbreak {
    Birth birth;
    Arrival first;
    std::vector<TensorId> leaves;
    std::unordered_set<TensorId> known;
};

/// The first element that is not finite.
struct BadElement {
    std::int64_t position = -1;
    double value = 0;
    Shape sizes;

    explicit operator bool() const { return position >= 0; }
};

BadElement firstBadElement(const Trace& trace, TensorId tensor, EventId event) {
    const Array array = trace.valueAt(tensor, event);
    if (!array.hasValues()) {
        return {};
    }
    const std::vector<double> values = array.toDoubles();
    auto found = std::find_if(values.begin(), values.end(), [](double value) { return std::isnan(value); });
    if (found == values.end()) {
        found = std::find_if(values.begin(), values.end(), [](double value) { return std::isinf(value); });
    }
    return found == values.end() ? BadElement() : BadElement{found - values.begin(), *found, array.sizes};
}

/// A tensor's element at the same place, if it has the same shape.
std::optional<double> elementAt(const Trace& trace, TensorId tensor, EventId event, const BadElement& place) {
    const Array array = tensor ? trace.valueAt(tensor, event) : Array();
    return place && array.hasValues() && array.sizes == place.sizes ? std::optional(array.at(place.position))
                                                                    : std::nullopt;
}

/// Without values, a recording knows only that something is not finite.
Message stateOf(const Trace& trace, const BirthFinder& finder, TensorId tensor, EventId event) {
    if (!trace.valueAt(tensor, event).hasValues()) {
        return "not finite";
    }
    return (finder.flagsAt(tensor, event) & kHasNan) != 0 ? "NaN" : "infinite";
}

/// " at element [2], where `p` is 0"
Message circumstances(const Trace& trace, OpId op, const BadElement& bad) {
    std::vector<std::pair<std::string, double>> known;
    if (op) {
        forEachInput(trace, op, [&](std::size_t, TensorId input) {
            if (const auto value = elementAt(trace, input, trace.ops[op].start, bad)) {
                known.emplace_back(tensorName(trace, input), *value);
            }
        });
    }
    std::vector<Message> inputs;
    const Message nameless = known.size() == 1 ? "its input" : "an input";
    for (const auto& [name, value] : known) {
        inputs.push_back(compose("{} is {:.6g}", name.empty() ? nameless : asCode(name), value));
    }
    const Message place =
        bad && !bad.sizes.empty() ? compose(" at element {}", positionText(bad.sizes, bad.position)) : "";
    return inputs.empty() ? place : compose("{}{} where {}", place, place.empty() ? "" : ",", listText(inputs));
}

/// The nearest node before a run, on the way to it, that sends zeros to the elements that forward left out.
RunId findMaskingNode(const Trace& trace, RunId entry) {
    constexpr std::size_t kMostRuns = 4096;
    std::unordered_set<NodeId> onTheWay{trace.runs[entry].node};
    for (std::size_t index = entry.index; index-- > 0 && entry.index - index < kMostRuns;) {
        const RunRecord& run = trace.runs[RunId(index)];
        const auto edges = trace.edgesOf(run.node);
        if (run.call != trace.runs[entry].call || std::none_of(edges.begin(), edges.end(), [&](const EdgeRecord& edge) {
                return onTheWay.contains(edge.node);
            })) {
            continue;
        }
        if (const OpId op = makerOf(trace, run.node); op && factsOf(trace.ops[op].name).has(kMasks)) {
            return RunId(index);
        }
        onTheWay.insert(run.node);
    }
    return {};
}

void explainMasking(const Trace& trace, const Birth& birth, Story& story) {
    if (!birth.entry) {
        return;
    }
    const RunRecord& entry = trace.runs[birth.entry];
    const BadElement bad = firstBadElement(trace, birth.entryGradient, entry.end);
    const auto incoming = trace.incomingOf(birth.entry);
    const auto received = elementAt(trace, incoming.empty() ? TensorId() : incoming.front(), entry.start, bad);
    if ((received && *received != 0) || (bad && !std::isnan(bad.value))) {
        return;
    }
    const RunId masking = findMaskingNode(trace, birth.entry);
    if (masking && (received || !birth.run)) {
        const NodeId node = trace.runs[masking].node;
        story.add(Role::Context, "this hides the bad elements from the loss, but not from backward",
                  trace.nodes[node].stack, trace.nodes[node].born, node, trace.nodes[node].tensor);
        story.note("{} sends a gradient of 0 to the elements that it left out, but their branch is still "
                   "differentiated, and 0 times an infinity or a NaN is NaN. The input of that branch has to be made "
                   "safe, not its result",
                   makerName(trace, node));
    } else if (received) {
        story.note("the gradient that arrives for that element is 0, and 0 times an infinite slope is NaN");
    }
}

void explainMask(const Trace& trace, const Birth& birth, Story& story) {
    if (birth.mask) {
        const auto writes =
            writesBetween(trace, trace.writesTo(trace.tensors[birth.mask].storage), EventId(0), birth.event);
        if (writes.empty()) {
            story.addBirth(Role::Context, "this holds infinities", birth.mask);
        } else {
            const WriteRecord& write = trace.writes[writes.back()];
            story.add(Role::Context, "this holds infinities", write.stack, write.event, {}, birth.mask);
        }
        if (birth.op && factsOf(trace.ops[birth.op].name).has(kSoftmax)) {
            story.note("a mask of `-inf` is harmless until it covers a whole row, whose softmax is then 0 / 0");
        }
    }
}

StackId stackOf(const Trace& trace, const Birth& birth) {
    if (birth.run) {
        return trace.nodes[trace.runs[birth.run].node].stack;
    }
    return birth.op ? trace.ops[birth.op].stack : birth.input ? trace.tensors[birth.input].stack : StackId();
}

/// Blames the birth, and returns it as a clause.
Message blameBirth(const Trace& trace, const Birth& birth, Story& story) {
    const BadElement bad = firstBadElement(trace, birth.value, birth.event);
    const Message shown = !bad ? "a NaN or an infinity" : std::isnan(bad.value) ? "NaN" : compose("{}", bad.value);
    const Message place = describePlace(trace, stackOf(trace, birth));
    if (birth.run) {
        const NodeId id = trace.runs[birth.run].node;
        const NodeRecord& node = trace.nodes[id];
        story.blame(compose("its derivative gives {}{}", shown, circumstances(trace, node.op, bad)), node.stack,
                    node.born, node.op ? trace.ops[node.op].instruction : InstructionId(), node.tensor);
        return compose("the derivative of {} at {} gives {}", makerName(trace, id), place, shown);
    }
    if (birth.op) {
        const OpRecord& op = trace.ops[birth.op];
        story.blame(compose("gives {}{}", shown, circumstances(trace, birth.op, bad)), op.stack, op.end, op.instruction,
                    birth.value);
        return compose("`{}` at {} gives {}{}", opName(op.name), place, shown, op.run ? "" : " in forward");
    }
    story.addBirth(Role::Cause, "already holds " + shown + circumstances(trace, {}, bad), birth.input);
    return compose("{} at {} holds {} from the start", describeTensor(trace, birth.input), place, shown);
}

/// A gradient scaler overflows on purpose, finds out, and skips the step.
bool isCheckedByScaler(const Trace& trace) {
    return std::ranges::any_of(trace.ops, [](const OpRecord& op) { return factsOf(op.name).has(kChecksOverflow); });
}

Finding explain(const Trace& trace, const BirthFinder& finder, const Outbreak& outbreak, bool scaled) {
    const Birth& birth = outbreak.birth;
    const Arrival& arrival = outbreak.first;
    const bool mayBeOverflow = scaled && birth.run && finder.flagsAt(birth.value, birth.event) == kHasInf;
    Story story(trace);
    const std::vector<Message> names = describeTensors(trace, outbreak.leaves);
    const Message state = stateOf(trace, finder, arrival.gradient, arrival.event);
    story.say("the gradient{} of {} {} {}, because {}", names.size() == 1 ? "" : "s", listText(names, 3),
              names.size() == 1 ? "is" : "are", state, blameBirth(trace, birth, story));
    explainMask(trace, birth, story);
    explainMasking(trace, birth, story);

    const CallRecord& call = trace.calls[outermostCall(trace, arrival.call)];
    story.add(Role::Failed, compose("the gradient of {} is {} here", names.front(), state), call.stack, arrival.event,
              arrival.node, arrival.leaf);
    const bool lossIsFinite = std::all_of(call.roots.begin(), call.roots.end(),
                                          [&](TensorId root) { return finder.flagsAt(root, call.start) == kFinite; });
    if (lossIsFinite) {
        story.note("the loss itself is finite, so nothing shows until the parameters are updated");
    }
    if (mayBeOverflow) {
        story.note("a gradient scaler checks these gradients, and skips the step when they overflow");
    }
    const RunId run = birth.run ? birth.run : birth.entry;
    story.finding.node = run ? trace.runs[run].node : NodeId();
    story.finding.tensor = birth.value;
    story.finding.step = birth.run ? trace.runs[birth.run].step : trace.stepOf(birth.event);
    Finding finding =
        story.finish(evidence::NonFiniteGradient{birth.run ? trace.nodes[trace.runs[birth.run].node].op : birth.op});
    finding.severity = mayBeOverflow ? Severity::Note : Severity::Warning;
    return finding;
}

std::vector<Arrival> arrivalsOf(const Trace& trace, const BirthFinder& finder) {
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
    std::stable_sort(arrivals.begin(), arrivals.end(), [](const auto& a, const auto& b) { return a.event < b.event; });
    // Once an update has spoilt a leaf, the calls that use it only show the damage.
    std::unordered_set<CallId> spoilt;
    std::map<TensorId, CallId> firstCalls;
    for (const Arrival& arrival : arrivals) {
        const CallId call = outermostCall(trace, arrival.call);
        const CallId first = firstCalls.try_emplace(arrival.leaf, call).first->second;
        if (call != first && finder.flagsAt(arrival.leaf, arrival.event) != kFinite) {
            spoilt.insert(call);
        }
    }
    std::erase_if(arrivals,
                  [&](const Arrival& arrival) { return spoilt.contains(outermostCall(trace, arrival.call)); });
    return arrivals;
}

} // namespace

std::vector<Finding> findNonFiniteGradients(const Trace& trace) {
    const auto isBad = [](const auto& row) { return row.nonFinite != kFinite; };
    if (std::none_of(trace.tensors.begin(), trace.tensors.end(), isBad) &&
        std::none_of(trace.writes.begin(), trace.writes.end(), isBad)) {
        return {};
    }
    BirthFinder finder(trace);
    std::map<LineKey, Outbreak> byLine;
    for (const Arrival& arrival : arrivalsOf(trace, finder)) {
        const std::size_t index = finder.follow(arrival.gradient, arrival.call, arrival.node, arrival.event);
        const Birth& birth = finder.births()[index];

        Outbreak& outbreak =
            byLine.try_emplace(lineKey(trace, stackOf(trace, birth)), Outbreak{birth, arrival}).first->second;
        if (outermostCall(trace, arrival.call) == outermostCall(trace, outbreak.first.call) &&
            outbreak.known.insert(arrival.leaf).second) {
            outbreak.leaves.push_back(arrival.leaf);
        }
    }
    const bool scaled = !byLine.empty() && isCheckedByScaler(trace);
    std::vector<Finding> findings;
    for (const auto& [line, outbreak] : byLine) {
        if (outbreak.birth.value) {
            findings.push_back(explain(trace, finder, outbreak, scaled));
        }
    }
    return findings;
}

} // namespace retrograde
