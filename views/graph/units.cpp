#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/regions.h"
#include "core/trace/iterations.h"
#include "views/document/document.h"
#include "views/graph/outline.h"

#include <algorithm>

namespace retrograde::graph {
namespace {

/// Makes the units and links by walking the run once, in the order of time.
class Walker {
public:
    explicit Walker(Outline& outline)
        : outline_(outline), trace_(outline.trace), units_(outline.units), latestMaker_(trace_.tensors.size(), -1),
          latestWriter_(trace_.storages.size(), -1) {
        outline.unitOfNode.assign(trace_.nodes.size(), -1);
        outline.unitOfOp.assign(trace_.ops.size(), -1);
        outline.unitOfFunction.assign(trace_.functions.size(), -1);
        outline.unitOfCall.assign(trace_.calls.size(), -1);
        outline.unitOfTensor.assign(trace_.tensors.size(), -1);
    }

    void run() {
        size_t function = 0;
        const auto addFunctionsUntil = [&](EventId time) {
            for (; function < trace_.functions.size() && trace_.functions[FunctionId(function)].start <= time;
                 ++function) {
                addFunction(FunctionId(function));
            }
        };
        for (size_t op = 0; op < trace_.ops.size(); ++op) {
            addFunctionsUntil(trace_.ops[OpId(op)].start);
            addOp(OpId(op));
        }
        addFunctionsUntil(EventId());
        addRemainingNodes();
        for (const CallRecord& call : trace_.calls) {
            if (outline_.covers(call.start)) {
                addCall(trace_.calls.idOf(call));
            }
        }
        linkGradients();
        if (outline_.finding) {
            placeStory(*outline_.finding);
        }
    }

private:
    int add(Unit unit) {
        const int index = static_cast<int>(units_.size());
        if (unit.node && trace_.nodes[unit.node].wrapper) {
            outline_.unitOfNode[unit.node.index] = index;
            unit.node = trace_.nodes[unit.node].wrapper;
        }
        if (unit.node) {
            outline_.unitOfNode[unit.node.index] = index;
            graphHasBegun_ = true;
        }
        units_.push_back(unit);
        return index;
    }

    void link(int from, int to, EdgeKind kind) {
        if (from >= 0 && to >= 0 && (from != to || kind == EdgeKind::Saved)) {
            outline_.links.push_back({from, to, kind});
        }
    }

    void setMaker(TensorId tensor, int unit) {
        if (tensor) {
            latestMaker_[tensor.index] = unit;
            int& first = outline_.unitOfTensor[tensor.index];
            first = first < 0 ? unit : first;
        }
    }

    /// Whether what happens at a time belongs in the outline, or makes a node that runs in it.
    bool isWanted(EventId time, NodeId node) const {
        if (!node) {
            return outline_.covers(time) && !isLibrarySetUp(time);
        }
        const NodeId outer = trace_.nodes[node].wrapper ? trace_.nodes[node].wrapper : node;
        return outline_.covers(time) || std::ranges::any_of(trace_.runsOf(outer), [&](RunId run) {
                   return outline_.covers(trace_.runs[run].start);
               });
    }

    /// How a recorded model's weights were initialised is no part of its graph.
    bool isLibrarySetUp(EventId time) const {
        return trace_.inputKind == InputKind::Recording && !trace_.nodes.empty() && time < trace_.nodes.front().born &&
               phaseAt(trace_, time) == IterationPhase::SetUp;
    }

    bool comesFromOutside(const TensorRecord& record) const {
        if (record.origin == Origin::Number || record.origin == Origin::Unpacked) {
            return false;
        }
        return record.origin == Origin::Input || record.isParameter || !isWanted(record.born, record.gradFn);
    }

    /// The unit that made or last wrote a tensor. An input gets its unit here, on first use.
    int makerOf(TensorId tensor) {
        while (tensor && latestMaker_[tensor.index] < 0) {
            const TensorRecord& record = trace_.tensors[tensor];
            if (comesFromOutside(record)) {
                setMaker(tensor, add({.kind = Unit::Kind::Input,
                                      .id = tensor.index,
                                      .stack = record.stack,
                                      .time = record.born,
                                      .floats = true}));
            } else {
                tensor = record.source;
            }
        }
        return tensor ? latestMaker_[tensor.index] : -1;
    }

