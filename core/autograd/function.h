#pragma once

#include "core/autograd/saved.h"

namespace retrograde {

/// What a custom forward tells its `ctx`.
struct FunctionCall {
    std::vector<Tensor> toSave;
    std::vector<Tensor> dirty;
    std::vector<Tensor> nonDifferentiable;
    StackId savedAt;
    StackId dirtyAt;
    bool materializeGrads = true;
};

struct FunctionNode final : Node {
    FunctionNode(Runtime& owner, Symbol name);
    Tensors apply(Tensors& gradients) override;
    void release(CallId by) override;
    void clear() override;

    /// `ctx.saved_tensors`
    Tensors unpack();

    std::function<Returned(const Tensors&)> backward;
    CallbackId callback;
    /// For each argument of `apply`: only tensors have edges.
    std::vector<bool> isTensor;
    std::vector<SavedSlot> slots;
    bool materializeGrads = true;
};

/// The Function instruction.
Tensors applyFunction(Runtime& runtime, CustomFunction function, const Tensors& arguments);

} // namespace retrograde
