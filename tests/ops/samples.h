#pragma once

#include "core/engine/engine.h"

#include <random>

namespace retrograde::test {

/// Makes each op's samples from a fixed seed, on the current engine.
class SeededSampler : public Sampler {
public:
    Tensor tensor(const Shape& sizes, double low = -2, double high = 2) override;
    Tensor indices(const Shape& sizes, std::int64_t bound) override;
    Tensor mask(const Shape& sizes) override;

private:
    std::mt19937 random_{1};
};

/// The floating tensors among the arguments, in order.
std::vector<Tensor> floatingTensorsOf(const Values& arguments);
/// The arguments with `convert(tensor, i)` in the place of the i-th floating tensor.
Values withFloatingTensors(const Values& arguments, const std::function<Tensor(const Tensor&, std::size_t)>& convert);
/// For each floating tensor among the arguments, whether the op can give it a gradient.
std::vector<bool> differentiableAmong(const OpDef& op, const Values& arguments);
/// Whether the op, or what it decomposes into, writes its first argument.
bool writesFirstArgument(const OpDef& op);
/// Calls the op. An argument that it writes is cloned first, since a leaf may not be written.
Tensors callOnClones(Engine& engine, const OpDef& op, Values& arguments);

} // namespace retrograde::test
