#pragma once

#include "core/program/ids.h"
#include "core/program/symbol.h"
#include "core/program/value.h"

#include <memory>

namespace retrograde {

struct Observation;

using Operand = BasicValue<Register>;
using Registers = absl::InlinedVector<Register, 4>;

/// The one instruction set through which every loader drives the engine. Each comment gives
/// `name`, (operands) -> outputs, and the callback where there is one. operands.h reads and builds them by name.
enum class Opcode : std::uint8_t {
    Op,                    ///< The ATen overload, (its arguments in schema order) -> its tensors.
    Input,                 ///< (requires_grad, [tensors it was copied from]) -> a tensor, given by the observation.
    Drop,                  ///< (tensor): the program lets go of it.
    Name,                  ///< The variable or parameter name, (tensor, is_parameter).
    SetGradMode,           ///< (enabled)
    SetInference,          ///< (enabled)
    SetRequiresGrad,       ///< (tensor, flag)
    DetachInPlace,         ///< (tensor)
    GetData,               ///< (tensor) -> `.data`, which has a version counter of its own.
    SetData,               ///< (tensor, source)
    GetGrad,               ///< (tensor) -> `.grad`
    SetGrad,               ///< (tensor, gradient or None)
    ReadGradFn,            ///< (tensor): reading `.grad_fn` rebuilds a stale view's node.
    ReadValue,             ///< "item", "tolist", "numpy"..., (tensor): a value leaves the graph.
    UseValue,              ///< (tensor it was read from, tensor it went into): a value read earlier re-enters.
    ExternalWrite,         ///< (tensor): memory changed behind PyTorch's back, to the observation's values.
    Rewind,                ///< (tensor, count): its version counter is put back by that many writes.
    RetainGrad,            ///< (tensor)
    AddHook,               ///< (tensor, HookKind as an integer), callback (gradients) -> their replacements.
    RemoveHook,            ///< (), the callback of the AddHook.
    Function,              ///< The class, (arguments) -> outputs; `body` is forward, the callback is backward.
    SaveForBackward,       ///< ([tensors]), in a Function's forward.
    MarkDirty,             ///< ([tensors]), likewise.
    MarkNonDifferentiable, ///< ([tensors]), likewise.
    SetMaterializeGrads,   ///< (flag), likewise.
    SavedTensors,          ///< () -> `ctx.saved_tensors`, in a Function's backward.
    Checkpoint,            ///< ([inputs]); `body` is the region, the callback (inputs) recomputes it. Not reentrant.
    SetSavedHooks,         ///< (active): tensors saved under the user's pack hooks are not version-checked.
    Backward,              ///< ([roots], [seeds], [inputs], retain_graph, create_graph)
    Grad,                  ///< ([roots], [seeds], [inputs], retain_graph, create_graph, allow_unused) -> gradients
    OptimizerStep,         ///< The optimizer's class, ([the parameters it holds]); its writes follow as ops.
    BeginIteration,        ///< (its number in the run)
    Raise,                 ///< The exception's class, (message)
};

std::string_view opcodeName(Opcode opcode);

enum class HookKind : std::uint8_t {
    Tensor,         ///< `tensor.register_hook`
    PostAccumulate, ///< `tensor.register_post_accumulate_grad_hook`; receives the leaf.
    NodePre,        ///< `tensor.grad_fn.register_prehook`
    NodePost,       ///< `tensor.grad_fn.register_hook`; receives the node's results, then its incoming gradients.
};

struct Instruction {
    Opcode opcode = Opcode::Op;
    /// The instruction raised and the program caught the exception.
    bool caught = false;
    StackId stack;
    Symbol name;
    std::vector<Operand> operands;
    /// None where there is no tensor.
    Registers outputs;
    BlockId body;
    CallbackId callback;
    std::shared_ptr<const Observation> observation;
};

} // namespace retrograde
