// What to try for each kind of finding. Nothing here is certain to work: the trials decide.

#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/story.h"
#include "core/analysis/fixes/remedy.h"

#include <algorithm>
#include <map>

namespace retrograde::fixes {
namespace {

class Proposer {
public:
    Proposer(const Trace& trace, const Finding& finding)
        : trace_(trace), finding_(finding), failure_(finding.failure ? trace.failures[finding.failure] : Failure()) {}

    std::vector<Remedy> run() {
        using Rule = void (Proposer::*)();
        static const std::map<std::string_view, Rule> kRules{
            {"saved-tensor-modified", &Proposer::overwritten},
            {"silent-mutation", &Proposer::overwritten},
            {"graph-freed", &Proposer::graphFreed},
            {"saved-tensor-detached", &Proposer::detached},
            {"mark-dirty-misuse", &Proposer::markDirty},
            {"non-scalar-root", &Proposer::nonScalarRoot},
            {"seed-shape-mismatch", &Proposer::seedShape},
            {"no-grad-path", &Proposer::noGradPath},
            {"disconnected-parameter", &Proposer::reconnect},
            {"unused-input", &Proposer::unusedInput},
            {"leaf-modified", &Proposer::leafModified},
            {"view-modified", &Proposer::viewModified},
            {"overlapping-write", &Proposer::overlappingWrite},
            {"invalid-gradient", &Proposer::invalidGradient},
            {"not-differentiable", &Proposer::notDifferentiable},
            {"inference-tensor", &Proposer::inferenceTensor},
            {"non-finite-gradient", &Proposer::nonFinite},
            {"graph-leak", &Proposer::graphLeak},
            {"checkpoint-mismatch", &Proposer::checkpointMismatch},
            {"wrong-gradient", &Proposer::wrongGradient},
            {"backward-raised", &Proposer::backwardRaised},
        };
        if (const auto rule = kRules.find(finding_.kind); rule != kRules.end()) {
            (this->*rule->second)();
        }
        return std::move(remedies_);
    }

private:
    std::string place(StackId stack) const {
        const bool isOneFile = trace_.inputKind == InputKind::ModelFile && stack;
        return isOneFile ? fmt::format("line {}", locate(trace_, stack).span.line) : locationText(trace_, stack);
    }

    std::string describe(TensorId tensor) const { return describeTensor(trace_, tensor); }
    bool isInLibrary(StackId stack) const { return trace_.sources().userFrame(stack) != stack; }

    Remedy& add(std::string summary, std::vector<Edit> edits = {}, std::string caveat = {}) {
        return remedies_.emplace_back(Remedy{std::move(summary), std::move(caveat), std::move(edits)});
    }

    Edit onOp(EditKind kind, OpId op, TensorId tensor = {}) const {
        return {.kind = kind,
                .stack = trace_.ops[op].stack,
                .instruction = trace_.ops[op].instruction,
                .op = op,
                .tensor = tensor};
    }

    Edit onFunction(EditKind kind, FunctionId id, TensorId tensor = {}) const {
        const FunctionRecord& function = trace_.functions[id];
        return {.kind = kind,
                .stack = function.stack,
                .instruction = function.instruction,
                .function = id,
                .tensor = tensor};
    }

    Edit onCall(EditKind kind, CallId call, TensorId tensor = {}) const {
        return {.kind = kind,
                .stack = trace_.calls[call].stack,
                .instruction = trace_.calls[call].instruction,
                .call = call,
                .tensor = tensor};
    }

    Edit onAction(EditKind kind, ActionId action, TensorId tensor = {}) const {
        return {.kind = kind,
                .stack = trace_.actions[action].stack,
                .instruction = trace_.actions[action].instruction,
                .tensor = tensor};
    }

    /// An edit of the op or Function call that made a node.
    std::optional<Edit> onMaker(EditKind kind, NodeId id, TensorId tensor) const {
        const NodeRecord& node = trace_.nodes[trace_.nodes[id].wrapped ? trace_.nodes[id].wrapped : id];
        if (node.function) {
            return onFunction(kind, node.function, tensor);
        }
        return node.op ? std::optional(onOp(kind, node.op, tensor)) : std::nullopt;
    }

