#include "core/ops/nn/formulas.h"
#include "core/ops/nn/nn_ops.h"
#include "core/ops/nn/support.h"

namespace retrograde::nn {
namespace {

/// Rows along one dimension of a tensor, which the kernels want last.
class Rows {
public:
    Rows(const Shape& sizes, Int dim) : order_(dimensionRange(0, std::ssize(sizes))) {
        const Int dimension = wrapDim(dim, std::ssize(sizes));
        if (!sizes.empty()) {
            std::swap(order_[dimension], order_.back());
            columns = sizes[dimension];
        }
        count = columns == 0 ? 0 : numel(sizes) / columns;
    }

    /// The order is a swap, so it also leads back.
    Array moved(const Array& array, DType dtype) const { return permuted(array, order_).packed(dtype); }

    Int count = 0;
    Int columns = 1;

private:
    Shape order_;
};

void softmax(OpCall& op, RgSoftmax kind, DType dtype) {
    const Rows rows(op.tensor("self").sizes(), op["dim"].integer());
    const Array x = rows.moved(op.array("self"), dtype);
    const Array result = fresh(op, x.sizes, dtype);
    if (op.hasValues()) {
        rg_softmax(kernelType(dtype), kind, address(x), address(result), nullptr, rows.count, rows.columns);
    }
    setImageOutput(op, rows.moved(result, dtype), false);
}

void softmaxBackward(OpCall& op, RgSoftmax kind) {
    const Shape& sizes = op.tensor("output").sizes();
    require(op.tensor("grad_output").sizes() == sizes, "{} needs a gradient of shape {}", op.schema().name, sizes);
    const DType dtype = floatingType(op, {"output"});
    const Rows rows(sizes, op["dim"].integer());
    const Array y = rows.moved(op.array("output"), dtype);
    const Array result = fresh(op, y.sizes, dtype);
    if (op.hasValues()) {
        rg_softmax_grad(kernelType(dtype), kind, address(rows.moved(op.array("grad_output"), dtype)), address(y),
                        address(result), rows.count, rows.columns);
    }
    setImageOutput(op, rows.moved(result, op["input_dtype"].dtype() == DType::Half ? DType::Half : dtype), false);
}

auto derivativeThrough(const char* backward) {
    return [backward](NodeCall& node) {
        node.give("self", call(backward, {node.grad(), node.saved("result"), node["dim"], node.layout("self").dtype}));
    };
}

void differentiateSoftmaxBackward(NodeCall& node) {
    const Tensor y = node.saved("output");
    const Shape dim{node["dim"].integer()};
    if (node.needs("grad_output")) {
        node.give("grad_output", call("_softmax_backward_data", {node.grad(), y, node["dim"], node["input_dtype"]}));
    }
    if (node.needs("output")) {
        const Tensor grad = node.saved("grad_output");
        const Tensor third = grad * sum(y * node.grad(), dim, true);
        const Tensor second = sum(y * grad, dim, true) * node.grad();
        node.give("output", grad * node.grad() - second - third);
    }
}

void differentiateLogSoftmaxBackward(NodeCall& node) {
    const Tensor y = node.saved("output");
    const Shape dim{node["dim"].integer()};
    if (node.needs("grad_output")) {
        node.give("grad_output", node.grad() - sum(node.grad() * aten("exp", y), dim, true));
    }
    if (node.needs("output")) {
        const Tensor probabilities = aten("exp", y);
        node.give("output", -sum(node.saved("grad_output"), dim, true) * probabilities * node.grad());
    }
}

Values sampleLogits(Sampler& s) {
    return {s.tensor({2, 3, 2}), 1};
}

void define(Registry& registry, RgSoftmax kind, const char* name, const char* node, const char* backward) {
    const std::string inner = fmt::format("_{}", name);
    const auto composite = [inner](const Arguments& op) {
        const Tensor& self = op.tensor("self");
        return aten(inner, op["dtype"].isNone() ? self : to(self, op["dtype"].dtype()), op["dim"], false);
    };
    registry.op(fmt::format("{}.int(Tensor self, int dim, ScalarType? dtype=None)", name)).composite(composite);
    registry
        .op(fmt::format("special_{}(Tensor self, int dim, {}ScalarType? dtype=None)", name,
                        kind == RG_SOFTMAX ? "" : "*, "))
        .composite(composite);

    registry.op(inner + "(Tensor self, int dim, bool half_to_float)")
        .forward([kind](OpCall& op) {
            const DType dtype = floatingType(op, {"self"});
            softmax(op, kind, op["half_to_float"].boolean() ? DType::Float32 : dtype);
        })
        .node(fmt::format("{}Backward0", node), {"self"})
        .savesOutput()
        .derivative(derivativeThrough(backward))
        .tag(kSoftmax)
        .spelled(kOverload.knownAs(name))
        .sample([](Sampler& s) -> Values { return {s.tensor({2, 3, 2}), 1, false}; });

    registry.op(fmt::format("{}(Tensor grad_output, Tensor output, int dim, ScalarType input_dtype)", backward))
        .forward([kind](OpCall& op) { softmaxBackward(op, kind); })
        .node(fmt::format("{}BackwardDataBackward0", node), {"grad_output", "output"})
        .saves("grad_output")
        .saves("output")
        .derivative(kind == RG_SOFTMAX ? differentiateSoftmaxBackward : differentiateLogSoftmaxBackward)
        .sample([](Sampler& s) -> Values { return {s.tensor({2, 3}), s.tensor({2, 3}), 1, DType::Float64}; });
}

} // namespace

void defineSoftmax(Registry& registry) {
    define(registry, RG_SOFTMAX, "softmax", "Softmax", "_softmax_backward_data");
    define(registry, RG_LOG_SOFTMAX, "log_softmax", "LogSoftmax", "_log_softmax_backward_data");
    registry.op("_safe_softmax(Tensor self, int dim, ScalarType? dtype=None)")
        .forward([](OpCall& op) {
            const DType dtype = op["dtype"].isNone() ? op.tensor("self").dtype() : op["dtype"].dtype();
            require(isFloating(dtype), "_safe_softmax needs a floating dtype, but got {}", dtype);
            softmax(op, RG_SAFE_SOFTMAX, dtype);
        })
        .node("SafeSoftmaxBackward0", {"self"})
        .savesOutput()
        .derivative(derivativeThrough("_softmax_backward_data"))
        .tag(kSoftmax)
        .sample(sampleLogits);
}

} // namespace retrograde::nn
