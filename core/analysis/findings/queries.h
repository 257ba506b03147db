#pragma once

// Questions about a trace that several kinds of finding ask.

#include "core/trace/trace.h"

namespace retrograde {

/// The last action of a kind up to an event that names a tensor. No tensor means any; no event, the end.
ActionId lastAction(const Trace& trace, Opcode opcode, TensorId tensor, EventId until);

/// The writes of a list, in order, that come after one event and no later than another.
std::span<const WriteId> writesBetween(const Trace& trace, std::span<const WriteId> writes, EventId after,
                                       EventId until);

/// The writes that bumped a slot's counter since it was saved. Empty for no slot.
std::span<const WriteId> bumpsSinceSave(const Trace& trace, SlotId slot, EventId until);

/// The first op that starts at or after an event; the number of ops if there is none.
std::size_t firstOpFrom(const Trace& trace, EventId event);

/// Whether any frame of a stack is in a file whose path ends so.
bool passesThrough(const Trace& trace, StackId stack, std::string_view pathEnd);

/// The stack that stands for a whole line of the user's. None far down a very long file.
StackId lineStack(const Sources& sources, FileId file, int line);

/// The instruction that made a tensor, or that ran an op. None for none.
InstructionId instructionOf(const Trace& trace, TensorId tensor);
InstructionId instructionOf(const Trace& trace, OpId op);

/// The op whose derivative a node is. For CopySlices, the write that it wraps.
OpId makerOf(const Trace& trace, NodeId node);

/// The tensor at a position among an op's arguments; none if something else stands there.
TensorId tensorArgument(const Trace& trace, OpId op, std::size_t position);

/// `nn.Parameter(torch.empty(...))` is a detached alias of a blank tensor, but nobody thinks of it so.
bool isFreshParameter(const Trace& trace, TensorId tensor);

/// A view's base, else the tensor itself.
TensorId baseOf(const Trace& trace, TensorId tensor);

/// The call inside which a reentrant call was made, and so on outwards.
CallId outermostCall(const Trace& trace, CallId call);

/// Whether two layouts on one storage may share an element. It errs towards yes only for huge ones.
bool mayOverlap(const Layout& a, const Layout& b);

/// The nodes of a call's plan from which its gradients flow to `target`, itself included, by position in the plan.
std::vector<bool> nodesLeadingTo(const Trace& trace, CallId call, NodeId target);

/// Calls `visit(position, tensor)` for each tensor among an op's arguments.
template <class Visit>
void forEachInput(const Trace& trace, OpId op, Visit&& visit) {
    std::size_t position = 0;
    for (const Argument& argument : trace.argumentsOf(op)) {
        argument.forEachTensor([&](TensorId tensor) { visit(position, tensor); });
        ++position;
    }
}

/// Whether an op reads the values of its argument, as `zeros_like(x)` and the target of `copy_` do not.
bool readsValuesOf(const Trace& trace, OpId op, std::size_t position);

} // namespace retrograde
