#include "core/analysis/findings/value_flow.h"

#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/source_text.h"
#include "core/analysis/findings/wording.h"
#include "core/ops/ops.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>
#include <utility>

namespace retrograde {

/// Sweeps over the run once, keeping the latest vertex of each tensor.
class ValueFlow::Builder {
public:
    explicit Builder(ValueFlow& flow)
        : flow_(flow), trace_(flow.trace_), latest_(trace_.tensors.size()), lastWrite_(trace_.storages.size()) {}

    void build() {
        for (const ActionRecord& action : trace_.actions) {
            const auto tensors = trace_.tensorsOf(trace_.actions.idOf(action));
            if (action.opcode == Opcode::SetRequiresGrad && !tensors.empty()) {
                firstFlag_.emplace(tensors.front(), !action.flag);
            } else if (action.opcode == Opcode::MarkNonDifferentiable) {
                for (const TensorId tensor : tensors) {
                    marks_[tensor] = &action;
                }
            }
        }
        std::vector<Happening> happenings;
        merge(happenings, trace_.ops, &OpRecord::end, &Builder::addOp);
        merge(happenings, trace_.actions, &ActionRecord::event, &Builder::addAction);
        merge(happenings, trace_.functions, &FunctionRecord::end, &Builder::addFunction);
        merge(happenings, trace_.calls, &CallRecord::end, &Builder::addCall);
        for (const Happening& happening : happenings) {
            now_ = happening.event;
            (this->*happening.add)(happening.index);
        }
    }

private:
    using Handler = void (Builder::*)(std::size_t);
    struct Happening {
        EventId event;
        std::uint32_t index;
        Handler add;
    };

    template <class Rows, class Row>
    static void merge(std::vector<Happening>& all, const Rows& rows, EventId Row::* when, Handler add) {
        const auto earlier = [](const Happening& a, const Happening& b) { return a.event < b.event; };
        const std::size_t before = all.size();
        for (const Row& row : rows) {
            if (row.*when) {
                all.push_back({row.*when, rows.idOf(row).index, add});
            }
        }
        if (!std::is_sorted(all.begin() + before, all.end(), earlier)) {
            std::stable_sort(all.begin() + before, all.end(), earlier);
        }
        std::inplace_merge(all.begin(), all.begin() + before, all.end(), earlier);
    }

    bool isLeafAtBirth(TensorId tensor) const {
        const auto changed = firstFlag_.find(tensor);
        return changed != firstFlag_.end() ? changed->second
                                           : trace_.tensors[tensor].requiresGrad && !trace_.tensors[tensor].gradFn;
    }

    /// A write through any view of a base gives the base a new vertex, which the older views then read.
    VertexId current(TensorId tensor) {
        while (!latest_[tensor.index] && trace_.tensors[tensor].origin == Origin::Unpacked &&
               trace_.tensors[tensor].source) {
            tensor = trace_.tensors[tensor].source;
        }
        if (!latest_[tensor.index]) {
            // Nothing seen so far made it, so it has no links, and those being collected stay pending.
            const bool requiresGrad = trace_.tensors[tensor].gradFn || isLeafAtBirth(tensor);
            latest_[tensor.index] = flow_.vertices_.add({tensor, trace_.tensors[tensor].born, {}, requiresGrad});
        }
        const VertexId ofBase = latest_[baseOf(trace_, tensor).index];
        return ofBase ? std::max(ofBase, latest_[tensor.index]) : latest_[tensor.index];
    }

    void link(VertexId source, Cut cut) {
        CutId id;
        if (cut.kind != CutKind::None && flow_.vertices_[source].requiresGrad) {
            id = flow_.cuts_.add(cut);
        }
        pending_.push_back({source, id});
    }

    /// Links a tensor's present value to the next vertex. `cut` counts only if the tensor requires grad.
    void read(TensorId tensor, Cut cut = {}) {
        if (!tensor) {
            return;
        }
        cut.tensor = tensor;
        const VertexId own = current(tensor);
        link(own, cut);
        const auto [written, writer] = lastWrite_[trace_.tensors[tensor].storage.index];
        // DistributedDataParallel sends all parameters through one buffer, which links none of them to another.
        if (written && written > own &&
            !passesThrough(trace_, trace_.ops[writer].stack, "torch/nn/parallel/distributed.py")) {
            // It was written through a detached alias, which backward does not know about.
            const OpRecord& op = trace_.ops[writer];
            link(written, {CutKind::Data, writtenValue(writer), {}, op.stack, op.instruction, op.end, writer, true});
        }
    }