    std::optional<Edit> onBirth(EditKind kind, TensorId tensor) const {
        const TensorRecord& record = trace_.tensors[tensor];
        if (record.gradFn && trace_.nodes[record.gradFn].function) {
            return onMaker(kind, record.gradFn, tensor);
        }
        return record.op ? std::optional(onOp(kind, record.op, tensor)) : std::nullopt;
    }

    OpId culpritOp() const {
        const auto found = std::find_if(trace_.ops.begin(), trace_.ops.end(), [&](const OpRecord& op) {
            return finding_.culprit && op.instruction == finding_.culprit && op.phase == Phase::Program;
        });
        return found == trace_.ops.end() ? OpId() : trace_.ops.idOf(*found);
    }

    TensorId argumentOf(OpId op, std::size_t position) const {
        const auto arguments = trace_.argumentsOf(op);
        return position < arguments.size() && arguments[position].isTensor() ? arguments[position].tensor()
                                                                             : TensorId();
    }

    void outOfPlace(OpId write, std::string caveat = {}) {
        // An update with grad mode off is meant to last.
        if (write && trace_.ops[write].gradMode) {
            add(fmt::format("Make the write at {} out of place, and go on with its result",
                            place(trace_.ops[write].stack)),
                {onOp(EditKind::OutOfPlace, write, argumentOf(write, 0))}, std::move(caveat));
        }
    }

    void cloneResult(TensorId tensor) {
        if (const auto edit = tensor ? onBirth(EditKind::CloneResult, tensor) : std::nullopt) {
            add(fmt::format("Clone {} where it is made, at {}, and go on with the copy", describe(tensor),
                            place(edit->stack)),
                {*edit});
        }
    }

    /// The places where a call's new nodes lead into the graph of an earlier step, which is rebuilt at each step.
    std::vector<Edit> carriedInto(CallId call, CallId earlier) const {
        const EventId boundary = trace_.calls[earlier].start;
        const std::vector<PlannedNode>& plan = trace_.calls[call].plan;
        std::vector<bool> ranAgain(trace_.sources().stackCount());
        for (const PlannedNode& planned : plan) {
            if (const NodeRecord& node = trace_.nodes[planned.node]; node.born > boundary && node.stack) {
                ranAgain[node.stack.index] = true;
            }
        }
        std::vector<Edit> edits;
        bool isRebuilt = false;
        for (const PlannedNode& planned : plan) {
            const NodeRecord& node = trace_.nodes[planned.node];
            if (node.born < boundary) {
                isRebuilt =
                    isRebuilt || (node.kind != NodeKind::AccumulateGrad && node.stack && ranAgain[node.stack.index]);
            } else if (node.op) {
                forEachInput(trace_, node.op, [&](std::size_t, TensorId input) {
                    if (hasGraphFromBefore(input, boundary)) {
                        edits.push_back(onOp(EditKind::DetachCarried, node.op, input));
                        edits.back().call = earlier;
                    }
                });
            }
        }
        return isRebuilt ? edits : std::vector<Edit>();
    }

    bool hasGraphFromBefore(TensorId tensor, EventId boundary) const {
        const TensorRecord& record = trace_.tensors[tensor];
        const auto writes = trace_.bumpsOf(record.counter);
        const bool joinedByWrite = std::any_of(writes.begin(), writes.end(), [&](WriteId id) {
            return trace_.writes[id].op && trace_.ops[trace_.writes[id].op].node;
        });
        return record.born < boundary && (record.gradFn || joinedByWrite);
    }

