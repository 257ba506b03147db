// Turns the ops of a trace into values that never change.
//
// Each storage has a node that stands for its present contents. A write makes a new one: the op's own
// result if it covers the storage, else that result scattered into the old contents. A tensor that is read
// after such a write becomes a strided view of the new contents. A storage with no node holds an input.

#include "core/analysis/partition/functionalize.h"

#include "core/analysis/findings/regions.h"
#include "core/analysis/findings/wording.h"
#include "core/analysis/partition/op_class.h"
#include "core/ops/ops.h"
#include "core/tensor/huge_pages.h"

#include <absl/container/flat_hash_map.h>
#include <boost/container_hash/hash.hpp>

#include <algorithm>
#include <utility>

namespace retrograde::partition {
namespace {

const Symbol kDetach("detach");
const Symbol kBernoulli("bernoulli_.float");
const Symbol kToCopy("_to_copy");
const Symbol kAsStrided("as_strided");
const Symbol kAsStridedScatter("as_strided_scatter");

/// Something other than an op that the graph must take note of when the run reaches it.
struct Milestone {
    enum Kind : std::uint8_t { HiddenWrite, CallStart, Gradient, OpaqueRun, CallEnd };
    EventId event;
    Kind kind;
    std::uint32_t subject;
};

struct StorageState {
    JointId contents;
    /// Counts writes, so that older bindings go stale.
    std::uint32_t generation = 0;
    bool holdsLeaf = false;
    bool isActivation = false;
    bool isEagerSaved = false;
};

struct Binding {
    JointId node;
    Placement placement;
    std::uint32_t generation = 0;
};

class Functionalizer {
public:
    explicit Functionalizer(JointGraph& graph)
        : graph_(graph), trace_(*graph.trace), call_(trace_.calls[graph.call]), storages_(trace_.storages.size()),
          bindings_(trace_.tensors.size()) {}

    void run() {
        markLeaves();
        findStart();
        const std::vector<Milestone> milestones = milestonesFrom(start_);
        auto op = std::partition_point(trace_.ops.begin(), trace_.ops.end(),
                                       [&](const OpRecord& record) { return record.start < start_; });
        reserveNodes(std::partition_point(op, trace_.ops.end(),
                                          [&](const OpRecord& record) { return record.start < call_.end; }) -
                     op);
        for (const Milestone& milestone : milestones) {
            while (op != trace_.ops.end() && op->start < milestone.event) {
                // Autograd clones the target of `mul_` inside that op, before it writes.
                const OpRecord& outer = *op++;
                for (; op != trace_.ops.end() && op->start < outer.end; ++op) {
                    addOp(trace_.ops.idOf(*op));
                }
                addOp(trace_.ops.idOf(outer));
            }
            now_ = milestone.event;
            reach(milestone);
        }
    }

private:
    StorageState& stateOf(StorageId storage) { return storages_[storage.index]; }
    bool isInCall(EventId event) const { return event > call_.start; }

    /// Most ops make one node. Room that is never touched costs nothing, and growing would copy every node.
    void reserveNodes(std::size_t ops) {
        graph_.nodes.reserve(ops + ops / 4);
        preferHugePages(graph_.nodes.data(), graph_.nodes.capacity() * sizeof(JointNode));
        byHash_.reserve(ops);
    }

    void markLeaves() {
        const auto mark = [&](TensorId tensor) {
            if (trace_.tensors[tensor].born < call_.start) {
                stateOf(trace_.placementAt(tensor, call_.start).storage).holdsLeaf = true;
            }
        };
        for (const NodeRecord& node : trace_.nodes) {
            if (node.kind == NodeKind::AccumulateGrad) {
                mark(node.tensor);
            }
        }
    }