    TensorId writtenValue(OpId write) const {
        TensorId last;
        forEachInput(trace_, write, [&](std::size_t, TensorId input) { last = input; });
        return last;
    }

    /// Ends the vertex whose links have been read.
    VertexId commit(TensorId tensor, bool requiresGrad) {
        const Range links{static_cast<std::uint32_t>(flow_.links_.size()), static_cast<std::uint32_t>(pending_.size())};
        flow_.links_.insert(flow_.links_.end(), pending_.begin(), pending_.end());
        pending_.clear();
        const bool discrete = !isDifferentiable(trace_.layoutOf(tensor).dtype);
        return latest_[tensor.index] = flow_.vertices_.add({tensor, now_, links, requiresGrad, discrete});
    }

    Cut cutBy(const OpRecord& op, TensorId output) const {
        if (op.function) {
            FunctionId outermost = op.function;
            while (trace_.functions[outermost].outer) {
                outermost = trace_.functions[outermost].outer;
            }
            const FunctionRecord& function = trace_.functions[outermost];
            if (!op.gradMode) {
                return {CutKind::FunctionBody, {}, function.name, function.stack, function.instruction, function.start};
            }
        }
        CutKind kind = CutKind::NoDerivative;
        if (trace_.tensors[output].origin == Origin::Detach && !op.inPlace) {
            kind = CutKind::Detach;
        } else if (!op.gradMode) {
            kind = CutKind::NoGrad;
        } else if (!isDifferentiable(trace_.layoutOf(output).dtype)) {
            kind = CutKind::Discrete;
        }
        const bool isStore = kind == CutKind::NoGrad && factsOf(op.name).has(kCopiesSource);
        return {kind, {}, Symbol(opName(op.name)), op.stack, op.instruction, op.end, trace_.ops.idOf(op), isStore};
    }

    void readArguments(OpId id, TensorId output, bool hasNode) {
        const OpRecord& op = trace_.ops[id];
        const OpDef* definition = hasNode ? builtinOps().find(op.name.str()) : nullptr;
        forEachInput(trace_, id, [&](std::size_t position, TensorId input) {
            if (!readsValuesOf(trace_, id, position)) {
                return;
            }
            const bool carries =
                hasNode && (definition == nullptr || std::count(definition->differentiable.begin(),
                                                                definition->differentiable.end(), position) > 0);
            read(input, carries || !flow_.vertices_[current(input)].requiresGrad ? Cut() : cutBy(op, output));
        });
    }

    /// One that is given a tensor of the graph, and room for its results. Returns false for any other.
    bool addCollective(OpId id) {
        const OpRecord& op = trace_.ops[id];
        std::vector<TensorId> sent;
        std::vector<TensorId> filled;
        forEachInput(trace_, id, [&](std::size_t, TensorId tensor) {
            (flow_.vertices_[current(tensor)].requiresGrad ? sent : filled).push_back(tensor);
        });
        if (sent.empty() || filled.empty() || op.function) {
            return false;
        }
        for (const TensorId room : filled) {
            for (const TensorId tensor : sent) {
                read(tensor, {CutKind::Collective, {}, Symbol(opName(op.name)), op.stack, op.instruction, op.end, id});
            }
            commit(baseOf(trace_, room), false);
        }
        return true;
    }

