// The ledger says which trained parameters never had anything but zeros. The graph of a kept iteration says at which
// node their gradient became zero, and that decides whether anyone could have meant it.

#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/story.h"
#include "core/analysis/warnings/warnings.h"
#include "core/ops/ops.h"
#include "core/trace/ledger.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

namespace retrograde {
namespace {

using Cause = evidence::ZeroGradient::Cause;

/// A factor that starts at zero on purpose passes nothing on for an iteration or two.
constexpr std::size_t kFewestIterations = 3;
/// Where the cause is not certain, a short run may just be warming up.
constexpr std::size_t kFewestForSuspicion = 10;

struct Zeros {
    std::size_t iterations = 0;
    bool isAlways = true;
    bool isTrained = false;
};

/// By name: the trained parameters whose gradient was exactly zero every time, and how many times that was.
std::map<std::string, std::size_t> alwaysZero(const Ledger& ledger) {
    std::vector<Zeros> leaves(ledger.leaves.size());
    for (const LedgerRow& row : ledger.rows) {
        for (std::size_t i = 0; i < row.measures.size(); ++i) {
            Zeros& zeros = leaves[ledger.sets[row.measured][i].index];
            if (const float norm = row.measures[i].gradNorm; Measure::has(norm)) {
                ++zeros.iterations;
                zeros.isAlways = zeros.isAlways && norm == 0;
            }
        }
    }
    for (const std::vector<Act>& pattern : ledger.patterns) {
        for (const Act& act : pattern) {
            if (act.leaves && (act.kind == ActKind::Updated || act.kind == ActKind::Written)) {
                for (const LeafId leaf : ledger.sets[act.leaves]) {
                    leaves[leaf.index].isTrained = true;
                }
            }
        }
    }
    std::map<std::string, std::size_t> found;
    for (const LedgerLeaf& leaf : ledger.leaves) {
        const Zeros& zeros = leaves[ledger.leaves.idOf(leaf).index];
        if (zeros.isTrained && zeros.isAlways && zeros.iterations >= kFewestIterations && !leaf.name.empty() &&
            numel(leaf.sizes) > 0) {
            found[leaf.name] = zeros.iterations;
        }
    }
    return found;
}

/// The node run at which a gradient becomes zero.
struct Source {
    RunId run;
    Cause cause = Cause::Unknown;
};

/// Follows zeros up the runs of one backward call.
class ZeroFinder {
public:
    ZeroFinder(const Trace& trace, CallId call, const std::map<std::string, std::size_t>& dead)
        : trace_(trace), dead_(dead) {
        for (const PlannedNode& planned : trace.calls[call].plan) {
            const auto edges = trace.edgesOf(planned.node);
            for (std::size_t edge = 0;
                 planned.run && edge < std::min(edges.size(), trace.outgoingOf(planned.run).size()); ++edge) {
                if (edges[edge].node && trace.outgoingOf(planned.run)[edge]) {
                    senders_[edges[edge].node].push_back({planned.run, trace.outgoingOf(planned.run)[edge]});
                }
            }
        }
    }

    /// Nothing if the zero is harmless: its terms cancel, or the program multiplies by zero itself.
    std::optional<Source> sourceFor(RunId accumulation) const {
        RunId run = accumulation;
        for (;;) {
            const auto senders = senders_.find(trace_.runs[run].node);
            if (senders == senders_.end()) {
                return std::nullopt;
            }
            const auto [sender, gradient] = senders->second.front();
            const std::optional<bool> isSentZero = isZero(gradient, trace_.runs[sender].end);
            if (isFlat(sender)) {
                return Source{sender, Cause::Flat};
            }
            if (!isSentZero) {
                return flatAbove(accumulation);
            }
            if (!*isSentZero) {
                return std::nullopt;
            }
            if (!receivesOnlyZeros(sender)) {
                return classify(sender, gradient, trace_.nodes[trace_.runs[accumulation].node].tensor);
            }
            run = sender;
        }
    }

private:
    std::optional<bool> isZero(TensorId tensor, EventId event) const {
        const Array array = trace_.valueAt(tensor, event);
        if (!array.hasValues()) {
            return std::nullopt;
        }
        return std::ranges::all_of(array.toDoubles(), [](double value) { return value == 0; });
    }

    bool receivesOnlyZeros(RunId run) const {
        return std::ranges::all_of(trace_.incomingOf(run), [&](TensorId gradient) {
            return !gradient || isZero(gradient, trace_.runs[run].start).value_or(false);
        });
    }

