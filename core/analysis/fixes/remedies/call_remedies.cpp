// What to try when a backward call has the wrong seed, or no path to follow.

#include "core/analysis/fixes/remedies/proposer.h"

#include <algorithm>

namespace retrograde::fixes {
namespace {

class CallProposer : public Proposer {
public:
    using Proposer::Proposer;

    std::vector<Remedy> run() {
        return applyRule<CallProposer>({
            {"non-scalar-root", &CallProposer::nonScalarRoot},
            {"seed-shape-mismatch", &CallProposer::seedShape},
            {"no-grad-path", &CallProposer::noGradPath},
            {"disconnected-parameter", &CallProposer::reconnect},
            {"unused-input", &CallProposer::unusedInput},
        });
    }

private:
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
        if (cut->name == "copy_" && (cut->kind == CutKind::Data || cut->kind == CutKind::NoGrad)) {
            add(fmt::format("Compute with {} itself, instead of storing its value at {}: "
                            "`torch.func.functional_call` runs a module with computed weights",
                            describe(cut->tensor), at));
            return;
        }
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
            createGraph(*cut);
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

    void createGraph(const Cut& cut) {
        for (const CallRecord& call : trace_.calls) {
            if (call.end == cut.event) {
                add(fmt::format("Pass `create_graph=True` to the call at {}", place(cut.stack)),
                    {onCall(EditKind::CreateGraph, trace_.calls.idOf(call))});
            }
        }
    }

    /// A `w = w - lr * w.grad` with grad mode off, which puts a constant in the leaf's place.
    bool isRebindingUpdate(OpId op) const {
        const OpRecord& record = trace_.ops[op];
        const bool isStep =
            !record.gradMode && !record.run && (opName(record.name) == "sub" || opName(record.name) == "add");
        const TensorId leaf = isStep ? argumentOf(op, 0) : TensorId();
        return leaf && !trace_.tensors[leaf].gradFn && trace_.tensors[leaf].requiresGrad &&
               lastAction(trace_, Opcode::GetGrad, leaf, record.start);
    }

    /// The other parameters are updated beside the one that is blamed, and need the same edit.
    void updateInPlace(OpId blamed) {
        const auto isInBlock = [&](OpId op) {
            return op.index < trace_.ops.size() && !trace_.ops[op].gradMode && !trace_.ops[op].run;
        };
        OpId op = blamed;
        while (op.index > 0 && isInBlock(OpId(op.index - 1))) {
            --op.index;
        }
        std::vector<Edit> edits;
        for (; isInBlock(op); ++op.index) {
            if (isRebindingUpdate(op)) {
                edits.push_back(onOp(EditKind::UpdateInPlace, op));
            }
        }
        add(fmt::format(
                "Update {} in place at {}{}, so that it stays the leaf that requires grad, and then reset its `.grad`",
                describe(argumentOf(blamed, 0)), place(trace_.ops[blamed].stack),
                edits.size() > 1 ? ", like each leaf beside it" : ""),
            std::move(edits));
    }

    /// A decorator changes the mode as its function is called, so the change has the stack of that call.
    bool isByDecorator(ActionId mode, StackId inside) const {
        for (StackId at = trace_.sources().frame(inside).caller; at; at = trace_.sources().frame(at).caller) {
            if (at == trace_.actions[mode].stack) {
                return true;
            }
        }
        return false;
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
        } else if (const OpId op = opOf(cut.instruction); op && isRebindingUpdate(op)) {
            updateInPlace(op);
        } else if (const ActionId mode = lastAction(trace_, Opcode::SetGradMode, {}, cut.event)) {
            if (cut.stack && isByDecorator(mode, cut.stack)) {
                add(fmt::format("Run the code at {} with grad mode on: drop the `{}` above its function",
                                place(cut.stack),
                                trace_.actions[mode].run ? "@once_differentiable" : "@torch.no_grad()"));
                return;
            }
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
};

} // namespace

std::vector<Remedy> callRemedies(const Trace& trace, const Finding& finding) {
    return CallProposer(trace, finding).run();
}

} // namespace retrograde::fixes