    void addOp(std::size_t index) {
        const OpId id(index);
        const OpRecord& op = trace_.ops[id];
        if (op.phase == Phase::Derivative && !op.gradMode) {
            return;
        }
        if (factsOf(op.name).has(kCollective) && addCollective(id)) {
            return;
        }
        const auto outputs = trace_.outputsOf(id);
        // Many results share one vertex for the arguments, or a `_foreach_` op would cost their product.
        VertexId shared;
        for (const TensorId output : outputs) {
            if (!output) {
                continue;
            }
            const bool hasNode = op.node && isDifferentiable(trace_.layoutOf(output).dtype);
            const TensorId base = baseOf(trace_, output);
            const bool wasTracked = op.inPlace && flow_.vertices_[current(base)].requiresGrad;
            if (wasTracked && !op.node && !op.function) {
                // An update of a parameter is left out. A copy is not: another network may compute the weights.
                if (factsOf(op.name).has(kCopiesSource) && !trace_.tensors[base].gradFn) {
                    read(writtenValue(id), cutBy(op, output));
                    read(base);
                    commit(base, true);
                }
                continue;
            }
            if (shared && flow_.vertices_[shared].requiresGrad == hasNode) {
                link(shared, {});
            } else {
                readArguments(id, output, hasNode);
            }
            if (!op.inPlace) {
                shared = commit(output, hasNode || (!op.node && isLeafAtBirth(output) && !op.function));
                continue;
            }
            if (base != output) {
                read(base);
            }
            shared = commit(base, hasNode);
            lastWrite_[trace_.tensors[output].storage.index] = {shared, id};
        }
    }

    void addAction(std::size_t index) {
        const ActionRecord& action = trace_.actions[ActionId(index)];
        const auto tensors = trace_.tensorsOf(ActionId(index));
        if (tensors.empty() || !tensors.front() || !tensors.back()) {
            return;
        }
        const auto cut = [&](CutKind kind) {
            return Cut{kind, {}, action.name, action.stack, action.instruction, action.event};
        };
        switch (action.opcode) {
        case Opcode::Input:
            for (const TensorId source : tensors.first(tensors.size() - 1)) {
                read(source, cut(CutKind::Copied));
            }
            commit(tensors.back(), isLeafAtBirth(tensors.back()));
            break;
        case Opcode::GetData:
            read(tensors.front(), cut(CutKind::Data));
            commit(tensors.back(), false);
            break;
        case Opcode::SetData: {
            const bool requiresGrad = flow_.vertices_[current(tensors.front())].requiresGrad;
            read(tensors.back(), {CutKind::Data, {}, {}, action.stack, action.instruction, action.event, {}, true});
            if (requiresGrad) {
                read(tensors.front()); // It keeps its place in the graph.
            }
            commit(tensors.front(), requiresGrad);
            break;
        }
        case Opcode::DetachInPlace:
            read(tensors.front(), cut(CutKind::Detach));
            commit(tensors.front(), false);
            break;
        case Opcode::SetRequiresGrad:
            read(tensors.front(), action.flag ? Cut() : cut(CutKind::Frozen));
            commit(tensors.front(), action.flag);
            break;
        case Opcode::ReadValue:
            if (!reads_.contains(tensors.front()) || !isPrinted(action)) {
                read(tensors.front(), cut(CutKind::Read));
                reads_[tensors.front()] = std::exchange(pending_, {});
            }
            break;
        case Opcode::UseValue:
            addUse(tensors.front(), tensors.back(), cut(CutKind::Copied));
            break;
        case Opcode::Op:
        case Opcode::Drop:
        case Opcode::Name:
        case Opcode::SetGradMode:
        case Opcode::SetInference:
        case Opcode::GetGrad:
        case Opcode::SetGrad:
        case Opcode::ReadGradFn:
        case Opcode::ExternalWrite:
        case Opcode::Rewind:
        case Opcode::RetainGrad:
        case Opcode::AddHook:
        case Opcode::RemoveHook:
        case Opcode::Function:
        case Opcode::SaveForBackward:
        case Opcode::MarkDirty:
        case Opcode::MarkNonDifferentiable:
        case Opcode::SetMaterializeGrads:
        case Opcode::SavedTensors:
        case Opcode::Checkpoint:
        case Opcode::SetSavedHooks:
        case Opcode::Backward:
        case Opcode::Grad:
        case Opcode::OptimizerStep:
        case Opcode::BeginIteration:
        case Opcode::Raise:
            break;
        }
    }

    /// Of several reads of one tensor, the one that re-enters the graph is not the one that is printed.
    bool isPrinted(const ActionRecord& action) const {
        const Location place = locate(trace_, action.stack);
        return place && isForDisplay(trace_.sources().file(place.file), place.span.line);
    }

