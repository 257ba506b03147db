#include "core/analysis/findings/queries.h"
#include "core/analysis/ranks/faults.h"
#include "core/trace/ledger.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

namespace retrograde::ranks {
namespace {

using DriftCause = evidence::ReplicaDrift::Cause;

constexpr std::string_view kWrapperFile = "torch/nn/parallel/distributed.py";

/// One replica, on each rank that has it.
using Copies = std::vector<std::pair<const Process*, const Replica*>>;

const ReplicaState* stateAt(const Replica& replica, std::int64_t step) {
    const auto found = std::ranges::lower_bound(replica.states, step, {}, &ReplicaState::step);
    return found != replica.states.end() && found->step == step ? &*found : nullptr;
}

/// The ranks by their fingerprints at a step. Empty if fewer than two have one.
std::map<std::int64_t, std::vector<int>> ranksBy(const Copies& copies, std::int64_t step,
                                                 std::int64_t ReplicaState::* field) {
    std::map<std::int64_t, std::vector<int>> ranks;
    std::size_t count = 0;
    for (const auto& [process, replica] : copies) {
        if (const ReplicaState* state = stateAt(*replica, step)) {
            ranks[state->*field].push_back(process->rank.value_or(0));
            ++count;
        }
    }
    return count < 2 ? decltype(ranks)() : ranks;
}

std::vector<Message> differingParameters(const Copies& copies) {
    const Replica& first = *copies.front().second;
    std::vector<bool> differs(first.parameters.size());
    for (const ReplicaState& ours : first.states) {
        for (const auto& copy :
             ours.each.size() == differs.size() ? std::span(copies) : std::span<const Copies::value_type>()) {
            const ReplicaState* theirs = stateAt(*copy.second, ours.step);
            for (std::size_t i = 0; theirs != nullptr && theirs->each.size() == differs.size() && i < differs.size();
                 ++i) {
                differs[i] = differs[i] || ours.each[i] != theirs->each[i];
            }
        }
    }
    std::vector<Message> names;
    for (std::size_t i = 0; i < differs.size(); ++i) {
        if (differs[i] && !first.parameters[i].empty()) {
            names.push_back(asCode(first.parameters[i]));
        }
    }
    return names;
}

bool isWrapped(const Trace& trace, const Replica& replica, TensorId tensor) {
    const std::string name = trace.tensors[tensor].isParameter ? tensorName(trace, tensor) : "";
    return std::ranges::any_of(replica.parameters, [&](const std::string& own) { return name.ends_with("." + own); });
}

/// The user's call that runs a wrapped parameter's op outside the wrapper.
StackId findBypass(const Trace& trace, const Replica& replica) {
    for (const OpRecord& op : trace.ops) {
        bool usesReplica = false;
        if (op.node && op.phase == Phase::Program && !op.run) {
            forEachInput(trace, trace.ops.idOf(op), [&](std::size_t, TensorId input) {
                usesReplica = usesReplica || isWrapped(trace, replica, input);
            });
        }
        if (!usesReplica || trace.sources().moduleOf(op.stack).empty() ||
            passesThrough(trace, op.stack, kWrapperFile)) {
            continue;
        }
        StackId call = trace.sources().userFrame(op.stack);
        bool isInModule = false;
        for (const StackId frame : trace.sources().unwind(op.stack)) {
            isInModule = isInModule || isModuleCall(trace.sources().frame(frame));
            if (isInModule && trace.sources().userFrame(frame) == frame) {
                call = frame;
                isInModule = false;
            }
        }
        return call;
    }
    return {};
}

struct Deed {
    StackId stack;
    std::vector<int> ranks;
};

std::vector<const Trace*> replayedRuns(const Trace& trace) {
    std::vector<const Trace*> runs{&trace};
    std::ranges::transform(trace.job->peers, std::back_inserter(runs), &TracePtr::get);
    return runs;
}

/// The writes to a replica after its wrapper has made it equal on all ranks, and before it trains.
std::vector<const WriteRecord*> writesAfterWrapping(const Trace& run, const Replica& replica) {
    const auto wrapping = std::ranges::find_if(run.ops, [&](const OpRecord& op) {
        return passesThrough(run, op.stack, kWrapperFile) && onSameLine(run, op.stack, replica.wrapper);
    });
    if (wrapping == run.ops.end() || run.calls.empty()) {
        return {};
    }
    std::set<StorageId> storages;
    for (const TensorRecord& tensor : run.tensors) {
        if (tensor.isParameter && isWrapped(run, replica, run.tensors.idOf(tensor))) {
            storages.insert(tensor.storage);
        }
    }
    std::vector<const WriteRecord*> writes;
    for (const WriteRecord& write : run.writes) {
        if (write.event > wrapping->start && write.event < run.calls.begin()->start &&
            storages.contains(write.storage) && !passesThrough(run, write.stack, kWrapperFile)) {
            writes.push_back(&write);
        }
    }
    return writes;
}

/// Of the lines that make such writes, the first that fewest ranks run, unless it writes the same on all of them.
Deed writeAfterWrapping(const Trace& trace, const Replica& replica) {
    struct Line {
        Deed deed;
        /// Of what it wrote, by run. NaN without values.
        std::map<const Trace*, double> sums;
    };
    std::vector<Line> lines;
    const std::vector<const Trace*> runs = replayedRuns(trace);
    for (const Trace* run : runs) {
        for (const WriteRecord* write : writesAfterWrapping(*run, replica)) {
            const auto known = std::ranges::find_if(
                lines, [&](const Line& line) { return onSameLine(trace, line.deed.stack, write->stack); });
            Line& line = known != lines.end() ? *known : lines.emplace_back(Line{{write->stack, {}}, {}});
            if (!line.sums.contains(run)) {
                line.deed.ranks.insert(line.deed.ranks.end(), run->job->own->standsFor, run->rank.value_or(0));
            }
            const Array written = run->valueAt(write->through, write->event);
            const std::vector<double> values = written.hasValues() ? written.toDoubles() : std::vector<double>{NAN};
            line.sums[run] += std::reduce(values.begin(), values.end());
        }
    }
    std::erase_if(lines, [&](const Line& line) {
        const auto isAsFirst = [&](const auto& entry) { return entry.second == line.sums.begin()->second; };
        return runs.size() > 1 && line.sums.size() == runs.size() && std::ranges::all_of(line.sums, isAsFirst);
    });
    const auto fewest = std::ranges::min_element(lines, {}, [](const Line& line) { return line.deed.ranks.size(); });
    return fewest != lines.end() ? fewest->deed : Deed();
}

/// The first act of these kinds between two iterations, on the ranks that were replayed.
Deed firstAct(const Trace& trace, std::int64_t from, std::int64_t to, std::initializer_list<ActKind> kinds) {
    const std::vector<const Trace*> runs = replayedRuns(trace);
    Deed deed;
    for (const ActKind kind : kinds) {
        for (const Trace* run : runs) {
            for (const LedgerRow& row : run->ledger ? std::span(run->ledger->rows) : std::span<const LedgerRow>()) {
                const std::vector<Act>& acts = run->ledger->actsOf(row);
                const auto act =
                    row.number >= from && row.number <= to ? std::ranges::find(acts, kind, &Act::kind) : acts.end();
                if (act != acts.end() && (!deed.stack || act->stack == deed.stack)) {
                    deed.stack = act->stack;
                    deed.ranks.insert(deed.ranks.end(), run->job->own->standsFor, run->rank.value_or(0));
                    break;
                }
            }
        }
        if (deed.stack) {
            break;
        }
    }
    return deed;
}

class DriftTeller {
public:
    DriftTeller(const Trace& trace, const Copies& copies, const ReplicaState* before, const ReplicaState& after)
        : trace_(trace), copies_(copies), replica_(*copies.front().second), before_(before), after_(after),
          story_(trace) {}

