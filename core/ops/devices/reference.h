// A GPU's fused kernel is one op with one node, but computes what some of the CPU's ops do. Those run in an engine of
// their own, so the trace shows only the kernel.
#pragma once

#include "core/autograd/op.h"

namespace retrograde::devices {

/// Computes in ops, from arguments that have the names of the kernel's own.
using Reference = Tensors (*)(const Arguments&);

/// Declares the results of the reference as the op's next outputs.
void outputResults(OpCall& op, Reference reference);

/// For a backward kernel. Declares the gradient of each tensor of the arguments `inputs`, with an empty output for one
/// that is None. The arguments `seeds` hold the gradients of the reference's results.
void outputGradients(OpCall& op, Reference reference, std::initializer_list<std::string_view> inputs,
                     std::initializer_list<std::string_view> seeds);

/// Declares a result that only the device's own backward kernel can read.
void outputWorkspace(OpCall& op);

} // namespace retrograde::devices
