// Losses that compare an input and a target element by element.
#include "core/ops/nn/formulas.h"
#include "core/ops/nn/nn_ops.h"
#include "core/ops/nn/support.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace retrograde::nn {
namespace {

using Kernel = std::function<void(OpCall&)>;

/// Declares the output: function(inputs[i]...), reduced as the op asks.
template <class Function, class... Inputs>
void reduceLosses(OpCall& op, DType dtype, Function function, const Inputs&... inputs) {
    require(isFloating(dtype), "{} needs floating tensors, but got {}", op.schema().name, dtype);
    const Layout layout = pointwiseLayout({inputs.layout()...}, dtype);
    const Reduction reduction = reductionOf(op["reduction"]);
    const Array result = reduction == kNoReduction ? op.output(layout) : op.output({}, dtype);
    if (!op.hasValues()) {
        return;
    }
    const Array losses = reduction == kNoReduction ? result : Array::empty(layout);
    mapInto(losses, function, inputs...);
    if (reduction != kNoReduction) {
        fill(result, sumOf(losses, 0, losses.numel()) / (reduction == kMean ? static_cast<double>(losses.numel()) : 1));
    }
}

/// What a reduction multiplies each loss by.
double shareOf(const Value& reduction, const Shape& sizes, const Shape& targetSizes) {
    return reductionOf(reduction) == kMean ? 1 / static_cast<double>(numel(broadcastShapes(sizes, targetSizes))) : 1;
}

double shareOf(const NodeCall& node) {
    return shareOf(node["reduction"], node.sizes("self"), node.sizes("target"));
}

/// Declares the output: the gradient times function(inputs[i]...), undoing the reduction.
template <class Function, class... Inputs>
void spreadGradient(OpCall& op, Function function, const Inputs&... inputs) {
    const double share = shareOf(op["reduction"], op.tensor("self").sizes(), op.tensor("target").sizes());
    const Array grad = op.array("grad_output");
    require(isFloating(grad.dtype), "{} needs a floating gradient", op.schema().name);
    const Array result = op.output(pointwiseLayout({inputs.layout()..., grad}, grad.dtype));
    if (op.hasValues()) {
        mapInto(
            result, [=]<class T>(T g, auto... values) { return static_cast<T>(share) * function(values...) * g; }, grad,
            inputs...);
    }
}

/// A loss that is an even function of self - target, with at most one parameter.
struct DifferenceLoss {
    std::string name;
    std::string node;
    std::string parameter;
    Kernel value;
    Kernel slope;
    /// The second derivative, times `grad`.
    std::function<Tensor(const NodeCall&, const Tensor& grad)> curvature;
};

double parameterOf(const Arguments& op) {
    const Parameter& last = op.schema().parameters.back();
    const double value = op.values().back().real();
    require(last.name == "delta" ? value > 0 : value >= 0, "{}: {} is out of range for {}", op.schema().name, value,
            last.name);
    return value;
}

enum class Types : std::uint8_t {
    Promoted,
    /// The result has the type of `self`, and backward refuses a target of another type.
    OfSelf,
};

template <class Function>
Kernel valueOfDifference(Function function, Types types = Types::Promoted) {
    return [function, types](OpCall& op) {
        const auto each = [function, p = parameterOf(op)]<class T>(T x, T y) {
            return function(x - y, static_cast<T>(p));
        };
        const Tensor& self = op.tensor("self");
        const DType dtype = types == Types::OfSelf ? self.dtype() : resultType({self, op.tensor("target")});
        reduceLosses(op, dtype, each, op.array("self"), op.array("target"));
    };
}

template <class Function>
Kernel slopeOfDifference(Function function, Types types = Types::Promoted) {
    return [function, types](OpCall& op) {
        if (types == Types::OfSelf) {
            floatingType(op, {"self", "target"});
        }
        const auto each = [function, p = parameterOf(op)]<class T>(T x, T y) {
            return function(x - y, static_cast<T>(p));
        };
        spreadGradient(op, each, op.array("self"), op.array("target"));
    };
}

void define(Registry& registry, const DifferenceLoss& loss) {
    const std::string parameters =
        "int reduction=Mean" + (loss.parameter.empty() ? "" : ", float " + loss.parameter + "=1.0");
    const auto slope = [backward = loss.name + "_backward",
                        names = parameterNames(parameters)](const NodeCall& node, const char* from, const char* to) {
        return call(backward, withArguments({node.grad(), node.saved(from), node.saved(to)}, node, names));
    };
    registry.op(fmt::format("{}(Tensor self, Tensor target, {})", loss.name, parameters))
        .forward(loss.value)
        .node(loss.node + "Backward0", {"self", "target"})
        .saves("self")
        .saves("target")
        .derivative([slope](NodeCall& node) {
            if (node.needs("self")) {
                node.give("self", slope(node, "self", "target"));
            }
            if (node.needs("target")) {
                node.give("target", slope(node, "target", "self"));
            }
        })
        .tag(kElementwiseLoss | kMeasuresError)
        .sample([](Sampler& s) -> Values { return {s.tensor({2, 3}), s.tensor({2, 3})}; })
        .sample([](Sampler& s) -> Values { return {s.tensor({2, 3}), s.tensor({2, 3}), 0}; });

    registry
        .op(fmt::format("{}_backward(Tensor grad_output, Tensor self, Tensor target, {})", loss.name,
                        withoutDefaults(parameters)))
        .forward(loss.slope)
        .node(loss.node + "BackwardBackward0", {"grad_output", "self", "target"})
        .saves("grad_output")
        .saves("self")
        .saves("target")
        .derivative([slope, curvature = loss.curvature](NodeCall& node) {
            if (node.needs("grad_output")) {
                node.give("grad_output", slope(node, "self", "target"));
            }
            if (node.needs("self")) {
                node.give("self", curvature(node, node.grad() * node.saved("grad_output")));
            }
            if (node.needs("target")) {
                node.give("target", -curvature(node, node.grad() * node.saved("grad_output")));
            }
        });
}

Tensor withinBand(const NodeCall& node, const Tensor& grad, double width) {
    return keptWhere(aten("lt.Scalar", aten("abs", node.saved("self") - node.saved("target")), width), grad);
}

void defineDifferenceLosses(Registry& registry) {
    define(registry,
           {"mse_loss", "MseLoss", "", valueOfDifference([](auto d, auto) { return d * d; }),
            slopeOfDifference([](auto d, auto) { return 2 * d; }), [](const NodeCall& node, const Tensor& grad) {
                const Tensor doubled = grad * 2;
                return reductionOf(node["reduction"]) == kMean ? aten("div_.Scalar", doubled, grad.numel()) : doubled;
            }});
    define(registry, {"smooth_l1_loss", "SmoothL1Loss", "beta", valueOfDifference([](auto d, auto beta) {
                          return std::abs(d) < beta ? d * d / (2 * beta) : std::abs(d) - beta / 2;
                      }),
                      slopeOfDifference([](auto d, auto beta) { return d <= -beta  ? -1
                                                                       : d >= beta ? 1
                                                                                   : d / beta; }),
                      [](const NodeCall& node, const Tensor& grad) {
                          return withinBand(node, grad * (shareOf(node) / node["beta"].real()), node["beta"].real());
                      }});
    define(registry,
           {"huber_loss", "HuberLoss", "delta",
            valueOfDifference(
                [](auto d, auto delta) { return std::abs(d) < delta ? d * d / 2 : delta * (std::abs(d) - delta / 2); },
                Types::OfSelf),
            slopeOfDifference([](auto d, auto delta) { return std::clamp(d, -delta, delta); }, Types::OfSelf),
            [](const NodeCall& node, const Tensor& grad) {
                return withinBand(node, grad * shareOf(node), node["delta"].real());
            }});
}

/// An optional weight, which must broadcast to the input.
Array weightOf(const Arguments& op, const char* name) {
    const Tensor& self = op.tensor("self");
    require(op.tensor("target").numel() == self.numel(), "{}: the input has shape {}, but the target {}",
            op.schema().name, self.sizes(), op.tensor("target").sizes());
    const Tensor& weight = op.tensor(name);
    if (!weight) {
        return Array::full({}, self.dtype(), 1);
    }
    require(isExpandableTo(weight.sizes(), self.sizes()), "{}: {} of shape {} does not broadcast to the input's {}",
            op.schema().name, name, weight.sizes(), self.sizes());
    return weight.array();
}

void binaryCrossEntropy(OpCall& op) {
    const DType dtype = floatingType(op, {"self", "target"});
    const Array weight = weightOf(op, "weight");
    const auto loss = []<class T>(T p, T y, T w) {
        require(p >= 0 && p <= 1, "binary_cross_entropy needs inputs between 0 and 1, but got {}", p);
        require(y >= 0 && y <= 1, "binary_cross_entropy needs targets between 0 and 1, but got {}", y);
        constexpr T kLeastLog = -100;
        return ((y - 1) * std::max(std::log1p(-p), kLeastLog) - y * std::max(std::log(p), kLeastLog)) * w;
    };
    reduceLosses(op, dtype, loss, op.array("self"), reshaped(op.array("target"), op.tensor("self").sizes()), weight);
}

/// Keeps the derivative of binary cross entropy finite at 0 and 1.
constexpr double kLeastVariance = 1e-12;

/// Applies the weight and the reduction's share to a gradient.
Tensor weighted(const NodeCall& node, const Tensor& grad) {
    Tensor result = scaled(grad, node.saved("weight"));
    return reductionOf(node["reduction"]) == kMean ? result / static_cast<double>(node.layout("self").numel()) : result;
}

void differentiateBinaryCrossEntropyBackward(NodeCall& node) {
    const Tensor p = node.saved("self");
    const Tensor y = node.saved("target");
    const Tensor variance = aten("clamp_min", p * (1 - p), kLeastVariance);
    const Tensor common = weighted(node, node.grad() / variance);
    const Tensor grad = node.saved("grad_output");
    giveAll(node, {"grad_output", "self", "target"},
            {common * (p - y), common * grad * (p * p - p * y * 2 + y) / variance, -(common * grad)});
}

void differentiateWithLogits(NodeCall& node) {
    const Tensor x = node.saved("self");
    const Tensor positive = node.saved("pos_weight");
    if (node.needs("self")) {
        const Tensor y = node.saved("target");
        const Tensor pull = positive ? positive * y : y;
        const Tensor total = positive ? pull + 1 - y : Tensor();
        node.give("self",
                  weighted(node, ((total ? total * aten("sigmoid", x) : aten("sigmoid", x)) - pull) * node.grad()));
    }
    if (node.needs("target")) {
        const Tensor slope = positive ? aten("log_sigmoid", -x) - aten("log_sigmoid", x) * positive : -x;
        node.give("target", weighted(node, slope * node.grad()));
    }
}

void defineBinaryLosses(Registry& registry) {
    registry.op("binary_cross_entropy(Tensor self, Tensor target, Tensor? weight=None, int reduction=Mean)")
        .forward(binaryCrossEntropy)
        .node("BinaryCrossEntropyBackward0", {"self", "target"})
        .saves("self")
        .saves("target")
        .saves("weight")
        .derivative([](NodeCall& node) {
            const Tensor p = node.saved("self");
            if (node.needs("self")) {
                node.give("self", call("binary_cross_entropy_backward", {node.grad(), p, node.saved("target"),
                                                                         node.saved("weight"), node["reduction"]}));
            }
            if (node.needs("target")) {
                node.give("target", weighted(node, -aten("logit", p) * node.grad()));
            }
        })
        .tag(kElementwiseLoss | kMeasuresError)
        .sample([](Sampler& s) -> Values { return {s.tensor({2, 3}, 0.1, 0.9), s.tensor({2, 3}, 0.1, 0.9)}; });

    registry
        .op("binary_cross_entropy_backward(Tensor grad_output, Tensor self, Tensor target, Tensor? weight=None, "
            "int reduction=Mean)")
        .forward([](OpCall& op) {
            const auto slope = []<class T>(T p, T y, T w) {
                return (p - y) / std::max((1 - p) * p, T(kLeastVariance)) * w;
            };
            spreadGradient(op, slope, op.array("self"), op.array("target"), weightOf(op, "weight"));
        })
        .node("BinaryCrossEntropyBackwardBackward0", {"grad_output", "self", "target"})
        .saves("grad_output")
        .saves("self")
        .saves("target")
        .saves("weight")
        .derivative(differentiateBinaryCrossEntropyBackward);

    registry
        .op("binary_cross_entropy_with_logits(Tensor self, Tensor target, Tensor? weight=None, Tensor? "
            "pos_weight=None, "
            "int reduction=Mean)")
        .forward([](OpCall& op) {
            const DType dtype = floatingType(op, {"target"});
            const auto loss = []<class T>(T x, T y, T w, T positive) {
                const T logSigmoid = std::min(x, T(0)) - std::log1p(std::exp(-std::abs(x)));
                return ((1 - y) * x - logSigmoid * ((positive - 1) * y + 1)) * w;
            };
            reduceLosses(op, dtype, loss, op.array("self"), op.array("target"), weightOf(op, "weight"),
                         weightOf(op, "pos_weight"));
        })
        .node("BinaryCrossEntropyWithLogitsBackward0", {"self", "target"})
        .saves("pos_weight")
        .saves("self")
        .saves("target")
        .saves("weight")
        .derivative(differentiateWithLogits)
        .tag(kElementwiseLoss | kMeasuresError)
        .sample([](Sampler& s) -> Values { return {s.tensor({2, 3}), s.tensor({2, 3}, 0.1, 0.9)}; });
}

void defineSoftMargin(Registry& registry) {
    const auto slope = [](const NodeCall& node) {
        return call("soft_margin_loss_backward",
                    {node.grad(), node.saved("self"), node.saved("target"), node["reduction"]});
    };
    registry.op("soft_margin_loss(Tensor self, Tensor target, int reduction=Mean)")
        .forward([](OpCall& op) {
            reduceLosses(
                op, op.tensor("self").dtype(), [](auto x, auto y) { return std::log1p(std::exp(-x * y)); },
                op.array("self"), op.array("target"));
        })
        .node("SoftMarginLossBackward0", {"self"})
        .saves("self")
        .saves("target")
        .derivative([slope](NodeCall& node) { node.give("self", slope(node)); })
        .sample([](Sampler& s) -> Values { return {s.tensor({3}), constant(Array::full({3}, DType::Float64, -1))}; });

    registry.op("soft_margin_loss_backward(Tensor grad_output, Tensor self, Tensor target, int reduction)")
        .forward([](OpCall& op) {
            const auto each = [](auto x, auto y) { return -y * std::exp(-x * y) / (1 + std::exp(-x * y)); };
            spreadGradient(op, each, op.array("self"), op.array("target"));
        })
        .node("SoftMarginLossBackwardBackward0", {"grad_output", "self"})
        .saves("grad_output")
        .saves("self")
        .saves("target")
        .derivative([slope](NodeCall& node) {
            const Tensor y = node.saved("target");
            const Tensor sigmoid = aten("sigmoid", node.saved("self") * y);
            giveAll(node, {"grad_output", "self"},
                    {slope(node),
                     node.grad() * node.saved("grad_output") * y * y * sigmoid * (1 - sigmoid) * shareOf(node)});
        });
}

Tensor klDivergence(const Arguments& op) {
    const Tensor& input = op.tensor("self");
    const Tensor& target = op.tensor("target");
    floatingType(op, {"self"});
    if (op["log_target"].boolean()) {
        const Tensor difference = target - input;
        return reduced(aten("exp", target) * difference, reductionOf(op["reduction"]));
    }
    const Tensor cross = target * input;
    return reduced(aten("xlogy.Tensor", target, target) - cross, reductionOf(op["reduction"]));
}

Tensor poissonLoss(const Arguments& op) {
    const Tensor& input = op.tensor("input");
    const Tensor& target = op.tensor("target");
    const bool isLog = op["log_input"].boolean();
    const Tensor cross = target * (isLog ? input : aten("log", input + op["eps"].real()));
    const Tensor losses = (isLog ? aten("exp", input) : input) - cross;
    if (op["full"].boolean()) {
        const Tensor correction = aten("log", target * (2 * std::numbers::pi)) * 0.5;
        const Tensor stirling = target * aten("log", target) - target + correction;
        aten("add_.Tensor", losses, aten("masked_fill.Scalar", stirling, aten("le.Scalar", target, 1), 0));
    }
    return reduced(losses, reductionOf(op["reduction"]));
}

} // namespace

void defineElementwiseLosses(Registry& registry) {
    defineDifferenceLosses(registry);
    defineBinaryLosses(registry);
    defineSoftMargin(registry);
    registry.op("l1_loss(Tensor self, Tensor target, int reduction=Mean)").composite([](const Arguments& op) {
        return reduced(aten("abs", op.tensor("self") - op.tensor("target")), reductionOf(op["reduction"]));
    });
    registry.op("kl_div(Tensor self, Tensor target, int reduction=Mean, *, bool log_target=False)")
        .composite(klDivergence);
    registry.op("poisson_nll_loss(Tensor input, Tensor target, bool log_input, bool full, float eps, int reduction)")
        .composite(poissonLoss);
}

} // namespace retrograde::nn
