#pragma once

#include "core/autograd/saved.h"

namespace retrograde {

/// The node of an op in the registry. It holds only its saved tensors: the op's arguments are in the trace.
struct OpNode final : Node {
    OpNode(Runtime& owner, const OpDef& definition);
    // The first two come before the kernel, the third after it.
    void collectEdges(const Values& arguments);
    void saveInputs(const Values& arguments);
    void saveOutputs(const Tensors& outputs);

    Tensors apply(Tensors& gradients) override;
    void release(CallId by) override;
    void clear() override;

    const OpDef& op;
    /// Those that were given a tensor, in the order of OpDef::slots. Their records have their names.
    absl::InlinedVector<SavedSlot, 1> slots;

private:
    Tensors differentiate(Tensors& gradients);
    void save(const Tensor& tensor, Symbol name, bool isOutput);
};

/// The name of the slot that holds one item of a list, such as "indices[0]".
Symbol itemSlotName(std::string_view list, std::size_t item);

} // namespace retrograde