    bool isFlat(RunId run) const {
        const OpId op = makerOf(trace_, trace_.runs[run].node);
        if (!op) {
            return false;
        }
        // Division is flat only with a rounding mode, which is its last argument.
        const OpFacts& facts = factsOf(trace_.ops[op].name);
        return facts.has(kFlat) && !(facts.has(kScales) && trace_.argumentsOf(op).back().isNone());
    }

    /// Without values: a flat op, if every path from the loss goes through one.
    Source flatAbove(RunId start) const {
        Source found{start};
        std::set<RunId> seen{start};
        std::vector<RunId> pending{start};
        while (!pending.empty()) {
            const RunId run = pending.back();
            pending.pop_back();
            const auto senders = senders_.find(trace_.runs[run].node);
            if (isFlat(run)) {
                found = {run, Cause::Flat};
            } else if (senders == senders_.end()) {
                return {start};
            } else {
                for (const auto& [sender, gradient] : senders->second) {
                    if (seen.insert(sender).second) {
                        pending.push_back(sender);
                    }
                }
            }
        }
        return found;
    }

    /// The leaf whose zeros a tensor's zeros come from. None if they come from the data.
    TensorId zeroLeafBehind(TensorId tensor, EventId event) const {
        while (tensor && trace_.tensors[tensor].gradFn && trace_.tensors[tensor].op) {
            const OpId op = trace_.tensors[tensor].op;
            TensorId earlier;
            forEachInput(trace_, op, [&](std::size_t, TensorId input) {
                if (input < tensor && trace_.tensors[input].requiresGrad && isZero(input, event).value_or(false)) {
                    earlier = input;
                }
            });
            if (!earlier) {
                return tensor;
            }
            tensor = earlier;
        }
        return trace_.tensors[tensor].requiresGrad ? tensor : TensorId();
    }

    std::optional<Source> classify(RunId run, TensorId gradient, TensorId leaf) const {
        const NodeId node = trace_.runs[run].node;
        const OpId op = makerOf(trace_, node);
        bool savesGraph = false;
        for (const SlotId id : trace_.slotsOf(node)) {
            const SlotRecord& slot = trace_.slots[id];
            savesGraph = savesGraph || trace_.tensors[slot.tensor].gradFn;
            if (slot.isOutput || !isZero(slot.tensor, slot.saved).value_or(false)) {
                continue;
            }
            const TensorId factor = zeroLeafBehind(slot.tensor, slot.saved);
            if (factor && trace_.tensors[factor].gradFn) {
                return Source{trace_.runsOf(trace_.tensors[factor].gradFn).empty()
                                  ? run
                                  : trace_.runsOf(trace_.tensors[factor].gradFn).back(),
                              Cause::Saturated};
            }
            // A factor that gets a gradient of its own is about to wake up.
            const bool isDeadToo = factor && dead_.contains(tensorName(trace_, factor));
            return isDeadToo ? std::optional(Source{run, Cause::ZeroFactors}) : std::nullopt;
        }
        if (trace_.layoutOf(gradient).dtype == DType::Half && isTiny(run)) {
            return Source{run, Cause::Underflow};
        }
        // What is left of a linear op is a sum that cancels, or a part of a tensor that nothing reads.
        const bool isLinear = op && (!savesGraph || factsOf(trace_.ops[op].name).has(kHeavy) ||
                                     factsOf(trace_.ops[op].name).has(kScales));
        const bool isBias =
            trace_.layoutOf(leaf).dim() < 2 &&
            std::ranges::any_of(
                trace_.edgesOf(node),
                [&](const EdgeRecord& edge) { return edge.node && trace_.nodes[edge.node].tensor == leaf; });
        return isLinear || isBias ? std::nullopt : std::optional(Source{run, Cause::Saturated});
    }

    bool isTiny(RunId run) const {
        constexpr double kSmallestNormalHalf = 0x1p-14;
        return std::ranges::all_of(trace_.incomingOf(run), [&](TensorId gradient) {
            const Array array = gradient ? trace_.valueAt(gradient, trace_.runs[run].start) : Array();
            return !array.hasValues() || std::ranges::all_of(array.toDoubles(), [](double value) {
                return std::abs(value) < kSmallestNormalHalf;
            });
        });
    }

