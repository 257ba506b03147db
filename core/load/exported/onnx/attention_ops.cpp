// Attention and rotary embeddings.
#include "core/load/exported/onnx/lowering.h"

#include <cmath>
#include <limits>

namespace retrograde::exported::onnx {
namespace {

using ops::operator+;
using ops::operator*;
using ops::operator/;

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// As [batch, heads, sequence, features], from that or from [batch, sequence, heads * features].
Tensor byHead(Op op, std::size_t input, std::string_view heads) {
    Tensor x = op[input];
    if (x.dim() != 3) {
        return x;
    }
    return aten("transpose.int", ops::reshape(x, {x.size(0), x.size(1), op.attribute(heads).integer(), -1}), 1, 2);
}

Tensor laidOutAs(const Tensor& original, const Tensor& heads) {
    return original.dim() == 3 ? aten("flatten.using_ints", aten("transpose.int", heads, 1, 2), 2, 3) : heads;
}

Tensor masked(Op op, Tensor scores) {
    const Int keys = scores.size(-1);
    if (op.has(3)) {
        const Tensor mask = op[3];
        const Int missing = keys - mask.size(-1);
        scores = mask.dtype() == DType::Bool ? aten("masked_fill.Scalar", scores,
                                                    aten("logical_not", paddedAlong(mask, -1, 0, missing, 0)), kHidden)
                                             : scores + paddedAlong(mask, -1, 0, missing, kHidden);
    }
    if (op.attribute("is_causal", 0).boolean()) {
        const Int past = op.has(4) ? op[4].size(2) : 0;
        const Tensor isLater = aten("triu", aten("ones", Shape{scores.size(-2), keys}, DType::Bool), past + 1);
        scores = aten("masked_fill.Scalar", scores, isLater, kHidden);
    }
    if (op.has(6)) {
        const Tensor lengths = ops::reshape(op[6], {-1, 1, 1, 1});
        scores = aten("masked_fill.Scalar", scores, ops::ge(aten("arange", keys), lengths), kHidden);
    }
    return scores;
}

Tensors attention(Op op) {
    const Tensor query = byHead(op, 0, "q_num_heads");
    const auto cached = [&](std::size_t input) {
        const Tensor fresh = byHead(op, input, "kv_num_heads");
        return op.has(input + 3) ? aten("cat", std::vector{op[input + 3], fresh}, 2) : fresh;
    };
    const Tensor key = cached(1);
    const Tensor value = cached(2);
    expect(key.size(1) > 0 && query.size(1) % key.size(1) == 0, "a whole number of query heads for each key head");
    const auto shared = [&](const Tensor& x) {
        const Int repeats = query.size(1) / key.size(1);
        return repeats == 1 ? x : aten("repeat_interleave.self_int", x, repeats, 1);
    };
    // Both factors are scaled, so that their product does not overflow first.
    const double root = std::sqrt(op.attribute("scale", 1 / std::sqrt(static_cast<double>(query.size(3)))).real());
    const Tensor scaledQuery = query * root;
    Tensors stages{aten("matmul", scaledQuery, aten("mT", shared(key) * root))};
    const double cap = op.attribute("softcap", 0.0).real();
    stages.push_back(cap > 0 ? aten("tanh", stages.back() / cap) * cap : stages.back());
    stages.push_back(masked(op, stages.back()));
    stages.push_back(aten("softmax.int", stages.back(), -1));
    const Int shown = op.attribute("qk_matmul_output_mode", 0).integer();
    expect(shown >= 0 && shown < std::ssize(stages), "a qk_matmul_output_mode from 0 to 3");
    return {laidOutAs(op[0], aten("matmul", stages.back(), shared(value))), key, value, stages[shown]};
}

Tensor rotaryEmbedding(Op op) {
    const Tensor x = byHead(op, 0, "num_heads");
    const Int given = op.attribute("rotary_embedding_dim", 0).integer();
    const Int rotated = given == 0 ? x.size(3) : given;
    const auto table = [&](std::size_t input) {
        return ops::unsqueeze(op.has(3) ? aten("embedding", op[input], op[3]) : op[input], 1);
    };
    const Tensor cosine = table(1);
    const Tensor sine = table(2);
    const bool interleaves = op.attribute("interleaved", 0).boolean();
    const Int pairAxis = interleaves ? -1 : -2;
    const Tensors pair = atenAll(
        "unbind.int",
        aten("unflatten.int", ops::narrow(x, 3, 0, rotated), 3, interleaves ? Shape{-1, 2} : Shape{2, -1}), pairAxis);
    const Tensor first = aten("addcmul", pair[0] * cosine, pair[1], sine, -1);
    const Tensor second = aten("addcmul", pair[0] * sine, pair[1], cosine);
    const Tensor turned = aten("flatten.using_ints", aten("stack", std::vector{first, second}, pairAxis), 3, 4);
    return laidOutAs(op[0], aten("cat", std::vector{turned, ops::narrow(x, 3, rotated, x.size(3) - rotated)}, 3));
}

} // namespace

void addAttentionOps(Lowerings& table) {
    table.add("Attention", attention, 4);
    table.add("RotaryEmbedding", rotaryEmbedding, 1);
}

} // namespace retrograde::exported::onnx
