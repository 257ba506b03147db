// A compiled region is a Function. Where its graphs draw random numbers or hold ops that the engine lacks, its results
// and gradients take the values that PyTorch's had.

#include "core/engine/replay/replayer.h"
#include "core/trace/fault_detail.h"

#include <algorithm>

namespace retrograde {

Tensors Replayer::runRegion(const Instruction& instruction, const Tensors& inputs) {
    std::vector<bool> isTensor;
    for (const Tensor& input : inputs) {
        isTensor.push_back(static_cast<bool>(input));
    }
    const auto forward = [&](const std::vector<bool>&) { return runBlock(instruction.body, {}); };
    const auto backward = [this, callback = instruction.callback, seen = instruction.observation,
                           isTensor](const Tensors& gradients) {
        const std::size_t run = callCounts_[callback]++;
        Returned returned = runRegionBackward(program_.callbacks[callback].calls.front(), gradients);
        if (seen->nodes.empty() || run >= seen->nodes[0].gradients.size()) {
            return returned;
        }
        const std::vector<ObservedTensor>& byEdge = seen->nodes[0].gradients[run];
        for (std::size_t i = 0, edge = 0;
             i < std::min(isTensor.size(), returned.tensors.size()) && edge < byEdge.size(); ++i) {
            if (isTensor[i]) {
                corrections_.fillIn(returned.tensors[i], byEdge[edge++]);
            }
        }
        return returned;
    };
    const Tensors outputs = engine_.applyFunction({instruction.name, forward, backward}, inputs);
    for (std::size_t i = 0; i < std::min(outputs.size(), instruction.observation->outputs.size()); ++i) {
        corrections_.fillIn(outputs[i], instruction.observation->outputs[i]);
    }
    return outputs;
}

Returned Replayer::runRegionBackward(BlockId block, const Tensors& gradients) {
    const auto run = [&](const std::vector<bool>&) {
        Returned returned = runBlock(block, gradients);
        for (const Register result : program_.blocks[block].results) {
            if (result) {
                registers_[result] = {};
            }
        }
        return returned;
    };
    if (!engine_.gradMode()) {
        return run({});
    }
    // Under create_graph PyTorch runs it as a Function of its own, which cannot be differentiated.
    const auto refuse = [this](const Tensors&) -> Returned {
        runtime_.fail({.kind = FaultKind::NotDifferentiable,
                       .detail = FaultDetail::CompiledOnce,
                       .message = "a compiled region cannot be differentiated twice"});
    };
    Tensors arguments = engine_.savedTensors();
    arguments.insert(arguments.end(), gradients.begin(), gradients.end());
    if (std::ranges::none_of(arguments, &Tensor::requiresGrad)) {
        arguments.push_back(engine_.input(Array::zeros({0}, DType::Float32), true));
    }
    return {engine_.applyFunction({Symbol("CompiledFunctionBackward"), run, refuse}, arguments)};
}

} // namespace retrograde