    /// Returns whether the tensor comes from a unit that stays where it was made.
    bool linkInput(TensorId tensor, int user, EdgeKind kind) {
        const int maker = makerOf(tensor);
        link(maker, user, kind);
        if (maker < 0) {
            return false;
        }
        const StorageId storage = trace_.tensors[tensor].storage;
        if (const int writer = lookUp(latestWriter_, storage.index);
            writer >= 0 && units_[writer].time > units_[maker].time) {
            link(writer, user, EdgeKind::View);
        }
        return !units_[maker].floats;
    }

    void linkSlots(NodeId node, int unit) {
        if (!node) {
            return;
        }
        for (const SlotId id : trace_.slotsOf(units_[unit].node)) {
            const SlotRecord& slot = trace_.slots[id];
            if (slot.tensor && trace_.tensors[slot.tensor].origin != Origin::Number) {
                const int maker = slot.isOutput ? unit : makerOf(slot.tensor);
                link(maker < 0 ? unit : maker, unit, EdgeKind::Saved);
            }
        }
    }

    void addFunction(FunctionId id) {
        const FunctionRecord& function = trace_.functions[id];
        if (!isWanted(function.start, function.node)) {
            return;
        }
        if (function.outer && !function.node) {
            outline_.unitOfFunction[id.index] = outline_.unitOfFunction[function.outer.index];
            return;
        }
        const int unit = add({.kind = Unit::Kind::Function,
                              .id = id.index,
                              .node = function.node,
                              .stack = function.stack,
                              .time = function.start,
                              .run = runAt(function.start),
                              .region = regionOf(trace_, id) != nullptr ? id : FunctionId()});
        outline_.unitOfFunction[id.index] = unit;
        // A region's own ops take its inputs and make its results.
        if (units_[unit].region) {
            return;
        }
        for (const TensorId input : function.inputs) {
            linkInput(input, unit, EdgeKind::Data);
        }
        linkSlots(function.node, unit);
        for (const TensorId output : function.outputs) {
            setMaker(output, unit);
        }
    }

    /// The innermost node that is running at a time.
    RunId runAt(EventId time) const {
        const auto next = std::upper_bound(trace_.runs.begin(), trace_.runs.end(), time,
                                           [](EventId event, const RunRecord& run) { return event < run.start; });
        RunId run = next == trace_.runs.begin() ? RunId() : trace_.runs.idOf(*std::prev(next));
        while (run && (trace_.runs[run].end < time || isOver(trace_.runs[run].call, time))) {
            run = trace_.calls[trace_.runs[run].call].outer;
        }
        return run;
    }

    bool isOver(CallId call, EventId time) const {
        const StepId step = trace_.stepOf(time);
        return trace_.calls[call].end < time || (step && !trace_.steps[step].call);
    }

    void addOp(OpId id) {
        const OpRecord& op = trace_.ops[id];
        if (!isWanted(op.start, op.node) || makesParameter(id)) {
            return;
        }
        if (const RegionOp compiled = regionOpOf(trace_, id)) {
            addCompiledOp(id, compiled.isInBackward());
            return;
        }
        const bool isShown = op.node ? !op.recomputed : op.phase == Phase::Program && !op.function && !op.run;
        if (!isShown) {
            passThrough(id);
            return;
        }
        const bool isSetup = !graphHasBegun_;
        const int unit = add({.kind = Unit::Kind::Op,
                              .id = id.index,
                              .node = op.node,
                              .stack = op.stack,
                              .time = op.start,
                              .run = op.run,
                              .family = familyOf(trace_, id)});
        outline_.unitOfOp[id.index] = unit;
        if (!op.node && trace_.sources().userFrame(op.stack) != op.stack &&
            phaseAt(trace_, op.start) == IterationPhase::Update) {
            addLibraryUpdate(id, unit);
            return;
        }
        const auto outputs = trace_.outputsOf(id);
        const bool aliases = !op.inPlace && !outputs.empty() && outputs[0] && trace_.tensors[outputs[0]].source;
        bool hasInputs = false;
        bool isAnchored = op.node || outputs.empty();
        for (const Argument& argument : trace_.argumentsOf(id)) {
            argument.forEachTensor([&](TensorId tensor) {
                isAnchored =
                    linkInput(tensor, unit, aliases && !hasInputs ? EdgeKind::View : EdgeKind::Data) || isAnchored;
                hasInputs = true;
            });
        }
        // A recording's batch is made where the program makes it, outside the module that first uses it.
        units_[unit].floats = !isAnchored && (isSetup || !hasInputs) && trace_.inputKind != InputKind::Recording;
        linkSlots(op.node, unit);
        for (const TensorId output : outputs) {
            setMaker(output, unit);
            if (op.inPlace && output) {
                latestWriter_[trace_.tensors[output].storage.index] = unit;
            }
        }
    }

