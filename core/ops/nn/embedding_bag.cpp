#include "core/ops/nn/formulas.h"
#include "core/ops/nn/nn_ops.h"
#include "core/ops/nn/support.h"
#include "core/ops/support/reference.h"

namespace retrograde::nn {
namespace {

enum BagMode : std::uint8_t { kSumOfBag, kMeanOfBag, kMaxOfBag };

/// Which index goes into which bag.
struct Bags {
    Bags(const Tensor& given, const Tensor& offsets, bool includesLast, Int padding)
        : count(offsets.numel() - (includesLast ? 1 : 0)), indices(to(given, DType::Int64)) {
        require(given.dim() == 1 && offsets.dim() == 1 && count > 0,
                "embedding_bag needs indices and offsets of one dimension, and at least one bag");
        const Tensor starts = to(narrow(offsets, 0, 0, count), DType::Int64);
        bagOf = aten("sub.Tensor", aten("searchsorted.Tensor", starts, aten("arange", given.numel()), false, true), 1);
        counts = aten("ne.Scalar", indices, padding);
    }

    Tensor sizes(DType dtype) const {
        return unsqueeze(aten("index_add", zeros({count}, dtype), 0, bagOf, to(counts, dtype)), 1);
    }

    Int count;
    Tensor indices;
    Tensor bagOf;
    /// Whether an index is other than the padding's.
    Tensor counts;
};

/// The bags, and for the maximum the rows that they come from.
Tensors fillBags(const Arguments& op) {
    const Tensor& weight = op.tensor("weight");
    require(weight.dim() == 2, "embedding_bag needs a weight of two dimensions, but got shape {}", weight.sizes());
    const Bags bags(op.tensor("indices"), op.tensor("offsets"), op["include_last_offset"].boolean(),
                    op["padding_idx"].integer());
    const Tensor counts = unsqueeze(bags.counts, 1);
    const Tensor empty = zeros({bags.count, weight.size(1)}, floatingType(op, {"weight", "per_sample_weights"}));
    Tensor rows = aten("index_select", weight, 0, bags.indices);
    if (op["mode"].integer() == kMaxOfBag) {
        const Tensor bagOf = expand(unsqueeze(bags.bagOf, 1), rows.sizes());
        rows = aten("masked_fill.Scalar", rows, aten("logical_not", counts), -INFINITY);
        const Tensor largest = aten("scatter_reduce.two", empty, 0, bagOf, rows, "amax", false);
        const Tensor isLargest = aten("logical_and", eq(rows, aten("gather", largest, 0, bagOf)), counts);
        const Tensor sources = aten("masked_fill.Scalar", expand(unsqueeze(bags.indices, 1), rows.sizes()),
                                    aten("logical_not", isLargest), -1);
        return {keptWhere(gt(bags.sizes(weight.dtype()), 0), largest),
                aten("scatter_reduce.two", to(empty, DType::Int64), 0, bagOf, sources, "amax")};
    }
    if (const Tensor& factors = op.tensor("per_sample_weights")) {
        rows = rows * unsqueeze(factors, 1);
    }
    const Tensor sums = aten("index_add", empty, 0, bags.bagOf, keptWhere(counts, rows));
    return {op["mode"].integer() == kMeanOfBag ? sums / aten("clamp_min", bags.sizes(weight.dtype()), 1) : sums};
}

void embedBags(OpCall& op) {
    if (op["sparse"].boolean() || op["scale_grad_by_freq"].boolean()) {
        throw Unsupported("embedding_bag with sparse or scaled gradients");
    }
    ops::outputResults(op, fillBags);
    const std::optional<Array> sources = op.outputs.size() > 1 ? op.outputs[1] : std::nullopt;
    op.outputs.resize(1);
    ops::outputWorkspace(op);
    ops::outputWorkspace(op);
    if (sources) {
        op.setOutput(*sources);
    } else {
        ops::outputWorkspace(op);
    }
}

void bagGradients(NodeCall& node) {
    const Bags bags(node.saved("indices"), node.saved("offsets"), node["include_last_offset"].boolean(),
                    node["padding_idx"].integer());
    const Tensor table = zeros(node.sizes("weight"), node.grad().dtype());
    const Tensor sizes = bags.sizes(table.dtype());
    if (node["mode"].integer() == kMaxOfBag) {
        node.give("weight", aten("scatter_add", table, 0, to(node.saved("result3"), DType::Int64),
                                 keptWhere(gt(sizes, 0), node.grad())));
        return;
    }
    const Tensor perBag =
        node["mode"].integer() == kMeanOfBag ? node.grad() / aten("clamp_min", sizes, 1) : node.grad();
    const Tensor rows = keptWhere(unsqueeze(bags.counts, 1), aten("index_select", perBag, 0, bags.bagOf));
    if (node.needs("weight")) {
        node.give("weight",
                  aten("index_add", table, 0, bags.indices,
                       node.has("per_sample_weights") ? rows * unsqueeze(node.saved("per_sample_weights"), 1) : rows));
    }
    if (node.needs("per_sample_weights")) {
        node.give("per_sample_weights", sum(rows * aten("index_select", node.saved("weight"), 0, bags.indices), {1}));
    }
}

} // namespace

void defineEmbeddingBag(Registry& registry) {
    constexpr const char* kParameters =
        "(Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq=False, int mode=0, bool sparse=False, "
        "Tensor? per_sample_weights=None, bool include_last_offset=False, int padding_idx=-1)";
    registry.op(std::string("_embedding_bag") + kParameters)
        .forward(embedBags)
        .node("EmbeddingBagBackward0", {"weight", "per_sample_weights"})
        .differentiableOutputs(1)
        .saves("indices")
        .saves("offsets")
        .saves("per_sample_weights", {"weight"})
        .saves("weight", {"per_sample_weights"})
        .savesOutput("result1", 1)
        .savesOutput("result2", 2)
        .savesOutput("result3", 3)
        .derivative(bagGradients);
    registry.op(std::string("_embedding_bag_forward_only") + kParameters).forward(embedBags).differentiableOutputs(1);
    registry
        .op("embedding_bag.padding_idx(Tensor weight, Tensor indices, Tensor offsets, bool scale_grad_by_freq, int "
            "mode, "
            "bool sparse, Tensor? per_sample_weights, bool include_last_offset, int? padding_idx)")
        .compositeAll([](const Arguments& op) {
            const Tensor& weight = op.tensor("weight");
            Values arguments = op.values();
            arguments.back() = op["padding_idx"].isNone() ? -1 : wrapDim(op["padding_idx"].integer(), weight.size(0));
            const Tensor& scales = op.tensor("per_sample_weights");
            const bool needsGradient = weight.requiresGrad() || (scales && scales.requiresGrad());
            return callAll(needsGradient ? "_embedding_bag" : "_embedding_bag_forward_only", arguments);
        });
}

} // namespace retrograde::nn
