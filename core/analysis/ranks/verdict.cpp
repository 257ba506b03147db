#include "core/analysis/ranks/verdict.h"

#include "core/analysis/findings/retelling.h"
#include "core/analysis/ranks/faults.h"
#include "core/trace/fault_detail.h"

#include <algorithm>

namespace retrograde::ranks {
namespace {

/// One fault, and the processes that have it.
struct Fault {
    Finding finding;
    std::vector<const Process*> processes;
};

/// The job's own findings tell of these errors.
bool isToldByJob(const Trace& run, const Finding& finding) {
    if (!finding.failure || finding.severity != Severity::Error) {
        return false;
    }
    const FaultDetail detail = run.failures[finding.failure].detail;
    const bool isPlain = finding.kind == FindingKind::ForwardRaised || finding.kind == FindingKind::BackwardRaised;
    return isPlain && (detail == FaultDetail::PeerLost ||
                       (detail == FaultDetail::ReductionUnfinished && run.job->own->unfinished));
}

class Verdict {
public:
    explicit Verdict(const Trace& trace) : trace_(trace), job_(*trace.job) {}

    /// `peer` is null for the run that is shown.
    void add(const TracePtr& peer, std::vector<Finding> found) {
        const Trace& run = peer ? *peer : trace_;
        markForeignNan(run, found);
        const auto findings = std::make_shared<const std::vector<Finding>>(std::move(found));
        for (std::size_t i = 0; i < findings->size(); ++i) {
            const Finding& finding = (*findings)[i];
            if (isToldByJob(run, finding)) {
                continue;
            }
            const auto same = std::ranges::find_if(faults_, [&](const Fault& fault) {
                return fault.finding.kind == finding.kind && fault.finding.severity == finding.severity &&
                       isForeignNan(fault.finding) == isForeignNan(finding) &&
                       onSameLine(trace_, fault.finding.causedAt, finding.causedAt);
            });
            if (same == faults_.end()) {
                faults_.push_back({peer ? retell({peer, findings, i}) : finding, {run.job->own}});
            } else if (same->processes.back() != run.job->own) {
                same->processes.push_back(run.job->own);
            }
        }
    }

    std::vector<Finding> finish() {
        dropInheritedNans();
        std::vector<Finding> findings = faultsBetweenRanks();
        for (Fault& fault : faults_) {
            nameRanks(fault);
            findings.push_back(std::move(fault.finding));
        }
        addLostPeers(findings);
        // Positions have moved.
        for (Finding& finding : findings) {
            if (!job_.peers.empty() || findings.size() != faults_.size()) {
                finding.racesWith.clear();
            }
        }
        return findings;
    }

private:
    /// After the first reduction that carries a NaN, every rank has one.
    void dropInheritedNans() {
        Fault* first = nullptr;
        for (Fault& fault : faults_) {
            if (isNonFinite(fault.finding) && !isForeignNan(fault.finding) &&
                (first == nullptr || fault.finding.iteration < first->finding.iteration)) {
                first = &fault;
            }
        }
        if (first == nullptr) {
            return;
        }
        const std::size_t bearers = countOf(*first);
        addSpread(*first->processes.front(), first->finding,
                  job_.worldSize - std::min<std::size_t>(bearers, job_.worldSize));
        const auto follows = [iteration = first->finding.iteration, processes = first->processes](const Fault& fault) {
            const bool isElsewhere = std::ranges::find_first_of(fault.processes, processes) == fault.processes.end();
            return isForeignNan(fault.finding) ||
                   (isNonFinite(fault.finding) && isElsewhere && fault.finding.iteration > iteration &&
                    !fault.processes.front()->calls.empty());
        };
        for (const Fault& fault : faults_) {
            if (follows(fault) && fault.finding.severity == Severity::Error &&
                first->finding.severity != Severity::Error) {
                first->finding.severity = Severity::Error;
                first->finding.raisedAt = fault.finding.raisedAt;
                first->finding.story.push_back({.role = Role::Failed,
                                                .label = "and so another rank ends here",
                                                .stack = fault.finding.raisedAt,
                                                .rank = fault.processes.front()->rank});
            }
        }
        std::erase_if(faults_, follows);
    }

