#include "core/analysis/compare/first_difference.h"

#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/story.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

namespace retrograde {
namespace {

void checkCancelled(const Progress* progress) {
    if (progress != nullptr && progress->cancelled) {
        throw Cancelled();
    }
}

/// Finds a value among those of a run. They are sorted by size and by a weighted sum that is close for
/// close values, so only a few are compared in full.
class ValueIndex {
public:
    ValueIndex(const Trace& trace, const Tolerance& tolerance) : trace_(trace), tolerance_(tolerance) {}

    void add(Moment moment, std::uint32_t id) {
        if (const Array values = trace_.valueAt(moment.tensor, moment.event); values.hasValues()) {
            entries_.push_back({keyOf(values), id, moment});
        }
    }

    void finish() {
        std::stable_sort(entries_.begin(), entries_.end(),
                         [](const Entry& a, const Entry& b) { return a.key < b.key; });
    }

    /// The id of an agreeing value. Of equal ones, the first at or after `near` is preferred.
    std::optional<std::uint32_t> find(const Array& values, std::uint32_t near = 0) const {
        constexpr std::ptrdiff_t kNeighbours = 4;
        if (!values.hasValues()) {
            return std::nullopt;
        }
        const Key key = keyOf(values);
        const auto middle = std::partition_point(entries_.begin(), entries_.end(), [&](const Entry& entry) {
            return std::pair(entry.key, entry.id) < std::pair(key, near);
        });
        const double reach = 4 * (tolerance_.relative * key.second + tolerance_.absolute * values.numel());
        for (std::ptrdiff_t turn = 0; turn < 2 * kNeighbours; ++turn) {
            const std::ptrdiff_t at = middle - entries_.begin() + (turn % 2 == 0 ? turn / 2 : -1 - turn / 2);
            if (at < 0 || at >= std::ssize(entries_)) {
                continue;
            }
            const Entry& entry = entries_[at];
            if (entry.key.first != key.first || std::abs(entry.key.second - key.second) > reach) {
                continue;
            }
            const Array other = trace_.valueAt(entry.moment.tensor, entry.moment.event);
            if (differenceOf(flattened(values), flattened(other), tolerance_).agreement == Agreement::Same) {
                return entry.id;
            }
        }
        return std::nullopt;
    }

private:
    using Key = std::pair<std::int64_t, double>;
    struct Entry {
        Key key;
        std::uint32_t id;
        Moment moment;
    };

    static Array flattened(const Array& values) {
        const Array packed = values.packed();
        Layout flat = Layout::contiguous({packed.numel()}, packed.dtype);
        flat.offset = packed.offset;
        return packed.viewed(flat);
    }

    /// The weights tell a tensor from its transpose and its negative. The real parts are enough for that.
    static Key keyOf(const Array& values) {
        double sum = 0;
        std::size_t position = 0;
        for (const double value : values.packed(DType::Float64).toDoubles()) {
            const double weight = 1 + static_cast<double>(position++ * 37 % 101) / 202;
            sum += std::isfinite(value) ? weight * (value < 0 ? -0.75 * value : value) : 0;
        }
        return {values.numel(), sum};
    }

