#include "core/ops/nn/formulas.h"
#include "core/ops/nn/nn_ops.h"
#include "core/ops/nn/support.h"

#include <algorithm>
#include <cmath>

namespace retrograde::nn {
namespace {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

double scaleOf(const Arguments& op) {
    return op["scale"].isNone() ? 1 / std::sqrt(static_cast<double>(op.tensor("query").size(-1))) : op["scale"].real();
}

/// Some queries of one head. Scores are only ever held for one block.
struct Block {
    Int sample;
    Int head;
    Int first;
    Int rows;
};

/// Fused attention over tensors of batch x heads x length x features. Several query heads may share a key head.
class Attention {
public:
    explicit Attention(const OpCall& op)
        : query(op.array("query")), key(op.array("key")), value(op.array("value")), scale(scaleOf(op)),
          isCausal_(op["is_causal"].boolean()) {
        floatingType(op, {"query", "key", "value"});
        require(query.dim() == 4 && key.dim() == 4 && key.sizes == value.sizes && query.size(0) == key.size(0) &&
                    query.size(3) == key.size(3) && key.size(1) > 0 && query.size(1) % key.size(1) == 0,
                "fused attention cannot take a query of shape {}, a key of shape {} and a value of shape {}",
                query.sizes, key.sizes, value.sizes);
        require(op["dropout_p"].real() == 0, "fused attention on the CPU has no dropout");
        if (const Tensor& mask = op.tensor("attn_mask")) {
            const Shape sizes = joined(leading(query.sizes, 3), {key.size(2)});
            require(isExpandableTo(mask.sizes(), sizes), "a mask of shape {} does not fit scores of shape {}",
                    mask.sizes(), sizes);
            mask_ = mask.array().viewed(mask.layout().expanded(sizes));
        }
    }

    /// Threads take whole key heads, so that they never add to the same gradient.
    template <class Visit>
    void forEachBlock(Visit visit) const {
        constexpr Int kBlockRows = 128;
        const Int heads = query.size(1);
        const Int sharing = heads / key.size(1);
        const Int length = query.size(2);
        parallelFor(key.size(0) * key.size(1), grainFor(length * key.size(2) * 4), [&](Int begin, Int end) {
            for (Int head = begin * sharing; head < end * sharing; ++head) {
                for (Int first = 0; first < length; first += kBlockRows) {
                    visit(Block{head / heads, head % heads, first, std::min(kBlockRows, length - first)});
                }
            }
        });
    }

    /// The block's rows of a tensor that is laid out like the query.
    static Array rowsOf(const Array& array, const Block& block) {
        return narrowed(matrix(array, block.sample, block.head), 0, block.first, block.rows);
    }

    /// The rows that the block attends to, of a tensor that is laid out like the key.
    Array attended(const Array& array, const Block& block) const {
        return narrowed(matrix(array, block.sample, block.head / (query.size(1) / key.size(1))), 0, 0, keyCount(block));
    }

    Array scores(const Block& block) const {
        const Int columns = keyCount(block);
        Array result =
            Array::empty({block.rows, columns}, query.dtype == DType::Float64 ? query.dtype : DType::Float32);
        if (mask_) {
            copyInto(result, narrowed(rowsOf(*mask_, block), 1, 0, columns));
        }
        multiplyMatrices(scale, rowsOf(query, block), permuted(attended(key, block), {1, 0}), mask_ ? 1 : 0, result);
        withFloating(result.dtype, [&]<class T>(T) {
            for (Int row = 0; isCausal_ && row < block.rows; ++row) {
                T* line = result.mutableData<T>() + row * columns;
                std::fill(line + std::min(block.first + row + 1, columns), line + columns,
                          static_cast<T>(kMinusInfinity));
            }
        });
        return result;
    }

    Array query;
    Array key;
    Array value;
    double scale;

private:
    static Array matrix(const Array& array, Int sample, Int head) {
        return array.viewed({trailing(array.sizes, array.dim() - 2), trailing(array.strides, array.dim() - 2),
                             array.offset + sample * array.strides[0] + head * array.strides[1], array.dtype});
    }

    Int keyCount(const Block& block) const {
        return isCausal_ ? std::min(block.first + block.rows, key.size(2)) : key.size(2);
    }

