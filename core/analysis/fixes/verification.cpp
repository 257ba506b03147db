#include "core/analysis/fixes/verification.h"

#include "core/analysis/findings/kinds.h"
#include "core/analysis/findings/source_text.h"
#include "core/analysis/findings/wording.h"
#include "core/analysis/fixes/diff.h"
#include "core/analysis/fixes/effects.h"
#include "core/analysis/fixes/saved_text.h"
#include "core/trace/iterations.h"
#include "core/trace/ledger.h"

#include <algorithm>
#include <cmath>

namespace retrograde::fixes {
namespace {

constexpr std::int64_t kIterationsPastFault = 5;
/// For a fault that only shows by repeating.
constexpr std::int64_t kIterationsPastTrend = 100;

bool isNonFinite(FindingKind kind) {
    return kind == FindingKind::NonFiniteGradient || kind == FindingKind::NonFiniteLoss;
}

bool happensAtOnce(const Finding& finding) {
    return finding.severity == Severity::Error || isNonFinite(finding.kind) ||
           finding.kind == FindingKind::SilentMutation || finding.kind == FindingKind::WrongGradient ||
           finding.kind == FindingKind::AccidentalBroadcast;
}

/// How many iterations a run makes before it meets the fault. One outside the loop may come after all of them.
std::int64_t iterationsBefore(const Trace& trace, const Finding& finding) {
    const std::int64_t last = iterationCount(trace) - 1;
    if (finding.severity == Severity::Error) {
        return last;
    }
    return finding.iteration.value_or(happensAtOnce(finding) ? last : 0);
}

/// A leaf, by what outlasts a patch: putting a list in a ModuleList renames `layers[0]` to `layers.0`.
struct Leaf {
    std::string name;
    Shape sizes;

    std::string key() const {
        std::string letters = name;
        std::erase_if(letters,
                      [](char letter) { return std::string_view(".[]'\"").find(letter) != std::string::npos; });
        return letters;
    }
};

struct Training {
    std::vector<Leaf> withGradient;
    /// Of a gradient that is not zero throughout.
    std::vector<Leaf> withSignal;
    std::vector<Leaf> updated;
};

/// What became of the parameters in the iterations before `end`.
Training trainingOf(const Trace& trace, std::int64_t end) {
    const std::shared_ptr<const Ledger> ledger = ledgerOf(trace);
    std::vector<bool> hasGradient(ledger->leaves.size());
    std::vector<bool> hasSignal(ledger->leaves.size());
    std::vector<bool> isUpdated(ledger->leaves.size());
    std::vector<bool> isSeen(ledger->patterns.size());
    for (const LedgerRow& row : ledger->rows) {
        if (row.number >= end) {
            break;
        }
        for (std::size_t at = 0; row.measured && at < row.measures.size(); ++at) {
            if (row.measures[at].gradNorm > 0) {
                hasSignal[ledger->sets[row.measured][at].index] = true;
            }
        }
        if (isSeen[row.pattern.index]) {
            continue;
        }
        isSeen[row.pattern.index] = true;
        for (const Act& act : ledger->actsOf(row)) {
            const bool updates = act.kind == ActKind::Updated || act.kind == ActKind::Written;
            if (!act.leaves || (!updates && act.kind != ActKind::Accumulated)) {
                continue;
            }
            for (const LeafId leaf : ledger->sets[act.leaves]) {
                (updates ? isUpdated : hasGradient)[leaf.index] = true;
            }
        }
    }
    Training training;
    for (const LedgerLeaf& leaf : ledger->leaves) {
        const std::size_t index = ledger->leaves.idOf(leaf).index;
        if (!hasGradient[index] || !(leaf.isParameter || isUpdated[index])) {
            continue;
        }
        training.withGradient.push_back({leaf.name, leaf.sizes});
        if (hasSignal[index]) {
            training.withSignal.push_back({leaf.name, leaf.sizes});
        }
        if (isUpdated[index]) {
            training.updated.push_back({leaf.name, leaf.sizes});
        }
    }
    return training;
}

/// Those that the run's first backward call would have reached, had it not failed.
std::vector<Leaf> awaitingFirstGradient(const Trace& trace) {
    std::vector<Leaf> leaves;
    if (trace.calls.empty() || trace.calls[CallId(0)].end || trace.calls[CallId(0)].isGrad) {
        return leaves;
    }
    for (const PlannedNode& planned : trace.calls[CallId(0)].plan) {
        const NodeRecord& node = trace.nodes[planned.node];
        if (node.kind == NodeKind::AccumulateGrad && node.tensor && trace.tensors[node.tensor].isParameter) {
            leaves.push_back({tensorName(trace, node.tensor), trace.layoutOf(node.tensor).sizes});
        }
    }
    return leaves;
}

/// Those of `before` that have no partner in `after`, by name or else by shape.
std::vector<Leaf> lost(std::vector<Leaf> before, std::vector<Leaf> after) {
    const auto pairOff = [&](const auto& matches) {
        std::erase_if(before, [&](const Leaf& leaf) {
            const auto partner = std::ranges::find_if(after, [&](const Leaf& other) { return matches(leaf, other); });
            if (partner == after.end()) {
                return false;
            }
            after.erase(partner);
            return true;
        });
    };
    pairOff([](const Leaf& a, const Leaf& b) { return a.sizes == b.sizes && a.key() == b.key(); });
    pairOff([](const Leaf& a, const Leaf& b) { return a.sizes == b.sizes; });
    return before;
}

Message namesOf(const std::vector<Leaf>& leaves) {
    std::vector<Message> names;
    for (const Leaf& leaf : leaves) {
        names.push_back(leaf.name.empty() ? compose("a parameter of shape {}", shapeText(leaf.sizes))
                                          : asCode(leaf.name));
    }
    return listText(names, 3);
}

Message objectionToTraining(const Trace& original, const Trace& trial) {
    // The trial's last iteration may have been cut short.
    const Training before = trainingOf(original, std::max<std::int64_t>(iterationCount(trial) - 1, 1));
    const Training after = trainingOf(trial, INT64_MAX);
    for (const auto& frozen :
         {lost(before.withGradient, after.withGradient), lost(awaitingFirstGradient(original), after.withGradient),
          lost(before.withSignal, after.withSignal)}) {
        if (!frozen.empty()) {
            return compose("Under PyTorch it leaves no gradient for {}.", namesOf(frozen));
        }
    }
    if (const std::vector<Leaf> idle = lost(before.updated, after.updated); !idle.empty()) {
        return compose("Under PyTorch it stops the updates of {}.", namesOf(idle));
    }
    return {};
}

class Judge {
public:
    Judge(const CheckedRun& original, const Finding& target, const Changes& changes)
        : original_(original), target_(target), changes_(changes) {}

