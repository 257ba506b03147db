#include "core/trace/derived_ledger.h"

#include "core/trace/array_summary.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

namespace retrograde {
namespace {

float shareOf(std::int64_t count, const Array& array) {
    return static_cast<float>(static_cast<double>(count) / static_cast<double>(array.numel()));
}

class Deriver {
public:
    explicit Deriver(const Trace& trace) : trace_(trace) {}

    Ledger derive() {
        ledger_.isDerived = true;
        for (const IterationRecord& iteration : trace_.iterations) {
            walk(iteration);
            closeRow(iteration);
        }
        return std::move(ledger_);
    }

private:
    struct OpenAct {
        Act act;
        std::set<LeafId> leaves;
        std::optional<double> value;
    };

    struct LeafState {
        TensorId tensor;
        /// In the open row: its weights before the update, and whether that has come.
        EventId since;
        bool isUpdated = false;
        std::size_t lastAct = 0;
    };

    /// Visits the calls, runs, actions and ops of an iteration in the order of the run.
    void walk(const IterationRecord& iteration) {
        const auto timeOf = [](const auto& table, std::size_t position, auto member) {
            return position < table.size() ? table.data()[position].*member : EventId();
        };
        while (true) {
            const EventId call = timeOf(trace_.calls, call_, &CallRecord::start);
            const EventId run = timeOf(trace_.runs, run_, &RunRecord::start);
            const EventId action = timeOf(trace_.actions, action_, &ActionRecord::event);
            const EventId op = timeOf(trace_.ops, op_, &OpRecord::start);
            now_ = std::min({call, run, action, op});
            if (now_ > iteration.last) {
                return;
            }
            if (now_ == call) {
                onCall(trace_.calls[CallId(call_++)]);
            } else if (now_ == run) {
                onRun(trace_.runs[RunId(run_++)]);
            } else if (now_ == action) {
                onAction(ActionId(action_++));
            } else {
                onOp(OpId(op_++));
            }
        }
    }

    void onCall(const CallRecord& call) {
        if (call.outer || !call.end) {
            return;
        }
        stepLine_ = {};
        if (call.isGrad) {
            return;
        }
        backward_ = acts_.size();
        OpenAct& act = acts_.emplace_back(OpenAct{{ActKind::Accumulated, call.stack}});
        for (const TensorId root : call.roots) {
            if (const Array value = root ? trace_.valueAt(root, call.start) : Array();
                value.hasValues() && value.numel() == 1) {
                act.value = act.value.value_or(0) + value.at(0);
            }
        }
        if (!savedBytes_) {
            savedBytes_ = savedBytesOf(call);
            std::erase_if(graphs_, [&](NodeId node) { return trace_.nodes[node].died <= call.start; });
            liveGraphs_ = std::ssize(graphs_);
        }
        // A loop's variable keeps the last root alive until it is assigned again, which is before the next call.
        if (!call.rootEdges.empty() && call.rootEdges.front().node && graphs_.size() < kMaxGraphs) {
            graphs_.push_back(call.rootEdges.front().node);
        }
    }

    /// A Parameter is a detached alias of the tensor that it was made from, so the leaf is among the first few.
    bool holdsLeaf(StorageId storage) const {
        const std::span<const TensorId> aliases = trace_.aliasesOf(storage);
        return std::ranges::any_of(aliases.first(std::min<std::size_t>(3, aliases.size())), [&](TensorId alias) {
            return trace_.tensors[alias].requiresGrad && !trace_.tensors[alias].gradFn;
        });
    }

    std::int64_t savedBytesOf(const CallRecord& call) const {
        std::unordered_set<StorageId> seen;
        std::int64_t bytes = 0;
        for (const PlannedNode& planned : call.plan) {
            for (const SlotId id : trace_.slotsOf(planned.node)) {
                const SlotRecord& slot = trace_.slots[id];
                if (slot.keeping == Keeping::Checkpointed || !slot.storage || !seen.insert(slot.storage).second) {
                    continue;
                }
                const StorageRecord& storage = trace_.storages[slot.storage];
                const TensorRecord& owner = trace_.tensors[storage.firstTensor];
                bytes += holdsLeaf(slot.storage) || owner.origin == Origin::Number ? 0 : storage.bytes;
            }
        }
        return bytes;
    }

