#include "core/analysis/ranks/alignment.h"

#include <algorithm>
#include <map>

namespace retrograde::ranks {
namespace {

/// In a job that is stopped, one rank may well be a collective ahead of another for this long.
constexpr double kPatienceSeconds = 1;

std::optional<Parting::Kind> differenceOf(const ProcessGroup& group, const Lane& a, const Collective& ours,
                                          const Lane& b, const Collective& theirs) {
    const CollectiveCall& one = a.process->callOf(ours);
    const CollectiveCall& other = b.process->callOf(theirs);
    if (ours.digest != theirs.digest) {
        return Parting::Kind::Unkept;
    }
    if ((one.op != other.op && !group.isPair) || one.terms != other.terms) {
        return Parting::Kind::Different;
    }
    if (!group.isPair && ours.origin && theirs.origin && ours.origin != theirs.origin) {
        return Parting::Kind::Order;
    }
    return std::nullopt;
}

std::optional<Parting> firstDifference(GroupId id, const ProcessGroup& group, const std::vector<Lane>& lanes) {
    std::optional<Parting> first;
    const Lane& longest = *std::ranges::max_element(lanes, {}, &Lane::count);
    for (const Lane& lane : lanes) {
        auto theirs = longest.collectives.begin();
        for (const Collective* ours : lane.collectives) {
            theirs = std::find_if(theirs, longest.collectives.end(),
                                  [&](const Collective* each) { return each->sequence >= ours->sequence; });
            if (theirs == longest.collectives.end() || (first && ours->sequence >= first->sequence)) {
                break;
            }
            if (const auto kind = (*theirs)->sequence == ours->sequence
                                      ? differenceOf(group, lane, *ours, longest, **theirs)
                                      : std::nullopt) {
                first = {*kind, id, ours->sequence};
            }
        }
    }
    return first;
}

bool isSeenToWait(const Process& waiting, const Process& absent) {
    using enum Process::Ending;
    if (absent.ending == Finished || absent.ending == LostPeer) {
        return true;
    }
    return std::min(waiting.written, absent.written) - waiting.issued >= kPatienceSeconds;
}

std::optional<Parting> firstAbsence(GroupId id, const std::vector<Lane>& lanes) {
    const auto [shortest, longest] = std::ranges::minmax_element(lanes, {}, &Lane::count);
    if (shortest->count() == longest->count() || longest->at(shortest->count()) == nullptr ||
        !isSeenToWait(*longest->process, *shortest->process)) {
        return std::nullopt;
    }
    return Parting{Parting::Kind::Absent, id, shortest->count()};
}

} // namespace

const Collective* Lane::at(std::int64_t sequence) const {
    const auto found = std::ranges::lower_bound(collectives, sequence, {}, &Collective::sequence);
    return found != collectives.end() && (*found)->sequence == sequence ? *found : nullptr;
}

Table<GroupId, std::vector<Lane>> lanesOf(const Job& job) {
    Table<GroupId, std::vector<Lane>> lanes;
    for (const ProcessGroup& group : *job.groups) {
        std::vector<Lane>& added = lanes[lanes.add({})];
        for (const int rank : group.ranks) {
            if (const Process* process = job.processOf(rank)) {
                added.push_back({process, {}});
            }
        }
    }
    for (const auto& process : job.processes) {
        for (const Collective& collective : process->collectives) {
            std::vector<Lane>& group = lanes[process->callOf(collective).group];
            const auto lane = std::ranges::lower_bound(group, process->rank.value_or(0), {}, &Lane::rank);
            if (lane != group.end() && lane->process == process.get() && collective.sequence >= lane->count()) {
                lane->collectives.push_back(&collective);
            }
        }
    }
    return lanes;
}

std::optional<Parting> firstParting(const Job& job, const Table<GroupId, std::vector<Lane>>& lanes) {
    const bool canPair = std::ranges::none_of(job.processes, [](const auto& each) { return each->receivesFromAny; });
    std::map<std::pair<bool, std::int64_t>, Parting> byTime;
    for (const ProcessGroup& group : *job.groups) {
        const GroupId id = job.groups->idOf(group);
        if (lanes[id].size() < 2 || (group.isPair && !canPair)) {
            continue;
        }
        std::optional<Parting> parting = firstDifference(id, group, lanes[id]);
        parting = parting ? parting : firstAbsence(id, lanes[id]);
        for (const Lane& lane : lanes[id]) {
            if (const Collective* collective = parting ? lane.at(parting->sequence) : nullptr) {
                byTime.try_emplace({parting->kind == Parting::Kind::Absent, collective->position}, *parting);
            }
        }
    }
    return byTime.empty() ? std::nullopt : std::optional(byTime.begin()->second);
}

double secondsIdle(const Process& process) {
    return std::max(process.written - process.issued, 0.0);
}

} // namespace retrograde::ranks