    void findStart() {
        firstNode_ = call_.start;
        for (const PlannedNode& planned : call_.plan) {
            if (const NodeRecord& node = trace_.nodes[planned.node]; node.kind != NodeKind::AccumulateGrad) {
                firstNode_ = std::min(firstNode_, node.born);
            }
        }
        for (const CallRecord& call : trace_.calls) {
            start_ = !call.outer && call.end < firstNode_ ? call.end : start_;
        }
    }

    std::vector<Milestone> milestonesFrom(EventId start) const {
        std::vector<Milestone> milestones{{call_.start, Milestone::CallStart, 0}, {call_.end, Milestone::CallEnd, 0}};
        for (const WriteRecord& write : trace_.writes) {
            const bool isHidden = write.kind == WriteKind::Unchecked || write.kind == WriteKind::External;
            if (isHidden && write.event > start && write.event < call_.end) {
                milestones.push_back({write.event, Milestone::HiddenWrite, write.storage.index});
            }
        }
        for (const RunRecord& run : trace_.runs) {
            const NodeRecord& node = trace_.nodes[run.node];
            const std::uint32_t index = trace_.runs.idOf(run).index;
            if (run.start < start || !(run.end < call_.end)) {
                continue;
            }
            // A leaf made during the call belongs to a nested one, which passes its gradient on.
            if (node.kind == NodeKind::AccumulateGrad && isInCall(run.start) &&
                !isInCall(trace_.tensors[node.tensor].born)) {
                milestones.push_back({run.start, Milestone::Gradient, index});
            } else if (node.kind == NodeKind::Opaque) {
                milestones.push_back({run.end, Milestone::OpaqueRun, index});
            }
        }
        std::sort(milestones.begin(), milestones.end(), [](const auto& a, const auto& b) { return a.event < b.event; });
        return milestones;
    }

    void reach(const Milestone& milestone) {
        switch (milestone.kind) {
        case Milestone::HiddenWrite:
            setContents(StorageId(milestone.subject), {});
            break;
        case Milestone::CallStart:
            startCall();
            break;
        case Milestone::Gradient:
            addGradient(trace_.nodes[trace_.runs[RunId(milestone.subject)].node].tensor,
                        trace_.incomingOf(RunId(milestone.subject))[0]);
            break;
        case Milestone::OpaqueRun:
            addOpaqueRun(RunId(milestone.subject));
            break;
        case Milestone::CallEnd:
            for (std::size_t i = 0; i < call_.results.size(); ++i) {
                addGradient(call_.inputs[i], call_.results[i]);
            }
            break;
        }
    }

    void startCall() {
        for (std::size_t i = 0; i < call_.roots.size(); ++i) {
            if (const TensorId seed = call_.seeds[i]) {
                graph_.roots.push_back(valueOf(call_.roots[i]));
                const JointId node = add({.kind = JointKind::Seed,
                                          .layout = layoutNow(seed),
                                          .stack = call_.stack,
                                          .tensor = seed,
                                          .event = now_});
                graph_.seeds.push_back(seeds_.try_emplace(seed, node).first->second);
            }
        }
        graph_.isCompiled = std::ranges::any_of(
            call_.plan, [&](const PlannedNode& planned) { return regionOf(trace_, planned.node) != nullptr; });
        for (const PlannedNode& planned : call_.plan) {
            for (const SlotId slot : planned.run ? trace_.slotsOf(planned.node) : std::span<const SlotId>()) {
                if (trace_.slots[slot].keeping != Keeping::Checkpointed) {
                    noteEagerSave(trace_.slots[slot].storage);
                    markSaved(slot);
                }
            }
        }
    }

    void markSaved(SlotId slot) {
        const TensorId tensor = trace_.slots[slot].tensor;
        if (graph_.isCompiled && tensor && trace_.tensors[tensor].origin != Origin::Number) {
            const RegionSlot* saved = regionSlotOf(trace_, slot);
            JointNode& node = graph_.nodes[valueOf(tensor)];
            node.wasSaved = true;
            node.wasDonated = saved != nullptr && saved->isDonated;
        }
    }

