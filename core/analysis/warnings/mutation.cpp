#include "core/analysis/warnings/mutation.h"
#include "core/analysis/findings/queries.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>
#include <unordered_set>

namespace retrograde {
namespace {

/// How many writes are looked at for one value, so that a buffer written at every step stays linear.
constexpr std::size_t kMostWrites = 64;

/// Nothing if either has no values.
std::optional<bool> sameValues(const Array& a, const Array& b) {
    if (!a.hasValues() || !b.hasValues()) {
        return std::nullopt;
    }
    if (a.buffer == b.buffer && a.layout() == b.layout()) {
        return true;
    }
    const auto [left, right] = pairedDoubles(a, b);
    return std::equal(left.begin(), left.end(), right.begin(), right.end(),
                      [](double x, double y) { return x == y || (std::isnan(x) && std::isnan(y)); });
}

/// FSDP frees a parameter after forward, and gathers it into the same memory for backward.
bool isGatheredAgain(const Trace& trace, const WriteRecord& write) {
    const Sources& sources = trace.sources();
    for (const StackId stack : sources.unwind(write.stack)) {
        const SourceFile& file = sources.file(sources.frame(stack).file);
        if (file.isUser() || file.path().find("/torch/distributed/fsdp/") != std::string::npos) {
            return !file.isUser();
        }
    }
    return false;
}

class MutationFinder {
public:
    explicit MutationFinder(const Trace& trace) : trace_(trace) {}

    std::vector<Mutation> find() {
        std::set<std::pair<SlotId, RunId>> refused;
        for (const Failure& failure : trace_.failures) {
            refused.emplace(failure.slot, failure.run);
        }
        for (const ActionRecord& action : trace_.actions) {
            if (action.opcode == Opcode::SetData) {
                swaps_[trace_.tensorsOf(trace_.actions.idOf(action)).front()].push_back(trace_.actions.idOf(action));
            }
        }
        for (const UnpackRecord& unpack : trace_.unpacks) {
            if (unpack.used && unpack.result && unpack.run && !refused.contains({unpack.slot, unpack.run}) &&
                isRead(unpack)) {
                const SlotRecord& slot = trace_.slots[unpack.slot];
                examine({slot.tensor, unpack.result, slot.saved, unpack.event, unpack.slot, unpack.run});
            }
        }
        for (const OpRecord& op : trace_.ops) {
            if (op.run && op.phase == Phase::Program) {
                examineInputsOf(trace_.ops.idOf(op));
            }
        }
        std::stable_sort(found_.begin(), found_.end(), [](const auto& a, const auto& b) { return a.run < b.run; });
        return std::move(found_);
    }

private:
    /// A custom backward unpacks all its tensors, and an opaque node is taken to use all of its own.
    bool isRead(const UnpackRecord& unpack) {
        const SlotRecord& slot = trace_.slots[unpack.slot];
        const NodeRecord& node = trace_.nodes[slot.node];
        if (slot.keeping != Keeping::Checked) {
            return false;
        }
        if (node.function) {
            return touchedBy(unpack.run).contains(slot.storage);
        }
        bool read = true;
        if (node.op && !slot.isOutput) {
            forEachInput(trace_, node.op, [&](std::size_t position, TensorId input) {
                read = read && (input != slot.tensor || position == 0 || readsValuesOf(trace_, node.op, position));
            });
        }
        return read;
    }

    /// The storages whose values the ops between two events read or made.
    std::unordered_set<StorageId> touchedBetween(EventId start, EventId end) const {
        std::unordered_set<StorageId> storages;
        for (OpId op(firstOpFrom(trace_, start)); op < trace_.ops.nextId() && trace_.ops[op].start < end; ++op.index) {
            forEachInput(trace_, op, [&](std::size_t position, TensorId input) {
                if (readsValuesOf(trace_, op, position)) {
                    storages.insert(trace_.tensors[input].storage);
                }
            });
            for (const TensorId output : trace_.outputsOf(op)) {
                if (output) {
                    storages.insert(trace_.tensors[output].storage);
                }
            }
        }
        return storages;
    }

    const std::unordered_set<StorageId>& touchedBy(RunId id) {
        if (id != touchingRun_) {
            touchingRun_ = id;
            touchedInRun_ = touchedBetween(trace_.runs[id].start,
                                           trace_.runs[id].end ? trace_.runs[id].end : trace_.runs[id].start);
            for (const TensorId gradient : trace_.outgoingOf(id)) {
                if (gradient) {
                    touchedInRun_.insert(trace_.tensors[gradient].storage);
                }
            }
        }
        return touchedInRun_;
    }

