#include "core/analysis/findings/queries.h"
#include "core/analysis/warnings/non_finite/explanation.h"
#include "core/analysis/warnings/non_finite/outbreaks.h"
#include "core/analysis/warnings/warnings.h"
#include "core/trace/fault_detail.h"
#include "core/trace/iterations.h"

#include <algorithm>
#include <map>
#include <set>

namespace retrograde {
namespace {

/// A run may end on a bad batch. It does not end on this many.
constexpr std::size_t kMostSkipsAtTheEnd = 2;
/// A scaler halves its factor at each skip, from 2^16, so after this many an overflow is not its doing.
constexpr std::size_t kMostOverflows = 20;

/// All that one line spoils in the first call that it spoils.
struct Outbreak {
    Birth birth;
    Arrival first;
    Handling::Fate fate;
    /// The program drops the batch, and trains on.
    bool isHandled = false;
    std::vector<TensorId> leaves;
    /// The exception that follows from it.
    FailureId failure;
};

class Investigation {
public:
    explicit Investigation(const Trace& trace) : trace_(trace), finder_(trace), handling_(trace) {}

    std::vector<Finding> findings() {
        for (const Arrival& arrival : arrivalsOf(trace_, finder_)) {
            add(arrival, false);
        }
        addException();
        std::vector<Finding> findings;
        for (const auto& [key, outbreak] : outbreaks_) {
            if (!outbreak.isHandled || !outbreaks_.contains({key.first, false})) {
                findings.push_back(explain(outbreak));
            }
        }
        if (std::optional<Finding> unrecorded = explainUnrecorded()) {
            findings.push_back(std::move(*unrecorded));
        }
        return findings;
    }

private:
    bool isHandled(const Birth& birth, const Arrival& arrival, const Handling::Fate& fate) const {
        if (!arrival.call) {
            return trace_.calls.back().start > arrival.event || !trace_.fatalFailure();
        }
        const bool isOverflow = fate.isScaled && birth.run && finder_.flagsAt(birth.value, birth.event) == kHasInf &&
                                trace_.layoutOf(birth.value).dtype == DType::Half;
        if (isOverflow) {
            return fate.skippedToTheEnd <= kMostOverflows;
        }
        const bool hasTrained = handling_.ledger().rows.size() > fate.skippedToTheEnd;
        return fate.isSkipped && hasTrained && fate.skippedToTheEnd <= (fate.isScaled ? kMostSkipsAtTheEnd : 0);
    }

    /// A weight or a running statistic that an earlier iteration spoilt looks like an input, if that one was not kept.
    bool isInherited(const Birth& birth) const {
        const std::optional<std::int64_t> iteration = iterationAt(trace_, birth.event);
        if (!birth.input || !iteration) {
            return false;
        }
        const bool isWeight = trace_.tensors[birth.input].requiresGrad;
        return std::ranges::any_of(handling_.incidents(), [&](const NonFiniteIteration& incident) {
            const bool lasts = !incident.isHandled || handling_.fateOf(incident.iteration).skippedToTheEnd > 0;
            return incident.iteration < *iteration && (isWeight || lasts);
        });
    }

    /// Null if it is only inherited.
    Outbreak* add(const Arrival& arrival, bool isFatal) {
        const std::size_t index = arrival.leaf
                                      ? finder_.follow(arrival.value, arrival.call, arrival.node, arrival.event)
                                      : finder_.follow(arrival.value, arrival.event);
        const Birth& birth = finder_.births()[index];
        if (!birth.value || isInherited(birth)) {
            return nullptr;
        }
        const std::optional<std::int64_t> iteration = iterationAt(trace_, arrival.event);
        const Handling::Fate fate = handling_.fateOf(iteration);
        const bool handled = !isFatal && isHandled(birth, arrival, fate);
        const std::pair key(lineKey(trace_, stackOf(trace_, birth)), handled);
        Outbreak& outbreak = outbreaks_.try_emplace(key, Outbreak{birth, arrival, fate, handled}).first->second;
        const bool isFirstCall = outermostCall(trace_, arrival.call) == outermostCall(trace_, outbreak.first.call);
        if (arrival.leaf && isFirstCall && known_.emplace(&outbreak, arrival.leaf).second) {
            outbreak.leaves.push_back(arrival.leaf);
        }
        return &outbreak;
    }

