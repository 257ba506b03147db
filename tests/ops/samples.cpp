#include "tests/ops/samples.h"

#include <algorithm>

namespace retrograde::test {

Tensor SeededSampler::tensor(const Shape& sizes, double low, double high) {
    // One value in each of `count` equal bins, so that no two are close.
    std::vector<double> values(numel(sizes));
    for (std::size_t i = 0; i < values.size(); ++i) {
        const double withinBin = 0.2 + 0.6 * static_cast<double>(random_()) / 0x1p32;
        values[i] = low + (high - low) * (static_cast<double>(i) + withinBin) / static_cast<double>(values.size());
        std::swap(values[i], values[random_() % (i + 1)]);
    }
    return constant(Array::fromDoubles(sizes, DType::Float64, values));
}

Tensor SeededSampler::indices(const Shape& sizes, std::int64_t bound) {
    std::vector<std::int64_t> values(numel(sizes));
    std::generate(values.begin(), values.end(), [&] { return random_() % bound; });
    return constant(Array::fromIntegers(sizes, DType::Int64, values));
}

Tensor SeededSampler::mask(const Shape& sizes) {
    std::vector<std::int64_t> values(numel(sizes));
    for (std::size_t i = 0; i < values.size(); ++i) {
        values[i] = i % 2 == 0 ? 1 : 0;
        std::swap(values[i], values[random_() % (i + 1)]);
    }
    return constant(Array::fromIntegers(sizes, DType::Bool, values));
}

std::vector<Tensor> floatingTensorsOf(const Values& arguments) {
    std::vector<Tensor> tensors;
    withFloatingTensors(arguments, [&](const Tensor& tensor, std::size_t) { return tensors.emplace_back(tensor); });
    return tensors;
}

Values withFloatingTensors(const Values& arguments, const std::function<Tensor(const Tensor&, std::size_t)>& convert) {
    Values converted;
    std::size_t count = 0;
    for (const Value& argument : arguments) {
        converted.push_back(argument.map<Tensor>(
            [&](const Tensor& tensor) { return isFloating(tensor.dtype()) ? convert(tensor, count++) : tensor; }));
    }
    return converted;
}

std::vector<bool> differentiableAmong(const OpDef& op, const Values& arguments) {
    std::vector<bool> flags;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
        const std::string& name = op.schema.parameters[i].name;
        const bool isConstant = name.starts_with("running_") || name == "attn_mask" || name == "pos_weight" ||
                                (name == "weight" && arguments.size() > 1 && op.schema.parameters[1].name == "target");
        const bool hasEdge =
            std::find(op.differentiable.begin(), op.differentiable.end(), i) != op.differentiable.end();
        flags.insert(flags.end(), floatingTensorsOf({arguments[i]}).size(),
                     op.composite ? !isConstant && !op.schema.name.starts_with("_foreach_") : hasEdge);
    }
    return flags;
}

bool writesFirstArgument(const OpDef& op) {
    const std::string& name = op.schema.name;
    return op.inPlace || name.starts_with("__i") || (name.ends_with('_') && !name.ends_with("__"));
}

Tensors callOnClones(Engine& engine, const OpDef& op, Values& arguments) {
    if (writesFirstArgument(op)) {
        arguments[0] = arguments[0].map<Tensor>([](const Tensor& tensor) { return call("clone", {tensor}); });
    }
    engine.manualSeed(5);
    return engine.call(op, arguments);
}

} // namespace retrograde::test
