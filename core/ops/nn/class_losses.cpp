// Negative log likelihood and cross entropy.
#include "core/ops/nn/formulas.h"
#include "core/ops/nn/nn_ops.h"
#include "core/ops/nn/support.h"

namespace retrograde::nn {
namespace {

/// The scores that the targets pick out of a packed input of samples x classes x positions.
class Picks {
public:
    Picks(const OpCall& op, bool isImage) : op_(op) {
        const Shape& sizes = op.tensor("self").sizes();
        const Tensor& target = op.tensor("target");
        require(isImage ? sizes.size() == 4 : sizes.size() == 1 || sizes.size() == 2,
                "{} cannot take an input of shape {}", op.schema().name, sizes);
        require(target.dtype() == DType::Int64 || target.dtype() == DType::UInt8,
                "class targets must be int64, but are {}", target.dtype());
        classes_ = sizes[sizes.size() == 1 ? 0 : 1];
        positions_ = isImage ? sizes[2] * sizes[3] : 1;
        lossSizes = sizes;
        lossSizes.erase(lossSizes.begin() + (sizes.size() == 1 ? 0 : 1));
        if (target.sizes() != lossSizes && !(sizes.size() == 1 && target.sizes() == Shape{1})) {
            throw OpError(fmt::format("an input of shape {} needs class targets of shape {}, but got {}",
                                      shapeText(sizes), shapeText(lossSizes), shapeText(target.sizes())),
                          target.dim() == 1 && !isImage ? "ValueError" : "RuntimeError");
        }
        const Tensor& weight = op.tensor("weight");
        require(!weight || weight.numel() == classes_, "the class weights do not fit {} classes", classes_);
        dtype = floatingType(op, {"self", "weight"});
    }

    /// Calls visit(target's position, offset of its score, its class's weight) for each target that is not ignored.
    template <class Visit>
    void forEach(Visit visit) const {
        const std::vector<Int> targets = op_.array("target").toIntegers();
        const std::vector<double> weights =
            op_.tensor("weight") ? op_.array("weight").toDoubles() : std::vector<double>();
        const Int ignored = op_["ignore_index"].integer();
        for (Int i = 0; i < std::ssize(targets); ++i) {
            const Int target = targets[i];
            if (target == ignored) {
                continue;
            }
            if (target < 0 || target >= classes_) {
                throw OpError(fmt::format("target {} is out of bounds for {} classes", target, classes_), "IndexError");
            }
            visit(i, (i / positions_ * classes_ + target) * positions_ + i % positions_,
                  weights.empty() ? 1 : weights[target]);
        }
    }