    void detachCarried(std::vector<Edit> edits, CallId earlier) {
        const auto arguments = trace_.argumentsOf(edits[0].op);
        std::string summary = !arguments.empty() && arguments[0].isTensorList() && edits.size() > 1
                                  ? fmt::format("Detach the tensors of earlier steps in the list at {}, or better, "
                                                "empty the list after each backward",
                                                place(edits[0].stack))
                                  : fmt::format("Detach {}, which {} carries over from the step before",
                                                describe(edits[0].tensor), place(edits[0].stack));
        if (trace_.calls[earlier].retainGraph && !trace_.calls[earlier].createGraph) {
            edits.push_back(onCall(EditKind::ReleaseGraph, earlier));
            summary += ", and drop `retain_graph=True`";
        }
        add(std::move(summary), std::move(edits),
            "Gradients then stop at the start of each step, as in truncated backpropagation through time.");
    }

    /// The last call before the failing one that went through the failing node.
    CallId earlierPass() const {
        CallId found;
        for (const RunId run : finding_.node ? trace_.runsOf(finding_.node) : std::span<const RunId>()) {
            found = run < failure_.run && trace_.runs[run].end ? trace_.runs[run].call : found;
        }
        return found;
    }

    void overwritten() {
        const CallId earlier = failure_.run ? earlierPass() : CallId();
        std::vector<Edit> carried =
            earlier ? carriedInto(trace_.runs[failure_.run].call, earlier) : std::vector<Edit>();
        const bool isCarried = !carried.empty();
        if (isCarried) {
            detachCarried(std::move(carried), earlier);
        }
        const OpId write = finding_.write ? trace_.writes[finding_.write].op : culpritOp();
        const bool isUpdate = write && !trace_.ops[write].run && (!trace_.ops[write].gradMode || writesToLeaf(write));
        if (write && trace_.ops[write].inPlace && !isUpdate) {
            outOfPlace(write);
        }
        const std::size_t before = remedies_.size();
        cloneSaved(isUpdate);
        if (isCarried && remedies_.size() > before) {
            remedies_.back().hides = true;
            remedies_.back().caveat = "This only hides the error: every backward still goes through all earlier steps.";
        }
        const CallId call = write && !isCarried ? callAfter(finding_.write) : CallId();
        if (call && !trace_.ops[write].inPlace) {
            // The write is the side effect of a forward op, such as a batch norm's statistics.
            add(fmt::format("Run the backward through {} before the op at {} changes what it saved",
                            place(finding_.createdAt), place(trace_.ops[write].stack)));
        } else if (call) {
            Edit edit = onOp(EditKind::MoveAfter, write);
            edit.call = call;
            add(fmt::format("Move {} at {} after the backward at {}", codeOr(trace_, edit.stack, "the write"),
                            place(edit.stack), place(trace_.calls[call].stack)),
                {edit}, isUpdate ? "An update that reads `.grad` then sees the gradients of that backward too." : "")
                .mustKeepLoss = true;
        }
        if (isUpdate && earlier && !isCarried) {
            add(fmt::format(
                "Run the forward at {} again after the update, so that the later backward has a graph of its own",
                place(finding_.createdAt)));
        }
    }

    /// As `weight.data.clamp_()` does. A copy in the leaf's place would collect no gradient.
    bool writesToLeaf(OpId write) const {
        for (TensorId alias = argumentOf(write, 0); alias; alias = trace_.tensors[alias].source) {
            if (trace_.tensors[alias].requiresGrad && !trace_.tensors[alias].gradFn) {
                return true;
            }
        }
        return false;
    }

    CallId callAfter(WriteId write) const {
        if (failure_.call || !write || !finding_.node) {
            return failure_.call ? outermostCall(trace_, failure_.call) : CallId();
        }
        for (const RunId run : trace_.runsOf(finding_.node)) {
            if (trace_.runs[run].start > trace_.writes[write].event) {
                return outermostCall(trace_, trace_.runs[run].call);
            }
        }
        return {};
    }