    void addCompiledOp(OpId id, bool isInBackward) {
        const OpRecord& op = trace_.ops[id];
        const int unit = add({.kind = Unit::Kind::Op,
                              .id = id.index,
                              .stack = op.stack,
                              .time = op.start,
                              .run = op.run,
                              .region = isInBackward ? FunctionId() : op.function,
                              .family = familyOf(trace_, id),
                              .isCompiledBackward = isInBackward});
        outline_.unitOfOp[id.index] = unit;
        // An edge to each saved tensor would cross the whole picture.
        forEachInput(trace_, id, [&](std::size_t, TensorId input) {
            if (const int maker = latestMaker_[input.index];
                !isInBackward || (maker >= 0 && units_[maker].isCompiledBackward)) {
                linkInput(input, unit, EdgeKind::Data);
            }
        });
        for (const TensorId output : trace_.outputsOf(id)) {
            setMaker(output, unit);
        }
    }

    /// A parameter is a box of its own name, whatever made it.
    bool makesParameter(OpId id) const {
        const auto outputs = trace_.outputsOf(id);
        return !trace_.ops[id].inPlace && outputs.size() == 1 && outputs[0] && trace_.tensors[outputs[0]].isParameter &&
               trace_.tensors[outputs[0]].origin == Origin::Detach;
    }

    /// Edges from every parameter to the optimizer would hide the model, so its ops are linked only among themselves.
    void addLibraryUpdate(OpId id, int unit) {
        units_[unit].isLibraryUpdate = true;
        for (const Argument& argument : trace_.argumentsOf(id)) {
            argument.forEachTensor([&](TensorId tensor) {
                if (const int maker = latestMaker_[tensor.index]; maker >= 0 && units_[maker].isLibraryUpdate) {
                    link(maker, unit, EdgeKind::Data);
                }
            });
        }
        for (const TensorId output : trace_.outputsOf(id)) {
            if (output && !trace_.tensors[output].requiresGrad) {
                setMaker(output, unit);
            }
        }
    }

    /// An op with no box: its results belong to its Function, or to the tensor that autograd copied.
    void passThrough(OpId id) {
        const OpRecord& op = trace_.ops[id];
        const auto arguments = trace_.argumentsOf(id);
        int unit = lookUp(outline_.unitOfFunction, op.function.index);
        outline_.unitOfOp[id.index] = unit;
        const bool isCopy = op.phase == Phase::Internal || (unit >= 0 && units_[unit].region);
        if (isCopy && !arguments.empty() && arguments[0].isTensor()) {
            unit = makerOf(arguments[0].tensor());
        }
        for (const TensorId output : trace_.outputsOf(id)) {
            if (unit >= 0) {
                setMaker(output, unit);
            }
        }
    }

    /// Accumulators and rebuilt view nodes have no op. An accumulator goes beside its leaf where it can.
    void addRemainingNodes() {
        std::vector<bool> isReached(trace_.nodes.size());
        std::vector<NodeId> pending;
        for (const Unit& unit : units_) {
            pending.push_back(unit.node);
        }
        for (const RunRecord& run : trace_.runs) {
            if (outline_.covers(run.start) && !isReached[run.node.index]) {
                isReached[run.node.index] = true;
                pending.push_back(run.node);
            }
        }
        while (!pending.empty()) {
            const NodeId user = pending.back();
            pending.pop_back();
            for (const EdgeRecord& edge : user ? trace_.edgesOf(user) : std::span<const EdgeRecord>()) {
                if (edge.node && !isReached[edge.node.index]) {
                    isReached[edge.node.index] = true;
                    // The graph of another iteration ends at its first node.
                    pending.push_back(outline_.covers(trace_.nodes[edge.node].born) ? edge.node : NodeId());
                }
            }
        }
        for (size_t i = 0; i < trace_.nodes.size(); ++i) {
            const NodeRecord& node = trace_.nodes[NodeId(i)];
            if (outline_.unitOfNode[i] >= 0 || node.wrapper || !isReached[i]) {
                continue;
            }
            const int leaf =
                node.kind == NodeKind::AccumulateGrad ? lookUp(outline_.unitOfTensor, node.tensor.index) : -1;
            if (leaf >= 0 && units_[leaf].floats && !units_[leaf].node) {
                units_[leaf].node = NodeId(i);
                outline_.unitOfNode[i] = leaf;
            } else {
                add({.node = NodeId(i), .stack = node.stack, .time = node.born, .floats = true});
            }
        }
    }

