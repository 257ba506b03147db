#include "core/analysis/compare/compare.h"

#include "core/analysis/compare/first_difference.h"
#include "core/analysis/errors/errors.h"
#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/wording.h"
#include "core/trace/iterations.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>
#include <unordered_map>
#include <unordered_set>

namespace retrograde {
namespace {

using Kind = ComparedTensor::Role;

/// A tensor whose gradient was asked for. It has one round for each update of its value.
struct Leaf {
    TensorId tensor;
    std::string name;
    std::vector<Array> rounds;
    EventId lastEvent;
};

std::vector<Leaf> leavesOf(const Trace& trace) {
    std::map<TensorId, Leaf> leaves;
    const auto add = [&](TensorId tensor, TensorId gradient, EventId event, bool accumulates) {
        Leaf& leaf = leaves[tensor];
        const bool updated =
            leaf.rounds.empty() ||
            !writesBetween(trace, trace.writesTo(trace.tensors[tensor].storage), leaf.lastEvent, event).empty();
        if (updated || !accumulates) {
            leaf.rounds.emplace_back();
        }
        leaf.rounds.back() = trace.valueAt(gradient, event);
        leaf.lastEvent = event;
    };
    for (const RunRecord& run : trace.runs) {
        const TensorId tensor = trace.nodes[run.node].tensor;
        const OpId maker = tensor ? trace.tensors[tensor].op : OpId();
        // A reentrant checkpoint makes leaves of its own while backward runs.
        if (run.accumulated && run.end && !(maker && trace.ops[maker].run)) {
            add(tensor, run.accumulated, run.end, true);
        }
    }
    const std::map<TensorId, Leaf> accumulated = leaves;
    for (const CallRecord& call : trace.calls) {
        for (std::size_t i = 0; i < call.results.size() && !call.outer; ++i) {
            if (call.results[i] && !accumulated.contains(call.inputs[i])) {
                add(call.inputs[i], call.results[i], call.end, false);
            }
        }
    }
    std::vector<Leaf> ordered;
    ordered.reserve(leaves.size());
    for (auto& [tensor, leaf] : leaves) {
        leaf.tensor = tensor;
        leaf.name = tensorName(trace, tensor);
        ordered.push_back(std::move(leaf));
    }
    return ordered;
}

/// Pairs leaves by name, and those that are left by their order among leaves of one shape.
std::vector<std::array<const Leaf*, 2>> pairLeaves(const std::vector<Leaf>& a, const std::vector<Leaf>& b) {
    std::vector<std::array<const Leaf*, 2>> pairs;
    pairs.reserve(a.size());
    for (const Leaf& leaf : a) {
        pairs.push_back({&leaf, nullptr});
    }
    std::unordered_set<const Leaf*> taken;
    for (const bool byName : {true, false}) {
        const auto keyOf = [&](const Leaf& leaf) { return byName ? leaf.name : shapeText(leaf.rounds.front().sizes); };
        std::unordered_map<std::string, std::deque<const Leaf*>> waiting;
        for (const Leaf& leaf : b) {
            if (!taken.contains(&leaf) && !keyOf(leaf).empty()) {
                waiting[keyOf(leaf)].push_back(&leaf);
            }
        }
        for (auto& [left, right] : pairs) {
            if (auto& queue = waiting[keyOf(*left)]; right == nullptr && !queue.empty()) {
                right = queue.front();
                queue.pop_front();
                taken.insert(right);
            }
        }
    }
    for (const Leaf& leaf : b) {
        if (!taken.contains(&leaf)) {
            pairs.push_back({nullptr, &leaf});
        }
    }
    return pairs;
}

/// The variables that no later op of the program reads.
std::vector<const NamedTensor*> finalVariables(const Trace& trace) {
    std::vector<bool> used(trace.tensors.size());
    for (const OpRecord& op : trace.ops) {
        if (op.phase == Phase::Program) {
            forEachInput(trace, trace.ops.idOf(op), [&](std::size_t position, TensorId input) {
                used[input.index] = !(op.inPlace && position == 0);
            });
        }
    }
    std::vector<const NamedTensor*> variables;
    for (const NamedTensor& variable : trace.variables) {
        if (!used[variable.tensor.index] || variable.name.starts_with("output_")) {
            variables.push_back(&variable);
        }
    }
    return variables;
}

Message endingOf(const Trace& trace) {
    const FailureId fatal = trace.fatalFailure();
    if (!fatal) {
        return "runs to its end";
    }
    return compose("fails with `{}` at {}", kindId(explainFailure(trace, fatal).kind),
                   locationText(trace, trace.failures[fatal].stack));
}

class Comparer {
public:
    Comparer(const RunPair& runs, const Tolerance& tolerance) : runs_(runs), tolerance_(tolerance) {}

