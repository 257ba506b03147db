#include "core/ops/nn/formulas.h"
#include "core/ops/nn/nn_ops.h"
#include "core/ops/nn/support.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace retrograde::nn {
namespace {

/// Checks the type of the indices, and their range if there are values.
std::vector<Int> rowsOf(const OpCall& op, Int rowCount) {
    const DType dtype = op.tensor("indices").dtype();
    require(dtype == DType::Int64 || dtype == DType::Int32, "embedding needs int64 or int32 indices, but got {}",
            dtype);
    if (!op.hasValues()) {
        return {};
    }
    std::vector<Int> rows = op.array("indices").toIntegers();
    for (const Int row : rows) {
        if (row < 0 || row >= rowCount) {
            throw OpError(fmt::format("embedding: index {} is out of range for a table of {} rows", row, rowCount),
                          "IndexError");
        }
    }
    return rows;
}

void embedding(OpCall& op) {
    const Tensor& weight = op.tensor("weight");
    require(weight.dim() == 2, "embedding needs a 2-D weight, but got shape {}", weight.sizes());
    const std::vector<Int> rows = rowsOf(op, weight.size(0));
    const Int width = weight.size(1);
    const Array result = op.output(joined(op.tensor("indices").sizes(), {width}), weight.dtype());
    const Array table = weight.array().packed();
    for (Int i = 0; i < std::ssize(rows); ++i) {
        std::memcpy(address(result, i * width), address(table, rows[i] * width), width * heldSize(table.dtype));
    }
}

void embeddingBackward(OpCall& op) {
    const Tensor& gradOutput = op.tensor("grad_output");
    require(gradOutput.dim() > 0 && leading(gradOutput.sizes(), gradOutput.dim() - 1) == op.tensor("indices").sizes(),
            "embedding_dense_backward: a gradient of shape {} does not fit the indices", gradOutput.sizes());
    const Int width = gradOutput.size(-1);
    const std::vector<Int> rows = rowsOf(op, op["num_weights"].integer());
    const Array result = op.output({op["num_weights"].integer(), width}, floatingType(op, {"grad_output"}));
    if (!op.hasValues()) {
        return;
    }
    std::unordered_map<Int, Int> uses;
    const bool scalesByUses = op["scale_grad_by_freq"].boolean();
    for (std::size_t i = 0; scalesByUses && i < rows.size(); ++i) {
        ++uses[rows[i]];
    }
    const Int padding = op["padding_idx"].integer();
    const Array grad = gradOutput.array().packed();
    fill(result, 0);
    withFloating(result.dtype, [&]<class T>(T) {
        for (Int i = 0; i < std::ssize(rows); ++i) {
            const T scale = scalesByUses ? 1 / static_cast<T>(uses[rows[i]]) : 1;
            const T* from = grad.data<T>() + i * width;
            T* to = result.mutableData<T>() + rows[i] * width;
            for (Int column = 0; rows[i] != padding && column < width; ++column) {
                to[column] += scale * from[column];
            }
        }
    });
}

/// Shrinks each used row whose norm is above `max_norm`.
void renormalize(OpCall& op) {
    const Tensor& self = op.tensor("self");
    require(self.dim() == 2, "embedding_renorm_ needs a 2-D weight, but got shape {}", self.sizes());
    std::vector<Int> rows = rowsOf(op, self.size(0));
    std::sort(rows.begin(), rows.end());
    rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
    const double order = op["norm_type"].real();
    const double limit = op["max_norm"].real();
    const DType dtype = floatingType(op, {"self"});
    const Array result = self.array().clone();
    for (const Int row : rows) {
        const Array values = narrowed(result, 0, row, 1);
        double total = 0;
        for (const double value : values.toDoubles()) {
            total = std::isinf(order) ? std::max(total, std::abs(value)) : total + std::pow(std::abs(value), order);
        }
        if (const double norm = std::isinf(order) ? total : std::pow(total, 1 / order); norm > limit) {
            rg_normalize(kernelType(dtype), address(values), 0, limit / (norm + 1e-7), 0, address(values),
                         values.numel());
        }
    }
    op.setOutput(result);
}

} // namespace

void defineEmbedding(Registry& registry) {
    // A sparse gradient has the same values as the dense one, which stands in for it.
    registry
        .op("embedding(Tensor weight, Tensor indices, int padding_idx=-1, bool scale_grad_by_freq=False, bool "
            "sparse=False)")
        .forward(embedding)
        .node("EmbeddingBackward0", {"weight"})
        .saves("indices")
        .derivative([](NodeCall& node) {
            node.give("weight",
                      call("embedding_dense_backward", {node.grad(), node.saved("indices"), node.sizes("weight")[0],
                                                        node["padding_idx"], node["scale_grad_by_freq"]}));
        })
        .spelled(kFunction)
        .sample([](Sampler& s) -> Values { return {s.tensor({4, 2}), s.indices({2, 3}, 4)}; });

    registry
        .op("embedding_dense_backward(Tensor grad_output, Tensor indices, int num_weights, int padding_idx, "
            "bool scale_grad_by_freq)")
        .forward(embeddingBackward)
        .node("EmbeddingDenseBackwardBackward0", {"grad_output"})
        .saves("indices")
        .derivative([](NodeCall& node) {
            const Tensor indices = node.saved("indices");
            const Tensor isUsed = unsqueeze(aten("ne.Scalar", indices, node["padding_idx"]), -1);
            node.give("grad_output", keptWhere(isUsed, aten("embedding", node.grad(), indices)));
        });

    registry.op("embedding_renorm_(Tensor self, Tensor indices, float max_norm, float norm_type)")
        .forward(renormalize)
        .writesSelf()
        .node("EmbeddingRenormBackward0", {"self"});
}

} // namespace retrograde::nn