    bool forwardTouched(FunctionId id, StorageId storage) {
        const FunctionRecord& function = trace_.functions[id];
        if (id != touchingFunction_) {
            touchingFunction_ = id;
            touchedInForward_ = touchedBetween(function.start, function.end);
        }
        return touchedInForward_.contains(storage) ||
               std::any_of(function.inputs.begin(), function.inputs.end(),
                           [&](TensorId input) { return input && trace_.tensors[input].storage == storage; });
    }

    /// A custom backward or a recomputation may read a tensor of forward with no check at all.
    void examineInputsOf(OpId id) {
        const OpRecord& op = trace_.ops[id];
        const NodeRecord& node = trace_.nodes[trace_.runs[op.run].node];
        if (!node.function && !op.recomputed) {
            return;
        }
        const EventId since = op.recomputed ? node.born : trace_.functions[node.function].end;
        forEachInput(trace_, id, [&](std::size_t position, TensorId given) {
            const bool isFreshData = trace_.tensors[given].origin == Origin::Data && trace_.tensors[given].born > since;
            const TensorId input = isFreshData ? trace_.tensors[given].source : given;
            const TensorRecord& record = trace_.tensors[input];
            // The target of a write is state that backward keeps up, such as a sum of gradients.
            if (record.born > since || (op.inPlace && position == 0) || !readsValuesOf(trace_, id, position) ||
                writesBetween(trace_, trace_.writesTo(record.storage), since, op.start).empty()) {
                return;
            }
            const bool isSlot = std::any_of(trace_.slotsOf(trace_.runs[op.run].node).begin(),
                                            trace_.slotsOf(trace_.runs[op.run].node).end(),
                                            [&](SlotId slot) { return trace_.slots[slot].tensor == input; });
            if (op.recomputed || (!isSlot && forwardTouched(node.function, record.storage))) {
                examine({input, input, since, op.start, {}, op.run, id});
            }
        });
    }

    /// Whether a write is part of the same code that reads the value, which then means to see it.
    bool isOwnWrite(const Mutation& mutation, const WriteRecord& write) const {
        if (!write.op) {
            return false;
        }
        const OpRecord& op = trace_.ops[write.op];
        if (mutation.slot) {
            return op.node == trace_.slots[mutation.slot].node || op.run == mutation.run;
        }
        return op.recomputed || (op.run && trace_.nodes[trace_.runs[op.run].node].name ==
                                               trace_.nodes[trace_.runs[mutation.run].node].name);
    }

    void examine(Mutation mutation) {
        const Placement kept = trace_.placementAt(mutation.kept, mutation.keptAt);
        const auto writes = writesBetween(trace_, trace_.writesTo(kept.storage), mutation.keptAt, mutation.readAt);
        const bool moved = trace_.placementAt(mutation.read, mutation.readAt).storage != kept.storage;
        if (writes.empty() && !moved) {
            return;
        }
        const Array original = trace_.valueAt(mutation.kept, mutation.keptAt);
        const std::optional<bool> same = sameValues(original, trace_.valueAt(mutation.read, mutation.readAt));
        if (same.value_or(false)) {
            return;
        }
        for (const WriteId id : writes.first(std::min(writes.size(), kMostWrites))) {
            const WriteRecord& write = trace_.writes[id];
            if (write.kind != WriteKind::MarkDirty && write.kind != WriteKind::Metadata &&
                !isOwnWrite(mutation, write) && (same.has_value() || !isGatheredAgain(trace_, write)) &&
                mayOverlap(trace_.layouts[kept.layout], trace_.layoutOf(write.through)) &&
                !sameValues(original, {original.layout(), write.values}).value_or(false)) {
                mutation.write = id;
                break;
            }
        }
        if (moved && !mutation.write) {
            const std::vector<ActionId>& swaps = swaps_[mutation.read];
            const auto next = std::partition_point(swaps.begin(), swaps.end(), [&](ActionId swap) {
                return trace_.actions[swap].event < mutation.keptAt;
            });
            mutation.swap = next != swaps.end() ? *next : ActionId();
        }
        if (mutation.write || mutation.swap) {
            found_.push_back(mutation);
        }
    }

    const Trace& trace_;
    std::vector<Mutation> found_;
    std::unordered_map<TensorId, std::vector<ActionId>> swaps_;
    // Runs and Functions are asked about in order, so one of each is remembered.
    RunId touchingRun_;
    std::unordered_set<StorageId> touchedInRun_;
    FunctionId touchingFunction_;
    std::unordered_set<StorageId> touchedInForward_;
};

} // namespace

std::vector<Mutation> findMutations(const Trace& trace) {
    return MutationFinder(trace).find();
}

} // namespace retrograde