    Comparison run(const Progress* progress) {
        compareRoots();
        compareVariables();
        compareGradients();
        result_.counterparts = findCounterparts(runs_, tolerance_, progress);
        // A wrong gradient spoils the next step's loss too, so whichever comes first is followed.
        if (firstOutput_ && firstOutput_->front().event <= firstGradientEvent_) {
            result_.parting = partingInForward(runs_, *firstOutput_, result_.counterparts, tolerance_);
        }
        if (!result_.parting && firstGradient_) {
            result_.parting = partingInBackward(runs_, *firstGradient_, result_.counterparts, tolerance_, progress);
        }
        std::stable_sort(result_.tensors.begin(), result_.tensors.end(),
                         [](const ComparedTensor& a, const ComparedTensor& b) { return a.role < b.role; });
        conclude();
        return std::move(result_);
    }

private:
    const Trace& a() const { return *runs_[0]; }
    const Trace& b() const { return *runs_[1]; }

    void addValue(std::string name, Kind role, const std::array<Moment, 2>& moments,
                  const std::array<Array, 2>& values) {
        const Difference difference = differenceOf(values[0], values[1], tolerance_);
        if (difference.disagrees() && role == Kind::Output && !firstOutput_) {
            firstOutput_ = moments;
        }
        result_.tensors.push_back({std::move(name), role, {moments[0].tensor, moments[1].tensor}, values, difference});
    }

    void compareRoots() {
        std::array<std::vector<Moment>, 2> roots;
        for (std::size_t side = 0; side < 2; ++side) {
            for (const CallRecord& call : runs_[side]->calls) {
                for (const TensorId root : call.roots) {
                    if (root && !call.outer) {
                        roots[side].push_back({root, call.start});
                    }
                }
            }
        }
        if (roots[0].size() != roots[1].size()) {
            result_.remarks.push_back(compose("A goes back from {} and B from {}, so they were not compared.",
                                              counted(roots[0].size(), "root"), roots[1].size()));
            return;
        }
        for (std::size_t i = 0; i < roots[0].size(); ++i) {
            std::string name = tensorName(a(), roots[0][i].tensor);
            name = name.empty() ? "loss" : name;
            const std::optional<std::int64_t> iteration = iterationAt(a(), roots[0][i].event);
            if (iteration && roots[0].size() == a().iterations.size()) {
                name += fmt::format(" (iteration {})", *iteration);
            } else if (roots[0].size() > 1) {
                name += fmt::format(" (call {})", i + 1);
            }
            addValue(name, Kind::Output, {roots[0][i], roots[1][i]},
                     {a().valueAt(roots[0][i].tensor, roots[0][i].event),
                      b().valueAt(roots[1][i].tensor, roots[1][i].event)});
            rootsOfA_.insert(roots[0][i].tensor);
        }
        rootsCompared_ = !roots[0].empty();
    }

    void addVariables(const NamedTensor& left, const NamedTensor& right, Kind role) {
        addValue(left.name == right.name ? left.name : left.name + " / " + right.name, role,
                 {Moment{left.tensor, a().lastEvent}, Moment{right.tensor, b().lastEvent}},
                 {left.values, right.values});
    }

    void compareVariables() {
        const std::array finals{finalVariables(a()), finalVariables(b())};
        std::unordered_set<const NamedTensor*> isFinal(finals[0].begin(), finals[0].end());
        isFinal.insert(finals[1].begin(), finals[1].end());
        std::unordered_map<std::string_view, const NamedTensor*> inB;
        for (const NamedTensor& variable : b().variables) {
            inB[variable.name] = &variable;
        }
        bool anyOutput = rootsCompared_;
        for (const NamedTensor& variable : a().variables) {
            const auto found = inB.find(variable.name);
            if (found == inB.end() || rootsOfA_.contains(variable.tensor)) {
                continue;
            }
            // A loop that differs in its number of backward calls leaves its last loss behind, not a result.
            const bool isLeftOver =
                !rootsCompared_ && !variable.gradFn.empty() && !(a().calls.empty() && b().calls.empty());
            const bool isOutput = isFinal.contains(&variable) && isFinal.contains(found->second) && !isLeftOver;
            addVariables(variable, *found->second, isOutput ? Kind::Output : Kind::Intermediate);
            anyOutput = anyOutput || isOutput;
        }
        if (!anyOutput && a().calls.empty() && b().calls.empty() && !finals[0].empty() && !finals[1].empty()) {
            addVariables(*finals[0].back(), *finals[1].back(), Kind::Output);
        }
    }

    void compareGradients() {
        const std::vector<Leaf> left = leavesOf(a());
        const std::vector<Leaf> right = leavesOf(b());
        std::size_t earliestRound = SIZE_MAX;
        for (const auto& [inA, inB] : pairLeaves(left, right)) {
            ComparedTensor row{(inA != nullptr ? tensorLabel(a(), inA->tensor) : tensorLabel(b(), inB->tensor)) +
                                   ".grad",
                               Kind::Gradient,
                               {inA != nullptr ? inA->tensor : TensorId(), inB != nullptr ? inB->tensor : TensorId()}};
            const std::size_t round = compareRounds(inA, inB, row);
            if (row.difference.disagrees() && round < earliestRound) {
                earliestRound = round;
                firstGradient_ = row.tensors;
            }
            result_.tensors.push_back(std::move(row));
        }
        if (firstGradient_) {
            firstGradientEvent_ = endOfRound(earliestRound, firstGradient_->front());
        }
    }

