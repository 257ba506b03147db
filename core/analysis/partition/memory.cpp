#include "core/analysis/partition/memory.h"

#include "core/analysis/findings/wording.h"
#include "core/analysis/partition/schedule.h"

#include <algorithm>
#include <unordered_map>

namespace retrograde::partition {
namespace {

/// A storage is alive from `born` until just before `died`, on a clock that only has to rise.
struct Life {
    std::int64_t born;
    std::int64_t died;
    Holding holding;
};

/// `eventAt` gives the event of the eager run at each time, and never goes back.
MemoryCurve curveOf(const Trace& trace, const std::vector<Life>& lives, std::int64_t end,
                    const std::function<EventId(std::int64_t)>& eventAt) {
    std::vector<std::pair<std::int64_t, std::int64_t>> changes;
    changes.reserve(2 * lives.size());
    for (const Life& life : lives) {
        changes.emplace_back(life.born, life.holding.bytes);
        changes.emplace_back(life.died, -life.holding.bytes);
    }
    // Births rise while deaths fall, which sends a quicksort to its slow fallback.
    std::stable_sort(changes.begin(), changes.end());
    StepId step = changes.empty() ? StepId() : trace.stepOf(eventAt(std::min(changes.front().first, end)));
    MemoryCurve curve;
    std::int64_t alive = 0;
    std::int64_t peakTime = -1;
    for (auto change = changes.begin(); change != changes.end() && change->first <= end; ++change) {
        const std::int64_t before = alive;
        alive += change->second;
        for (const EventId event = eventAt(change->first);
             step.index + 1 < trace.steps.size() && trace.steps[step].event < event;) {
            ++step.index;
        }
        if (curve.samples.empty() || curve.samples.back().step != step) {
            // What the last step left is less than the most that it held.
            if (!curve.samples.empty() && curve.samples.back().bytes != before &&
                curve.samples.back().step.index + 1 < step.index) {
                curve.samples.push_back({StepId(curve.samples.back().step.index + 1), before});
            }
            curve.samples.push_back({step, before});
        }
        curve.samples.back().bytes = std::max(curve.samples.back().bytes, alive);
        if (alive > curve.peak.bytes) {
            curve.peak = {step, alive};
            peakTime = change->first;
        }
    }
    for (const Life& life : lives) {
        if (life.born <= peakTime && peakTime < life.died) {
            curve.atPeak.push_back(life.holding);
        }
    }
    std::stable_sort(curve.atPeak.begin(), curve.atPeak.end(),
                     [](const Holding& a, const Holding& b) { return a.bytes > b.bytes; });
    return curve;
}

/// Follows the storages that the two graphs make, one position of their schedule after another.
class Simulation {
public:
    explicit Simulation(const Partition& partition)
        : partition_(partition), graph_(*partition.graph), lifeOf_(graph_.nodes.size(), kNoLife) {
        follow(partition.forward);
        for (const JointId saved : partition.saved) {
            extend(saved, now_ + 1);
            if (lifeOf_[saved.index] != kNoLife) {
                lives[lifeOf_[saved.index]].holding.saved = true;
            }
        }
        for (const JointId root : graph_.roots) {
            extend(root, INT64_MAX);
        }
        follow(partition.backward);
        for (const JointId gradient : backwardResults(partition)) {
            extend(gradient, INT64_MAX);
        }
    }

    /// When each position happens in the eager run. Work that has moved takes the time of what follows it.
    std::vector<EventId> events() const {
        const CallRecord& call = graph_.trace->calls[graph_.call];
        std::vector<EventId> times(now_ + 1, call.end);
        const std::size_t split = partition_.forward.size();
        for (std::size_t i = now_; i-- > 0;) {
            const JointNode& node = graph_.nodes[i < split ? partition_.forward[i] : partition_.backward[i - split]];
            const bool staysPut = i < split || node.side == Side::Backward;
            times[i] = std::min({times[i + 1], staysPut ? node.event : EventId(), i < split ? call.start : EventId()});
        }
        return times;
    }