    /// Anomaly mode stops backward at the first node that gives a NaN, before any leaf has it.
    void addAnomaly(FailureId id) {
        const Failure& failure = trace_.failures[id];
        const Birth birth = finder_.behindFailedRun(failure.run, failure.event);
        const Arrival arrival{.value = birth.value, .call = failure.call, .node = failure.node, .event = failure.event};
        outbreaks_.insert_or_assign({lineKey(trace_, stackOf(trace_, birth)), false},
                                    Outbreak{.birth = birth, .first = arrival, .failure = id});
    }

    void addException() {
        const FailureId fatal = trace_.fatalFailure();
        if (fatal && trace_.failures[fatal].detail == FaultDetail::AnomalyNan && trace_.failures[fatal].run) {
            addAnomaly(fatal);
            return;
        }
        const std::optional<Arrival> behind =
            fatal ? nonFiniteBehind(trace_, finder_, trace_.failures[fatal]) : std::nullopt;
        if (!behind) {
            return;
        }
        // Once the weights are spoilt, what the guard saw goes back to that, whatever else it passed through.
        Outbreak* cause = nullptr;
        for (auto& [key, outbreak] : outbreaks_) {
            const bool isHarmful = !outbreak.isHandled && outbreak.first.leaf;
            if (isHarmful && (cause == nullptr || outbreak.first.event < cause->first.event)) {
                cause = &outbreak;
            }
        }
        if (cause == nullptr) {
            cause = add(*behind, true);
        }
        if (cause != nullptr) {
            cause->failure = fatal;
        } else {
            unexplained_ = fatal;
        }
    }

    void tellOfGradients(const Outbreak& outbreak, Story& story) const {
        const Arrival& arrival = outbreak.first;
        const std::vector<Message> names = describeTensors(trace_, outbreak.leaves);
        const bool isOne = names.size() == 1;
        const char* state = stateOf(trace_, finder_, arrival.value, arrival.event);
        story.say("the gradient{} of {} {} {}, because {}", isOne ? "" : "s", listText(names, 3), isOne ? "is" : "are",
                  state, blameBirth(trace_, finder_, outbreak.birth, story));
        story.add(Role::Failed, compose("the gradient of {} is {} here", names.front(), state),
                  trace_.calls[outermostCall(trace_, arrival.call)].stack, arrival.event, arrival.node, arrival.leaf);
    }

    void tellOfLoss(const Outbreak& outbreak, Story& story) const {
        const Arrival& arrival = outbreak.first;
        const char* state = stateOf(trace_, finder_, arrival.value, arrival.event);
        const Message name = tensorName(trace_, arrival.value).empty() && trace_.layoutOf(arrival.value).numel() == 1
                                 ? "the loss"
                                 : describeTensor(trace_, arrival.value);
        story.say("{} is {}, because {}", name, state, blameBirth(trace_, finder_, outbreak.birth, story));
        if (arrival.call) {
            story.add(Role::Failed, compose("backward starts here, from a loss that is {}", state),
                      trace_.calls[arrival.call].stack, arrival.event, {}, arrival.value);
            story.note(
                "no gradient is affected, so the weights survive; but any average that includes this loss is lost");
        }
    }

    void noteOutcome(const Outbreak& outbreak, Story& story) const {
        const Arrival& arrival = outbreak.first;
        if (outbreak.isHandled && outbreak.fate.isScaled) {
            story.note("a gradient scaler checks these gradients, and skips the step when they overflow");
        } else if (outbreak.isHandled) {
            story.note("the program leaves this batch out, and the weights stay finite");
        } else if (outbreak.fate.skippedToTheEnd > 1) {
            story.note("{} skips this update and every later one, {} in all, so the model has stopped learning",
                       outbreak.fate.isScaled ? "the gradient scaler" : "the program", outbreak.fate.skippedToTheEnd);
        } else if (arrival.leaf) {
            const CallRecord& call = trace_.calls[outermostCall(trace_, arrival.call)];
            if (std::ranges::all_of(call.roots,
                                    [&](TensorId root) { return finder_.flagsAt(root, call.start) == kFinite; })) {
                story.note("the loss itself is finite, so nothing shows until the parameters are updated");
            }
        }
    }

