#include "core/analysis/diagnosis/eager_comparison.h"

#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/regions.h"
#include "core/analysis/findings/story.h"

#include <algorithm>

namespace retrograde {
namespace {

bool isAboutLostGradient(FindingKind kind) {
    return kind == FindingKind::DisconnectedParameter || kind == FindingKind::ZeroGradient ||
           kind == FindingKind::DeadLossTerm;
}

/// These need the nodes of single ops.
bool showsOnlyInEager(FindingKind kind) {
    return isAboutLostGradient(kind) || kind == FindingKind::AccidentalBroadcast;
}

bool isAboutNonFinite(FindingKind kind) {
    return kind == FindingKind::NonFiniteGradient || kind == FindingKind::NonFiniteLoss;
}

class EagerComparison {
public:
    EagerComparison(const Trace& trace, const TracePtr& twin, std::vector<Finding> eager)
        : trace_(trace), twin_(twin), eager_(std::make_shared<const std::vector<Finding>>(std::move(eager))) {}

    void improve(Finding& finding) const {
        if (finding.kind == FindingKind::SavedTensorModified || finding.kind == FindingKind::SilentMutation) {
            explainSave(finding);
            return;
        }
        const bool isRetold = isAboutNonFinite(finding.kind) || finding.kind == FindingKind::NoGradPath ||
                              finding.kind == FindingKind::UnusedInput;
        if (!isRetold || !isInRegion(finding.causedAt)) {
            return;
        }
        const auto same = std::ranges::find_if(*eager_, [&](const Finding& other) {
            return other.kind == finding.kind && isInRegion(other.causedAt) &&
                   (isRegionCall(finding.causedAt) || onSameLine(trace_, other.causedAt, finding.causedAt));
        });
        if (same != eager_->end()) {
            takeWords(finding, *same);
        } else if (finding.kind == FindingKind::NonFiniteGradient) {
            explainUnusedResult(finding);
        }
    }

    void addHidden(std::vector<Finding>& findings) const {
        const bool hasEnded = trace_.fatalFailure() && !twin_->fatalFailure();
        for (const Finding& other : *eager_) {
            // What follows an error that only the compiled run has never happened.
            if (!showsOnlyInEager(other.kind) || hasEnded) {
                continue;
            }
            std::erase_if(findings, [&](const Finding& own) {
                const bool isAlike =
                    own.kind == other.kind || (isAboutLostGradient(own.kind) && isAboutLostGradient(other.kind));
                return isAlike && !own.original && isInRegion(own.causedAt) && isInRegion(other.causedAt);
            });
            if (std::ranges::any_of(findings, [&](const Finding& own) {
                    return own.kind == other.kind && onSameLine(trace_, own.causedAt, other.causedAt);
                })) {
                continue;
            }
            Finding& added = findings.emplace_back(retold(other));
            if (other.kind == FindingKind::DisconnectedParameter && getsZeros(other)) {
                added.notes.back() =
                    "Eager mode would differ: it leaves such a `.grad` as `None`. The compiled region, or the "
                    "one before a graph break, gives zeros, so the optimizer goes on to decay the parameter.";
            }
        }
    }

private:
    bool isRegionCall(StackId stack) const {
        return std::ranges::any_of(trace_.functions, [&](const FunctionRecord& function) {
            return function.stack == stack && regionOf(trace_, trace_.functions.idOf(function)) != nullptr;
        });
    }

    bool isInRegion(StackId stack) const {
        return isRegionCall(stack) ||
               std::ranges::any_of(trace_.program->compilation->regions, [&](const Region& region) {
                   return std::ranges::count(region.sites, stack, &RegionSite::stack) > 0;
               });
    }

    Finding retold(const Finding& other) const {
        Finding finding = retell({twin_, eager_, static_cast<std::size_t>(&other - eager_->data())});
        anchor(trace_, finding);
        return finding;
    }