    Shape lossSizes;
    DType dtype;

private:
    const OpCall& op_;
    Int classes_;
    Int positions_;
};

void nllLoss(OpCall& op, bool isImage) {
    const Picks picks(op, isImage);
    const Reduction reduction = reductionOf(op["reduction"]);
    const Array result = op.output(reduction == kNoReduction ? picks.lossSizes : Shape(), picks.dtype);
    const Array totalWeight = op.output({}, picks.dtype);
    if (!op.hasValues()) {
        return;
    }
    const Array scores = op.array("self").packed();
    std::vector<double> losses(result.numel());
    double total = 0;
    picks.forEach([&](Int position, Int offset, double weight) {
        losses[reduction == kNoReduction ? position : 0] -= weight * scores.at(offset);
        total += weight;
    });
    if (reduction == kMean) {
        losses[0] /= total;
    }
    copyInto(result, Array::fromDoubles(result.sizes, DType::Float64, losses));
    fill(totalWeight, reduction == kNoReduction && scores.dim() > 1 ? 0 : total);
}

void nllLossBackward(OpCall& op, bool isImage) {
    const Picks picks(op, isImage);
    const Reduction reduction = reductionOf(op["reduction"]);
    require(op.tensor("grad_output").numel() == (reduction == kNoReduction ? numel(picks.lossSizes) : 1) &&
                op.tensor("total_weight").numel() == 1,
            "{}: the gradient does not fit the loss", op.schema().name);
    const Array result = op.output(op.tensor("self").sizes(), picks.dtype);
    if (!op.hasValues()) {
        return;
    }
    const std::vector<double> grad = op.array("grad_output").toDoubles();
    const double total = reduction == kMean ? op.array("total_weight").at(0) : 1;
    fill(result, 0);
    withFloating(result.dtype, [&]<class T>(T) {
        picks.forEach([&](Int position, Int offset, double weight) {
            result.mutableData<T>()[offset] =
                static_cast<T>(-weight * (grad[reduction == kNoReduction ? position : 0] / total));
        });
    });
}

constexpr const char* kLossParameters =
    "Tensor self, Tensor target, Tensor? weight=None, int reduction=Mean, int ignore_index=-100";

void defineNll(Registry& registry, bool isImage) {
    const std::string name = isImage ? "nll_loss2d" : "nll_loss";
    const std::string stem = isImage ? "NllLoss2D" : "NllLoss";
    const std::string forward = name + "_forward";
    registry.op(fmt::format("{}({})", name, kLossParameters)).composite([forward](const Arguments& op) {
        return call(forward, op.values());
    });

    registry.op(fmt::format("{}({})", forward, withoutDefaults(kLossParameters)))
        .forward([isImage](OpCall& op) { nllLoss(op, isImage); })
        .node(stem + "Backward0", {"self"})
        .differentiableOutputs(1)
        .saves("self")
        .saves("target")
        .saves("weight")
        .savesOutput("total_weight", 1)
        .derivative([backward = name + "_backward"](NodeCall& node) {
            node.give("self",
                      call(backward, {node.grad(), node.saved("self"), node.saved("target"), node.saved("weight"),
                                      node["reduction"], node["ignore_index"], node.saved("total_weight")}));
        })
        .hazard(Hazard::MeanOfKept)
        .sample([isImage](Sampler& s) -> Values {
            return {s.tensor(isImage ? Shape{2, 3, 2, 1} : Shape{2, 3}),
                    s.indices(isImage ? Shape{2, 2, 1} : Shape{2}, 3), std::nullopt, 1, -100};
        });

    registry
        .op(fmt::format("{}_backward(Tensor grad_output, {}, Tensor total_weight)", name,
                        withoutDefaults(kLossParameters)))
        .forward([isImage](OpCall& op) { nllLossBackward(op, isImage); })
        .node(stem + "BackwardBackward0", {"grad_output", "self"})
        .saves("target")
        .saves("weight")
        .derivative([forward](NodeCall& node) {
            if (node.needs("grad_output")) {
                node.give("grad_output", call(forward, {node.grad(), node.saved("target"), node.saved("weight"),
                                                        node["reduction"], node["ignore_index"]}));
            }
            if (node.needs("self")) {
                node.give("self", zerosLike(node.grad()));
            }
        });
}

Tensor nllOfAnyRank(const Tensor& scores, const Arguments& op) {
    const Tensor& target = op.tensor("target");
    const auto loss = [&](const char* overload, const Tensor& input, const Tensor& classes) {
        return call(overload, {input, classes, op["weight"], op["reduction"], op["ignore_index"]});
    };
    if (scores.dim() <= 2 || scores.dim() == 4) {
        return loss(scores.dim() == 4 ? "nll_loss2d" : "nll_loss", scores, target);
    }
    const Shape positions = trailing(scores.sizes(), scores.dim() - 2);
    const Shape sizes = joined({scores.size(0)}, positions);
    require(target.sizes() == sizes, "an input of shape {} needs class targets of shape {}, but got {}", scores.sizes(),
            sizes, target.sizes());
    const Tensor input = view(contiguous(scores), {scores.size(0), scores.size(1), 1, numel(positions)});
    Tensor result = loss("nll_loss2d", input, view(contiguous(target), {scores.size(0), 1, numel(positions)}));
    return reductionOf(op["reduction"]) == kNoReduction ? view(result, sizes) : result;
}

Int classDimension(const Tensor& scores) {
    return scores.dim() > 1 ? 1 : 0;
}

Tensor perClass(const Tensor& weight, const Tensor& scores) {
    Shape sizes(scores.dim(), 1);
    sizes[classDimension(scores)] = scores.size(classDimension(scores));
    return view(weight, sizes);
}

Tensor crossEntropyOfProbabilities(const Tensor& scores, const Arguments& op) {
    Tensor target = op.tensor("target");
    require(isFloating(target.dtype()), "a target of the input's shape holds probabilities, but its dtype is {}",
            target.dtype());
    require(op["ignore_index"].integer() < 0, "ignore_index needs class numbers as targets, not probabilities");
    const auto classes = static_cast<double>(scores.size(classDimension(scores)));
    if (const double smoothing = op["label_smoothing"].real(); smoothing > 0) {
        target = target * (1 - smoothing) + smoothing / classes;
    }
    const Tensor weight = op.tensor("weight") ? perClass(op.tensor("weight"), scores) : Tensor();
    const Tensor terms = scaled(scores * target, weight);
    const Reduction reduction = reductionOf(op["reduction"]);
    if (reduction == kNoReduction) {
        return -sum(terms, {classDimension(scores)});
    }
    const Tensor total = -aten("sum", terms);
    return reduction == kSum ? total : total / (static_cast<double>(scores.numel()) / classes);
}

Tensor smoothedCrossEntropy(const Tensor& scores, const Arguments& op) {
    const Tensor& target = op.tensor("target");
    const Tensor& weight = op.tensor("weight");
    const Tensor sharp = nllOfAnyRank(scores, op);
    Tensor uniform = -sum(weight ? scores * perClass(weight, scores) : scores, {classDimension(scores)});
    const Tensor isIgnored = aten("eq.Scalar", target, op["ignore_index"]);
    aten("masked_fill_.Scalar", uniform, isIgnored, 0.0);
    const Reduction reduction = reductionOf(op["reduction"]);
    if (reduction == kMean) {
        Tensor counted = aten("bitwise_not", isIgnored);
        if (weight) {
            const Tensor classes = reshape(aten("masked_fill.Scalar", target, isIgnored, 0), {-1});
            counted = aten("masked_fill_.Scalar", aten("gather", weight, 0, classes), reshape(isIgnored, {-1}), 0);
        }
        const Tensor total = aten("sum", counted);
        uniform = aten("sum", uniform) / total;
    } else {
        uniform = reduced(uniform, reduction);
    }
    const double smoothing = op["label_smoothing"].real();
    const Tensor smoothed = uniform * (smoothing / static_cast<double>(scores.size(classDimension(scores))));
    return sharp * (1 - smoothing) + smoothed;
}

Tensor crossEntropy(const Arguments& op) {
    const Tensor& self = op.tensor("self");
    const double smoothing = op["label_smoothing"].real();
    require(self.dim() > 0, "cross entropy needs a dimension of classes");
    require(smoothing <= 1, "label_smoothing must be between 0 and 1, but is {}", smoothing);
    const Tensor scores = aten("_log_softmax", self, classDimension(self), false);
    if (self.sizes() == op.tensor("target").sizes()) {
        return crossEntropyOfProbabilities(scores, op);
    }
    return smoothing > 0 ? smoothedCrossEntropy(scores, op) : nllOfAnyRank(scores, op);
}

} // namespace

void defineClassLosses(Registry& registry) {
    defineNll(registry, false);
    defineNll(registry, true);
    registry.op(fmt::format("nll_loss_nd({})", kLossParameters)).composite([](const Arguments& op) {
        return nllOfAnyRank(op.tensor("self"), op);
    });
    registry.op(fmt::format("cross_entropy_loss({}, float label_smoothing=0.0)", kLossParameters))
        .composite(crossEntropy);
}

} // namespace retrograde::nn