    std::vector<Finding> faultsBetweenRanks() const {
        std::vector<Finding> findings;
        const auto lanes = lanesOf(job_);
        const std::optional<Parting> parting = firstParting(job_, lanes);
        if (std::optional<Finding> unfinished = findUnfinishedReduction(trace_, parting.has_value())) {
            return {std::move(*unfinished)};
        }
        // A rank that fails leaves the others waiting, or goes to a barrier in its handler.
        const bool hasFailed = std::ranges::any_of(
            job_.processes, [](const auto& each) { return each->rank && each->ending == Process::Ending::Failed; });
        if (parting && (!hasFailed || parting->kind == Parting::Kind::Order)) {
            return {explainParting(trace_, *parting, lanes[parting->group])};
        }
        // Ranks need not agree on the bits of a NaN.
        const bool hasNan = std::ranges::any_of(faults_, [](const Fault& fault) { return isNonFinite(fault.finding); });
        return hasNan ? findings : findReplicaDrift(trace_);
    }

    static std::size_t countOf(const Fault& fault) {
        std::size_t count = 0;
        for (const Process* process : fault.processes) {
            count += process->standsFor;
        }
        return count;
    }

    void nameRanks(Fault& fault) const {
        std::vector<int> ranks;
        for (const Process* process : fault.processes) {
            if (process->rank) {
                ranks.push_back(*process->rank);
            }
        }
        std::ranges::sort(ranks);
        Finding& finding = fault.finding;
        if (ranks.empty() && job_.processes.size() > 1) {
            finding.notes.push_back(
                compose("It happens in the process that wrote {}.", Message::path(fault.processes.front()->path)));
        }
        if (ranks.empty() || job_.worldSize < 2 || isForeignNan(finding)) {
            return;
        }
        if (ranks.size() == 1 && countOf(fault) == 1) {
            finding.rank = ranks.front();
            finding.message = compose("On rank {}, {}", ranks.front(), finding.message.uncapitalized());
        } else if (std::ssize(ranks) == job_.worldSize) {
            finding.notes.emplace_back("It happens on every rank.");
        } else {
            finding.notes.push_back(
                compose("It happens on {}{}.", ranksText(ranks),
                        countOf(fault) > ranks.size() ? ", and perhaps on others that were not replayed" : ""));
        }
    }

    void addLostPeers(std::vector<Finding>& findings) const {
        std::vector<int> ranks;
        const Process* first = nullptr;
        for (const auto& process : job_.processes) {
            if (process->ending == Process::Ending::LostPeer) {
                first = first != nullptr ? first : process.get();
                ranks.push_back(process->rank.value_or(0));
            }
        }
        if (first == nullptr) {
            return;
        }
        const auto cause = std::ranges::find(findings, Severity::Error, &Finding::severity);
        if (cause == findings.end()) {
            findings.push_back(explainLostPeer(trace_, *first));
        } else if (cause->kind != FindingKind::CollectiveMismatch) {
            cause->story.push_back(
                {.role = Role::Context,
                 .label = compose("and so {} wait{} here in vain", ranksText(ranks), verbEnding(ranks)),
                 .stack = first->endedAt,
                 .rank = first->rank});
        }
    }

    const Trace& trace_;
    const Job& job_;
    std::vector<Fault> faults_;
};

} // namespace

std::vector<Finding> judgeJob(const Trace& trace,
                              const std::function<std::vector<Finding>(const Trace&)>& diagnoseRun) {
    Verdict verdict(trace);
    verdict.add(nullptr, diagnoseRun(trace));
    for (const TracePtr& peer : trace.job->peers) {
        verdict.add(peer, diagnoseRun(*peer));
    }
    return verdict.finish();
}

} // namespace retrograde::ranks