    /// The twin's story is in the ops that the user wrote. The steps stay those of the run, where it has them.
    void takeWords(Finding& finding, const Finding& other) const {
        Finding told = retold(other);
        for (StoryStep& step : told.story) {
            const auto own = std::ranges::find(finding.story, step.role, &StoryStep::role);
            if (own != finding.story.end() && step.role != Role::Context) {
                step = {step.role, step.label, step.stack, own->step, own->node, own->tensor};
            }
        }
        if (finding.severity == Severity::Error && told.severity != Severity::Error) {
            told.story.push_back(finding.story.back());
            told.notes.push_back(finding.notes.back());
        }
        finding.message = std::move(told.message);
        finding.notes = std::move(told.notes);
        finding.story = std::move(told.story);
        finding.causedAt = told.causedAt;
        finding.evidence = told.evidence;
        finding.original = told.original;
        finding.culprit = {};
    }

    bool getsZeros(const Finding& other) const {
        const Register held = other.tensor ? twin_->tensors[other.tensor].reg : Register();
        return held && std::ranges::any_of(trace_.runs, [&](const RunRecord& run) {
                   return run.accumulated && trace_.tensors[trace_.nodes[run.node].tensor].reg == held;
               });
    }

    void explainSave(Finding& finding) const {
        if (regionSlotOf(trace_, finding.slot) == nullptr) {
            return;
        }
        const auto same = std::ranges::find_if(*eager_, [&](const Finding& other) {
            return (other.kind == FindingKind::SavedTensorModified || other.kind == FindingKind::SilentMutation) &&
                   onSameLine(trace_, other.causedAt, finding.causedAt);
        });
        if (same == eager_->end() && !twin_->fatalFailure()) {
            finding.notes.push_back(
                compose("Eager mode would differ: it does not need {} in backward. The compiler's cut saves "
                        "it, and computes from it again what eager mode saves.",
                        describeTensor(trace_, namedAlias(trace_, trace_.slots[finding.slot].tensor))));
        } else if (same != eager_->end() && same->kind != finding.kind && finding.kind == FindingKind::SilentMutation) {
            finding.notes.emplace_back(
                "Eager mode would differ: its version check sees this write, and raises an error.");
        }
    }

    void explainUnusedResult(Finding& finding) const {
        const OpId op = finding.tensor ? trace_.tensors[finding.tensor].op : OpId();
        const RunId run = op ? trace_.ops[op].run : RunId();
        const Region* region = run ? regionOf(trace_, trace_.runs[run].node) : nullptr;
        if (region == nullptr) {
            return;
        }
        const FunctionRecord& function = trace_.functions[trace_.nodes[trace_.runs[run].node].function];
        const std::span<const TensorId> incoming = trace_.incomingOf(run);
        for (const std::size_t result : region->tangents) {
            if (result >= std::min(incoming.size(), function.outputs.size()) || incoming[result] ||
                !function.outputs[result]) {
                continue;
            }
            TensorId unused = function.outputs[result];
            while (!regionOpOf(trace_, trace_.tensors[unused].op) && trace_.tensors[unused].source) {
                unused = trace_.tensors[unused].source;
            }
            finding.notes.insert(
                finding.notes.begin(),
                compose("Eager mode would differ: the loss does not use the result that is made at {}, so backward "
                        "never goes there. A compiled region has one backward for all its results, which gets zeros "
                        "for that one, and 0 times infinity is NaN.",
                        describePlace(trace_, trace_.tensors[unused].stack)));
            finding.evidence = std::make_shared<const Evidence>(evidence::NonFiniteGradient{{.unusedOutput = unused}});
            return;
        }
    }

    const Trace& trace_;
    const TracePtr& twin_;
    std::shared_ptr<const std::vector<Finding>> eager_;
};

} // namespace

void compareWithEager(const Trace& trace, std::vector<Finding>& findings, const TracePtr& twin,
                      std::vector<Finding> eager) {
    const EagerComparison comparison(trace, twin, std::move(eager));
    for (Finding& finding : findings) {
        comparison.improve(finding);
    }
    comparison.addHidden(findings);
}

} // namespace retrograde