    void onRun(const RunRecord& run) {
        const TensorId tensor = trace_.nodes[run.node].tensor;
        if (!run.accumulated || !run.end || !tensor || !backward_) {
            return;
        }
        // A reentrant checkpoint makes leaves of its inputs.
        const CallRecord& call = trace_.calls[run.call];
        if (!call.end ||
            (call.outer && trace_.tensors[tensor].origin == Origin::Detach && !trace_.tensors[tensor].isParameter)) {
            return;
        }
        const LeafId leaf = leafOf(tensor);
        acts_[*backward_].leaves.insert(leaf);
        states_[leaf].lastAct = std::max(states_[leaf].lastAct, *backward_);
        setGradient(leaf, run.accumulated, run.end);
    }

    void setGradient(LeafId leaf, TensorId gradient, EventId event) {
        if (const StorageId storage = trace_.placementAt(gradient, event).storage) {
            gradients_[storage] = leaf;
        }
        watchWeights(leaf);
        const Array values = trace_.valueAt(gradient, event);
        Measure& measure = measures_[leaf];
        if (const std::optional<ArraySummary> summary = summarize(values); summary && !states_[leaf].isUpdated) {
            measure.gradNorm = Measure::narrowed(summary->norm);
            measure.zeros = shareOf(summary->zeros, values);
            measure.nonFinite = static_cast<std::uint32_t>(summary->nonFinite);
        }
        withGradient_.insert(leaf);
    }

    void watchWeights(LeafId leaf) {
        LeafState& state = states_[leaf];
        state.since = std::min(state.since, now_);
        if (const StorageId storage = trace_.placementAt(state.tensor, now_).storage) {
            weights_[storage] = leaf;
        }
        measures_.try_emplace(leaf);
    }

    void onAction(ActionId id) {
        const ActionRecord& action = trace_.actions[id];
        const std::span<const TensorId> tensors = trace_.tensorsOf(id);
        if (action.opcode == Opcode::OptimizerStep) {
            onStep(action, tensors);
            return;
        }
        if (tensors.empty() || isInStep(action.stack)) {
            return;
        }
        const auto known = leaves_.find(tensors.front());
        const LeafId leaf = known == leaves_.end() ? LeafId() : known->second;
        const bool hasValue = tensors.size() > 1 && tensors[1];
        if (action.opcode == Opcode::GetGrad && hasValue && !leaf) {
            add({ActKind::Read, action.stack}, {});
        } else if (action.opcode == Opcode::SetGrad && hasValue) {
            const LeafId given = leafOf(tensors.front());
            const Array values = trace_.valueAt(tensors[1], action.event);
            add({isZero(values) ? ActKind::Cleared : ActKind::Assigned, action.stack}, given);
            if (!isZero(values)) {
                setGradient(given, tensors[1], action.event);
            }
        } else if (action.opcode == Opcode::SetGrad && leaf) {
            add({ActKind::Cleared, action.stack}, leaf);
            withGradient_.erase(leaf);
        } else if (action.opcode == Opcode::SetData && leaf) {
            written(leaf, action.stack);
        } else if (action.opcode == Opcode::ReadValue) {
            if (const LeafId owner = ownerIn(gradients_, tensors.front())) {
                add({ActKind::Read, action.stack}, owner);
            }
        }
    }

    static bool isZero(const Array& values) {
        const std::optional<ArraySummary> summary = summarize(values);
        return summary && summary->zeros == values.numel();
    }

