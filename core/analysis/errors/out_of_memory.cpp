#include "core/analysis/errors/tellers.h"
#include "core/analysis/findings/queries.h"

#include <algorithm>
#include <map>

namespace retrograde::stories {
namespace {

constexpr std::size_t kMostLinesShown = 3;

/// The live tensors that one line made.
struct Share {
    std::int64_t bytes = 0;
    std::int64_t savedBytes = 0;
    std::size_t tensors = 0;
    TensorId largest;
};

bool isSavedAt(const Trace& trace, StorageId storage, EventId event) {
    return std::ranges::any_of(trace.slotsOn(storage), [&](SlotId id) {
        const SlotRecord& slot = trace.slots[id];
        return slot.keeping == Keeping::Checked && std::min(slot.released, trace.nodes[slot.node].died) > event;
    });
}

/// Largest first.
std::vector<Share> sharesAt(const Trace& trace, EventId event) {
    std::map<LineKey, Share> byLine;
    for (const StorageRecord& storage : trace.storages) {
        if (storage.born > event || storage.died <= event || !storage.firstTensor ||
            !trace.tensors[storage.firstTensor].stack) {
            continue;
        }
        Share& share = byLine[lineKey(trace, trace.tensors[storage.firstTensor].stack)];
        share.bytes += storage.bytes;
        share.savedBytes += isSavedAt(trace, trace.storages.idOf(storage), event) ? storage.bytes : 0;
        ++share.tensors;
        if (!share.largest || storage.bytes > trace.storages[trace.tensors[share.largest].storage].bytes) {
            share.largest = storage.firstTensor;
        }
    }
    std::vector<Share> shares;
    shares.reserve(byLine.size());
    for (const auto& [line, share] : byLine) {
        shares.push_back(share);
    }
    std::ranges::stable_sort(shares, std::greater(), &Share::bytes);
    return shares;
}

Message labelOf(const Trace& trace, const Share& share) {
    return compose("{} in {}, the largest {}", bytesText(share.bytes), counted(share.tensors, "live tensor"),
                   typeText(trace.layoutOf(share.largest)));
}

} // namespace

Evidence outOfMemory(const Trace& trace, const Failure& failure, Story& story) {
    const std::vector<Share> shares = sharesAt(trace, failure.event);
    addFailure(failure, story, "the allocation fails here");
    story.note("`{}`: {}", failure.exception.str(), messageOf(failure));
    if (shares.empty()) {
        story.say("memory runs out at {}, where no recorded tensor is alive", describePlace(trace, failure.stack));
        return evidence::OutOfMemory{};
    }
    std::int64_t total = 0;
    for (const Share& share : shares) {
        total += share.bytes;
    }
    const Share& top = shares.front();
    story.say("memory runs out with {} in live tensors, of which those made at {} hold {}", bytesText(total),
              describePlace(trace, trace.tensors[top.largest].stack), bytesText(top.bytes));
    story.addBirth(Role::Cause, labelOf(trace, top), top.largest);
    for (std::size_t i = 1; i < std::min(shares.size(), kMostLinesShown); ++i) {
        story.addBirth(Role::Context, labelOf(trace, shares[i]), shares[i].largest);
    }
    if (top.savedBytes > 0) {
        story.note("{} of that line's tensors are saved for backward", bytesText(top.savedBytes));
    }
    story.note("only tensors that recorded ops made or used are counted, and not the allocation that failed");
    story.finding.tensor = top.largest;
    return evidence::OutOfMemory{.isMostlySaved = 2 * top.savedBytes > top.bytes};
}

} // namespace retrograde::stories
