// Distances between embeddings, and the margin losses built on them. See Note [Order of ops].
#include "core/autograd/runtime.h"
#include "core/autograd/scoped.h"
#include "core/ops/nn/formulas.h"
#include "core/ops/nn/nn_ops.h"
#include "core/ops/nn/support.h"

namespace retrograde::nn {
namespace {

Tensor distance(const Tensor& a, const Tensor& b, const Arguments& op, bool keepDimension) {
    const Tensor difference = a - b + op["eps"].real();
    return call("norm.ScalarOpt_dim", {difference, op["p"], Shape{difference.dim() - 1}, keepDimension});
}

Tensor cosineSimilarity(const Arguments& op) {
    const DType dtype = resultType({op.tensor("x1"), op.tensor("x2")});
    require(isFloating(dtype), "cosine_similarity needs floating tensors, but got {}", dtype);
    const auto floating = [dtype](const Tensor& x) { return isFloating(x.dtype()) ? x : to(x, dtype); };
    Tensor a = floating(op.tensor("x1"));
    Tensor b = floating(op.tensor("x2"));
    if (a.sizes() != b.sizes()) {
        const Shape sizes = broadcastShapes(a.sizes(), b.sizes());
        b = aten("expand", b, sizes);
        a = aten("expand", a, sizes);
    }
    const Shape dim{op["dim"].integer()};
    const auto normOf = [&](const Tensor& x) { return aten("clone", call("linalg_vector_norm", {x, 2, dim, true})); };
    const Tensor aNorm = normOf(a);
    const Tensor bNorm = normOf(b);
    {
        // The floor applies to the values only: the gradient is that of the unclamped norms.
        const Scoped withoutGrad(Runtime::current().context.gradMode, false);
        aten("clamp_min_", aNorm, op["eps"]);
        aten("clamp_min_", bNorm, op["eps"]);
    }
    const Tensor bUnit = b / bNorm;
    return sum(a / aNorm * bUnit, dim);
}

Tensor hinge(const Tensor& x) {
    return aten("clamp_min_", x, 0);
}

Tensor marginRankingLoss(const Arguments& op) {
    const Tensor& target = op.tensor("target");
    require(op.tensor("input1").dim() == target.dim() && op.tensor("input2").dim() == target.dim(),
            "margin_ranking_loss needs inputs with as many dimensions as the target's shape {}", target.sizes());
    const Tensor difference = op.tensor("input1") - op.tensor("input2");
    return reduced(hinge(-target * difference + op["margin"].real()), reductionOf(op["reduction"]));
}

Tensor hingeEmbeddingLoss(const Arguments& op) {
    const Tensor& self = op.tensor("self");
    const Tensor& target = op.tensor("target");
    const Tensor apart = keptWhere(aten("ne.Scalar", target, 1), hinge(op["margin"].real() - self));
    const Tensor together = keptWhere(aten("ne.Scalar", target, -1), self);
    return reduced(apart + together, reductionOf(op["reduction"]));
}

Tensor cosineEmbeddingLoss(const Arguments& op) {
    const Tensor& a = op.tensor("input1");
    const Tensor& b = op.tensor("input2");
    const Tensor& target = op.tensor("target");
    require(target.dim() <= 1 && a.dim() == target.dim() + 1 && b.dim() == a.dim(),
            "cosine_embedding_loss: inputs of shapes {} and {} do not fit a target of shape {}", a.sizes(), b.sizes(),
            target.sizes());
    constexpr double kLeastSquare = 1e-12;
    const Shape dim{target.dim()};
    const Tensor product = sum(a * b, dim);
    const Tensor aSquare = sum(a * a, dim) + kLeastSquare;
    const Tensor bSquare = sum(b * b, dim) + kLeastSquare;
    const Tensor cosine = product / aten("sqrt_", aSquare * bSquare);
    const Tensor similar = 1 - cosine;
    const Tensor dissimilar = hinge(cosine - op["margin"].real());
    const Tensor together = keptWhere(aten("eq.Scalar", target, 1), similar);
    const Tensor apart = keptWhere(aten("eq.Scalar", target, -1), dissimilar);
    return reduced(together + apart, reductionOf(op["reduction"]));
}

Tensor tripletMarginLoss(const Arguments& op) {
    const Tensor near = distance(op.tensor("anchor"), op.tensor("positive"), op, false);
    Tensor far = distance(op.tensor("anchor"), op.tensor("negative"), op, false);
    if (op["swap"].boolean()) {
        far = aten("minimum", far, distance(op.tensor("positive"), op.tensor("negative"), op, false));
    }
    return reduced(aten("clamp_min", near + op["margin"].real() - far, 0), reductionOf(op["reduction"]));
}

} // namespace

void defineDistances(Registry& registry) {
    registry.op("cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-08)").composite(cosineSimilarity);
    registry.op("pairwise_distance(Tensor x1, Tensor x2, float p=2, float eps=1e-06, bool keepdim=False)")
        .composite([](const Arguments& op) {
            return distance(op.tensor("x1"), op.tensor("x2"), op, op["keepdim"].boolean());
        });
    registry
        .op("margin_ranking_loss(Tensor input1, Tensor input2, Tensor target, float margin=0.0, int reduction=Mean)")
        .composite(marginRankingLoss);
    registry.op("hinge_embedding_loss(Tensor self, Tensor target, float margin=1.0, int reduction=Mean)")
        .composite(hingeEmbeddingLoss);
    registry
        .op("cosine_embedding_loss(Tensor input1, Tensor input2, Tensor target, float margin=0.0, int reduction=Mean)")
        .composite(cosineEmbeddingLoss);
    registry
        .op("triplet_margin_loss(Tensor anchor, Tensor positive, Tensor negative, float margin=1.0, float p=2, "
            "float eps=1e-06, bool swap=False, int reduction=Mean)")
        .composite(tripletMarginLoss);
}

} // namespace retrograde::nn