    void noteEagerSave(StorageId storage) {
        StorageState& state = stateOf(storage);
        if (state.isActivation && !isInCall(trace_.storages[storage].born) &&
            !std::exchange(state.isEagerSaved, true)) {
            graph_.eagerSaved.push_back(storage);
            graph_.eagerActivationBytes += trace_.storages[storage].bytes;
        }
    }

    void addGradient(TensorId leaf, TensorId gradient) {
        if (gradient) {
            graph_.gradients.push_back({tensorLabel(trace_, leaf) + ".grad", valueOf(gradient), leaf, gradient, now_});
        }
    }

    /// The derivative of an op that the engine lacks is one step, from all that it was given to its results.
    void addOpaqueRun(RunId run) {
        const NodeRecord& record = trace_.nodes[trace_.runs[run].node];
        JointNode node{.traits = classOf(nullptr), .overload = record.name, .stack = record.stack, .event = now_};
        const auto read = [&](TensorId tensor) {
            if (tensor && trace_.tensors[tensor].origin != Origin::Number) {
                node.arguments.emplace_back(valueOf(tensor));
            }
        };
        for (const TensorId gradient : trace_.incomingOf(run)) {
            read(gradient);
        }
        for (const SlotId slot : trace_.slotsOf(trace_.runs[run].node)) {
            read(trace_.slots[slot].tensor);
        }
        addResults(std::move(node), trace_.outgoingOf(run), false);
    }

    const Layout& layoutNow(TensorId tensor) const { return trace_.layouts[trace_.placementAt(tensor, now_).layout]; }

    void setContents(StorageId storage, JointId contents) {
        StorageState& state = stateOf(storage);
        state.contents = contents;
        ++state.generation;
        if (contents && !std::exchange(state.isActivation, true)) {
            graph_.eagerStorages.push_back(storage);
        }
    }

    JointId contentsOf(StorageId storage) {
        StorageState& state = stateOf(storage);
        if (!state.contents) {
            const TensorId first = trace_.storages[storage].firstTensor;
            state.contents = add({.kind = JointKind::Input,
                                  .layout = trace_.layoutOf(first),
                                  .stack = trace_.tensors[first].stack,
                                  .tensor = first,
                                  .event = now_});
            dependsOnLeaf_.back() = state.holdsLeaf;
        }
        return state.contents;
    }

    void bind(TensorId tensor, JointId node) {
        const Placement placement = trace_.placementAt(tensor, now_);
        bindings_[tensor.index] = {node, placement, stateOf(placement.storage).generation};
    }

    JointId valueOf(TensorId tensor) {
        const Placement placement = trace_.placementAt(tensor, now_);
        // `detach`, `.data` and unpacking make no node: they show their source's elements.
        for (TensorId alias = tensor; alias; alias = trace_.tensors[alias].source) {
            if (const auto seed = seeds_.find(alias); seed != seeds_.end() && layoutNow(alias) == layoutNow(tensor)) {
                return seed->second;
            }
            const Binding& binding = bindings_[alias.index];
            if (binding.node && binding.placement.storage == placement.storage &&
                binding.placement.layout == placement.layout &&
                binding.generation == stateOf(placement.storage).generation) {
                return (bindings_[tensor.index] = binding).node;
            }
            if (trace_.tensors[alias].origin == Origin::View && binding.node) {
                break;
            }
        }
        const Layout& layout = trace_.layouts[placement.layout];
        JointId node = contentsOf(placement.storage);
        if (graph_.nodes[node].layout != layout) {
            node = addShared({.traits = classOf(builtinOps().find(kAsStrided.str())),
                              .overload = kAsStrided,
                              .arguments = {node, layout.sizes, layout.strides, layout.offset},
                              .layout = layout,
                              .owner = graph_.nodes[node].owner,
                              .stack = trace_.tensors[tensor].stack,
                              .tensor = tensor,
                              .event = now_});
        }
        bind(tensor, node);
        return node;
    }

