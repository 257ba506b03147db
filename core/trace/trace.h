#pragma once

#include "core/trace/records.h"

#include <optional>
#include <span>

namespace retrograde {

enum class InputKind : std::uint8_t { ModelFile, Recording, Exported };

/// How the engine's run of a recording compares with what PyTorch did.
struct ReplayCheck {
    bool agrees = true;
    std::string firstDifference;
    StackId firstDifferenceAt;
    std::vector<std::string> opaqueOps;
    /// The relative errors of the gradients, in the best backward call and in the worst.
    std::optional<double> gradientError;
    std::optional<double> worstGradientError;
    /// Some call's error is large, and rounding does not explain it.
    bool hasFarGradients = false;
};

/// In gap_kind.h.
enum class GapKind : std::uint8_t;

/// A part of the run that was not examined.
struct Gap {
    GapKind kind{};
    /// Where it is first met. None if it is at no one place.
    StackId stack;
    std::string detail;
};

struct Ledger;
/// In region_mismatch.h.
struct RegionMismatches;
/// In job.h.
struct Job;

/// Rows grouped by a key, each group in the order of the run.
template <class Key, class Row>
class GroupIndex {
public:
    /// `keyOf(row)` may be none, which leaves the row out.
    template <class KeyOf>
    void build(std::size_t keyCount, std::size_t rowCount, KeyOf keyOf) {
        starts_.assign(rowCount == 0 ? 2 : keyCount + 2, 0);
        for (std::size_t row = 0; row < rowCount; ++row) {
            if (const Key key = keyOf(Row(row))) {
                ++starts_[key.index + 2];
            }
        }
        for (std::size_t i = 1; i < starts_.size(); ++i) {
            starts_[i] += starts_[i - 1];
        }
        rows_.resize(starts_.back());
        for (std::size_t row = 0; row < rowCount; ++row) {
            if (const Key key = keyOf(Row(row))) {
                rows_[starts_[key.index + 1]++] = Row(row);
            }
        }
    }

    std::span<const Row> operator[](Key key) const {
        if (!key || key.index + 2 >= starts_.size()) {
            return {};
        }
        return std::span(rows_).subspan(starts_[key.index], starts_[key.index + 1] - starts_[key.index]);
    }

private:
    std::vector<std::uint32_t> starts_;
    std::vector<Row> rows_;
};

using UnpackId = Id<struct UnpackTag>;
using MoveId = Id<struct MoveTag>;

/// Everything that a run did. The engine fills it in; once finished it is shared as const, across
/// threads and without locks. Every table is in the order of the run.
class Trace {
public:
    InputKind inputKind = InputKind::ModelFile;
    /// The file that was opened.
    std::string path;
    /// Facts such as {"PyTorch", "2.13.0"}, for reports.
    std::vector<std::pair<std::string, std::string>> versions;
    /// What the user should know about the run, as whole sentences.
    std::vector<std::string> remarks;
    /// Empty if all of the run was examined.
    std::vector<Gap> gaps;
    /// The replay of an edited program needed a callback that was never recorded, so what follows it is unknown.
    bool incomplete = false;
    std::optional<ReplayCheck> replay;
    /// The run as instructions. Never null in a finished trace.
    std::shared_ptr<const Program> program;
    /// A few numbers for every iteration of the run. Null if it has none.
    std::shared_ptr<const Ledger> ledger;
    /// The compiled regions that compute something else than their source ops. Null if none was checked.
    std::shared_ptr<const RegionMismatches> mismatches;
    /// The rank that this run is of, and all the ranks whose files were given. Neither is set for a lone process.
    std::optional<int> rank;
    std::shared_ptr<const Job> job;

