#include "core/analysis/findings/error_stories.h"
#include "core/analysis/findings/queries.h"
#include "core/ops/ops.h"

#include <algorithm>

namespace retrograde::stories {
namespace {

enum class Restriction : std::uint8_t { Unknown, ManyViews, NoGrad, FunctionResult, BackwardHook };

/// The view, at or above a tensor, that autograd cannot rebuild after a write, and why.
std::pair<TensorId, Restriction> findRestriction(const Trace& trace, TensorId view) {
    for (TensorId at = view; at && trace.tensors[at].base; at = trace.tensors[at].source) {
        const TensorRecord& record = trace.tensors[at];
        if (record.gradFn && trace.nodes[record.gradFn].function) {
            const bool isHook = trace.functions[trace.nodes[record.gradFn].function].name == "BackwardHookFunction";
            return {at, isHook ? Restriction::BackwardHook : Restriction::FunctionResult};
        }
        if (!record.op) {
            continue;
        }
        if (!trace.ops[record.op].gradMode) {
            return {at, Restriction::NoGrad};
        }
        const OpDef* definition = builtinOps().find(trace.ops[record.op].name.str());
        if (definition != nullptr && definition->has(kMultiOutputView)) {
            return {at, Restriction::ManyViews};
        }
    }
    return {view, Restriction::Unknown};
}

std::string failedOpName(const Trace& trace, const Failure& failure) {
    if (failure.op) {
        return asCode(opName(trace.ops[failure.op].name));
    }
    return failure.function ? asCode(trace.functions[failure.function].name.str()) : "an op";
}

/// The `mark_dirty` of the Function whose call failed.
ActionId markDirtyOf(const Trace& trace, const Failure& failure) {
    const ActionId mark = lastAction(trace, Opcode::MarkDirty, failure.tensor, failure.event);
    const bool isThisCall = mark && trace.actions[mark].function && !trace.functions[trace.actions[mark].function].end;
    return isThisCall || failure.kind == FaultKind::MarkDirtyMisuse ? mark : ActionId();
}

/// A refused call has no outputs, so this asks the program what its forward returned.
bool isReturned(const Trace& trace, const FunctionRecord& function, TensorId tensor) {
    const BlockId body = function.instruction ? trace.program->instructions[function.instruction].body : BlockId();
    if (!body) {
        return true;
    }
    const Registers& results = trace.program->blocks[body].results;
    return std::count(results.begin(), results.end(), trace.tensors[tensor].reg) > 0;
}

/// The view, at or above a tensor, at which its elements came to share addresses.
TensorId firstOverlapping(const Trace& trace, TensorId tensor) {
    while (trace.tensors[tensor].source && trace.layoutOf(trace.tensors[tensor].source).hasInternalOverlap()) {
        tensor = trace.tensors[tensor].source;
    }
    return tensor;
}

} // namespace

void leafModified(const Trace& trace, const Failure& failure, Story& story) {
    TensorId leaf = failure.tensor;
    while (leaf && trace.tensors[leaf].base && trace.tensors[leaf].gradFn) {
        leaf = trace.tensors[leaf].source;
    }
    const bool throughView = leaf != failure.tensor;
    const StackId writeStack = failure.blame ? failure.blame : failure.stack;
    story.say("{} is a leaf that requires grad, and {} writes to it in place{} with grad mode on",
              describeTensor(trace, leaf), codeOr(trace, writeStack, failedOpName(trace, failure)),
              throughView ? ", through a view," : "");
    story.addBirth(Role::Made, "made here, as a leaf that requires grad", leaf);
    if (const TensorId view = namedAlias(trace, failure.tensor); throughView && view > leaf) {
        story.addBirth(Role::Context, describeTensor(trace, view) + " is a view of it", view);
    }
    if (const ActionId mark = markDirtyOf(trace, failure)) {
        const ActionRecord& action = trace.actions[mark];
        story.blame("marked here as written in place", action.stack, action.event, action.instruction, failure.tensor);
        addFailure(failure, story, "refused here, as the Function returns");
    } else if (writeStack != failure.stack && leaf && trace.tensors[leaf].gradFn) {
        const NodeRecord& node = trace.nodes[trace.tensors[leaf].gradFn];
        story.blame("written here", writeStack, node.born, node.op ? trace.ops[node.op].instruction : InstructionId());
        addFailure(failure, story, "its gradient arrives here, when it is no longer a leaf");
    } else {
        blameFailure(failure, story, throughView ? "written here, through a view" : "written here");
    }
    story.note("autograd would have to make the leaf the result of this op, and it would then collect no `.grad`. "
               "PyTorch calls it \"a leaf Variable that requires grad\" in an in-place operation");
}

void viewModified(const Trace& trace, const Failure& failure, Story& story) {
    const auto [view, restriction] = findRestriction(trace, failure.tensor);
    const std::string subject = describeTensor(trace, view);
    const OpId maker = view ? trace.tensors[view].op : OpId();
    std::string origin = "is a view that autograd cannot rebuild";
    switch (restriction) {
    case Restriction::ManyViews:
        origin = fmt::format("is one of several views from `{}`", opName(trace.ops[maker].name));
        story.note("after a write, autograd rebuilds the node of each view. It cannot when one node stands for several "
                   "views, so neither they nor their base may be written. PyTorch says that the view comes from \"a "
                   "function that returns multiple views\"");
        break;
    case Restriction::NoGrad:
        origin = "is a view that was taken with grad mode off";
        story.note("the view was not recorded and the write would be, so it is unclear whether gradients should reach "
                   "the base. PyTorch says that the view \"was created in no_grad mode\" or in inference mode");
        break;
    case Restriction::FunctionResult:
        origin = fmt::format("is a view that {} returned", makerName(trace, trace.tensors[view].gradFn));
        story.note(
            "after a write, autograd rebuilds a view's node from its base, which would skip the custom backward. "
            "An input that a Function returns as it is also counts as a view");
        break;
    case Restriction::BackwardHook:
        origin = "is the output of a module that has a full backward hook";
        story.note("`register_full_backward_hook` passes the module's inputs and outputs through a custom Function, "
                   "`BackwardHookFunction`, whose results are views that may not be written in place");
        break;
    case Restriction::Unknown:
        story.note("{}", failure.message);
        break;
    }
    story.addBirth(Role::Made,
                   restriction == Restriction::NoGrad ? "the view is taken here, with grad mode off"
                                                      : "the view is made here",
                   view);

    // The error may come later than the write, when the stale view is next used.
    const bool isLater = failure.blame && failure.blame != failure.stack && failure.tensor;
    const auto writes = isLater ? writesBetween(trace, trace.bumpsOf(trace.tensors[failure.tensor].counter),
                                                trace.tensors[failure.tensor].born, failure.event)
                                : std::span<const WriteId>();
    const auto blamed =
        std::find_if(writes.begin(), writes.end(), [&](WriteId id) { return trace.writes[id].stack == failure.blame; });
    if (blamed == writes.end()) {
        story.say("{} {}, so {} may not write to it in place", subject, origin,
                  codeOr(trace, failure.stack, failedOpName(trace, failure)));
        blameFailure(failure, story, "written here");
        story.finding.causedAt = failure.blame ? failure.blame : failure.stack;
        return;
    }
    const WriteRecord& write = trace.writes[*blamed];
    story.finding.write = *blamed;
    story.say("{} {}, and cannot be used after {} at {} has written to its memory", subject, origin,
              describeWriter(trace, *blamed), locationText(trace, write.stack));
    story.blame(writeLabel(trace, *blamed, view), write.stack, write.event,
                write.op ? trace.ops[write.op].instruction : InstructionId(), write.through);
    addFailure(failure, story, "the stale view is used here");
}

void overlappingWrite(const Trace& trace, const Failure& failure, Story& story) {
    const std::string writer = codeOr(trace, failure.stack, failedOpName(trace, failure));
    const std::string target = describeTensor(trace, failure.tensor);
    blameFailure(failure, story, "written here");
    if (failure.other || !failure.tensor) {
        story.say("{} writes to {} while it reads {}, which overlaps it in memory", writer, target,
                  describeTensor(trace, failure.other));
        story.note("the result would depend on the order in which the elements are written");
        return;
    }
    story.say("{} writes to {}, several of whose elements share one address", writer, target);
    const TensorId expanded = firstOverlapping(trace, failure.tensor);
    const Layout& layout = trace.layoutOf(expanded);
    story.addBirth(Role::Made,
                   fmt::format("made here without copying: shape {}, strides {}", shapeText(layout.sizes),
                               shapeText(layout.strides)),
                   expanded);
    story.note("`expand` repeats elements with a stride of 0, so a write would hit each of them many times. PyTorch "
               "says that they refer to \"a single memory location\"");
}

void markDirtyMisuse(const Trace& trace, const Failure& failure, Story& story) {
    const ActionId mark = markDirtyOf(trace, failure);
    const FunctionId id = mark ? trace.actions[mark].function : failure.function;
    const std::string subject = describeTensor(trace, failure.tensor);
    if (mark) {
        const ActionRecord& action = trace.actions[mark];
        story.blame("marked as dirty here", action.stack, action.event, action.instruction, failure.tensor);
    } else if (failure.blame) {
        story.blame("marked as dirty here", failure.blame, failure.event, failure.instruction, failure.tensor);
    }
    addFailure(failure, story, "refused here, as the Function returns");
    if (!id || !failure.tensor) {
        story.say("`mark_dirty` is misused: {}", failure.message);
        return;
    }
    const FunctionRecord& function = trace.functions[id];
    const std::string name = asCode(function.name.str());
    if (std::count(function.inputs.begin(), function.inputs.end(), failure.tensor) == 0) {
        const TensorRecord& record = trace.tensors[failure.tensor];
        const bool madeInside = trace.tensors[baseOf(trace, failure.tensor)].born > function.start;
        story.say("{} marks {} as dirty, but it is {}, not one of its inputs", name, subject,
                  !record.base ? "another tensor"
                  : madeInside ? "a view of an intermediate"
                               : "a view taken inside forward");
        story.addBirth(Role::Made,
                       record.base ? "made here, as a view of " + describeTensor(trace, record.base) : "made here",
                       failure.tensor);
    } else if (!isReturned(trace, function, failure.tensor)) {
        story.say("{} marks its input {} as dirty, but does not return it", name, subject);
    } else {
        story.say("{} cannot mark {} as dirty: {}", name, subject, failure.message);
    }
    story.note("`mark_dirty` tells autograd that forward changed one of its own inputs in place. That very tensor must "
               "be both an argument and a result, so that its history can be moved onto the Function");
}

void inferenceTensor(const Trace& trace, const Failure& failure, Story& story) {
    TensorId made = failure.tensor;
    while (made && trace.tensors[made].source) {
        made = trace.tensors[made].source;
    }
    story.addBirth(Role::Cause, "made here, in inference mode", made);
    if (made) {
        story.addModeChange(Opcode::SetInference, trace.tensors[made].born);
    }
    const bool isWrite = failure.op && trace.ops[failure.op].inPlace && !trace.argumentsOf(failure.op).empty() &&
                         trace.argumentsOf(failure.op).front() == Argument(failure.tensor);
    const std::string subject = describeTensor(trace, namedAlias(trace, failure.tensor));
    const std::string place = locationText(trace, story.finding.causedAt);
    if (isWrite) {
        story.say("{} was made in inference mode at {}, so it cannot be written in place outside it", subject, place);
    } else if (failure.op || failure.function) {
        story.say("{} was made in inference mode at {}, so {} cannot save it for backward", subject, place,
                  failedOpName(trace, failure));
    } else {
        story.say("{} was made in inference mode at {}: {}", subject, place, failure.message);
    }
    addFailure(failure, story, isWrite ? "written here, outside inference mode" : "used here, outside inference mode");
    story.note("what PyTorch calls \"inference tensors\" have no version counter, so autograd could not tell if they "
               "changed. They stay so after the mode ends, unlike tensors made under `no_grad`");
}

namespace {

/// Arithmetic on a `.grad` that is None fails as a plain Python error, which does not say why it is None.
void explainMissingGrad(const Trace& trace, const Failure& failure, Story& story) {
    const ActionId read = failure.message.find("NoneType") != std::string::npos
                              ? lastAction(trace, Opcode::GetGrad, {}, failure.event)
                              : ActionId();
    if (!read || !locate(trace, trace.actions[read].stack).onSameLineAs(locate(trace, failure.stack))) {
        return;
    }
    const auto tensors = trace.tensorsOf(read);
    if (tensors.size() > 1 && tensors[1]) {
        return;
    }
    const TensorRecord& tensor = trace.tensors[tensors[0]];
    const std::string name = describeTensor(trace, tensors[0]);
    if (tensor.gradFn) {
        story.addBirth(Role::Made, "made here by an op, so it is not a leaf", tensors[0]);
        story.note(
            "the `.grad` of {} is `None`, because backward fills it only for leaves. Call `requires_grad_()` "
            "after the ops that initialise it, and update it in place under `torch.no_grad()`; or call `retain_grad()`",
            name);
    } else if (!tensor.requiresGrad) {
        story.addBirth(Role::Made, "made here, without `requires_grad`", tensors[0]);
        story.note("the `.grad` of {} is `None`, because it does not require grad", name);
    } else {
        story.note("the `.grad` of {} is `None`: no backward has reached it since it was made or reset", name);
    }
}

} // namespace

void forwardRaised(const Trace& trace, const Failure& failure, Story& story) {
    const std::string code = codeOr(trace, failure.stack, failure.op ? failedOpName(trace, failure) : "the model");
    const std::string raiser = code.starts_with("`raise") ? "the model" : code;
    story.say("{} raises `{}`{}{}", raiser, failure.exception.str(), failure.message.empty() ? "" : ": ",
              failure.message);
    blameFailure(failure, story, "raised here");
    explainMissingGrad(trace, failure, story);
    int shown = 0;
    if (failure.op) {
        forEachInput(trace, failure.op, [&](std::size_t, TensorId input) {
            if (trace.tensors[input].origin != Origin::Number && ++shown <= 3) {
                story.addBirth(Role::Made,
                               fmt::format("{} is {}", describeTensor(trace, input), typeText(trace.layoutOf(input))),
                               input);
            }
        });
    }
}

} // namespace retrograde::stories