    Finding tell() {
        if (replica_.wrapper) {
            story_.addOn({}, Role::Made, "all ranks start from the same weights here", replica_.wrapper);
        }
        const DriftCause cause = blame();
        const std::vector<Message> names = differingParameters(copies_);
        story_.say("the replicas{} differ between ranks, because {}",
                   names.empty() ? Message() : " of " + listText(names, 3), reason_);
        story_.addOn({}, Role::Failed,
                     after_.iteration ? compose("they differ here, in iteration {}", *after_.iteration)
                                      : "they differ here",
                     after_.update);
        story_.note("nothing raises: each rank trains a model of its own, and a checkpoint holds only one of them");
        if (before_ != nullptr && after_.step > before_->step + 1) {
            story_.note("the recordings have no fingerprints between updates {} and {}", before_->step, after_.step);
        }
        story_.finding.iteration = (before_ != nullptr ? *before_ : after_).iteration;
        const auto camps = ranksBy(copies_, after_.step, &ReplicaState::weights);
        for (const auto& [fingerprint, ranks] : camps) {
            if (camps.size() == 2 && ranks.size() == 1 && copies_.size() > 2) {
                story_.finding.rank = ranks.front();
            }
        }
        return story_.conclude(evidence::ReplicaDrift{cause}, Severity::Warning);
    }

private:
    DriftCause as(DriftCause cause, const Deed& deed, const Message& reason, Message label) {
        reason_ = compose("at {} {}", describePlace(trace_, deed.stack), reason);
        story_.addOn(deed.ranks, Role::Cause, std::move(label), deed.stack);
        if (deed.ranks.size() == 1 && !trace_.job->peers.empty()) {
            story_.finding.rank = deed.ranks.front();
        }
        return cause;
    }

