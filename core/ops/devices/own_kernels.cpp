// Apple's MPS has kernels for `linear` and `max_pool2d`, so autograd sees each as one op.

#include "core/ops/devices/device_ops.h"
#include "core/ops/nn/formulas.h"
#include "core/ops/nn/support.h"
#include "core/ops/ops.h"
#include "core/ops/support/reference.h"

namespace retrograde::devices {
namespace {

using namespace nn;
using ops::outputResults;

void runComposite(OpCall& op) {
    outputResults(op, [](const Arguments& own) { return callAll(own.schema().overload.str(), own.values()); });
}

void differentiateLinear(NodeCall& node) {
    const Tensor input = node.saved("input");
    const Tensor weight = reshape(node.saved("weight"), {-1, input.size(-1)});
    const Tensor rows = reshape(node.grad(), {-1, weight.size(0)});
    if (node.needs("input")) {
        node.give("input", reshape(aten("mm", rows, weight), input.sizes()));
    }
    if (node.needs("weight")) {
        const Tensor product = aten("mm", transposed(rows), reshape(input, {-1, input.size(-1)}));
        node.give("weight", reshape(product, node.sizes("weight")));
    }
    giveAll(node, {"bias"}, {node.grad()});
}

void differentiateMaxPool(NodeCall& node) {
    const std::vector<std::string> window{"kernel_size", "stride", "padding", "dilation", "ceil_mode"};
    const Tensor indices = callAll("max_pool2d_with_indices", withArguments({node.saved("self")}, node, window))[1];
    Values arguments = withArguments({node.grad(), node.saved("self")}, node, window);
    arguments.emplace_back(indices);
    node.give("self", call("max_pool2d_with_indices_backward", arguments));
}

} // namespace

const Registry& ownKernels() {
    static const Registry registry = [] {
        Registry kernels;
        kernels.op(builtinOps().find("linear")->schema.text)
            .forward(runComposite)
            .node("LinearBackward0", {"input", "weight", "bias"})
            .saves("input")
            .saves("weight")
            .derivative(differentiateLinear);
        kernels.op(builtinOps().find("max_pool2d")->schema.text)
            .forward(runComposite)
            .node("MaxPool2DBackward0", {"self"})
            .saves("self")
            .derivative(differentiateMaxPool);
        return kernels;
    }();
    return registry;
}

} // namespace retrograde::devices