    Judgement judgeFindings(const CheckedRun& run) const {
        for (const Finding& found : run.findings) {
            const auto wasThere = [&](const Finding& old) {
                return old.severity != Severity::Note && isSame(old, *run.trace, found);
            };
            const bool remains = isSame(target_, *run.trace, found);
            if (found.severity == Severity::Note || (!remains && std::ranges::any_of(original_.findings, wasThere))) {
                continue;
            }
            Judgement judgement;
            judgement.objection = remains
                                      ? Message("Under PyTorch the finding is still there.")
                                      : compose("Under PyTorch the patched program has {} at {}.",
                                                asCode(kindId(found.kind)), describePlace(*run.trace, found.causedAt));
            if (wasHidden(*run.trace, found, remains)) {
                judgement.laidBareIn = &run;
                judgement.laidBare = &found;
            }
            return judgement;
        }
        return {};
    }

    /// Whether the run is of the patched sources, and not of another copy of them.
    bool hasRunPatch(const CheckedRun& run) const {
        const Sources& sources = run.trace->sources();
        for (FileId id(0); id.index < sources.fileCount(); ++id.index) {
            const auto change = std::ranges::find(changes_, sources.file(id).path(), &FileChange::path);
            if (change != changes_.end() && asPythonReads(change->after) == sources.file(id).text()) {
                return true;
            }
        }
        return false;
    }

private:
    bool isSame(const Finding& old, const Trace& trial, const Finding& found) const {
        const Location then = locate(*original_.trace, old.causedAt);
        const Location now = locate(trial, found.causedAt);
        if (old.kind != found.kind || then.path != now.path) {
            return false;
        }
        const auto change = std::ranges::find(changes_, then.path, &FileChange::path);
        if (change == changes_.end()) {
            return then.span.line == now.span.line;
        }
        const std::string before = asPythonReads(change->before);
        const std::string after = asPythonReads(change->after);
        return Diff(before, after).lineAfter(then.span.line) == now.span.line;
    }

    static std::string codeAt(const Trace& trace, StackId stack) {
        const Location place = locate(trace, stack);
        return place ? std::string(codeOf(trace.sources().file(place.file), place.span)) : std::string();
    }