    JointId add(JointNode node) {
        bool dependsOnLeaf = node.kind == JointKind::Seed;
        for (const JointArgument& argument : node.arguments) {
            argument.forEachTensor(
                [&](JointId input) { dependsOnLeaf = dependsOnLeaf || dependsOnLeaf_[input.index]; });
        }
        dependsOnLeaf_.push_back(dependsOnLeaf);
        node.owner = node.owner ? node.owner : graph_.nodes.nextId();
        node.bytes = node.kind == JointKind::Tuple ? node.bytes : node.layout.bytes();
        node.madeInBackward = isInCall(now_);
        return graph_.nodes.add(std::move(node));
    }

    /// Gives the earlier node that computes the same thing, if there is one.
    JointId addShared(JointNode node) {
        if (node.traits.isRandom || node.traits.isOpaque || node.checkpointed) {
            return add(std::move(node));
        }
        std::size_t hash = std::hash<Symbol>()(node.overload) + node.element;
        for (const JointArgument& argument : node.arguments) {
            argument.forEachTensor([&](JointId input) { boost::hash_combine(hash, input.index); });
            if (argument.isNumber()) {
                boost::hash_combine(hash, argument.real());
            } else if (argument.is<JointArgument::Integers>()) {
                boost::hash_range(hash, argument.integers().begin(), argument.integers().end());
            }
        }
        // Where different nodes share a hash, the later one is filed under the next hash of a fixed sequence.
        for (;; boost::hash_combine(hash, 1)) {
            const auto [entry, isNew] = byHash_.try_emplace(hash, graph_.nodes.nextId());
            if (isNew) {
                return add(std::move(node));
            }
            const JointNode& other = graph_.nodes[entry->second];
            if (other.overload == node.overload && other.element == node.element && other.arguments == node.arguments &&
                other.layout == node.layout) {
                return entry->second;
            }
        }
    }

    void addOp(OpId id) {
        const OpRecord& op = trace_.ops[id];
        const std::span<const TensorId> outputs = trace_.outputsOf(id);
        const bool isOpaqueDerivative =
            op.opaque && op.run && trace_.nodes[trace_.runs[op.run].node].kind == NodeKind::Opaque;
        if (outputs.empty() || op.name == kDetach || isOpaqueDerivative) {
            return;
        }
        const OpDef* definition = op.opaque ? nullptr : builtinOps().find(op.name.str());
        const bool recomputes = op.recomputed || (op.phase == Phase::Program && op.gradMode && !call_.createGraph);
        JointNode node{.traits = classOf(definition),
                       .checkpointed = recomputes && isInCall(op.start),
                       .overload = op.name,
                       .stack = op.run && op.phase == Phase::Derivative ? trace_.nodes[trace_.runs[op.run].node].stack
                                                                        : op.stack,
                       .source = id,
                       .event = op.end};
        now_ = op.start;
        bool isConstant = !isInCall(op.start) && !regionOpOf(trace_, id);
        node.arguments.reserve(op.arguments.count);
        for (const Argument& argument : trace_.argumentsOf(id)) {
            node.arguments.push_back(argument.map<JointId>([&](TensorId tensor) {
                if (node.checkpointed) {
                    noteEagerSave(trace_.placementAt(tensor, now_).storage);
                }
                const JointId value = valueOf(tensor);
                isConstant = isConstant && !dependsOnLeaf_[value.index];
                return value;
            }));
        }
        now_ = op.end;
        if (definition != nullptr && definition->view) {
            node.overload = definition->inPlace ? definition->outOfPlace : op.name;
            node.owner = graph_.nodes[node.arguments[0].tensor()].owner;
            addResults(std::move(node), outputs, true);
        } else if (!isConstant && op.name == kBernoulli && isFloating(layoutNow(outputs[0]).dtype)) {
            addMask(std::move(node), outputs[0]);
        } else if (!isConstant) {
            addResults(std::move(node), outputs, false);
        } else if (op.inPlace) {
            setContents(trace_.placementAt(outputs[0], now_).storage, {});
        }
    }