    void cloneSaved(bool isUpdate) {
        if (!finding_.slot) {
            cloneKeptOnContext();
            return;
        }
        const SlotRecord& slot = trace_.slots[finding_.slot];
        const auto edit =
            onMaker(slot.isOutput ? EditKind::CloneResult : EditKind::CloneOperand, slot.node, slot.tensor);
        if (!edit ||
            (isUpdate && isInLibrary(edit->stack) && trace_.tensors[baseOf(trace_, slot.tensor)].isParameter)) {
            return;
        }
        const std::string maker = makerName(trace_, slot.node);
        add(slot.isOutput ? fmt::format("Clone the result of {} at {}, so that the write goes to a copy", maker,
                                        place(edit->stack))
                          : fmt::format("Give {} at {} a clone of {}", maker, place(edit->stack),
                                        describe(namedAlias(trace_, slot.tensor))),
            {*edit}, isUpdate ? "The gradient is then taken at the values from before the update." : "");
    }

    void cloneKeptOnContext() {
        const FunctionId function = finding_.node ? trace_.nodes[finding_.node].function : FunctionId();
        if (!function || !finding_.write) {
            return;
        }
        for (const TensorId input : trace_.functions[function].inputs) {
            if (input && trace_.tensors[input].storage == trace_.writes[finding_.write].storage) {
                const Edit edit = onFunction(EditKind::CloneOperand, function, input);
                add(fmt::format("Give {} at {} a clone of {}", makerName(trace_, finding_.node), place(edit.stack),
                                describe(input)),
                    {edit});
            }
        }
        add("Keep the tensor with `ctx.save_for_backward`, so that PyTorch reports such a write");
    }

    void graphFreed() {
        const CallId freer = finding_.slot && trace_.slots[finding_.slot].releasedBy
                                 ? trace_.slots[finding_.slot].releasedBy
                                 : earlierPass();
        if (!freer || !failure_.run) {
            return;
        }
        const CallId earlier = isInLibrary(trace_.calls[freer].stack) ? outermostCall(trace_, freer) : freer;
        std::vector<Edit> carried = carriedInto(trace_.runs[failure_.run].call, earlier);
        const bool isCarried = !carried.empty();
        if (isCarried) {
            detachCarried(std::move(carried), earlier);
        }
        add(fmt::format("Pass `retain_graph=True` to {} at {}", describeCall(trace_, earlier),
                        place(trace_.calls[earlier].stack)),
            {onCall(EditKind::RetainGraph, earlier)},
            isCarried ? "This only hides the error: each backward then goes through all earlier steps, so the "
                        "gradients change, and time and memory grow with every step."
                      : "")
            .hides = isCarried;
    }

    void detached() {
        const TensorId tensor = finding_.slot ? trace_.slots[finding_.slot].tensor : finding_.tensor;
        if (const ActionId detach = lastAction(trace_, Opcode::DetachInPlace, tensor, failure_.event)) {
            add(fmt::format("Use `detach()` in place of `detach_()` at {}, and go on with its result",
                            place(trace_.actions[detach].stack)),
                {onAction(EditKind::DetachOutOfPlace, detach, tensor)});
        }
        cloneSaved(false);
    }

    void markDirty() {
        if (const ActionId mark = lastAction(trace_, Opcode::MarkDirty, finding_.tensor, failure_.event)) {
            const auto& inputs = trace_.functions[trace_.actions[mark].function].inputs;
            const bool isInput = std::count(inputs.begin(), inputs.end(), finding_.tensor) > 0;
            add(fmt::format("Drop {} from the `mark_dirty` at {}", describe(finding_.tensor),
                            place(trace_.actions[mark].stack)),
                {onAction(EditKind::DropDirty, mark, finding_.tensor)},
                isInput ? "This only hides the error: forward still changes its input, and autograd no longer knows."
                        : "")
                .hides = isInput;
            if (isInput) {
                add(fmt::format("Return {} itself from forward, or work on a clone of it and mark nothing",
                                describe(finding_.tensor)));
            }
        }
    }

