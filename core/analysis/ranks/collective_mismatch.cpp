#include "core/analysis/ranks/faults.h"

#include <algorithm>
#include <map>
#include <set>

namespace retrograde::ranks {
namespace {

constexpr std::size_t kMostCamps = 4;
constexpr std::int64_t kLongestLookBack = 256;

/// Ranks that do the same at one sequence number.
struct Camp {
    const Lane* lane = nullptr;
    /// Null if they issue none.
    const Collective* collective = nullptr;
    std::vector<int> ranks;

    const CollectiveCall& call() const { return lane->process->callOf(*collective); }
};

/// Those that issue one come first, and of those the fewest.
std::vector<Camp> campsAt(const Trace& trace, const std::vector<Lane>& lanes, std::int64_t sequence) {
    std::vector<Camp> camps;
    std::map<std::tuple<std::string, std::string, std::optional<std::int64_t>, LineKey>, std::size_t> known;
    for (const Lane& lane : lanes) {
        const Collective* collective = lane.at(sequence);
        const CollectiveCall* call = collective != nullptr ? &lane.process->callOf(*collective) : nullptr;
        if (call == nullptr && lane.count() > sequence) {
            continue;
        }
        const auto [entry, isNew] = call != nullptr
                                        ? known.try_emplace({call->op.str(), call->terms.str(), collective->origin,
                                                             lineKey(trace, call->stack)},
                                                            camps.size())
                                        : known.try_emplace({"", std::string(endingName(lane.process->ending)),
                                                             std::nullopt, lineKey(trace, lane.process->endedAt)},
                                                            camps.size());
        if (isNew) {
            camps.push_back({&lane, collective, {}});
        }
        camps[entry->second].ranks.push_back(lane.rank());
    }
    std::ranges::stable_sort(camps, {},
                             [](const Camp& camp) { return std::pair(camp.collective == nullptr, camp.ranks.size()); });
    return camps;
}

/// A collective too many may pair up with others of its size for a while. The ranks' lines part where that begins.
std::int64_t startOfParting(const Trace& trace, const Parting& parting, const std::vector<Lane>& lanes) {
    std::int64_t sequence = parting.sequence;
    const bool looksBack = parting.kind != Parting::Kind::Order && !(*trace.job->groups)[parting.group].isPair;
    for (; looksBack && sequence > std::max<std::int64_t>(parting.sequence - kLongestLookBack, 0); --sequence) {
        const std::vector<Camp> before = campsAt(trace, lanes, sequence - 1);
        if (before.size() < 2 || !before.front().call().reduces) {
            break;
        }
    }
    return sequence;
}

/// A send or a receive comes with its other end.
Message describeCall(const Trace& trace, const Lane& lane, const CollectiveCall& call) {
    const ProcessGroup& group = (*trace.job->groups)[call.group];
    if (!group.isPair) {
        return describeCollective(call);
    }
    const int peer = group.ranks.front() == lane.rank() ? group.ranks.back() : group.ranks.front();
    return compose("{} {} rank {}", describeCollective(call), call.op == "send" ? "to" : "from", peer);
}

/// What a rank that is absent from one group waits for in another, if it does.
const CollectiveCall* awaitedElsewhere(const Trace& trace, const Process& process, GroupId group) {
    const CollectiveCall* last = process.collectives.empty() ? nullptr : &process.callOf(process.collectives.back());
    const bool waits = last != nullptr && last->group != group && process.ending != Process::Ending::Failed &&
                       process.endedAt && onSameLine(trace, last->stack, process.endedAt);
    return waits ? last : nullptr;
}

Message whatHappens(const Trace& trace, const Camp& camp, GroupId group) {
    const char* ending = verbEnding(camp.ranks);
    if (camp.collective == nullptr) {
        const Process& process = *camp.lane->process;
        if (process.ending == Process::Ending::Finished) {
            return compose("{} finish{} without it", ranksText(camp.ranks), camp.ranks.size() == 1 ? "es" : "");
        }
        if (const CollectiveCall* other = awaitedElsewhere(trace, process, group)) {
            return compose("{} wait{} in {}{} at {}", ranksText(camp.ranks), ending,
                           describeCall(trace, *camp.lane, *other),
                           (*trace.job->groups)[other->group].isPair ? "" : " of another group",
                           describePlace(trace, process.endedAt));
        }
        return compose("{} {} at {}", ranksText(camp.ranks), camp.ranks.size() == 1 ? "is" : "are",
                       describePlace(trace, process.endedAt));
    }
    if (camp.call().origin) {
        return compose("{} issue{} the {} for the derivative of {} at {}", ranksText(camp.ranks), ending,
                       describeCollective(camp.call()),
                       codeOr(trace, trace.sources().userFrame(camp.call().origin), "the collective"),
                       describePlace(trace, camp.call().origin));
    }
    return compose("{} issue{} {} at {}", ranksText(camp.ranks), ending, describeCall(trace, *camp.lane, camp.call()),
                   describePlace(trace, camp.call().stack));
}

void addCamp(const Camp& camp, bool isBlamed, JobStory& story) {
    const std::string who = ranksText(camp.ranks);
    const Role role = isBlamed ? Role::Cause : Role::Context;
    if (camp.collective == nullptr) {
        if (const StackId stack = camp.lane->process->endedAt) {
            story.addOn(camp.ranks, Role::Context,
                        compose("{} {} here instead", who, camp.ranks.size() == 1 ? "is" : "are"), stack);
        }
        return;
    }
    const CollectiveCall& call = camp.call();
    if (call.origin) {
        story.addOn(camp.ranks, role, compose("on {}, backward comes to the derivative of this", who), call.origin);
    }
    story.addOn(camp.ranks, call.origin ? Role::Context : role,
                compose("{} issue{} {} here{}", who, verbEnding(camp.ranks), describeCollective(call),
                        call.node.empty() ? Message() : ", from " + asCode(call.node.str())),
                call.stack);
}

/// Returns whether a rank failed or hung.
bool addOutcome(const Trace& trace, const std::vector<Lane>& lanes, JobStory& story) {
    constexpr double kLongWait = 1;
    std::map<std::pair<Process::Ending, StackId>, std::vector<int>> ends;
    double longest = 0;
    for (const Lane& lane : lanes) {
        const Process& process = *lane.process;
        const bool hasHung = process.ending != Process::Ending::Finished && process.ending != Process::Ending::Failed &&
                             secondsIdle(process) >= kLongWait;
        if (process.ending == Process::Ending::LostPeer || hasHung) {
            ends[{process.ending, process.endedAt}].push_back(lane.rank());
            longest = std::max(longest, secondsIdle(process));
        }
    }
    std::size_t told = 0;
    for (const auto& [end, ranks] : ends) {
        const bool isRaised = end.first == Process::Ending::LostPeer;
        if (isRaised && !story.finding.raisedAt) {
            story.finding.raisedAt = end.second;
        }
        const Message wait = isRaised ? "until a timeout or a lost peer" : "until the end";
        std::set<std::optional<int>> tellers;
        for (StoryStep& step : story.finding.story) {
            const bool isTheirs = !step.rank || std::ranges::count(ranks, *step.rank) > 0;
            if (isTheirs && onSameLine(trace, step.stack, end.second) && tellers.insert(step.rank).second) {
                step.label += compose(", and wait{} {}", step.rank ? "s" : verbEnding(ranks), wait);
            }
        }
        if (tellers.empty() && end.second && told++ < kMostCamps) {
            story.addOn(ranks, Role::Failed, compose("{} wait{} here {}", ranksText(ranks), verbEnding(ranks), wait),
                        end.second);
        }
    }
    if (longest >= kLongWait) {
        story.note("the job made no progress for {} s", static_cast<std::int64_t>(longest));
    }
    return !ends.empty();
}

std::optional<int> oddOneOut(const std::vector<Camp>& camps) {
    if (camps.size() != 2) {
        return std::nullopt;
    }
    const auto& [fewer, more] =
        std::minmax(camps[0].ranks, camps[1].ranks, [](const auto& a, const auto& b) { return a.size() < b.size(); });
    return fewer.size() == 1 && more.size() > 1 ? std::optional(fewer.front()) : std::nullopt;
}

} // namespace

Finding explainParting(const Trace& trace, const Parting& parting, const std::vector<Lane>& lanes) {
    JobStory story(trace);
    const std::int64_t sequence =
        parting.kind == Parting::Kind::Unkept ? parting.sequence : startOfParting(trace, parting, lanes);
    std::vector<Camp> camps = campsAt(trace, lanes, sequence);
    story.finding.rank = oddOneOut(camps);
    camps.resize(std::min(camps.size(), kMostCamps));
    const Camp& first = camps.front();
    const bool isOfPair = (*trace.job->groups)[parting.group].isPair;
    if (parting.kind == Parting::Kind::Unkept) {
        story.say("the ranks have issued different collectives before number {} of their group. The recordings no "
                  "longer list those, so I cannot tell where",
                  sequence);
        story.addOn(first.ranks, Role::Context, "they differ before this one", first.call().stack);
    } else {
        std::vector<Message> deeds;
        // With one on each side, the likelier to be out of turn is the one that backward issues.
        const auto derived = std::ranges::find_if(
            camps, [](const Camp& camp) { return camp.collective != nullptr && camp.call().origin; });
        for (const Camp& camp : camps) {
            deeds.push_back(whatHappens(trace, camp, parting.group));
            addCamp(camp, &camp == (derived != camps.end() && !story.finding.rank ? &*derived : &first), story);
        }
        story.say("the ranks part at {} {} {}: {}, while {}", isOfPair ? "message" : "collective", sequence,
                  isOfPair ? "from one to the other" : "of their group", deeds.front(),
                  listText(std::vector(deeds.begin() + 1, deeds.end())));
    }
    story.finding.iteration = first.collective->iteration;
    const bool hasFailed = addOutcome(trace, lanes, story);
    if (sequence < parting.sequence) {
        story.note("from there on each is paired with the wrong one of another rank, which shows only at number {}",
                   parting.sequence);
    }
    if (parting.kind == Parting::Kind::Order) {
        story.note("a group pairs collectives by their order alone, so gradients of different tensors are added up");
    }
    if (parting.kind == Parting::Kind::Absent && !story.finding.raisedAt &&
        camps.back().lane->process->ending != Process::Ending::Finished) {
        story.note("a rank that is only slow, as when it saves a checkpoint, looks the same");
    }
    const bool isError = story.finding.raisedAt || (hasFailed && parting.kind != Parting::Kind::Absent);
    const bool isInBackward =
        std::ranges::any_of(camps, [](const Camp& camp) { return camp.collective != nullptr && camp.call().origin; });
    return story.conclude(evidence::CollectiveMismatch{parting.kind == Parting::Kind::Order, isInBackward, isOfPair},
                          isError ? Severity::Error : Severity::Warning);
}

Finding explainLostPeer(const Trace& trace, const Process& process) {
    const Job& job = *trace.job;
    std::vector<int> silent;
    for (const auto& other : job.processes) {
        if (other->rank && (other->ending == Process::Ending::Unknown || other->ending == Process::Ending::Stopped)) {
            silent.push_back(*other->rank);
        }
    }
    Message reason = "I cannot tell why: every rank issued the same collectives";
    if (!silent.empty()) {
        reason = compose("{} had been killed or stopped", ranksText(silent));
    } else if (const std::vector<int> missing = job.missingRanks(); !missing.empty()) {
        reason = compose("I cannot tell why without the files of {}", ranksText(missing));
    }
    const std::vector own{process.rank.value_or(0)};
    JobStory story(trace);
    story.say("{} waited in vain for {} at {}, and {}", ranksText(own),
              process.collectives.empty() ? "its peers"
                                          : describeCollective(process.callOf(process.collectives.back())),
              describePlace(trace, process.endedAt), reason);
    story.addOn(own, Role::Failed, "it times out here, or a peer goes away", process.endedAt);
    story.finding.causedAt = story.finding.raisedAt = process.endedAt;
    story.finding.rank = silent.size() == 1 ? std::optional(silent.front()) : std::nullopt;
    return story.conclude(evidence::CollectiveMismatch{.isUnexplained = true}, Severity::Error);
}

} // namespace retrograde::ranks
