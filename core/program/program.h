#pragma once

#include "core/program/ids.h"
#include "core/program/sources.h"
#include "core/program/value.h"

#include <memory>

namespace retrograde {

struct Observation;

using Operand = BasicValue<Register>;
using Registers = boost::container::small_vector<Register, 2>;

/// The one instruction set through which every loader drives the engine. Each comment gives
/// `name`, (operands) -> outputs, and the callback where there is one.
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

/// Straight-line code. Registers are global, so a block may read what an enclosing or earlier one made.
struct Block {
    Registers parameters;
    std::vector<InstructionId> instructions;
    /// None for a result that is not a tensor.
    Registers results;
    /// The `return` that was taken.
    StackId returnedAt;
    /// False if an exception left the block.
    bool returned = false;
};

/// The user's code that the engine calls back. Each call that was seen is a block; one that never
/// ran is unknown.
struct Callback {
    std::vector<BlockId> calls;
};

/// What a run did, as instructions that can be edited and run again. Blocks list instructions by
/// id, so an edit leaves the ids of all the others as they were.
struct Program {
    static constexpr BlockId kMain{0};

    Program() { blocks.emplace_back(); }

    Register newRegister() { return Register(registerCount++); }
    InstructionId append(BlockId block, Instruction instruction);

    Sources sources;
    Table<InstructionId, Instruction> instructions;
    Table<BlockId, Block> blocks;
    Table<CallbackId, Callback> callbacks;
    std::uint32_t registerCount = 0;
};

} // namespace retrograde