    /// A run stops at its first error, and one finding names one line, so a good patch may only show the next.
    bool wasHidden(const Trace& trial, const Finding& found, bool isOnSameLine) const {
        const bool isAlike = found.kind == target_.kind || (isNonFinite(found.kind) && isNonFinite(target_.kind));
        if (found.kind == FindingKind::ForwardRaised || (!isAlike && target_.severity != Severity::Error)) {
            return false;
        }
        const bool isOtherNode = codeAt(trial, found.createdAt) != codeAt(*original_.trace, target_.createdAt);
        const std::string code = codeAt(trial, isOnSameLine && isOtherNode ? found.createdAt : found.causedAt);
        const auto change = std::ranges::find(changes_, locate(trial, found.causedAt).path, &FileChange::path);
        const bool isOldCode =
            change == changes_.end() || asPythonReads(change->before).find(code) != std::string::npos;
        return isOldCode && (!isOnSameLine || isOtherNode);
    }

    const CheckedRun& original_;
    const Finding& target_;
    const Changes& changes_;
};

bool isError(const Finding& finding) {
    return finding.severity == Severity::Error;
}

Message objectionToRun(const Trace& original, const Finding& target, const Trace& trial) {
    const bool hasLoop = iterationCount(original) > 1;
    const bool reachesFault =
        hasLoop ? iterationCount(trial) > iterationsBefore(original, target) : keepsBackwardCalls(original, trial);
    if (!reachesFault) {
        return "Under PyTorch the patched program ends before it comes to the place of the fault.";
    }
    // An error shows whatever else was examined, and a warning does not.
    for (const Gap& gap : trial.gaps) {
        if (!isError(target) && std::ranges::count(original.gaps, gap.kind, &Gap::kind) == 0) {
            return "Under PyTorch a part of the patched run could not be examined, so I cannot tell if it is gone.";
        }
    }
    return objectionToTraining(original, trial);
}

} // namespace

std::int64_t iterationsToTry(const Trace& trace, const Finding& finding) {
    const std::int64_t reached = iterationsBefore(trace, finding) + 1;
    if (happensAtOnce(finding)) {
        return reached + kIterationsPastFault;
    }
    return std::min(reached + kIterationsPastTrend, std::max(reached, iterationCount(trace)) + kIterationsPastFault);
}

bool dependsOnValues(const Finding& finding) {
    // A graph that is carried over fails in the second iteration, whatever the data.
    return finding.iteration.value_or(0) > (isNonFinite(finding.kind) ? 0 : 1) && happensAtOnce(finding);
}

Judgement judgeTrial(const CheckedRun& original, const Finding& target, const Changes& changes,
                     std::span<const CheckedRun> trial, bool failed) {
    const Judge judge(original, target, changes);
    for (const CheckedRun& run : trial) {
        if (Judgement judgement = judge.judgeFindings(run); !judgement.objection.empty()) {
            return judgement;
        }
    }
    const auto hasError = [](const CheckedRun& run) { return std::ranges::any_of(run.findings, isError); };
    // Any error that is left is one that the original had too.
    if (trial.empty() || (failed && std::ranges::none_of(trial, hasError))) {
        return {"Under PyTorch the patched program fails."};
    }
    Judgement judgement{"The program did not load the patched file, so it may have another copy of it."};
    for (const CheckedRun& run : trial) {
        if (judge.hasRunPatch(run) && !judgement.objection.empty()) {
            judgement.objection = objectionToRun(*original.trace, target, *run.trace);
        }
    }
    return judgement;
}

bool changesFirstLoss(const Trace& original, const Trace& trial) {
    const auto firstLoss = [](const Trace& trace) -> std::optional<double> {
        const std::shared_ptr<const Ledger> ledger = ledgerOf(trace);
        for (const LedgerRow& row : ledger->rows) {
            const std::vector<Act>& acts = ledger->actsOf(row);
            const auto backward = std::ranges::find(acts, ActKind::Accumulated, &Act::kind);
            if (backward != acts.end()) {
                return row.values[backward - acts.begin()];
            }
        }
        return std::nullopt;
    };
    const std::optional<double> before = firstLoss(original);
    const std::optional<double> after = firstLoss(trial);
    constexpr double kRounding = 1e-3;
    return before && after && std::isfinite(*before) && std::abs(*before - *after) > kRounding * std::abs(*before);
}

} // namespace retrograde::fixes