    const Trace& trace_;
    const Tolerance& tolerance_;
    std::vector<Entry> entries_;
};

/// The first result of an op of the user's forward code.
std::optional<Moment> resultOf(const Trace& trace, OpId id) {
    const OpRecord& op = trace.ops[id];
    const auto outputs = trace.outputsOf(id);
    if (op.phase != Phase::Program || op.run || outputs.empty() || !outputs.front()) {
        return std::nullopt;
    }
    return Moment{outputs.front(), op.end};
}

/// The op that last gave a tensor its value; none for one that came from outside.
OpId producerOf(const Trace& trace, Moment& moment) {
    for (;; moment.tensor = trace.tensors[moment.tensor].source) {
        const TensorRecord& record = trace.tensors[moment.tensor];
        const auto writes = writesBetween(trace, trace.writesTo(record.storage), record.born, moment.event);
        if (!writes.empty() && trace.writes[writes.back()].op) {
            return trace.writes[writes.back()].op;
        }
        if (record.op || !record.source) {
            return record.op;
        }
    }
}

PartingPoint pointAt(const Trace& trace, OpId id) {
    const OpRecord& op = trace.ops[id];
    const auto outputs = trace.outputsOf(id);
    const NodeId node = op.node && trace.nodes[op.node].wrapper ? trace.nodes[op.node].wrapper : op.node;
    return {id, node, outputs.empty() ? TensorId() : outputs.front(), op.stack, trace.stepOf(op.end)};
}

PartingPoint earliestUnmatched(const Trace& trace, Moment output, const std::vector<OpId>& counterparts,
                               const ValueIndex& otherInputs) {
    PartingPoint earliest;
    EventId when;
    std::unordered_set<OpId> seenOps;
    std::unordered_set<TensorId> seenInputs;
    for (std::vector<Moment> pending{output}; !pending.empty();) {
        Moment moment = pending.back();
        pending.pop_back();
        const OpId op = producerOf(trace, moment);
        const TensorRecord& record = trace.tensors[moment.tensor];
        if (!op) {
            if (record.origin == Origin::Input && record.born < when && seenInputs.insert(moment.tensor).second &&
                !otherInputs.find(trace.valueAt(moment.tensor, record.born))) {
                when = record.born;
                earliest = {{}, {}, moment.tensor, record.stack, trace.stepOf(record.born)};
            }
        } else if (!counterparts[op.index] && !trace.ops[op].run && seenOps.insert(op).second) {
            // A view computes nothing, so a rewrite that only lays out the same values differently has not parted yet.
            const PartingPoint point = pointAt(trace, op);
            const bool isView = point.tensor && trace.tensors[point.tensor].source && !trace.ops[op].inPlace;
            if (trace.ops[op].end < when && (!isView || !when)) {
                when = isView ? when : trace.ops[op].end;
                earliest = point;
            }
            forEachInput(trace, op, [&](std::size_t position, TensorId input) {
                if (readsValuesOf(trace, op, position)) {
                    pending.push_back({input, trace.ops[op].start});
                }
            });
        }
    }
    return earliest;
}

Message describePoint(const Trace& trace, const PartingPoint& point, bool inBackward) {
    const std::string place = locationText(trace, point.stack);
    if (inBackward) {
        return compose("{} ({})", nodeName(trace, point.node), place);
    }
    if (point.op) {
        return compose("`{}` ({})", opName(trace.ops[point.op].name), place);
    }
    return compose("the input {} ({})", describeTensor(trace, point.tensor), place);
}

std::optional<Parting> partingOf(const RunPair& runs, const std::array<PartingPoint, 2>& points, bool inBackward) {
    std::vector<Message> sides;
    for (std::size_t side = 0; side < 2; ++side) {
        if (points[side].op || points[side].node || points[side].tensor) {
            sides.push_back(describePoint(*runs[side], points[side], inBackward) + (side == 0 ? " in A" : " in B"));
        }
    }
    if (sides.empty()) {
        return std::nullopt;
    }
    const Message lone = sides.size() == 1 ? ", whose result the other run never has" : "";
    return Parting{inBackward, points,
                   compose("{} part at {}{}.", inBackward ? "The forward values agree, and the gradients" : "The runs",
                           listText(sides), lone)};
}

/// Calls `visit(run, edge, gradient)` for each gradient that a node sent.
template <class Visit>
void forEachGradient(const Trace& trace, Visit visit) {
    for (const RunRecord& run : trace.runs) {
        const RunId id = trace.runs.idOf(run);
        const auto outgoing = trace.outgoingOf(id);
        const auto edges = trace.edgesOf(run.node);
        for (std::size_t i = 0; i < std::min(outgoing.size(), edges.size()); ++i) {
            if (outgoing[i] && edges[i].node) {
                visit(id, edges[i], Moment{outgoing[i], run.end});
            }
        }
    }
}

PartingPoint firstStrayNode(const Trace& trace, TensorId leaf, const ValueIndex& other) {
    // From the leaf back to the roots, only along gradients that the other run never has.
    std::vector<std::tuple<RunId, NodeId, Moment>> sent;
    forEachGradient(trace, [&](RunId run, const EdgeRecord& edge, Moment gradient) {
        sent.emplace_back(run, edge.node, gradient);
    });
    std::unordered_set<NodeId> stray;
    RunId first;
    for (auto each = sent.rbegin(); each != sent.rend(); ++each) {
        const auto& [run, target, gradient] = *each;
        const NodeRecord& node = trace.nodes[target];
        const bool leads = stray.contains(target) || (node.kind == NodeKind::AccumulateGrad && node.tensor == leaf);
        if (leads && !other.find(trace.valueAt(gradient.tensor, gradient.event))) {
            stray.insert(trace.runs[run].node);
            first = run;
        }
    }
    if (!first) {
        return {};
    }
    const NodeRecord& node = trace.nodes[trace.runs[first].node];
    return {node.op, trace.runs[first].node, node.tensor, node.stack, trace.runs[first].step};
}

} // namespace

std::array<std::vector<OpId>, 2> findCounterparts(const RunPair& runs, const Tolerance& tolerance,
                                                  const Progress* progress) {
    std::array<std::vector<OpId>, 2> counterparts;
    for (std::size_t side = 0; side < 2; ++side) {
        const Trace& own = *runs[side];
        const Trace& other = *runs[1 - side];
        ValueIndex index(other, tolerance);
        for (std::uint32_t op = 0; op < other.ops.size(); ++op) {
            checkCancelled(progress);
            if (const auto result = resultOf(other, OpId(op))) {
                index.add(*result, op);
            }
        }
        index.finish();
        counterparts[side].resize(own.ops.size());
        std::uint32_t next = 0;
        for (std::size_t op = 0; op < own.ops.size(); ++op) {
            checkCancelled(progress);
            const auto result = resultOf(own, OpId(op));
            if (const auto found =
                    result ? index.find(own.valueAt(result->tensor, result->event), next) : std::nullopt) {
                counterparts[side][op] = OpId(*found);
                next = *found + 1;
            }
        }
    }
    return counterparts;
}

std::optional<Parting> partingInForward(const RunPair& runs, const std::array<Moment, 2>& outputs,
                                        const std::array<std::vector<OpId>, 2>& counterparts,
                                        const Tolerance& tolerance) {
    std::array<PartingPoint, 2> points;
    for (std::size_t side = 0; side < 2; ++side) {
        const Trace& other = *runs[1 - side];
        ValueIndex inputs(other, tolerance);
        for (const TensorRecord& tensor : other.tensors) {
            if (tensor.origin == Origin::Input || (tensor.requiresGrad && !tensor.gradFn)) {
                inputs.add({other.tensors.idOf(tensor), tensor.born}, 0);
            }
        }
        inputs.finish();
        if (outputs[side].tensor) {
            points[side] = earliestUnmatched(*runs[side], outputs[side], counterparts[side], inputs);
        }
    }
    return partingOf(runs, points, false);
}

std::optional<Parting> partingInBackward(const RunPair& runs, const std::array<TensorId, 2>& leaves,
                                         const std::array<std::vector<OpId>, 2>& counterparts,
                                         const Tolerance& tolerance, const Progress* progress) {
    std::array<PartingPoint, 2> points;
    for (std::size_t side = 0; side < 2; ++side) {
        const Trace& other = *runs[1 - side];
        ValueIndex gradients(other, tolerance);
        forEachGradient(other, [&](RunId, const EdgeRecord&, Moment gradient) {
            checkCancelled(progress);
            gradients.add(gradient, 0);
        });
        gradients.finish();
        if (leaves[side]) {
            points[side] = firstStrayNode(*runs[side], leaves[side], gradients);
        }
    }
    const auto counterpart = [&](std::size_t side) {
        return points[side].op ? counterparts[side][points[side].op.index] : OpId();
    };
    // The same op gives other values on each side, though by too little to move the outputs.
    if (points[0].op && points[1].op && !counterpart(0) && !counterpart(1) &&
        runs[0]->ops[points[0].op].name == runs[1]->ops[points[1].op].name) {
        const auto result = [&](std::size_t side) {
            return Moment{points[side].tensor, runs[side]->ops[points[side].op].end};
        };
        return partingInForward(runs, {result(0), result(1)}, counterparts, tolerance);
    }
    // Where one run lacks a gradient, it strays only further on. The op that should have sent it says more.
    for (std::size_t side = 0; side < 2; ++side) {
        const Trace& other = *runs[1 - side];
        const OpId op = counterpart(side);
        if (op && other.ops[op].node && (!points[1 - side].node || other.ops[op].node > points[1 - side].node)) {
            points[1 - side] = pointAt(other, op);
            break;
        }
    }
    return partingOf(runs, points, true);
}

} // namespace retrograde