    void nonScalarRoot() {
        if (!failure_.call || !finding_.tensor) {
            return;
        }
        const std::string root = describe(finding_.tensor);
        const std::string at = place(trace_.calls[failure_.call].stack);
        const std::string chainRule =
            failure_.run
                ? "This counts every element alike; to follow the chain rule, pass the incoming gradient as the seed."
                : "";
        add(fmt::format("Start the backward at {} from the sum of {}", at, root),
            {onCall(EditKind::SumRoot, failure_.call, finding_.tensor)}, chainRule);
        add(fmt::format("Pass a seed of ones for {} at {}", root, at),
            {onCall(EditKind::SeedOnes, failure_.call, finding_.tensor)}, chainRule);
        if (!failure_.run) {
            add(fmt::format("Start the backward at {} from the mean of {}", at, root),
                {onCall(EditKind::MeanRoot, failure_.call, finding_.tensor)},
                fmt::format("The gradients are those of the sum, divided by {}.",
                            trace_.layoutOf(finding_.tensor).numel()));
        }
    }

    void seedShape() {
        if (!failure_.call || !finding_.tensor || !failure_.other) {
            return;
        }
        const std::string at = place(trace_.calls[failure_.call].stack);
        const Layout& root = trace_.layoutOf(finding_.tensor);
        const Layout& seed = trace_.layoutOf(failure_.other);
        if (seed.numel() == root.numel() || isExpandableTo(seed.sizes, root.sizes)) {
            Edit edit = onCall(EditKind::ReshapeSeed, failure_.call, finding_.tensor);
            edit.seed = failure_.other;
            add(fmt::format("Give the seed at {} the root's shape, {}", at, shapeText(root.sizes)), {edit},
                seed.dim() > 1 && seed.numel() == root.numel()
                    ? "The elements keep their order; if the seed is the root's transpose, transpose it instead."
                    : "");
        } else {
            add(fmt::format("Seed the backward at {} with ones", at),
                {onCall(EditKind::SeedOnes, failure_.call, finding_.tensor)},
                "The gradients are then those of the root's sum.");
        }
    }

    void noGradPath() {
        reconnect();
        if (!remedies_.empty() || !finding_.tensor) {
            return;
        }
        const auto& roots = failure_.call ? trace_.calls[failure_.call].roots : std::vector<TensorId>();
        if (std::count(roots.begin(), roots.end(), finding_.tensor) > 0) {
            add("Set `requires_grad=True` on the tensors whose gradients you want, before the forward pass");
        } else {
            const StackId birth = trace_.tensors[finding_.tensor].stack;
            add(fmt::format("Make {} require grad where it is made, at {}", describe(finding_.tensor), place(birth)),
                {{.kind = EditKind::RequireGrad,
                  .stack = birth,
                  .instruction = instructionOf(trace_, finding_.tensor),
                  .tensor = finding_.tensor}});
        }
    }

    /// The cut that the finding blames.
    std::optional<Cut> blamedCut() const {
        if (!finding_.tensor || trace_.calls.empty()) {
            return std::nullopt;
        }
        const ValueFlow flow(trace_);
        if (finding_.kind == "no-grad-path") {
            const std::vector<Cut> cuts = flow.cutsBefore(finding_.tensor, failure_.event);
            return cuts.empty() || cuts[0].stack != finding_.causedAt ? std::nullopt : std::optional(cuts[0]);
        }
        return flow.routesTo({failure_.call ? failure_.call : CallId(trace_.calls.size() - 1)})
            .cutFrom(finding_.tensor);
    }

