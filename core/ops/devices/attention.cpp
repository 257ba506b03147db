// Flash, memory-efficient and cuDNN attention.

#include "core/ops/devices/device_ops.h"
#include "core/ops/nn/formulas.h"
#include "core/ops/nn/support.h"
#include "core/ops/support/definition.h"
#include "core/ops/support/reference.h"

#include <cmath>

namespace retrograde::devices {
namespace {

using namespace nn;
using ops::outputResults;
using ops::outputWorkspace;

struct Kernel {
    const char* name;
    const char* node;
    bool takesBias;
    bool biasHasEdge;
    bool offersDebugMask;
    /// The results after the first. Those in brackets are numbers, or None unless the batch is ragged, and the last of
    /// a kernel that offers a debug mask is not saved.
    std::vector<std::string_view> workspaces;
};

Tensors attend(const Arguments& op, const Value& bias) {
    const Tensor& query = op.tensor("query");
    require(query.dim() == 4 && op.tensor("key").dim() == 4, "fused attention needs four dimensions");
    const bool sharesHeads = query.size(1) != op.tensor("key").size(1);
    return {call("scaled_dot_product_attention",
                 {query, op["key"], op["value"], bias, 0.0, op["is_causal"], op["scale"], sharesHeads})};
}

void forward(OpCall& op, const Kernel& kernel) {
    if (op["dropout_p"].real() != 0) {
        throw Unsupported("dropout inside a GPU's attention kernel");
    }
    if (kernel.takesBias) {
        outputResults(op, [](const Arguments& own) { return attend(own, own["attn_bias"]); });
    } else {
        outputResults(op, [](const Arguments& own) { return attend(own, {}); });
    }
    for (const std::string_view name : kernel.workspaces) {
        if (name.starts_with('(')) {
            op.noOutput();
        } else {
            outputWorkspace(op);
        }
    }
}

/// The CPU's kernel never holds all the scores, but it gives the bias no gradient and takes one number of features.
void differentiateFused(NodeCall& node, const Tensor& bias) {
    const Tensor query = node.saved("query");
    const Tensor key = node.saved("key");
    const Tensor value = node.saved("value");
    const Tensor logSumExp = callAll("_scaled_dot_product_flash_attention_for_cpu",
                                     {query, key, value, 0.0, node["is_causal"], bias, node["scale"]})[1];
    giveAll(node, {"query", "key", "value"},
            callAll("_scaled_dot_product_flash_attention_for_cpu_backward",
                    {node.grad(), query, key, value, node.saved("output"), logSumExp, 0.0, node["is_causal"], bias,
                     node["scale"]}));
}

void differentiateInOps(NodeCall& node, const Tensor& bias, bool biasNeedsGradient) {
    if (node.sizes("query")[1] != node.sizes("key")[1]) {
        throw Unsupported("a GPU's attention kernel with shared heads and a trained bias");
    }
    const DType working = node.grad().dtype() == DType::Float64 ? DType::Float64 : DType::Float32;
    const Tensor grad = to(node.grad(), working);
    const Tensor query = to(node.saved("query"), working);
    const Tensor key = to(node.saved("key"), working);
    const double scale =
        node["scale"].isNone() ? 1 / std::sqrt(static_cast<double>(query.size(-1))) : node["scale"].real();
    Tensor scores = plus(aten("matmul", query, transposed(key)) * scale, bias);
    if (node["is_causal"].boolean()) {
        const Tensor future = aten("triu", call("ones", {Shape{query.size(-2), key.size(-2)}, DType::Bool}), 1);
        scores = aten("masked_fill.Scalar", scores, future, -std::numeric_limits<double>::infinity());
    }
    const Tensor weights = aten("_safe_softmax", scores, -1);
    const Tensor ofWeights = aten("matmul", grad, transposed(to(node.saved("value"), working)));
    const Tensor ofScores = weights * (ofWeights - sum(grad * node.saved("output"), {-1}, true));
    giveAll(node, {"query", "key", "value"},
            {aten("matmul", ofScores, key) * scale, aten("matmul", transposed(ofScores), query) * scale,
             aten("matmul", transposed(weights), grad)});
    if (biasNeedsGradient) {
        node.give("attn_bias", ofScores);
    }
}

void differentiate(NodeCall& node, const Kernel& kernel) {
    const Tensor bias = kernel.takesBias ? node.saved("attn_bias") : Tensor();
    const bool biasNeedsGradient = kernel.biasHasEdge && node.needs("attn_bias");
    if (biasNeedsGradient || node.sizes("key") != node.sizes("value")) {
        differentiateInOps(node, bias, biasNeedsGradient);
    } else {
        differentiateFused(node, bias);
    }
}

void define(Registry& registry, const Kernel& kernel) {
    OpBuilder op =
        registry.op(fmt::format("{}(Tensor query, Tensor key, Tensor value, {}float dropout_p=0.0, "
                                "bool is_causal=False, {}*, float? scale=None)",
                                kernel.name, kernel.takesBias ? "Tensor? attn_bias, bool compute_log_sumexp, " : "",
                                kernel.offersDebugMask ? "bool return_debug_mask=False, " : ""));
    op.forward([kernel](OpCall& call) { forward(call, kernel); })
        .differentiableOutputs(1)
        .derivative([kernel](NodeCall& node) { differentiate(node, kernel); })
        .heavy(Arithmetic::Attention)
        .tag(kDeviceOnly);
    if (kernel.biasHasEdge) {
        op.node(kernel.node, {"query", "key", "value", "attn_bias"});
    } else {
        op.node(kernel.node, {"query", "key", "value"});
    }
    if (kernel.takesBias) {
        op.saves("attn_bias")
            .sample(ops::arguments("real(1,2,3,2), real(1,2,4,2), real(1,2,4,3), real(1,2,3,4), True"));
        op.sample(ops::arguments("real(1,2,3,2), real(1,2,3,2), real(1,2,3,3), None, True, 0.0, True"));
    } else {
        op.sample(ops::arguments("real(1,2,3,2), real(1,1,3,2), real(1,1,3,2), 0.0, True"));
    }
    op.saves("key").saves("query").saves("value").savesOutput("output", 0);
    for (std::size_t i = 0; i < kernel.workspaces.size() - (kernel.offersDebugMask ? 1 : 0); ++i) {
        if (!kernel.workspaces[i].starts_with('(')) {
            op.savesOutput(kernel.workspaces[i], i + 1);
        }
    }
}

} // namespace

void defineAttention(Registry& registry) {
    define(registry, {.name = "_scaled_dot_product_flash_attention",
                      .node = "ScaledDotProductFlashAttentionBackward0",
                      .offersDebugMask = true,
                      .workspaces = {"logsumexp", "(cum_seq_q)", "(cum_seq_k)", "(max_q)", "(max_k)", "rng_state",
                                     "unused", "debug_attn_mask"}});
    define(registry, {.name = "_scaled_dot_product_efficient_attention",
                      .node = "ScaledDotProductEfficientAttentionBackward0",
                      .takesBias = true,
                      .biasHasEdge = true,
                      .workspaces = {"log_sumexp", "philox_seed", "philox_offset"}});
    define(registry, {.name = "_scaled_dot_product_cudnn_attention",
                      .node = "ScaledDotProductCudnnAttentionBackward0",
                      .takesBias = true,
                      .offersDebugMask = true,
                      .workspaces = {"logsumexp", "(cum_seq_q)", "(cum_seq_k)", "(max_q)", "(max_k)", "philox_seed",
                                     "philox_offset", "debug_attn_mask"}});
}

} // namespace retrograde::devices