    void addCall(CallId id) {
        const CallRecord& call = trace_.calls[id];
        const int unit = add({.call = id, .stack = call.stack, .time = call.start, .run = call.outer});
        outline_.unitOfCall[id.index] = unit;
        for (const EdgeRecord& root : call.rootEdges) {
            link(unit, outline_.placeOf(root.node).unit, EdgeKind::Gradient);
        }
        for (const TensorId root : call.roots) {
            if (call.rootEdges.empty() && root) {
                link(unit, outline_.placeOf(trace_.tensors[root].gradFn).unit, EdgeKind::Gradient);
            }
        }
        if (call.outer) {
            link(outline_.placeOf(trace_.runs[call.outer].node).unit, unit, EdgeKind::Nested);
        }
    }

    void linkGradients() {
        for (int unit = 0; unit < std::ssize(units_); ++unit) {
            if (units_[unit].node) {
                for (const EdgeRecord& edge : trace_.edgesOf(units_[unit].node)) {
                    link(unit, outline_.placeOf(edge.node).unit, EdgeKind::Gradient);
                }
            }
        }
    }

    /// Gives a unit to a step that would otherwise have none: a `detach_`, a `raise`, a write in a hook.
    Place placeStep(StepId id) {
        if (const Place known = outline_.placeOf(id); known || !id) {
            return known;
        }
        const Step& step = trace_.steps[id];
        Unit unit{.id = step.subject, .stack = step.stack, .time = step.event, .run = runAt(step.event)};
        switch (step.kind) {
        case StepKind::Op:
            unit.kind = Unit::Kind::Op;
            break;
        case StepKind::Action:
            unit.kind = Unit::Kind::Action;
            break;
        case StepKind::Failure:
            unit.kind = Unit::Kind::Failure;
            break;
        case StepKind::Function:
        case StepKind::CallStart:
        case StepKind::Node:
        case StepKind::CallEnd:
            return {};
        }
        const int index = add(unit);
        outline_.unitOfStep.emplace_back(id, index);
        if (step.kind == StepKind::Action && !trace_.tensorsOf(ActionId(step.subject)).empty()) {
            link(outline_.placeOf(trace_.tensorsOf(ActionId(step.subject))[0]).unit, index, EdgeKind::Data);
        }
        return {index, Side::Forward};
    }

    Place placeStoryStep(const StoryStep& told) {
        const bool isAboutCall = told.step && trace_.steps[told.step].kind == StepKind::CallStart;
        const bool isAboutNode = told.role == Role::Saved || (told.role == Role::Failed && !isAboutCall);
        if (const Place node = outline_.placeOf(told.node); node && (isAboutNode || !told.step)) {
            return node;
        }
        if (told.role == Role::Made && told.tensor) {
            makerOf(told.tensor);
            if (const Place made = outline_.placeOf(told.tensor)) {
                return made;
            }
        }
        if (told.step) {
            const Step& step = trace_.steps[told.step];
            const bool blamesCall =
                step.kind == StepKind::Node && step.call && told.stack == trace_.calls[step.call].stack;
            return blamesCall ? outline_.placeOf(step.call) : placeStep(told.step);
        }
        return outline_.placeOf(told.tensor);
    }

    void placeStory(const Finding& finding) {
        outline_.story.reserve(finding.story.size());
        for (const StoryStep& told : finding.story) {
            outline_.story.push_back(placeStoryStep(told));
            outline_.focus =
                told.role == Role::Failed && outline_.story.back() ? outline_.story.back() : outline_.focus;
        }
        const Place node = outline_.placeOf(openingNode(trace_, finding));
        if (const Place inside = outline_.placeOf(finding.step);
            inside && finding.severity != Severity::Error && units_[inside.unit].isCompiledBackward) {
            outline_.focus = inside;
        } else if (node && (finding.node || finding.severity != Severity::Error || !outline_.focus)) {
            outline_.focus = node;
        } else if (!outline_.focus || finding.severity != Severity::Error) {
            const Place current = placeStep(finding.step);
            outline_.focus = current ? current : outline_.focus;
        }
    }

    Outline& outline_;
    const Trace& trace_;
    std::vector<Unit>& units_;
    std::vector<int> latestMaker_;
    std::vector<int> latestWriter_;
    bool graphHasBegun_ = false;
};

} // namespace

void findUnits(Outline& outline) {
    Walker(outline).run();
}

} // namespace retrograde::graph