    const Trace& trace_;
    const std::map<std::string, std::size_t>& dead_;
    std::unordered_map<NodeId, std::vector<std::pair<RunId, TensorId>>> senders_;
};

struct Blockage {
    Source source;
    std::vector<TensorId> parameters;
    std::size_t iterations = 0;
};

Message describeCause(const Trace& trace, NodeId node, Cause cause) {
    const Message op = compose("{} at {}", makerName(trace, node), describePlace(trace, trace.nodes[node].stack));
    switch (cause) {
    case Cause::Flat:
        return compose("because the derivative of {} is 0 everywhere", op);
    case Cause::ZeroFactors:
        return compose("because both factors of {} are zero, and each one's gradient is a multiple of the other", op);
    case Cause::Underflow:
        return compose("because at {} backward falls below 6e-8, the smallest number in float16",
                       describePlace(trace, trace.nodes[node].stack));
    case Cause::Saturated:
        return compose("because {} is flat at every element that it is given", op);
    case Cause::Unknown:
        break;
    }
    return "and without values I cannot tell at which op it becomes zero";
}

Finding explain(const Trace& trace, const Blockage& blockage) {
    const RunRecord& run = trace.runs[blockage.source.run];
    const Cause cause = blockage.source.cause;
    const bool isOne = blockage.parameters.size() == 1;
    Story story(trace);
    story.say("the gradient{} of {} {} exactly zero in every iteration, {}", isOne ? "" : "s",
              listText(describeTensors(trace, blockage.parameters), 3), isOne ? "is" : "are",
              describeCause(trace, run.node, cause));
    const StackId call = trace.calls[outermostCall(trace, run.call)].stack;
    if (cause == Cause::Unknown) {
        story.blame("gives it a gradient of zeros", call, run.start, {}, blockage.parameters.front());
    } else {
        story.blameNode("the gradient becomes zero here", run.node);
        story.add(Role::Failed, "backward runs, and delivers zeros", call, run.end, run.node);
    }
    story.note("{} {} learnt nothing in {}. Weight decay may still move {}",
               counted(blockage.parameters.size(), "parameter"), isOne ? "has" : "have",
               counted(blockage.iterations, "iteration"), isOne ? "it" : "them");
    story.finding.node = run.node;
    story.finding.step = run.step;
    story.finding.tensor = blockage.parameters.front();
    story.finding.iteration = 0;
    Finding finding = story.finish(evidence::ZeroGradient{cause, makerOf(trace, run.node)});
    const bool isCertain = cause != Cause::Unknown && cause != Cause::Saturated;
    const bool hasWeight =
        std::ranges::any_of(blockage.parameters, [&](TensorId leaf) { return trace.layoutOf(leaf).dim() > 1; });
    if (!isCertain && (cause == Cause::Unknown || !hasWeight || blockage.iterations < kFewestForSuspicion)) {
        finding.severity = Severity::Note;
    }
    return finding;
}

} // namespace

std::vector<Finding> findZeroGradients(const Trace& trace) {
    if (trace.calls.size() < kFewestIterations && !trace.ledger) {
        return {};
    }
    const std::map<std::string, std::size_t> dead = alwaysZero(*ledgerOf(trace));
    std::map<std::string, RunId> accumulations;
    for (const RunRecord& run : trace.runs) {
        if (!dead.empty() && run.accumulated) {
            // The last run with values, else the last.
            const std::string name = tensorName(trace, trace.nodes[run.node].tensor);
            if (dead.contains(name) &&
                (!accumulations.contains(name) || trace.valueAt(run.accumulated, run.end).hasValues())) {
                accumulations[name] = trace.runs.idOf(run);
            }
        }
    }
    std::map<CallId, ZeroFinder> finders;
    std::map<LineKey, Blockage> byLine;
    for (const auto& [name, accumulation] : accumulations) {
        const RunRecord& run = trace.runs[accumulation];
        const ZeroFinder& finder = finders.try_emplace(run.call, trace, run.call, dead).first->second;
        if (const std::optional<Source> source = finder.sourceFor(accumulation)) {
            const StackId stack =
                source->cause == Cause::Unknown ? StackId() : trace.nodes[trace.runs[source->run].node].stack;
            Blockage& blockage =
                byLine.try_emplace(lineKey(trace, stack), Blockage{*source, {}, dead.at(name)}).first->second;
            blockage.parameters.push_back(trace.nodes[run.node].tensor);
        }
    }
    std::vector<Finding> findings;
    findings.reserve(byLine.size());
    for (auto& [line, blockage] : byLine) {
        std::ranges::sort(blockage.parameters);
        findings.push_back(explain(trace, blockage));
    }
    return findings;
}

} // namespace retrograde
