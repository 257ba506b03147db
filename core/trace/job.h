#pragma once

// The processes of one job, and what passed between them. All its runs have the same Sources, so a stack of one rank
// means the same in every other.

#include "core/trace/trace.h"

namespace retrograde {

using GroupId = Id<struct GroupTag>;

/// A process group, or the two ends of a series of sends.
struct ProcessGroup {
    std::string name;
    std::vector<int> ranks;
    bool isPair = false;
};

/// What all the collectives that one place issues have in common.
struct CollectiveCall {
    /// Such as "all_reduce".
    Symbol op;
    GroupId group;
    /// What the ranks must agree on besides the op, such as "20 float32, sum". May be empty.
    Symbol terms;
    /// Those of the first tensor that it is given.
    Shape sizes;
    StackId stack;
    /// The node that was running. Empty in forward.
    Symbol node;
    /// The collective in forward whose derivative issues it, if one does.
    StackId origin;
    bool reduces = false;
};

struct Collective {
    std::uint32_t call = 0;
    /// Of the ops and terms of all before it in its group, kept or not.
    std::uint32_t digest = 0;
    /// Counted from 0 within its group, and among all that the process issues.
    std::int64_t sequence = 0;
    std::int64_t position = 0;
    std::optional<std::int64_t> iteration;
    /// The sequence number of the call's origin.
    std::optional<std::int64_t> origin;
};

/// Iterations in a row in which a rank gave a NaN or an infinity to a collective, and the first such collective.
struct NonFiniteSpell {
    std::int64_t first = 0;
    std::int64_t last = 0;
    std::uint32_t call = 0;
    std::int64_t position = 0;
};

/// Fingerprints of a replica, as an optimizer is about to step.
struct ReplicaState {
    std::int64_t step = 0;
    std::optional<std::int64_t> iteration;
    std::int64_t weights = 0;
    std::int64_t gradients = 0;
    /// A reduction has been issued since the last backward call began.
    bool isReduced = false;
    StackId backward;
    StackId update;
    /// Of the weights of each parameter. Only the last few states have them.
    std::vector<std::int64_t> each;
};

/// Parameters that should be the same on all ranks of a group.
struct Replica {
    GroupId group;
    /// Where DistributedDataParallel was built. None if the program reduces the gradients itself.
    StackId wrapper;
    std::vector<std::string> parameters;
    std::vector<ReplicaState> states;
};

/// DistributedDataParallel got some of the gradients of a forward pass, and still waits for the rest.
struct UnfinishedReduction {
    StackId wrapper;
    StackId forward;
    StackId backward;
    std::optional<std::int64_t> iteration;
    std::vector<std::string> parameters;
};

struct Process {
    enum class Ending : std::uint8_t {
        Finished,
        Failed,
        LostPeer, ///< A collective timed out or broke.
        Stopped,  ///< By a signal.
        Unknown,  ///< It was killed, or is still running.
    };

    std::string path;
    /// None for one that is in no process group, such as a launcher.
    std::optional<int> rank;
    Ending ending = Ending::Finished;
    /// It failed because DistributedDataParallel had not finished a reduction.
    bool isRefusedByWrapper = false;
    /// Where it failed, or was at last.
    StackId endedAt;
    std::int64_t iterations = 0;
    /// When it issued its last collective, and when its file was written, in seconds since 1970.
    double issued = 0;
    double written = 0;
    /// It receives from any rank, so sends cannot be paired.
    bool receivesFromAny = false;

    std::vector<CollectiveCall> calls;
    /// In order. A long run has its first and its last.
    std::vector<Collective> collectives;
    std::vector<NonFiniteSpell> nonFinite;
    std::vector<Replica> replicas;
    std::optional<UnfinishedReduction> unfinished;
    /// How many ranks did as this one, itself included, if it is replayed in their place. 0 if it is not replayed.
    std::size_t standsFor = 0;

    /// Kept or not.
    std::int64_t collectiveCount() const { return collectives.empty() ? 0 : collectives.back().position + 1; }
    const CollectiveCall& callOf(const Collective& collective) const { return calls[collective.call]; }
};

struct Job {
    int worldSize = 1;
    /// Its process group only pretends to have other ranks.
    bool isFake = false;
    std::shared_ptr<const Table<GroupId, ProcessGroup>> groups;
    /// By rank, and then those that have none.
    std::vector<std::shared_ptr<const Process>> processes;
    /// The one whose trace holds this.
    const Process* own = nullptr;
    /// The other processes that were replayed. Only the trace that was asked for has them.
    std::vector<TracePtr> peers;

    /// Null if its file was not given.
    const Process* processOf(int rank) const;
    std::vector<int> missingRanks() const;
};

/// "3", "0 and 1", "0-2, 5 and 7". The ranks are in order.
std::string rankList(const std::vector<int>& ranks);
/// "rank 3", "ranks 0 and 1".
std::string ranksText(const std::vector<int>& ranks);
/// "finished", "failed"...
std::string_view endingName(Process::Ending ending);

} // namespace retrograde