    void reconnect() {
        const std::optional<Cut> cut = blamedCut();
        if (!cut) {
            return;
        }
        const std::string at = place(cut->stack);
        Edit edit{
            .kind = EditKind::Reconnect, .stack = cut->stack, .instruction = cut->instruction, .tensor = cut->tensor};
        switch (cut->kind) {
        case CutKind::Detach:
        case CutKind::Data:
        case CutKind::Read:
            add(fmt::format("Keep {} in the graph at {}: drop the {}", describe(cut->tensor), at,
                            cut->kind == CutKind::Data     ? "`.data`"
                            : cut->kind == CutKind::Detach ? "`detach`"
                                                           : "conversion to a number"),
                {edit},
                cut->kind == CutKind::Read
                    ? ""
                    : "Gradients then flow there to everything before it. If the cut is meant, as in a "
                      "straight-through estimator, reach the tensor through another term of the loss.");
            break;
        case CutKind::Copied:
            add(fmt::format("Use `torch.stack` in place of `torch.tensor` at {}", at), {edit});
            break;
        case CutKind::NoGrad:
        case CutKind::FunctionBody:
            leaveNoGrad(*cut);
            break;
        case CutKind::Discrete:
            add(fmt::format("Compute the loss from {} itself, not from the integers made of it at {}: a softmax can "
                            "stand in for an argmax, and a sigmoid for a threshold",
                            describe(cut->tensor), at));
            break;
        case CutKind::NoCreateGraph:
            add(fmt::format("Pass `create_graph=True` to the call at {}", at));
            break;
        case CutKind::NonDifferentiable:
            add(fmt::format(
                "Compute the loss from another result of the Function, or drop the `mark_non_differentiable` at {}",
                at));
            break;
        case CutKind::Frozen:
            add(fmt::format("Let {} require grad again before the forward pass; it is frozen at {}",
                            describe(cut->tensor), at));
            break;
        default:
            break;
        }
    }

    void leaveNoGrad(const Cut& cut) {
        const auto inside =
            std::find_if(trace_.functions.rbegin(), trace_.functions.rend(), [&](const FunctionRecord& function) {
                return function.start <= cut.event && cut.event <= function.end;
            });
        if (inside != trace_.functions.rend()) {
            if (inside->name == "CheckpointFunction") {
                add(fmt::format("Pass `use_reentrant=False` to the checkpoint at {}", place(inside->stack)),
                    {onFunction(EditKind::NonReentrant, trace_.functions.idOf(*inside))});
            } else {
                add(fmt::format("Pass {} to `{}.apply` as an argument, and return its gradient from backward",
                                describe(cut.tensor), inside->name.str()));
            }
        } else if (const ActionId mode = lastAction(trace_, Opcode::SetGradMode, {}, cut.event)) {
            add(fmt::format("Run the code at {} with grad mode on; it is turned off at {}", place(cut.stack),
                            place(trace_.actions[mode].stack)),
                {onAction(EditKind::LeaveNoGrad, mode)});
        }
    }

    void unusedInput() {
        reconnect();
        const TensorId source = finding_.tensor ? trace_.tensors[finding_.tensor].source : TensorId();
        if (remedies_.empty() && source) {
            add(fmt::format("Ask for the gradient of {} itself, and take the part that you need from that",
                            describe(namedAlias(trace_, source))));
        }
        if (failure_.call) {
            add(fmt::format("Pass `allow_unused=True` at {}", place(trace_.calls[failure_.call].stack)),
                {onCall(EditKind::AllowUnused, failure_.call)},
                "This only hides the error: the gradient comes back as `None`.")
                .hides = true;
        }
    }

    /// For a Function that marks its input as dirty.
    void cloneDirtyInput() {
        const ActionId mark = lastAction(trace_, Opcode::MarkDirty, finding_.tensor, failure_.event);
        if (const FunctionId function = mark ? trace_.actions[mark].function : FunctionId(); function && !failure_.op) {
            const Edit edit = onFunction(EditKind::CloneOperand, function, finding_.tensor);
            add(fmt::format("Give `{}` at {} a clone of {} to write to", trace_.functions[function].name.str(),
                            place(edit.stack), describe(finding_.tensor)),
                {edit});
        }
    }

    void leafModified() {
        cloneDirtyInput();
        if (failure_.op) {
            add(fmt::format("Do the write at {} under `torch.no_grad()`", place(failure_.stack)),
                {onOp(EditKind::UnderNoGrad, failure_.op)},
                "Right for an update or an initialisation: the tensor stays a leaf, and no gradient flows through the "
                "write.");
            outOfPlace(failure_.op, "The result is no longer a leaf, so its `.grad` stays `None`.");
        }
    }

