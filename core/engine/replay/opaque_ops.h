#pragma once

#include "core/autograd/runtime.h"
#include "core/program/observation.h"

#include <deque>

namespace retrograde {

struct SpreadArguments;

/// Runs ops that the engine lacks, from what PyTorch was seen to do. Each call gets a definition of
/// its own, so autograd treats its writes, views and saved tensors by the usual rules.
class OpaqueOps {
public:
    /// `instruction` must have a recorded observation.
    Tensors run(Runtime& runtime, const Instruction& instruction, const Values& operands);
    /// A tensor like the one that was seen, with one opaque node that leads to the tensors among `sources`.
    Tensor standIn(Runtime& runtime, const ObservedTensor& seen, const Values& sources);

private:
    void write(Runtime& runtime, const Instruction& instruction, const SpreadArguments& arguments,
               const ObservedValues& target);
    /// Fills in the outputs that have this node, or none.
    void makeResults(Runtime& runtime, const Instruction& instruction, const SpreadArguments& arguments, NodeKey key,
                     Tensors& outputs);

    /// Nodes refer to these, so they must outlive the engine.
    std::deque<OpDef> definitions_;
    std::vector<std::shared_ptr<const Observation>> observations_;
};

} // namespace retrograde