    DriftCause blame() {
        if (before_ == nullptr) {
            if (const Deed write = replica_.wrapper ? writeAfterWrapping(trace_, replica_) : Deed(); write.stack) {
                return as(DriftCause::Start, write, "the weights are written after the wrapper has made them equal",
                          "they change here, and not alike on every rank");
            }
            return as(DriftCause::Start, {after_.update, {}}, "their weights differ already, at the first update",
                      "the first update starts from different weights");
        }
        const std::int64_t from = before_->iteration.value_or(0);
        const std::int64_t to = after_.iteration.value_or(from);
        const bool isAdjacent = after_.step == before_->step + 1;
        const ReplicaState& spoilt = isAdjacent ? *before_ : after_;
        if (ranksBy(copies_, spoilt.step, &ReplicaState::gradients).size() > 1) {
            return blameGradients(spoilt);
        }
        if (const Deed write = firstAct(trace_, from, to, {ActKind::Written}); write.stack) {
            return as(DriftCause::Write, write, "the weights are written, and not alike on every rank",
                      "the weights change here, outside the optimizer");
        }
        return as(DriftCause::Update, {before_->update, {}}, "equal gradients are followed by different weights",
                  "the learning rate, the optimizer's state or a write after this step differs by rank");
    }

    DriftCause blameGradients(const ReplicaState& state) {
        const std::int64_t iteration = state.iteration.value_or(0);
        if (state.isReduced) {
            const Deed change = firstAct(trace_, iteration, iteration,
                                         {ActKind::Changed, ActKind::Assigned, ActKind::Unscaled, ActKind::Clipped});
            if (change.stack) {
                return as(DriftCause::GradientsChanged, change,
                          "the reduced gradients are changed, and not alike on every rank",
                          "the gradients change here");
            }
        }
        if (const StackId bypass = replica_.wrapper ? findBypass(trace_, replica_) : StackId()) {
            return as(DriftCause::Bypass, {bypass, {}},
                      "forward goes past `DistributedDataParallel`, which then reduces nothing",
                      "this calls the module inside the wrapper");
        }
        return as(DriftCause::NotReduced, {state.backward, {}},
                  "the last backward before an update leaves gradients that are not reduced",
                  "each rank keeps its own gradients");
    }

    const Trace& trace_;
    const Copies& copies_;
    const Replica& replica_;
    /// The last state in which they were equal, if there is one.
    const ReplicaState* before_;
    const ReplicaState& after_;
    JobStory story_;
    Message reason_;
};

std::optional<Finding> driftOf(const Trace& trace, const Copies& copies) {
    const ReplicaState* before = nullptr;
    const ReplicaState* after = nullptr;
    for (const ReplicaState& state : copies.front().second->states) {
        const std::size_t kinds = ranksBy(copies, state.step, &ReplicaState::weights).size();
        // Replicas that come together again are averaged now and then, on purpose.
        if (kinds == 1 && after != nullptr) {
            return std::nullopt;
        }
        if (kinds == 1) {
            before = &state;
        } else if (kinds > 1 && after == nullptr) {
            after = &state;
        }
    }
    return after != nullptr ? std::optional(DriftTeller(trace, copies, before, *after).tell()) : std::nullopt;
}

} // namespace

std::vector<Finding> findReplicaDrift(const Trace& trace) {
    std::map<std::pair<GroupId, std::size_t>, Copies> replicas;
    for (const auto& process : trace.job->processes) {
        std::map<GroupId, std::size_t> counts;
        for (const Replica& replica : process->replicas) {
            replicas[{replica.group, counts[replica.group]++}].emplace_back(process.get(), &replica);
        }
    }
    std::vector<Finding> findings;
    for (const auto& [key, copies] : replicas) {
        std::optional<Finding> finding = driftOf(trace, copies);
        if (finding && std::ranges::count(findings, finding->causedAt, &Finding::causedAt) == 0) {
            findings.push_back(std::move(*finding));
        }
    }
    return findings;
}

} // namespace retrograde::ranks
