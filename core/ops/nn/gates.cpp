// Activations in which one tensor, or one half of a tensor, scales another: PReLU and GLU.
#include "core/ops/nn/formulas.h"
#include "core/ops/nn/nn_ops.h"
#include "core/ops/nn/support.h"

#include <cmath>

namespace retrograde::nn {
namespace {

Tensor prelu(const Arguments& op) {
    const Tensor& self = op.tensor("self");
    Tensor weight = op.tensor("weight");
    const Int channels = self.dim() > 1 ? self.size(1) : 1;
    require(weight.dim() <= 1 && (weight.numel() == 1 || weight.numel() == channels),
            "prelu: a weight of shape {} does not fit the {} channels of shape {}", weight.sizes(), channels,
            self.sizes());
    if (self.dim() != weight.dim()) {
        Shape sizes(self.dim(), 1);
        if (self.dim() > 1) {
            sizes[1] = weight.numel();
        }
        weight = reshape(weight, sizes);
    }
    return aten("_prelu_kernel", self, weight);
}

void differentiatePreluBackward(NodeCall& node) {
    const Tensor x = node.saved("self");
    const Tensor grad = node.saved("grad_output");
    const Tensor ofSelf = node.gradOrZeros(0);
    const Tensor ofWeight = node.gradOrZeros(1);
    const Tensor isNegative = aten("lt.Scalar", x, 0);
    giveAll(node, {"grad_output", "self", "weight"},
            {aten("where.self", isNegative, ofSelf * node.saved("weight") + ofWeight * x, ofSelf),
             keptWhere(isNegative, grad * ofWeight), keptWhere(isNegative, grad * ofSelf)});
}

void definePrelu(Registry& registry) {
    registry.op("prelu(Tensor self, Tensor weight)").composite(prelu);
    registry.op("_prelu_kernel(Tensor self, Tensor weight)")
        .forward([](OpCall& op) {
            mapToOutput(
                op, floatingType(op, {"self", "weight"}), [](auto x, auto w) { return x > 0 ? x : w * x; },
                op.tensor("self"), op.tensor("weight"));
        })
        .node("PreluKernelBackward0", {"self", "weight"})
        .saves("self")
        .saves("weight")
        .derivative([](NodeCall& node) {
            giveAll(node, {"self", "weight"},
                    callAll("_prelu_kernel_backward", {node.grad(), node.saved("self"), node.saved("weight")}));
        })
        .sample([](Sampler& s) -> Values { return {s.tensor({2, 3}), s.tensor({1, 3})}; });
    registry.op("_prelu_kernel_backward(Tensor grad_output, Tensor self, Tensor weight)")
        .forward([](OpCall& op) {
            const DType dtype = floatingType(op, {"self", "weight"});
            const Tensor& grad = op.tensor("grad_output");
            const Tensor& self = op.tensor("self");
            mapToOutput(
                op, dtype, [](auto g, auto x, auto w) { return x > 0 ? g : w * g; }, grad, self, op.tensor("weight"));
            mapToOutput(op, dtype, [](auto g, auto x) { return x > 0 ? 0 : x * g; }, grad, self);
        })
        .node("PreluKernelBackwardBackward0", {"grad_output", "self", "weight"})
        .saves("grad_output")
        .saves("self")
        .saves("weight")
        .derivative(differentiatePreluBackward);
}

std::pair<Array, Array> halvesOf(const Array& array, Int dim) {
    require(array.dim() > 0 && array.size(dim) % 2 == 0, "glu cannot halve dimension {} of shape {}", dim, array.sizes);
    const Int dimension = wrapDim(dim, array.dim());
    const Int half = array.sizes[dimension] / 2;
    return {narrowed(array, dimension, 0, half), narrowed(array, dimension, half, half)};
}

void gluBackward(OpCall& op) {
    const auto [value, gate] = halvesOf(op.array("self"), op["dim"].integer());
    const Array grad = op.array("grad_output");
    require(grad.sizes == value.sizes, "glu_backward needs a gradient of shape {}", value.sizes);
    const Array result = op.output(op.tensor("self").sizes(), floatingType(op, {"self"}));
    if (op.hasValues()) {
        const auto [ofValue, ofGate] = halvesOf(result, op["dim"].integer());
        const Array half = Array::empty(value.sizes, value.dtype);
        mapInto(half, [](auto g, auto b) { return g / (1 + std::exp(-b)); }, grad, gate);
        copyInto(ofValue, half);
        mapInto(half, [](auto d, auto a, auto b) { return d * a / (1 + std::exp(b)); }, ofValue, value, gate);
        copyInto(ofGate, half);
    }
}

void differentiateGluBackward(NodeCall& node) {
    const Tensors x = callAll("chunk", {node.saved("self"), 2, node["dim"]});
    const Tensors incoming = callAll("chunk", {node.grad(), 2, node["dim"]});
    const Tensor sigmoid = aten("sigmoid", x[1]);
    const Tensor slope = sigmoid * (1 - sigmoid);
    const Tensor scaledSlope = node.saved("grad_output") * slope;
    const std::vector<Tensor> halves{scaledSlope * incoming[1],
                                     scaledSlope * (incoming[0] + incoming[1] * x[0] * (1 - sigmoid * 2))};
    giveAll(node, {"grad_output", "self"},
            {incoming[0] * sigmoid + incoming[1] * x[0] * slope, call("cat", {halves, node["dim"]})});
}

void defineGlu(Registry& registry) {
    registry.op("glu(Tensor self, int dim=-1)")
        .forward([](OpCall& op) {
            const auto [value, gate] = halvesOf(op.array("self"), op["dim"].integer());
            const Array result = op.output(pointwiseLayout({value}, floatingType(op, {"self"})));
            if (op.hasValues()) {
                mapInto(result, [](auto a, auto b) { return a / (1 + std::exp(-b)); }, value, gate);
            }
        })
        .node("GluBackward0", {"self"})
        .saves("self")
        .derivative([](NodeCall& node) {
            node.give("self", aten("glu_backward", node.grad(), node.saved("self"), node["dim"]));
        })
        .sample([](Sampler& s) -> Values { return {s.tensor({2, 4})}; });
    registry.op("glu_backward(Tensor grad_output, Tensor self, int dim)")
        .forward(gluBackward)
        .node("GluBackwardBackward0", {"grad_output", "self"})
        .saves("grad_output")
        .saves("self")
        .derivative(differentiateGluBackward);
}

} // namespace

void defineGates(Registry& registry) {
    definePrelu(registry);
    defineGlu(registry);
}

} // namespace retrograde::nn
