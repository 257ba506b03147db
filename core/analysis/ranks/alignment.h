#pragma once

// Lines up the collectives of a job's ranks, by group and sequence number.

#include "core/trace/job.h"

namespace retrograde::ranks {

/// What one rank issued in one group, in order.
struct Lane {
    const Process* process = nullptr;
    std::vector<const Collective*> collectives;

    int rank() const { return process->rank.value_or(0); }
    /// How many it issued, kept or not.
    std::int64_t count() const { return collectives.empty() ? 0 : collectives.back()->sequence + 1; }
    /// Null if it issued none with that number, or that one was not kept.
    const Collective* at(std::int64_t sequence) const;
};

/// For each group, a lane for each of its ranks whose file was given.
Table<GroupId, std::vector<Lane>> lanesOf(const Job& job);

/// Where the ranks of a group part.
struct Parting {
    enum class Kind : std::uint8_t {
        Different, ///< They issue different collectives.
        Order,     ///< They issue the derivatives of different ones.
        Unkept,    ///< They differ somewhere before this one, among those that were not kept.
        Absent,    ///< Some issue it, and wait for the rest, who do not.
    };

    Kind kind = Kind::Different;
    GroupId group;
    std::int64_t sequence = 0;
};

/// The first. That a rank has issued fewer counts only if the others were seen to wait for it.
std::optional<Parting> firstParting(const Job& job, const Table<GroupId, std::vector<Lane>>& lanes);

/// How long a rank is known to have gone without a collective, in seconds.
double secondsIdle(const Process& process);

} // namespace retrograde::ranks