    void viewModified() {
        cloneDirtyInput();
        const OpId write = finding_.write ? trace_.writes[finding_.write].op : failure_.op;
        if (write && trace_.ops[write].inPlace) {
            outOfPlace(write);
        }
        cloneResult(finding_.tensor);
        keepTheAlias();
    }

    /// Unlike a copy, these let the write still reach the memory that it shares.
    void keepTheAlias() {
        for (TensorId view = finding_.tensor; view && trace_.tensors[view].base; view = trace_.tensors[view].source) {
            const OpId op = trace_.tensors[view].op;
            if (op && trace_.outputsOf(op).size() > 1) {
                add(fmt::format("Take the views at {} one by one, by indexing", place(trace_.ops[op].stack)),
                    {onOp(EditKind::SingleViews, op)});
                return;
            }
            const ActionId mode = op && !trace_.ops[op].gradMode && !trace_.ops[op].function
                                      ? lastAction(trace_, Opcode::SetGradMode, {}, trace_.ops[op].start)
                                      : ActionId();
            if (mode) {
                add(fmt::format("Take the view at {} with grad mode on", place(trace_.ops[op].stack)),
                    {onAction(EditKind::LeaveNoGrad, mode)}, "Gradients then flow through everything in that block.");
                return;
            }
        }
    }

    void overlappingWrite() {
        if (failure_.other && failure_.op) {
            add(fmt::format("Give the write at {} a clone of {} to read", place(failure_.stack),
                            describe(failure_.other)),
                {onOp(EditKind::CloneOperand, failure_.op, failure_.other)});
        } else if (TensorId expanded = finding_.tensor) {
            while (trace_.tensors[expanded].source &&
                   trace_.layoutOf(trace_.tensors[expanded].source).hasInternalOverlap()) {
                expanded = trace_.tensors[expanded].source;
            }
            cloneResult(expanded);
        }
        outOfPlace(failure_.op);
    }

    void invalidGradient() {
        const FunctionId function = finding_.node ? trace_.nodes[finding_.node].function : FunctionId();
        if (function && !failure_.other && failure_.blame) {
            Edit edit = onFunction(EditKind::PadGradients, function);
            edit.stack = failure_.blame;
            add(fmt::format("Return {} at {}, with `None` for each argument that needs no gradient",
                            counted(trace_.functions[function].inputs.size(), "value"), place(failure_.blame)),
                {edit});
        } else {
            add(fmt::format("Give each gradient returned at {} the shape of its argument: expand what forward reduced, "
                            "and sum what it broadcast",
                            place(finding_.causedAt)));
        }
    }

    void notDifferentiable() {
        const OpId op = finding_.node ? trace_.nodes[finding_.node].op : OpId();
        std::vector<Edit> edits = op ? detachAllOperands(op) : std::vector<Edit>();
        if (!edits.empty()) {
            add(fmt::format("Detach what {} gets at {}", makerName(trace_, finding_.node), place(trace_.ops[op].stack)),
                std::move(edits), "Its result then counts as a constant: no gradient flows through it.");
        }
    }

    std::vector<Edit> detachAllOperands(OpId op) const {
        std::vector<Edit> edits;
        forEachInput(trace_, op, [&](std::size_t, TensorId input) {
            if (trace_.tensors[input].requiresGrad) {
                edits.push_back(onOp(EditKind::DetachOperand, op, input));
            }
        });
        return edits;
    }

    void inferenceTensor() {
        if (!finding_.tensor) {
            return;
        }
        const EventId born = trace_.tensors[trace_.storages[trace_.tensors[finding_.tensor].storage].firstTensor].born;
        if (const ActionId mode = lastAction(trace_, Opcode::SetInference, {}, born)) {
            add(fmt::format("Use `torch.no_grad()` in place of the inference mode at {}",
                            place(trace_.actions[mode].stack)),
                {onAction(EditKind::SoftenToNoGrad, mode)});
        }
        if (failure_.op && trace_.ops[failure_.op].inPlace && argumentOf(failure_.op, 0) == finding_.tensor) {
            outOfPlace(failure_.op);
        } else if (failure_.op) {
            add(fmt::format("Use a clone of {} at {}", describe(finding_.tensor), place(failure_.stack)),
                {onOp(EditKind::CloneOperand, failure_.op, finding_.tensor)});
        }
    }

