// What to try when a gradient has no path to follow.

#include "core/analysis/fixes/remedies/proposer.h"
#include "core/ops/ops.h"

#include <algorithm>

namespace retrograde::fixes {
namespace {

void createGraph(Proposer& out, const Cut& cut) {
    for (const CallRecord& call : out.trace.calls) {
        if (call.end == cut.event) {
            out.add(compose("Pass `create_graph=True` to the call at {}", out.place(cut.stack)),
                    {out.onCall(EditKind::CreateGraph, out.trace.calls.idOf(call))});
        }
    }
}

/// A `w = w - lr * w.grad` with grad mode off, which puts a constant in the leaf's place.
bool isRebindingUpdate(const Trace& trace, OpId op) {
    const OpRecord& record = trace.ops[op];
    const bool isStep = !record.gradMode && !record.run && factsOf(record.name).has(kAdditive);
    const TensorId leaf = isStep ? tensorArgument(trace, op, 0) : TensorId();
    return leaf && !trace.tensors[leaf].gradFn && trace.tensors[leaf].requiresGrad &&
           lastAction(trace, Opcode::GetGrad, leaf, record.start);
}

/// The other parameters are updated beside the one that is blamed, and need the same edit.
void updateInPlace(Proposer& out, OpId blamed) {
    const auto isInBlock = [&](OpId op) {
        return op.index < out.trace.ops.size() && !out.trace.ops[op].gradMode && !out.trace.ops[op].run;
    };
    OpId op = blamed;
    while (op.index > 0 && isInBlock(OpId(op.index - 1))) {
        --op.index;
    }
    std::vector<Edit> edits;
    for (; isInBlock(op); ++op.index) {
        if (isRebindingUpdate(out.trace, op)) {
            edits.push_back(out.onOp(EditKind::UpdateInPlace, op));
        }
    }
    out.add(
        compose("Update {} in place at {}{}, so that it stays the leaf that requires grad, and then reset its `.grad`",
                out.describe(tensorArgument(out.trace, blamed, 0)), out.place(out.trace.ops[blamed].stack),
                edits.size() > 1 ? ", like each leaf beside it" : ""),
        std::move(edits));
}

/// A decorator changes the mode as its function is called, so the change has the stack of that call.
bool isByDecorator(const Trace& trace, ActionId mode, StackId inside) {
    for (StackId at = trace.sources().frame(inside).caller; at; at = trace.sources().frame(at).caller) {
        if (at == trace.actions[mode].stack) {
            return true;
        }
    }
    return false;
}

void leaveNoGrad(Proposer& out, const Cut& cut) {
    const auto inside =
        std::find_if(out.trace.functions.rbegin(), out.trace.functions.rend(), [&](const FunctionRecord& function) {
            return function.start <= cut.event && cut.event <= function.end;
        });
    if (inside != out.trace.functions.rend()) {
        if (inside->name == "CheckpointFunction") {
            out.add(compose("Pass `use_reentrant=False` to the checkpoint at {}", out.place(inside->stack)),
                    {out.onFunction(EditKind::NonReentrant, out.trace.functions.idOf(*inside))});
        } else {
            out.add(compose("Pass {} to `{}.apply` as an argument, and return its gradient from backward",
                            out.describe(cut.tensor), inside->name.str()));
        }
    } else if (cut.op && isRebindingUpdate(out.trace, cut.op)) {
        updateInPlace(out, cut.op);
    } else if (const ActionId mode = lastAction(out.trace, Opcode::SetGradMode, {}, cut.event)) {
        if (out.trace.inputKind == InputKind::ModelFile && cut.stack && isByDecorator(out.trace, mode, cut.stack)) {
            out.add(compose("Run the code at {} with grad mode on: drop the `{}` above its function",
                            out.place(cut.stack),
                            out.trace.actions[mode].run ? "@once_differentiable" : "@torch.no_grad()"));
            return;
        }
        const auto [edit, at] = out.onMode(EditKind::LeaveNoGrad, mode, cut.stack);
        out.add(compose("Run the code at {} with grad mode on; it is turned off{}", out.place(cut.stack), at), {edit});
    }
}

/// Whether what is detached is the `b - a` of `a + (b - a).detach()`.
bool isStraightThrough(const Trace& trace, const Cut& cut) {
    const OpId difference = cut.kind == CutKind::Detach && cut.tensor ? trace.tensors[cut.tensor].op : OpId();
    if (!difference || !factsOf(trace.ops[difference].name).has(kAdditive)) {
        return false;
    }
    const TensorId subtracted = tensorArgument(trace, difference, 1);
    for (OpId op(firstOpFrom(trace, cut.event));
         op.index < trace.ops.size() && onSameLine(trace, trace.ops[op].stack, cut.stack); ++op.index) {
        const bool addsItBack =
            tensorArgument(trace, op, 0) == subtracted || tensorArgument(trace, op, 1) == subtracted;
        if (subtracted && op != difference && addsItBack && factsOf(trace.ops[op].name).has(kAdditive)) {
            return true;
        }
    }
    return false;
}

void dropCut(Proposer& out, const Cut& cut, const Edit& edit) {
    if (isStraightThrough(out.trace, cut)) {
        out.add(compose("The `detach` at {} is a straight-through estimator's, and must stay. Compute a term of the "
                        "loss from {} itself, and not from that sum",
                        out.place(cut.stack),
                        out.describe(tensorArgument(out.trace, out.trace.tensors[cut.tensor].op, 0))));
        return;
    }
    const Message keep =
        compose("Keep {} in the graph at {}: drop the ", out.describe(cut.tensor), out.place(cut.stack));
    if (cut.kind == CutKind::Read) {
        out.add(keep + "conversion to a number", {edit});
        return;
    }
    out.add(keep + (cut.kind == CutKind::Data ? "`.data`" : "`detach`"), {edit},
            "Gradients then flow there to everything before it. If the cut is meant, reach the tensor through "
            "another term of the loss.");
}

void reconnect(Proposer& out, const Cut& cut) {
    const Message at = out.place(cut.stack);
    if (cut.isStore && (cut.kind == CutKind::Data || cut.kind == CutKind::NoGrad)) {
        out.add(compose("Compute with {} itself, instead of storing its value at {}: "
                        "`torch.func.functional_call` runs a module with computed weights",
                        out.describe(cut.tensor), at));
        return;
    }
    const Edit edit{.kind = cut.kind == CutKind::Copied ? EditKind::StackCopies : EditKind::Reconnect,
                    .stack = cut.stack,
                    .instruction = cut.instruction,
                    .tensor = cut.tensor};
    switch (cut.kind) {
    case CutKind::Detach:
    case CutKind::Data:
    case CutKind::Read:
        dropCut(out, cut, edit);
        break;
    case CutKind::Copied:
        out.add(compose("Use `torch.stack` in place of `torch.tensor` at {}", at), {edit});
        break;
    case CutKind::NoGrad:
    case CutKind::FunctionBody:
        leaveNoGrad(out, cut);
        break;
    case CutKind::Discrete:
        out.add(compose("Compute the loss from {} itself, not from the integers made of it at {}: a softmax can "
                        "stand in for an argmax, and a sigmoid for a threshold",
                        out.describe(cut.tensor), at));
        break;
    case CutKind::Collective:
        out.addRewrite(compose("Use a collective with a derivative at {}, from `torch.distributed.nn.functional`", at),
                       EditKind::GatherWithGrad, cut.stack, {},
                       "Backward then issues a collective too, so every rank must go through it.");
        break;
    case CutKind::NoCreateGraph:
        createGraph(out, cut);
        break;
    case CutKind::NonDifferentiable:
        out.add(compose(
            "Compute the loss from another result of the Function, or drop the `mark_non_differentiable` at {}", at));
        break;
    case CutKind::Frozen:
        out.add(compose("Let {} require grad again before the forward pass; it is frozen at {}",
                        out.describe(cut.tensor), at));
        break;
    case CutKind::None:
    case CutKind::NoDerivative:
    case CutKind::NoneReturned:
        break;
    }
}

} // namespace

void propose(Proposer& out, const evidence::NoGradPath& found) {
    reconnect(out, found.cut);
    if (!out.remedies.empty() || !found.tensor) {
        return;
    }
    if (found.isRoot) {
        out.add("Set `requires_grad=True` on the tensors whose gradients you want, before the forward pass");
        return;
    }
    const Edit edit{.kind = EditKind::RequireGrad,
                    .stack = out.trace.tensors[found.tensor].stack,
                    .instruction = instructionOf(out.trace, found.tensor),
                    .tensor = found.tensor};
    out.add(compose("Make {} require grad where it is made, at {}", out.describe(found.tensor), out.place(edit.stack)),
            {edit});
}

void propose(Proposer& out, const evidence::UnusedInput& found) {
    reconnect(out, found.cut);
    const TensorId source = found.input ? out.trace.tensors[found.input].source : TensorId();
    const bool isPartOfAnother = source && !isFreshParameter(out.trace, found.input);
    if (out.remedies.empty() && isPartOfAnother) {
        out.add(compose("Ask for the gradient of {} itself, and take the part that you need from that",
                        out.describe(namedAlias(out.trace, source))));
    }
    const bool isSpare = out.remedies.empty() && found.input && !out.trace.tensors[found.input].gradFn;
    if (found.call && isSpare && out.trace.calls[found.call].inputs.size() > 1) {
        out.add(compose("Pass `allow_unused=True` at {}", out.place(out.trace.calls[found.call].stack)),
                {out.onCall(EditKind::AllowUnused, found.call)},
                "Its gradient then comes back as `None`; `materialize_grads=True` gives zeros instead.");
    } else if (found.call) {
        out.addHiding(compose("Pass `allow_unused=True` at {}", out.place(out.trace.calls[found.call].stack)),
                      {out.onCall(EditKind::AllowUnused, found.call)},
                      "This only hides the error: the gradient comes back as `None`.");
    }
}

void propose(Proposer& out, const evidence::DeadLossTerm& found) {
    reconnect(out, found.cut);
}

void propose(Proposer& out, const evidence::DisconnectedParameter& found) {
    reconnect(out, found.cut);
}

} // namespace retrograde::fixes