    /// Fills in the first round that disagrees, or else the worst, and returns its number.
    std::size_t compareRounds(const Leaf* inA, const Leaf* inB, ComparedTensor& row) const {
        const std::size_t countA = inA != nullptr ? inA->rounds.size() : 0;
        const std::size_t countB = inB != nullptr ? inB->rounds.size() : 0;
        for (std::size_t round = 0; round < std::max(countA, countB); ++round) {
            const std::array values{round < countA ? inA->rounds[round] : Array(),
                                    round < countB ? inB->rounds[round] : Array()};
            const Difference difference = round >= countB   ? Difference{Agreement::OnlyInA}
                                          : round >= countA ? Difference{Agreement::OnlyInB}
                                                            : differenceOf(values[0], values[1], tolerance_);
            if (round == 0 || difference.disagrees() || difference.largest > row.difference.largest) {
                row.values = values;
                row.difference = difference;
            }
            if (difference.disagrees()) {
                row.name += std::max(countA, countB) > 1 ? fmt::format(" (step {})", round + 1) : "";
                return round;
            }
        }
        return 0;
    }

    /// When, in A, the gradient of a round was first applied; none if it never was.
    EventId endOfRound(std::size_t round, TensorId leaf) const {
        if (!leaf) {
            return {};
        }
        const auto writes = a().writesTo(a().tensors[leaf].storage);
        EventId applied(0);
        for (const CallRecord& call : a().calls) {
            if (call.end && call.start > applied) {
                const auto later = writesBetween(a(), writes, call.end, {});
                applied = later.empty() ? EventId() : a().writes[later.front()].event;
                if (round-- == 0) {
                    break;
                }
            }
        }
        return applied;
    }

    void conclude() {
        std::array<std::size_t, 2> total{};
        std::array<std::size_t, 2> differing{};
        std::size_t withoutValues = 0;
        for (const ComparedTensor& row : result_.tensors) {
            if (row.role != Kind::Intermediate) {
                ++total[static_cast<std::size_t>(row.role)];
                differing[static_cast<std::size_t>(row.role)] += row.difference.disagrees() ? 1 : 0;
                withoutValues += row.difference.agreement == Agreement::NoValues ? 1 : 0;
            }
        }
        if (withoutValues > 0) {
            result_.remarks.push_back(compose("Only the shapes of {} could be compared: the values were not kept.",
                                              counted(withoutValues, "tensor")));
        }
        const FailureId failedA = a().fatalFailure();
        const FailureId failedB = b().fatalFailure();
        const bool endAlike =
            failedA && failedB ? a().failures[failedA].kind == b().failures[failedB].kind : !failedA && !failedB;
        const Message endings = compose("A {} and B {}.", endingOf(a()), endingOf(b()));
        result_.same = endAlike && differing[0] + differing[1] == 0;
        if (!endAlike) {
            result_.verdict = "The runs differ: " + endings;
        } else if (result_.same) {
            result_.verdict =
                compose("The runs agree in {} and {}.", counted(total[0], "output"), counted(total[1], "gradient"));
        } else {
            result_.verdict = compose("The runs differ in {} of {} and {} of {}.", differing[0],
                                      counted(total[0], "output"), differing[1], counted(total[1], "gradient"));
        }
        if (endAlike && failedA) {
            result_.remarks.push_back(endings + " Only what came before was compared.");
        }
    }

    RunPair runs_;
    const Tolerance& tolerance_;
    Comparison result_;
    std::unordered_set<TensorId> rootsOfA_;
    bool rootsCompared_ = false;
    std::optional<std::array<Moment, 2>> firstOutput_;
    std::optional<std::array<TensorId, 2>> firstGradient_;
    EventId firstGradientEvent_;
};

} // namespace

bool Comparison::comparedValues() const {
    return std::any_of(tensors.begin(), tensors.end(), [](const ComparedTensor& row) {
        return row.role != Kind::Intermediate &&
               (row.difference.agreement == Agreement::Same || row.difference.agreement == Agreement::Differs);
    });
}

Comparison compareRuns(const Trace& a, const Trace& b, const Tolerance& tolerance, const Progress* progress) {
    return Comparer({&a, &b}, tolerance).run(progress);
}

std::string_view roleName(ComparedTensor::Role role) {
    constexpr std::array<std::string_view, 3> kNames{"output", "gradient", "intermediate"};
    return kNames[static_cast<std::size_t>(role)];
}

} // namespace retrograde