    void nonFinite() {
        struct Domain {
            std::size_t argument;
            std::optional<double> low;
            std::optional<double> high;
        };
        constexpr double kTiny = 1e-12;
        constexpr double kAlmostOne = 0.999999;
        static const std::map<std::string_view, Domain> kDomains{{"sqrt", {0, kTiny}},
                                                                 {"rsqrt", {0, kTiny}},
                                                                 {"log", {0, kTiny}},
                                                                 {"log2", {0, kTiny}},
                                                                 {"log10", {0, kTiny}},
                                                                 {"pow", {0, kTiny}},
                                                                 {"reciprocal", {0, kTiny}},
                                                                 {"div", {1, kTiny}},
                                                                 {"log1p", {0, -kAlmostOne}},
                                                                 {"acos", {0, -kAlmostOne, kAlmostOne}},
                                                                 {"asin", {0, -kAlmostOne, kAlmostOne}},
                                                                 {"atanh", {0, -kAlmostOne, kAlmostOne}},
                                                                 {"exp", {0, std::nullopt, 80}}};
        const OpId op = culpritOp();
        const auto domain = op ? kDomains.find(opName(trace_.ops[op].name)) : kDomains.end();
        const TensorId operand = domain != kDomains.end() ? argumentOf(op, domain->second.argument) : TensorId();
        if (!operand) {
            add(fmt::format("Keep the inputs of the op at {} where its value and its derivative are finite; mask them "
                            "before it, not after",
                            place(finding_.causedAt)));
            return;
        }
        Edit edit = onOp(EditKind::ClampOperand, op, operand);
        edit.low = domain->second.low;
        edit.high = domain->second.high;
        add(fmt::format("Clamp {} before {} at {}", describe(operand), asCode(domain->first), place(edit.stack)),
            {edit}, "The elements that are clamped get a gradient of 0.");
    }

    void graphLeak() {
        const OpId op = culpritOp();
        const bool isInOp = op && trace_.ops[op].stack == finding_.causedAt;
        std::vector<Edit> edits = isInOp ? detachAllOperands(op) : std::vector<Edit>();
        if (edits.size() > 1) {
            // Of `total + loss`, the older operand is the running total, which needs nothing.
            edits = {*std::max_element(edits.begin(), edits.end(),
                                       [](const Edit& a, const Edit& b) { return a.tensor < b.tensor; })};
        } else if (!isInOp && finding_.tensor) {
            edits.push_back({.kind = EditKind::DetachOperand, .stack = finding_.causedAt, .tensor = finding_.tensor});
        }
        add(fmt::format("Keep only the value at {}, with `detach()` or `item()`", place(finding_.causedAt)),
            std::move(edits));
    }

    void checkpointMismatch() {
        add(fmt::format("Make the checkpointed code at {} do the same each time: pass in, as arguments, whatever "
                        "changes between forward and backward",
                        place(finding_.causedAt)));
    }

    void backwardRaised() {
        add(fmt::format("Correct the code at {}. It runs only in backward, so try it alone, on a gradient with the "
                        "shape of forward's result",
                        place(finding_.causedAt)));
    }

    void wrongGradient() {
        add(fmt::format("At {}, return the incoming gradient times the derivative of forward; or drop the Function and "
                        "let autograd differentiate its forward",
                        place(finding_.causedAt)));
    }

    const Trace& trace_;
    const Finding& finding_;
    const Failure failure_;
    std::vector<Remedy> remedies_;
};

} // namespace

std::vector<Remedy> remediesFor(const Trace& trace, const Finding& finding) {
    return Proposer(trace, finding).run();
}

} // namespace retrograde::fixes
