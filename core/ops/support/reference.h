// Some ops are one op with one node, but compute what several others do: a GPU's fused kernels, and the rarer ops of
// the CPU. Those others run in an engine of their own, so the trace shows only the one.
#pragma once

#include "core/autograd/op.h"

namespace retrograde::ops {

/// Computes in ops, from arguments that have the names of the op's own.
using Reference = std::function<Tensors(const Arguments&)>;

/// Declares the results of the reference as the op's next outputs.
void outputResults(OpCall& op, const Reference& reference);

/// For a backward kernel. Declares the gradient of each tensor of the arguments `inputs`, with an empty output for one
/// that is None. The arguments `seeds` hold the gradients of the reference's results.
void outputGradients(OpCall& op, const Reference& reference, const std::vector<std::string>& inputs,
                     const std::vector<std::string>& seeds);

/// Declares a result that only PyTorch's own backward kernel can read. A replay takes its layout from the recording.
void outputWorkspace(OpCall& op);

/// An op whose derivative is that of its reference. A tensor that it does not save is taken as zeros there, so the
/// gradients must not depend on that one's values.
struct ReferenceOp {
    std::string schema;
    std::string node;
    /// The names of the differentiable arguments, in the order of the edges, with spaces between.
    std::string inputs;
    /// As in "index self:other,weight result=0": always; only if one of those needs a gradient; an output.
    std::string saves;
    Reference reference;
    /// See arguments().
    std::string sample;
    std::string inPlace;
    std::uint32_t tags = 0;
    std::size_t differentiableOutputs = 1;
    /// How many follow the reference's results.
    int workspaces = 0;
};
/// Also defines the engine's own ops for its first two derivatives, whose names end in "_gradients".
void defineByReference(Registry& registry, const ReferenceOp& op);

} // namespace retrograde::ops