    bool isCausal_;
    std::optional<Array> mask_;
};

/// The layout of a tensor that is stored with its heads after its length.
Layout headsInside(Shape sizes, DType dtype) {
    std::swap(sizes[1], sizes[2]);
    Layout layout = Layout::contiguous(sizes, dtype);
    std::swap(layout.sizes[1], layout.sizes[2]);
    std::swap(layout.strides[1], layout.strides[2]);
    return layout;
}

void attend(OpCall& op) {
    const Attention attention(op);
    const DType working = attention.query.dtype == DType::Float64 ? DType::Float64 : DType::Float32;
    const Array result = op.output(attention.query.denseLike());
    const Array logSumExp = op.output(headsInside(leading(attention.query.sizes, 3), working));
    if (!op.hasValues()) {
        return;
    }
    attention.forEachBlock([&](const Block& block) {
        const Array weights = attention.scores(block);
        const Array totals = Array::empty({block.rows}, working);
        rg_softmax(kernelType(working), RG_SAFE_SOFTMAX, address(weights), address(weights), address(totals),
                   block.rows, weights.size(1));
        copyInto(Attention::rowsOf(logSumExp, block), totals);
        multiplyMatrices(1, weights, attention.attended(attention.value, block), 0, Attention::rowsOf(result, block));
    });
}

/// Turns a block's scores into attention weights, and the gradient of those into the gradient of the scores.
template <class T>
void throughSoftmax(const Array& scores, const Array& ofWeights, const Array& logSumExp, const Array& output,
                    const Array& grad) {
    const RgType type = kernelType(scores.dtype);
    const Int columns = scores.size(1);
    const Int features = output.size(1);
    for (Int row = 0; row < scores.size(0); ++row) {
        T* weights = scores.mutableData<T>() + row * columns;
        T* slope = ofWeights.mutableData<T>() + row * columns;
        const double dot =
            rg_centered_dot(type, address(grad, row * features), address(output, row * features), 0, features);
        rg_normalize(type, weights, logSumExp.data<T>()[row], 1, 0, weights, columns);
        rg_normalize(type, slope, dot, 1, 0, slope, columns);
    }
    if constexpr (std::is_same_v<T, float>) {
        rg_unary_f32(RG_EXP, scores.data<T>(), scores.mutableData<T>(), scores.numel());
        rg_binary_f32(RG_MUL, ofWeights.data<T>(), 1, scores.data<T>(), 1, ofWeights.mutableData<T>(), scores.numel());
    } else {
        rg_unary_f64(RG_EXP, scores.data<T>(), scores.mutableData<T>(), scores.numel());
        rg_binary_f64(RG_MUL, ofWeights.data<T>(), 1, scores.data<T>(), 1, ofWeights.mutableData<T>(), scores.numel());
    }
}

void attendBackward(OpCall& op) {
    const Attention attention(op);
    const Array gradOutput = op.array("grad_out");
    const Array output = op.array("out");
    const Array logSumExp = op.array("logsumexp");
    require(gradOutput.sizes == attention.query.sizes && output.sizes == gradOutput.sizes &&
                logSumExp.sizes == leading(output.sizes, 3),
            "fused attention: the gradient or the saved results do not fit a query of shape {}", attention.query.sizes);
    const DType dtype = attention.query.dtype;
    const Array ofQuery = op.output(headsInside(attention.query.sizes, dtype));
    const Array ofKey = op.output(headsInside(attention.key.sizes, dtype));
    const Array ofValue = op.output(headsInside(attention.value.sizes, dtype));
    if (!op.hasValues()) {
        return;
    }
    fill(ofKey, 0);
    fill(ofValue, 0);
    attention.forEachBlock([&](const Block& block) {
        const Array weights = attention.scores(block);
        const auto packed = [&](const Array& array) { return Attention::rowsOf(array, block).packed(weights.dtype); };
        const Array grad = packed(gradOutput);
        const Array slopes = Array::empty(weights.sizes, weights.dtype);
        multiplyMatrices(1, grad, permuted(attention.attended(attention.value, block), {1, 0}), 0, slopes);
        withFloating(dtype,
                     [&]<class T>(T) { throughSoftmax<T>(weights, slopes, packed(logSumExp), packed(output), grad); });
        multiplyMatrices(1, permuted(weights, {1, 0}), grad, 1, attention.attended(ofValue, block));
        multiplyMatrices(attention.scale, slopes, attention.attended(attention.key, block), 0,
                         Attention::rowsOf(ofQuery, block));
        multiplyMatrices(attention.scale, permuted(slopes, {1, 0}), Attention::rowsOf(attention.query, block), 1,
                         attention.attended(ofKey, block));
    });
}

/// Whether PyTorch would pick its fused CPU kernel.
bool canFuse(const Arguments& op) {
    const Tensor& query = op.tensor("query");
    const Tensor& key = op.tensor("key");
    const Tensor& value = op.tensor("value");
    const Tensor& mask = op.tensor("attn_mask");
    for (const Tensor* tensor : {&query, &key, &value}) {
        if (tensor->dim() != 4 || tensor->numel() == 0 || tensor->strides().back() != 1) {
            return false;
        }
    }
    const bool headsFit = op["enable_gqa"].boolean() ? query.size(1) % key.size(1) == 0 : query.size(1) == key.size(1);
    const bool maskFits = !mask || (!mask.requiresGrad() && (mask.dim() == 2 || mask.dim() == 4) &&
                                    isExpandableTo(mask.sizes(), joined(leading(query.sizes(), 3), {key.size(2)})));
    return op["dropout_p"].real() == 0 && headsFit && maskFits && key.sizes() == value.sizes() &&
           query.size(0) == key.size(0) && query.size(3) == key.size(3);
}

/// A boolean mask becomes one that is added to the scores.
Tensor additive(const Tensor& mask, DType dtype) {
    if (!mask || mask.dtype() != DType::Bool) {
        return mask;
    }
    const Tensor blocked = call("scalar_tensor", {kMinusInfinity, dtype});
    return aten("where.self", mask, call("scalar_tensor", {0.0, dtype}), blocked);
}

/// See Note [Order of ops].
Tensor attendStepByStep(const Arguments& op, Tensor mask) {
    const DType dtype = op.tensor("query").dtype();
    const DType working = dtype == DType::Float64 ? dtype : DType::Float32;
    Tensor query = to(op.tensor("query"), working);
    Tensor key = to(op.tensor("key"), working);
    Tensor value = to(op.tensor("value"), working);
    // Each side takes the root of the scale, which keeps their product from overflowing.
    const double root = std::sqrt(std::abs(scaleOf(op)));
    query = query * std::copysign(root, scaleOf(op));
    if (op["is_causal"].boolean()) {
        require(!mask, "attention takes either attn_mask or is_causal=True, not both");
        mask = additive(aten("tril", call("ones", {Shape{query.size(-2), key.size(-2)}, DType::Bool})), working);
    }
    if (op["enable_gqa"].boolean() && (query.size(-3) != key.size(-3) || query.size(-3) != value.size(-3))) {
        for (Tensor* shared : {&key, &value}) {
            require(shared->size(-3) > 0 && query.size(-3) % shared->size(-3) == 0,
                    "{} query heads cannot share {} heads", query.size(-3), shared->size(-3));
            *shared = aten("repeat_interleave.self_int", *shared, query.size(-3) / shared->size(-3), -3);
        }
    }
    Tensor weights = aten("matmul", query, transposed(key) * root);
    if (mask) {
        weights = aten("add_.Tensor", weights, mask);
    }
    weights = aten("dropout", aten("_safe_softmax", weights, -1), op["dropout_p"], true);
    return to(aten("matmul", weights, value), dtype);
}

Tensor scaledDotProductAttention(const Arguments& op) {
    const DType dtype = floatingType(op, {"query", "key", "value"});
    for (const char* name : {"query", "key", "value"}) {
        require(op.tensor(name).dim() >= 2, "attention needs a length and a feature dimension, but {} has shape {}",
                name, op.tensor(name).sizes());
    }
    const Tensor& given = op.tensor("attn_mask");
    require(!given || given.dtype() == DType::Bool || given.dtype() == DType::Float32 || given.dtype() == dtype,
            "attn_mask must be bool or have the query's dtype {}", dtype);
    const Tensor mask = additive(given, dtype);
    if (!canFuse(op)) {
        return attendStepByStep(op, mask);
    }
    return call("_scaled_dot_product_flash_attention_for_cpu",
                {op["query"], op["key"], op["value"], 0.0, op["is_causal"], mask, op["scale"]});
}

} // namespace

void defineAttention(Registry& registry) {
    registry
        .op("scaled_dot_product_attention(Tensor query, Tensor key, Tensor value, Tensor? attn_mask=None, "
            "float dropout_p=0.0, bool is_causal=False, *, float? scale=None, bool enable_gqa=False)")
        .composite(scaledDotProductAttention);

    registry
        .op("_scaled_dot_product_flash_attention_for_cpu(Tensor query, Tensor key, Tensor value, float dropout_p=0.0, "
            "bool is_causal=False, *, Tensor? attn_mask=None, float? scale=None)")
        .forward(attend)
        .node("ScaledDotProductFlashAttentionForCpuBackward0", {"query", "key", "value"})
        .differentiableOutputs(1)
        .saves("attn_mask")
        .saves("key")
        .saves("query")
        .saves("value")
        .savesOutput("logsumexp", 1)
        .savesOutput("output", 0)
        .derivative([](NodeCall& node) {
            giveAll(node, {"query", "key", "value"},
                    callAll("_scaled_dot_product_flash_attention_for_cpu_backward",
                            {node.grad(), node.saved("query"), node.saved("key"), node.saved("value"),
                             node.saved("output"), node.saved("logsumexp"), node["dropout_p"], node["is_causal"],
                             node.saved("attn_mask"), node["scale"]}));
        })
        .heavy(Arithmetic::Attention)
        .sample([](Sampler& s) -> Values {
            return {s.tensor({1, 2, 3, 2}), s.tensor({1, 1, 3, 2}), s.tensor({1, 1, 3, 2}), 0.0, true};
        });

    registry
        .op("_scaled_dot_product_flash_attention_for_cpu_backward(Tensor grad_out, Tensor query, Tensor key, Tensor "
            "value, "
            "Tensor out, Tensor logsumexp, float dropout_p, bool is_causal, *, Tensor? attn_mask=None, float? "
            "scale=None)")
        .forward(attendBackward)
        .node("NotImplemented", {"grad_out", "query", "key", "value", "out"})
        .heavy(Arithmetic::Attention);
}

} // namespace retrograde::nn
