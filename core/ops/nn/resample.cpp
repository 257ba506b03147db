#include "core/ops/nn/resample.h"

#include "core/ops/nn/formulas.h"

#include <algorithm>

namespace retrograde::nn {
namespace {

struct Entry {
    Int from;
    Int to;
    double weight;
};

std::vector<Entry> entriesOf(const AxisMap& map, bool isTransposed) {
    std::vector<Entry> entries;
    Taps taps;
    for (Int output = 0; output < map.outputSize; ++output) {
        taps.clear();
        map.addTaps(output, taps);
        for (const Tap& tap : taps) {
            entries.push_back(isTransposed ? Entry{output, tap.source, tap.weight}
                                           : Entry{tap.source, output, tap.weight});
        }
    }
    return entries;
}

Array resampleAlong(const Array& input, Int dimension, const AxisMap& map, bool isTransposed) {
    const Int fromSize = input.sizes[dimension];
    const Int toSize = isTransposed ? map.inputSize : map.outputSize;
    Shape sizes = input.sizes;
    sizes[dimension] = toSize;
    if (!input.hasValues()) {
        return Array::shapeOnly(Layout::contiguous(sizes, input.dtype));
    }
    Array result = Array::zeros(sizes, input.dtype);
    if (result.numel() == 0) {
        return result;
    }
    const std::vector<Entry> entries = entriesOf(map, isTransposed);
    const Int inner = numel(trailing(sizes, input.dim() - dimension - 1));
    withFloating(input.dtype, [&]<class T>(T) {
        parallelFor(numel(leading(sizes, dimension)), grainFor(std::ssize(entries) * inner), [&](Int begin, Int end) {
            for (Int outer = begin; outer < end; ++outer) {
                const T* from = input.data<T>() + outer * fromSize * inner;
                T* to = result.mutableData<T>() + outer * toSize * inner;
                for (const Entry& entry : entries) {
                    for (Int i = 0; i < inner; ++i) {
                        to[entry.to * inner + i] += static_cast<T>(entry.weight) * from[entry.from * inner + i];
                    }
                }
            }
        });
    });
    return result;
}

Array resampleAll(const Array& input, const AxisMaps& maps, bool isTransposed) {
    require(input.dim() >= std::ssize(maps), "shape {} has too few dimensions", input.sizes);
    Array result = input.packed(isFloating(input.dtype) ? input.dtype : DType::Float64);
    Int dimension = input.dim();
    for (auto map = maps.rbegin(); map != maps.rend(); ++map) {
        const Int expected = isTransposed ? map->outputSize : map->inputSize;
        --dimension;
        require(input.sizes[dimension] == expected, "dimension {} of shape {} should have size {}", dimension,
                input.sizes, expected);
        result = resampleAlong(result, dimension, *map, isTransposed);
    }
    return result.packed(input.dtype);
}

} // namespace

Array resample(const Array& input, const AxisMaps& maps) {
    return resampleAll(input, maps, false);
}

Array resampleTransposed(const Array& output, const AxisMaps& maps) {
    return resampleAll(output, maps, true);
}

void checkImages(const Arguments& op, const Shape& sizes, Int rank) {
    const Int extra = std::ssize(sizes) - rank;
    require((extra == 1 || extra == 2) && numel(trailing(sizes, rank + 1)) > 0,
            "{} needs a {}-D or {}-D input that is not empty, but got shape {}", op.schema().name, rank + 1, rank + 2,
            sizes);
}

void defineLinearImageOp(Registry& registry, const LinearImageOp& op) {
    const bool isAdaptive = op.adaptiveRank > 0;
    const std::string backward = op.name + "_backward";
    const std::vector<std::string> names = isAdaptive ? std::vector<std::string>() : parameterNames(op.parameters);
    const auto apply = [maps = op.maps](OpCall& call, const char* argument, auto resampler) {
        const AxisMaps axes = maps(call);
        const Layout& self = call.tensor("self").layout();
        const Array values = call.hasValues() ? call.array(argument) : Array::shapeOnly(call.tensor(argument).layout());
        setImageOutput(call, resampler(values, axes), self.dim() == std::ssize(axes) + 2 && suggestsChannelsLast(self));
    };

    registry.op(fmt::format("{}(Tensor self, {})", op.name, op.parameters))
        .forward([apply](OpCall& call) { apply(call, "self", resample); })
        .node(op.node + "Backward0", {"self"})
        .saves("self")
        .derivative([backward, names](NodeCall& node) {
            node.give("self", call(backward, withArguments({node.grad(), node.saved("self")}, node, names)));
        })
        .sample(op.sample);

    registry
        .op(fmt::format("{}(Tensor grad_output, Tensor self{})", backward,
                        isAdaptive ? "" : ", " + withoutDefaults(op.parameters)))
        .forward([apply](OpCall& call) { apply(call, "grad_output", resampleTransposed); })
        .node(op.node + "BackwardBackward0", {"grad_output", "self"})
        .derivative([name = op.name, names, rank = op.adaptiveRank](NodeCall& node) {
            Values arguments = withArguments({node.grad()}, node, names);
            if (rank > 0) {
                arguments.emplace_back(trailing(node.sizes("grad_output"), rank));
            }
            if (node.needs("grad_output")) {
                node.give("grad_output", call(name, std::move(arguments)));
            }
            if (node.needs("self")) {
                node.give("self", zerosLike(node.grad()));
            }
        });
}

} // namespace retrograde::nn