    /// Eager dropout draws its mask as floats, but torch.compile keeps a byte for each element.
    void addMask(JointNode draw, TensorId tensor) {
        JointNode cast = draw;
        draw.tensor = tensor;
        draw.layout = layoutNow(tensor).denseLike();
        draw.layout.dtype = DType::Bool;
        cast.overload = kToCopy;
        cast.traits = classOf(builtinOps().find(kToCopy.str()));
        cast.arguments = {add(std::move(draw)), layoutNow(tensor).dtype};
        addResults(std::move(cast), {&tensor, 1}, false);
    }

    void addResults(JointNode node, std::span<const TensorId> outputs, bool areViews) {
        const auto place = [&](JointNode result, TensorId tensor) {
            result.tensor = tensor;
            result.layout = layoutNow(tensor);
            if (areViews) {
                bind(tensor, addShared(std::move(result)));
            } else {
                write(tensor, std::move(result));
            }
        };
        if (outputs.size() == 1 && outputs[0]) {
            place(std::move(node), outputs[0]);
            return;
        }
        JointNode element{.kind = JointKind::Element,
                          .checkpointed = node.checkpointed,
                          .owner = node.owner,
                          .stack = node.stack,
                          .source = node.source,
                          .event = node.event};
        node.kind = JointKind::Tuple;
        for (const TensorId output : outputs) {
            node.bytes += output ? layoutNow(output).bytes() : 0;
        }
        element.arguments = {addShared(std::move(node))};
        element.traits.isCheap = true;
        for (; element.element < outputs.size(); ++element.element) {
            if (outputs[element.element]) {
                place(element, outputs[element.element]);
            }
        }
    }

    /// `result` is the new value of a tensor, which an op has made or written.
    void write(TensorId tensor, JointNode result) {
        const StorageId storage = trace_.placementAt(tensor, now_).storage;
        // What is updated between two steps, such as a moving average of the weights, stays an input.
        if (stateOf(storage).holdsLeaf || (trace_.storages[storage].born < start_ && now_ < firstNode_)) {
            setContents(storage, {});
            return;
        }
        const Layout layout = result.layout;
        const bool isFresh = trace_.storages[storage].firstTensor == tensor && !stateOf(storage).contents;
        if (isFresh || (layout.offset == 0 && layout.isDense() && layout.bytes() == trace_.storages[storage].bytes)) {
            setContents(storage, addShared(std::move(result)));
            return;
        }
        const JointId old = contentsOf(storage);
        JointNode scatter{.checkpointed = result.checkpointed,
                          .overload = kAsStridedScatter,
                          .layout = graph_.nodes[old].layout,
                          .stack = result.stack,
                          .source = result.source,
                          .tensor = trace_.storages[storage].firstTensor,
                          .event = now_};
        result.layout = layout.denseLike();
        scatter.arguments = {old, addShared(std::move(result)), layout.sizes, layout.strides, layout.offset};
        setContents(storage, addShared(std::move(scatter)));
    }

    JointGraph& graph_;
    const Trace& trace_;
    const CallRecord& call_;
    /// When the call's oldest node was made.
    EventId firstNode_;
    /// The end of the last backward call before that. Whatever is older is an input.
    EventId start_{0};
    EventId now_;
    std::vector<StorageState> storages_;
    std::vector<Binding> bindings_;
    /// One for each node.
    std::vector<bool> dependsOnLeaf_;
    absl::flat_hash_map<TensorId, JointId> seeds_;
    absl::flat_hash_map<std::size_t, JointId> byHash_;
};

} // namespace

void functionalize(JointGraph& graph) {
    Functionalizer(graph).run();
}

} // namespace retrograde::partition