    void noteRecurrence(Story& story) const {
        const std::int64_t total = iterationCount(trace_);
        if (!story.finding.iteration || total < 2) {
            return;
        }
        const std::vector<NonFiniteIteration>& incidents = handling_.incidents();
        const bool isLast =
            !incidents.empty() && !incidents.back().isHandled && incidents.back().iteration == story.finding.iteration;
        if (isLast && !incidents.back().leaves.empty() && *story.finding.iteration + 1 < total) {
            story.note("it first happens in iteration {} of {}, counting from 0, and the later ones inherit it",
                       *story.finding.iteration, total);
        } else {
            story.note("it first happens in iteration {}, and {} of {} had a number that is not finite",
                       *story.finding.iteration, std::max<std::size_t>(incidents.size(), 1),
                       counted(total, "iteration"));
        }
    }

    Finding explain(const Outbreak& outbreak) const {
        Story story(trace_);
        const bool isGradient = outbreak.first.leaf || outbreak.first.node;
        if (outbreak.first.leaf) {
            tellOfGradients(outbreak, story);
        } else if (isGradient) {
            story.say("anomaly mode finds a NaN in the gradient from {}, because {}",
                      nodeName(trace_, outbreak.first.node), blameBirth(trace_, finder_, outbreak.birth, story));
        } else {
            tellOfLoss(outbreak, story);
        }
        const evidence::NonFiniteBirth birth = explainCause(trace_, finder_, outbreak.birth, story);
        if (!outbreak.isHandled) {
            showBatch(trace_, outbreak.birth, story);
        }
        noteOutcome(outbreak, story);
        story.finding.failure = outbreak.failure;
        story.finding.iteration = iterationAt(trace_, outbreak.first.event);
        noteRecurrence(story);
        Finding finding = isGradient ? story.finish(evidence::NonFiniteGradient{birth})
                                     : story.finish(evidence::NonFiniteLoss{birth});
        finding.severity = outbreak.isHandled ? Severity::Note : Severity::Warning;
        return finding;
    }

    /// The first harmful incident that the ledger saw, if the ops of its iteration are not in the recording.
    std::optional<Finding> explainUnrecorded() const {
        const auto& incidents = handling_.incidents();
        const auto incident = std::ranges::find_if(incidents, [&](const NonFiniteIteration& each) {
            return !each.isHandled || handling_.fateOf(each.iteration).skippedToTheEnd > kMostOverflows;
        });
        if (incident == incidents.end() || handling_.ledger().isDerived || keepsOps(trace_, incident->iteration) ||
            std::ranges::any_of(outbreaks_, [&](const auto& entry) {
                return !entry.second.isHandled && iterationAt(trace_, entry.second.first.event) <= incident->iteration;
            })) {
            return std::nullopt;
        }
        std::vector<Message> names;
        for (const LeafId leaf : incident->leaves) {
            names.push_back(asCode(handling_.ledger().leaves[leaf].name));
        }
        Story story(trace_);
        story.say(
            "{} is not finite in iteration {}, whose ops were not recorded, so I cannot tell which line is the cause",
            names.empty() ? "the loss" : "the gradient of " + listText(names, 3), incident->iteration);
        story.blame("it shows here", incident->stack, trace_.lastEvent, {});
        story.finding.iteration = incident->iteration;
        story.finding.failure = unexplained_;
        const evidence::NonFiniteBirth birth{.cause = evidence::NonFiniteBirth::Cause::NotRecorded};
        return names.empty() ? story.finish(evidence::NonFiniteLoss{birth})
                             : story.finish(evidence::NonFiniteGradient{birth});
    }

    const Trace& trace_;
    BirthFinder finder_;
    Handling handling_;
    /// By the line of the birth, and whether it is handled.
    std::map<std::pair<LineKey, bool>, Outbreak> outbreaks_;
    std::set<std::pair<const Outbreak*, TensorId>> known_;
    FailureId unexplained_;
};

} // namespace

std::vector<Finding> findNonFinite(const Trace& trace) {
    const auto isBad = [](const auto& row) { return row.nonFinite != kFinite; };
    const bool isInLedger = trace.ledger && !nonFiniteIterations(*trace.ledger).empty();
    if (!isInLedger && std::ranges::none_of(trace.tensors, isBad) && std::ranges::none_of(trace.writes, isBad)) {
        return {};
    }
    return Investigation(trace).findings();
}

} // namespace retrograde