    void onStep(const ActionRecord& action, std::span<const TensorId> held) {
        stepLine_ = trace_.sources().userFrame(action.stack);
        std::vector<LeafId> holds;
        for (const TensorId tensor : held) {
            holds.push_back(leafOf(tensor));
        }
        std::ranges::sort(holds);
        const auto [entry, isNew] = optimizers_.try_emplace(holds, ledger_.optimizers.nextId());
        if (isNew) {
            ledger_.optimizers.add({.name = action.name, .holds = holds});
        }
        OpenAct step{{.kind = ActKind::Updated,
                      .stack = action.stack,
                      .optimizer = entry->second,
                      .isNested = static_cast<bool>(action.run)}};
        for (const LeafId leaf : holds) {
            watchWeights(leaf);
            if (withGradient_.contains(leaf)) {
                step.leaves.insert(leaf);
                states_[leaf].isUpdated = true;
                states_[leaf].lastAct = acts_.size();
            }
        }
        acts_.push_back(std::move(step));
    }

    bool isInStep(StackId stack) const { return stepLine_ && trace_.sources().userFrame(stack) == stepLine_; }

    LeafId ownerIn(const std::unordered_map<StorageId, LeafId>& owners, TensorId tensor) const {
        const auto found = tensor ? owners.find(trace_.placementAt(tensor, now_).storage) : owners.end();
        return found == owners.end() ? LeafId() : found->second;
    }

    void onOp(OpId id) {
        const OpRecord& op = trace_.ops[id];
        if (op.phase != Phase::Program || gradients_.empty() || isInStep(op.stack)) {
            return;
        }
        const std::span<const Argument> arguments = trace_.argumentsOf(id);
        for (std::size_t position = 0; position < arguments.size(); ++position) {
            arguments[position].forEachTensor([&](TensorId tensor) {
                const bool isTarget = op.inPlace && position == 0;
                if (const LeafId leaf = ownerIn(gradients_, tensor)) {
                    add({isTarget ? kindOfWrite(op, tensor) : ActKind::Read, op.stack}, leaf);
                } else if (const LeafId owner = isTarget ? ownerIn(weights_, tensor) : LeafId()) {
                    written(owner, op.stack);
                }
            });
        }
    }

    ActKind kindOfWrite(const OpRecord& op, TensorId gradient) const {
        const bool clears = op.name.str().ends_with("zero_") || (op.end && isZero(trace_.valueAt(gradient, op.end)));
        return clears ? ActKind::Cleared : ActKind::Changed;
    }

    void written(LeafId leaf, StackId stack) {
        watchWeights(leaf);
        states_[leaf].isUpdated = Measure::has(measures_[leaf].gradNorm);
        add({ActKind::Written, stack}, leaf);
    }

    /// A loop over parameters gives one act for each of its lines.
    void add(const Act& act, LeafId leaf) {
        const std::size_t floor = std::max(leaf ? states_[leaf].lastAct : 0, backward_.value_or(0));
        const std::size_t first = std::max(floor, acts_.size() - std::min<std::size_t>(acts_.size(), 16));
        std::size_t position = first;
        while (position < acts_.size() && acts_[position].act != act) {
            ++position;
        }
        if (position == acts_.size()) {
            acts_.push_back({act});
        }
        if (leaf) {
            acts_[position].leaves.insert(leaf);
            states_[leaf].lastAct = position;
        }
    }

    /// A leaf that one line makes again and again keeps one entry.
    LeafId leafOf(TensorId tensor) {
        if (const auto known = leaves_.find(tensor); known != leaves_.end()) {
            return known->second;
        }
        const TensorRecord& record = trace_.tensors[tensor];
        LeafId& last = byOrigin_[{record.stack, std::string(record.name.str())}];
        const bool renews = last && !states_[last].since && !record.isParameter && record.born > firstCall();
        if (renews) {
            leaves_.erase(states_[last].tensor);
            states_[last].tensor = tensor;
            withGradient_.erase(last);
            acts_.insert(acts_.begin(), OpenAct{{ActKind::Renewed, record.stack}, {last}});
            backward_ = backward_ ? std::optional(*backward_ + 1) : std::nullopt;
            return leaves_[tensor] = last;
        }
        const Layout& layout = trace_.layouts[trace_.placementAt(tensor, now_).layout];
        LedgerLeaf leaf{.name = std::string(record.name.str()),
                        .sizes = layout.sizes,
                        .dtype = layout.dtype,
                        .isParameter = record.isParameter,
                        .madeAt = record.stack};
        if (const std::size_t dot = leaf.name.rfind('.'); dot != std::string::npos) {
            leaf.module = leaf.name.substr(0, dot);
        }
        states_.add({tensor});
        return leaves_[tensor] = last = ledger_.leaves.add(std::move(leaf));
    }

