#include "core/trace/job.h"

#include <algorithm>

namespace retrograde {

const Process* Job::processOf(int rank) const {
    const auto found =
        std::ranges::partition_point(processes, [&](const auto& each) { return each->rank && *each->rank < rank; });
    return found != processes.end() && (*found)->rank == rank ? found->get() : nullptr;
}

std::vector<int> Job::missingRanks() const {
    std::vector<int> missing;
    const bool hasRanks = !isFake && !processes.empty() && processes.front()->rank;
    for (int rank = 0; hasRanks && rank < worldSize; ++rank) {
        if (processOf(rank) == nullptr) {
            missing.push_back(rank);
        }
    }
    return missing;
}

std::string rankList(const std::vector<int>& ranks) {
    constexpr std::size_t kMostPieces = 8;
    std::vector<std::string> pieces;
    for (std::size_t first = 0; first < ranks.size();) {
        if (pieces.size() == kMostPieces) {
            pieces.push_back(std::to_string(ranks.size() - first) + " more");
            break;
        }
        std::size_t last = first;
        while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) {
            ++last;
        }
        const bool isRange = last > first + 1;
        pieces.push_back(std::to_string(ranks[first]) + (isRange ? "-" + std::to_string(ranks[last]) : ""));
        first = (isRange ? last : first) + 1;
    }
    std::string text;
    for (std::size_t i = 0; i < pieces.size(); ++i) {
        if (i > 0) {
            text += i + 1 == pieces.size() ? " and " : ", ";
        }
        text += pieces[i];
    }
    return text;
}

std::string ranksText(const std::vector<int>& ranks) {
    return (ranks.size() == 1 ? "rank " : "ranks ") + rankList(ranks);
}

std::string_view endingName(Process::Ending ending) {
    switch (ending) {
    case Process::Ending::Finished:
        return "finished";
    case Process::Ending::Failed:
        return "failed";
    case Process::Ending::LostPeer:
        return "lost a peer";
    case Process::Ending::Stopped:
        return "stopped";
    case Process::Ending::Unknown:
        break;
    }
    return "unfinished";
}

} // namespace retrograde
