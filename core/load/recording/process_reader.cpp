#include "core/load/recording/process_reader.h"

#include "core/engine/errors/error_texts.h"

#include <algorithm>

namespace retrograde::recording {
namespace {

constexpr std::size_t kMostRanks = 1 << 20;

std::optional<std::int64_t> numberOrNone(const Json& number) {
    return number ? std::optional(number.integer()) : std::nullopt;
}

std::vector<std::int64_t> numbersIn(const Json& list) {
    std::vector<std::int64_t> numbers;
    list.forEach([&](const Json& number) { numbers.push_back(number.integer()); });
    return numbers;
}

std::vector<std::string> textsIn(const Json& list) {
    std::vector<std::string> texts;
    list.forEach([&](const Json& text) { texts.emplace_back(text.text()); });
    return texts;
}

void readProcessEnding(const Json& ending, const Manifest& manifest, Process& process) {
    const std::string_view how = ending["how"].textOr("");
    process.endedAt = manifest.stackAt(ending["error"] ? ending["error"]["stack"] : ending["stack"]);
    if (how == "error") {
        const Json error = ending["error"];
        const FaultDetail detail = readError(Symbol(error["type"].text()), error["message"].text()).detail;
        process.isRefusedByWrapper = detail == FaultDetail::ReductionUnfinished;
        process.ending = detail == FaultDetail::PeerLost ? Process::Ending::LostPeer : Process::Ending::Failed;
    } else if (how == "signal" || how == "interrupt") {
        process.ending = Process::Ending::Stopped;
    } else if (how == "unfinished") {
        process.ending = Process::Ending::Unknown;
    } else if (ending["status"].integerOr(0) != 0) {
        process.ending = Process::Ending::Failed;
    }
}

void readCollectives(const Json& job, Process& process) {
    job["collectives"].forEach([&](const Json& row) {
        process.collectives.push_back({.call = static_cast<std::uint32_t>(row.at(0).index(process.calls.size())),
                                       .digest = static_cast<std::uint32_t>(row.at(1).integer()),
                                       .sequence = static_cast<std::int64_t>(row.at(2).index(INT64_MAX)),
                                       .position = static_cast<std::int64_t>(row.at(3).index(INT64_MAX)),
                                       .iteration = numberOrNone(row.at(4)),
                                       .origin = numberOrNone(row.at(5))});
    });
    process.collectives.shrink_to_fit();
    job["spells"].forEach([&](const Json& spell) {
        process.nonFinite.push_back({spell["first"].integer(), spell["last"].integer(),
                                     static_cast<std::uint32_t>(spell["call"].index(process.calls.size())),
                                     spell["position"].integer()});
    });
}

std::vector<ReplicaState> readStates(const Json& list, const Manifest& manifest) {
    std::vector<ReplicaState> states;
    list.forEach([&](const Json& row) {
        states.push_back({row.at(0).integer(), numberOrNone(row.at(1)), row.at(2).integer(), row.at(3).integer(),
                          row.at(4).flag(), manifest.stackAt(row.at(5)), manifest.stackAt(row.at(6)),
                          numbersIn(row.at(7))});
    });
    return states;
}

} // namespace

JobIdentity ProcessReader::identityOf(const Json& root) {
    const Json job = root["job"];
    return {std::string(job["id"].text()),
            std::string(job["host"].textOr("")),
            static_cast<int>(job["world_size"].index(kMostRanks)),
            job["fake"].flag(),
            job["started"].real(),
            textsIn(job["children"])};
}

GroupId ProcessReader::intern(const Json& group, int worldSize) {
    // Evenly spaced ranks are given as a range, or a job's files would grow with the square of its size.
    const bool isRange = static_cast<bool>(group["range"]);
    const std::string name(group["name"].text());
    const std::vector<std::int64_t> numbers = numbersIn(group[isRange ? "range" : "ranks"]);
    const auto [entry, isNew] = known_.try_emplace({name, numbers}, groups_.nextId());
    if (!isNew) {
        return entry->second;
    }
    const auto isRank = [&](std::int64_t number) { return number >= 0 && number < worldSize; };
    if (!std::ranges::all_of(numbers, isRank) || (isRange && (numbers.size() != 3 || numbers[2] == 0))) {
        throw Corrupt("a group has a rank that the job lacks");
    }
    ProcessGroup read{.name = name, .isPair = group["pair"].flag()};
    if (isRange) {
        for (std::int64_t rank = numbers[0]; rank <= numbers[1]; rank += numbers[2]) {
            read.ranks.push_back(static_cast<int>(rank));
        }
    } else {
        read.ranks.assign(numbers.begin(), numbers.end());
        std::ranges::sort(read.ranks);
    }
    return groups_.add(std::move(read));
}

Process ProcessReader::read(const Json& root, const Manifest& manifest) {
    const Json job = root["job"];
    const std::size_t worldSize = job["world_size"].index(kMostRanks);
    Process process{.iterations = root["iterations"]["run"].integerOr(0),
                    .issued = job["issued"] ? job["issued"].real() : 0,
                    .written = job["written"].real(),
                    .receivesFromAny = job["receives_from_any"].flag()};
    if (job["rank"]) {
        process.rank = static_cast<int>(job["rank"].index(worldSize));
    }
    readProcessEnding(root["ending"], manifest, process);
    std::vector<GroupId> groups;
    job["groups"].forEach([&](const Json& group) { groups.push_back(intern(group, static_cast<int>(worldSize))); });
    job["calls"].forEach([&](const Json& call) {
        const std::vector<std::int64_t> sizes = numbersIn(call["sizes"]);
        process.calls.push_back({Symbol(call["op"].text()), groups[call["group"].index(groups.size())],
                                 Symbol(call["terms"].textOr("")), Shape(sizes.begin(), sizes.end()),
                                 manifest.stackAt(call["stack"]), Symbol(call["node"].textOr("")),
                                 manifest.stackAt(call["origin"]), call["reduces"].flag()});
    });
    readCollectives(job, process);
    job["replicas"].forEach([&](const Json& replica) {
        process.replicas.push_back({groups[replica["group"].index(groups.size())], manifest.stackAt(replica["wrapper"]),
                                    textsIn(replica["parameters"]), readStates(replica["states"], manifest)});
    });
    if (const Json unfinished = job["unfinished"]) {
        process.unfinished = {manifest.stackAt(unfinished["wrapper"]), manifest.stackAt(unfinished["forward"]),
                              manifest.stackAt(unfinished["backward"]), numberOrNone(unfinished["iteration"]),
                              textsIn(unfinished["parameters"])};
    }
    return process;
}

} // namespace retrograde::recording