    EventId firstCall() const { return trace_.calls.empty() ? EventId() : trace_.calls.front().start; }

    LeafSetId intern(std::vector<LeafId> leaves) {
        const auto [entry, isNew] = sets_.try_emplace(leaves, ledger_.sets.nextId());
        if (isNew) {
            ledger_.sets.add(std::move(leaves));
        }
        return entry->second;
    }

    void measureWeights(LeafId leaf, Measure& measure, EventId end) {
        LeafState& state = states_[leaf];
        const Array before = trace_.valueAt(state.tensor, state.since);
        const Array after = trace_.valueAt(state.tensor, end);
        if (const std::optional<ArraySummary> summary = summarize(before)) {
            measure.weightNorm = Measure::narrowed(summary->norm);
        }
        if (before.hasValues() && before.buffer == after.buffer) {
            measure.change = measure.moved = 0;
        } else if (const std::optional<ArraySummary> change = summarize(after, &before)) {
            measure.change = Measure::narrowed(change->norm);
            measure.moved = shareOf(after.numel() - change->zeros, after);
        }
        state = {state.tensor};
    }

    void closeRow(const IterationRecord& iteration) {
        LedgerRow row{.number = iteration.number, .isInLoop = trace_.iterations.size() > 1};
        row.followsGap = iteration.number != (ledger_.rows.empty() ? 0 : ledger_.rows.back().number + 1);
        row.savedBytes = std::exchange(savedBytes_, {});
        row.liveGraphs = std::exchange(liveGraphs_, {});
        std::vector<Act> pattern;
        for (OpenAct& open : std::exchange(acts_, {})) {
            open.act.leaves = intern({open.leaves.begin(), open.leaves.end()});
            pattern.push_back(open.act);
            row.values.push_back(open.value);
            for (const LeafId leaf : open.leaves) {
                states_[leaf].lastAct = 0;
            }
        }
        const auto [entry, isNew] = patterns_.try_emplace(pattern, ledger_.patterns.nextId());
        if (isNew) {
            ledger_.patterns.add(std::move(pattern));
        }
        row.pattern = entry->second;
        std::vector<LeafId> measured;
        for (auto& [leaf, measure] : std::exchange(measures_, {})) {
            measureWeights(leaf, measure, iteration.last);
            measured.push_back(leaf);
            row.measures.push_back(measure);
        }
        row.measured = intern(std::move(measured));
        backward_ = {};
        ledger_.rows.push_back(std::move(row));
    }

    /// Bounds the work in a long run that leaks every graph.
    static constexpr std::size_t kMaxGraphs = 4096;

    const Trace& trace_;
    Ledger ledger_;
    std::size_t call_ = 0;
    std::size_t run_ = 0;
    std::size_t action_ = 0;
    std::size_t op_ = 0;
    EventId now_;

    Table<LeafId, LeafState> states_;
    std::unordered_map<TensorId, LeafId> leaves_;
    std::map<std::pair<StackId, std::string>, LeafId> byOrigin_;
    std::unordered_map<StorageId, LeafId> gradients_;
    std::unordered_map<StorageId, LeafId> weights_;
    std::unordered_set<LeafId> withGradient_;
    std::vector<NodeId> graphs_;
    std::map<std::vector<LeafId>, OptimizerId> optimizers_;
    std::map<std::vector<LeafId>, LeafSetId> sets_;
    std::map<std::vector<Act>, PatternId> patterns_;
    /// The user's line whose optimizer is stepping.
    StackId stepLine_;

    // The open row.
    std::vector<OpenAct> acts_;
    std::optional<std::size_t> backward_;
    std::map<LeafId, Measure> measures_;
    std::optional<std::int64_t> savedBytes_;
    std::optional<std::int64_t> liveGraphs_;
};

} // namespace

Ledger deriveLedger(const Trace& trace) {
    return Deriver(trace).derive();
}

} // namespace retrograde