    void addUse(TensorId source, TensorId result, const Cut& unread) {
        const bool requiresGrad = flow_.vertices_[current(result)].requiresGrad;
        if (requiresGrad && !trace_.tensors[result].gradFn && trace_.tensors[result].isParameter) {
            return;
        }
        if (const auto found = reads_.find(source); found != reads_.end()) {
            pending_ = found->second;
            // `torch.tensor([a, b])` reads its items itself.
            const CutId cut = pending_.front().cut;
            if (cut && flow_.cuts_[cut].stack == unread.stack && trace_.tensors[result].origin == Origin::Input) {
                flow_.cuts_[cut].kind = CutKind::Copied;
            }
        } else {
            read(source, unread);
        }
        read(result);
        commit(result, requiresGrad);
    }

    /// The `return` of a custom backward that ran and never gave this input a gradient.
    Cut cutByBackward(const FunctionRecord& function, std::size_t edge) const {
        Cut cut;
        for (const RunId run : trace_.runsOf(function.node)) {
            const auto outgoing = trace_.outgoingOf(run);
            if (edge >= outgoing.size() || outgoing[edge]) {
                return {};
            }
            const RunRecord& record = trace_.runs[run];
            cut = {CutKind::NoneReturned, {}, function.name, record.returnedAt, function.instruction, record.end};
        }
        return cut;
    }

    void addFunction(std::size_t index) {
        const FunctionRecord& function = trace_.functions[FunctionId(index)];
        if (!function.node) {
            return;
        }
        const bool edgeForEveryArgument = trace_.edgesOf(function.node).size() == function.inputs.size();
        for (const TensorId output : function.outputs) {
            if (!output) {
                continue;
            }
            if (const auto marked = marks_.find(output); marked != marks_.end()) {
                const ActionRecord& mark = *marked->second;
                for (const TensorId input : function.inputs) {
                    read(input, {CutKind::NonDifferentiable, {}, function.name, mark.stack, mark.instruction, now_});
                }
                commit(output, false);
                continue;
            }
            std::size_t edge = 0;
            for (const TensorId input : function.inputs) {
                read(input, cutByBackward(function, edge));
                edge += input || edgeForEveryArgument ? 1 : 0;
            }
            linkCapturedBy(function, output);
            // A dirty view gives its whole base a new history.
            const bool isDirty = trace_.tensors[output].born <= function.start;
            commit(isDirty ? baseOf(trace_, output) : output, trace_.tensors[output].requiresGrad);
        }
    }

    /// Links what the body read besides the Function's inputs, whose gradients are the backward's to give.
    void linkCapturedBy(const FunctionRecord& function, TensorId output) {
        std::vector<VertexId> pending{current(output)};
        std::unordered_set<VertexId> seen;
        while (!pending.empty()) {
            const VertexId vertex = pending.back();
            pending.pop_back();
            for (const Link& each : flow_.linksOf(vertex)) {
                if (!seen.insert(each.source).second) {
                    continue;
                }
                const TensorId tensor = each.cut ? flow_.cuts_[each.cut].tensor : flow_.vertices_[each.source].tensor;
                if (flow_.vertices_[each.source].event > function.start) {
                    pending.push_back(each.source);
                } else if (std::count(function.inputs.begin(), function.inputs.end(), tensor) == 0) {
                    pending_.push_back(each);
                }
            }
        }
    }

    /// What `grad` returns without `create_graph` comes from its roots, but has no graph.
    void addCall(std::size_t index) {
        const CallRecord& call = trace_.calls[CallId(index)];
        for (const TensorId result : call.results) {
            if (result && !call.createGraph) {
                for (const TensorId root : call.roots) {
                    read(root, {CutKind::NoCreateGraph, {}, {}, call.stack, call.instruction, call.end});
                }
                commit(result, false);
            }
        }
    }

    ValueFlow& flow_;
    const Trace& trace_;
    EventId now_;
    std::vector<Link> pending_;
    std::vector<VertexId> latest_;
    std::vector<std::pair<VertexId, OpId>> lastWrite_;
    /// Whether a tensor required grad before its flag was first changed.
    std::unordered_map<TensorId, bool> firstFlag_;
    std::unordered_map<TensorId, const ActionRecord*> marks_;
    /// The links of each tensor as its value last left the graph.
    std::unordered_map<TensorId, std::vector<Link>> reads_;
};

ValueFlow::ValueFlow(const Trace& trace) : trace_(trace) {
    Builder(*this).build();
    verticesByTensor_.build(trace.tensors.size(), vertices_.size(), [&](VertexId id) { return vertices_[id].tensor; });
}

} // namespace retrograde