    std::vector<Life> lives;

private:
    static constexpr std::size_t kNoLife = SIZE_MAX;

    void extend(JointId node, std::int64_t until) {
        if (const std::size_t life = lifeOf_[node.index]; life != kNoLife) {
            lives[life].died = std::max(lives[life].died, until);
        }
    }

    void follow(const std::vector<JointId>& order) {
        for (const JointId id : order) {
            const JointNode& node = graph_.nodes[id];
            for (const JointId input : node.inputs) {
                extend(input, now_ + 1);
            }
            if (node.owner != id) {
                lifeOf_[id.index] = lifeOf_[node.inputs[0].index];
            } else if (node.kind != JointKind::Tuple) {
                lifeOf_[id.index] = lives.size();
                lives.push_back(
                    {now_,
                     now_ + 1,
                     {.bytes = node.storageBytes(), .stack = node.stack, .tensor = node.tensor, .node = id}});
            }
            ++now_;
        }
    }

    const Partition& partition_;
    const JointGraph& graph_;
    /// The storage that each node's latest value lies in.
    std::vector<std::size_t> lifeOf_;
    std::int64_t now_ = 0;
};

template <class LabelOf>
std::vector<MemoryShare> sharesOf(const MemoryCurve& curve, const LabelOf& labelOf) {
    std::vector<MemoryShare> shares;
    std::unordered_map<std::string, std::size_t> positions;
    for (const Holding& holding : curve.atPeak) {
        if (holding.saved) {
            const auto [entry, isNew] = positions.try_emplace(labelOf(holding.stack), shares.size());
            MemoryShare& share = isNew ? shares.emplace_back(MemoryShare{.label = entry->first, .stack = holding.stack})
                                       : shares[entry->second];
            share.bytes += holding.bytes;
            ++share.tensors;
        }
    }
    std::stable_sort(shares.begin(), shares.end(), [](const auto& a, const auto& b) { return a.bytes > b.bytes; });
    return shares;
}

} // namespace

MemoryCurve eagerMemory(const JointGraph& graph) {
    const Trace& trace = *graph.trace;
    std::vector<bool> isSaved(trace.storages.size());
    for (const StorageId id : graph.eagerSaved) {
        isSaved[id.index] = true;
    }
    std::vector<Life> lives;
    lives.reserve(graph.eagerStorages.size());
    for (const StorageId id : graph.eagerStorages) {
        const StorageRecord& storage = trace.storages[id];
        lives.push_back({storage.born.index,
                         storage.died.index,
                         {.bytes = storage.bytes,
                          .saved = isSaved[id.index],
                          .stack = trace.tensors[storage.firstTensor].stack,
                          .tensor = storage.firstTensor}});
    }
    MemoryCurve curve =
        curveOf(trace, lives, trace.calls[graph.call].end.index, [](std::int64_t time) { return EventId(time); });
    for (Holding& holding : curve.atPeak) {
        holding.name = tensorLabel(trace, holding.tensor);
    }
    return curve;
}

MemoryCurve partitionedMemory(const Partition& partition) {
    const Simulation simulation(partition);
    const std::vector<EventId> events = simulation.events();
    MemoryCurve curve = curveOf(*partition.graph->trace, simulation.lives, std::ssize(events) - 1,
                                [&](std::int64_t time) { return events[time]; });
    for (Holding& holding : curve.atPeak) {
        holding.name = partition.graph->nodes[holding.node].name;
    }
    return curve;
}

std::vector<MemoryShare> savedByModule(const Trace& trace, const MemoryCurve& curve) {
    return sharesOf(curve, [&](StackId stack) {
        const Symbol module = trace.sources().moduleOf(stack);
        return module.empty() ? std::string("outside modules") : module.str();
    });
}

std::vector<MemoryShare> savedByLine(const Trace& trace, const MemoryCurve& curve) {
    return sharesOf(curve, [&](StackId stack) { return locationText(trace, stack); });
}

} // namespace retrograde::partition