    Table<IterationId, IterationRecord> iterations;
    Table<StepId, Step> steps;
    Table<TensorId, TensorRecord> tensors;
    Table<LayoutId, Layout> layouts;
    Table<MoveId, MoveRecord> moves;
    Table<StorageId, StorageRecord> storages;
    Table<WriteId, WriteRecord> writes;
    Table<OpId, OpRecord> ops;
    Table<NodeId, NodeRecord> nodes;
    Table<SlotId, SlotRecord> slots;
    Table<UnpackId, UnpackRecord> unpacks;
    Table<CallId, CallRecord> calls;
    Table<RunId, RunRecord> runs;
    Table<ActionId, ActionRecord> actions;
    Table<FunctionId, FunctionRecord> functions;
    Table<FailureId, Failure> failures;
    std::vector<NamedTensor> variables;
    std::uint32_t counterCount = 0;
    EventId lastEvent{0};

    // What the rows' ranges index.
    std::vector<Argument> argumentPool;
    std::vector<TensorId> tensorPool;
    std::vector<EdgeRecord> edgePool;

    const Sources& sources() const { return program->sources; }
    /// Does nothing if there is one of the same kind and detail.
    void addGap(Gap gap);
    /// The memory that the tables and the program fill, without what their rows point to.
    std::size_t tableBytes() const;

    std::span<const Argument> argumentsOf(OpId op) const { return slice(argumentPool, ops[op].arguments); }
    std::span<const TensorId> outputsOf(OpId op) const { return slice(tensorPool, ops[op].outputs); }
    std::span<const EdgeRecord> edgesOf(NodeId node) const { return slice(edgePool, nodes[node].edges); }
    std::span<const TensorId> incomingOf(RunId run) const { return slice(tensorPool, runs[run].incoming); }
    std::span<const TensorId> outgoingOf(RunId run) const { return slice(tensorPool, runs[run].outgoing); }
    std::span<const TensorId> tensorsOf(ActionId action) const { return slice(tensorPool, actions[action].tensors); }
    /// As the tensor was made.
    const Layout& layoutOf(TensorId tensor) const { return layouts[tensors[tensor].layout]; }

    // The queries below need buildIndexes(), which the engine calls as it finishes.
    void buildIndexes();

    /// For CopySlices, the slots of the node that it wraps.
    std::span<const SlotId> slotsOf(NodeId node) const;
    std::span<const RunId> runsOf(NodeId node) const { return runsByNode_[node]; }
    std::span<const UnpackId> unpacksOf(SlotId slot) const { return unpacksBySlot_[slot]; }
    std::span<const WriteId> writesTo(StorageId storage) const { return writesByStorage_[storage]; }
    /// The writes that bumped a counter.
    std::span<const WriteId> bumpsOf(CounterId counter) const { return bumpsByCounter_[counter]; }
    /// The tensors that were made on a storage.
    std::span<const TensorId> aliasesOf(StorageId storage) const { return tensorsByStorage_[storage]; }
    /// The slots that saved a tensor on a storage.
    std::span<const SlotId> slotsOn(StorageId storage) const { return slotsByStorage_[storage]; }

    /// The first step at which an event has happened, or the last step. None if there are no steps.
    StepId stepOf(EventId event) const;
    Placement placementAt(TensorId tensor, EventId event) const;
    std::int64_t versionAt(TensorId tensor, EventId event) const;
    /// The tensor just after an event, or as it was made if that is later. Without values if they were not kept.
    Array valueAt(TensorId tensor, EventId event) const;
    /// A node's entry in a call's plan, or null.
    const PlannedNode* planned(CallId call, NodeId node) const;
    /// The failure that ended the run, if one did.
    FailureId fatalFailure() const;

private:
    template <class T>
    static std::span<const T> slice(const std::vector<T>& pool, Range range) {
        return std::span(pool).subspan(range.first, range.count);
    }

    GroupIndex<NodeId, SlotId> slotsByNode_;
    GroupIndex<NodeId, RunId> runsByNode_;
    GroupIndex<SlotId, UnpackId> unpacksBySlot_;
    GroupIndex<StorageId, WriteId> writesByStorage_;
    GroupIndex<CounterId, WriteId> bumpsByCounter_;
    GroupIndex<StorageId, TensorId> tensorsByStorage_;
    GroupIndex<StorageId, SlotId> slotsByStorage_;
    GroupIndex<TensorId, MoveId> movesByTensor_;
};

using TracePtr = std::shared_ptr<const Trace>;

} // namespace retrograde
