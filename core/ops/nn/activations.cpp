#include "core/ops/nn/formulas.h"
#include "core/ops/nn/nn_ops.h"
#include "core/ops/nn/support.h"
#include "core/ops/support/setting.h"

#include <algorithm>
#include <cmath>

namespace retrograde::nn {
namespace {

/// An activation's numeric parameters, in the order of its schema.
using Numbers = std::array<double, 4>;
using Kernel = std::function<void(OpCall&)>;

Numbers numbersOf(const Arguments& op) {
    Numbers numbers{};
    std::size_t count = 0;
    for (const Value& value : op.values()) {
        if (value.isNumber()) {
            numbers[count++] = value.real();
        }
    }
    return numbers;
}

/// function(x, numbers) for each element of `self`.
template <class Function>
Kernel valueKernel(Function function) {
    return [function](OpCall& op) {
        const auto each = [function, numbers = numbersOf(op)](auto x) { return function(x, numbers); };
        mapToOutput(op, floatingType(op, {"self"}), each, op.tensor("self"));
    };
}

/// The same for a piecewise linear function, which integers can go through too.
template <class Function>
Kernel clampKernel(Function function) {
    return [function](OpCall& op) {
        const Array self = op.array("self");
        Layout layout = self.denseLike();
        layout.dtype = isFloating(self.dtype) ? self.dtype : DType::Float64;
        const Array result = op.hasValues() ? Array::empty(layout) : Array::shapeOnly(layout);
        if (op.hasValues()) {
            mapInto(result, [function, numbers = numbersOf(op)](auto x) { return function(x, numbers); }, self);
        }
        op.setOutput(laidOut(result, self.denseLike()));
    };
}

/// function(gradient, x, numbers), where x is the argument called `source`.
template <class Function>
Kernel slopeKernel(Function function, const char* source = "self") {
    return [=](OpCall& op) {
        const auto each = [function, numbers = numbersOf(op)](auto g, auto x) { return function(g, x, numbers); };
        mapToOutput(op, floatingType(op, {source}), each, op.at(0).tensor(), op.tensor(source));
    };
}

/// An op `name(self, parameters)` whose derivative is the op `name_backward(grad_output, self, parameters)`.
struct Activation {
    std::string name;
    /// Without "Backward0".
    std::string node;
    std::string parameters;
    /// Set where ATen departs from the pattern.
    std::string backwardParameters;
    Kernel value;
    Kernel slope;
    bool hasInPlaceTwin = true;
    bool fusedSlopeIsDifferentiable = true;
    /// The second derivative in ops; it is zero if this is empty.
    std::function<Tensor(const NodeCall&, const Tensor& x)> curvature;
    /// The first derivative in ops. If it is set, it replaces the fused op under create_graph.
    std::function<Tensor(const Tensor& grad, const Tensor& x)> differentiableSlope;
};

Values sampleInput(Sampler& s) {
    return {s.tensor({2, 4}, -4, 4)};
}

void define(Registry& registry, const Activation& kind) {
    const std::vector<std::string> names = parameterNames(kind.parameters);
    const std::string parameters = kind.parameters.empty() ? "" : ", " + kind.parameters;
    const std::string backward = kind.name + "_backward";
    const auto fused = [backward, names](const NodeCall& node) {
        return call(backward, withArguments({node.grad(), node.saved("self")}, node, names));
    };
    {
        OpBuilder op = registry.op(fmt::format("{}(Tensor self{})", kind.name, parameters));
        op.forward(kind.value)
            .node(kind.node + "Backward0", {"self"})
            .saves("self")
            .tag(kPointwise)
            .sample(sampleInput);
        op.derivative([fused, inOps = kind.differentiableSlope](NodeCall& node) {
            node.give("self", inOps && isGradEnabled() ? inOps(node.grad(), node.saved("self")) : fused(node));
        });
        if (kind.hasInPlaceTwin) {
            op.alsoInPlace(kind.name + "_");
        }
    }
    OpBuilder op = registry.op(fmt::format("{}({})", backward,
                                           kind.backwardParameters.empty()
                                               ? "Tensor grad_output, Tensor self" + withoutDefaults(parameters)
                                               : kind.backwardParameters));
    op.forward(kind.slope).tag(kPointwise);
    if (!kind.fusedSlopeIsDifferentiable) {
        op.node("NotImplemented", {"grad_output", "self"});
        return;
    }
    const char* grad = kind.backwardParameters.starts_with("Tensor grad_out,") ? "grad_out" : "grad_output";
    op.node(kind.node + "BackwardBackward0", {grad, "self"}).saves("self");
    if (kind.curvature) {
        op.saves("grad_output");
    }
    op.derivative([fused, grad, curvature = kind.curvature](NodeCall& node) {
        if (node.needs(grad)) {
            node.give(grad, fused(node));
        }
        if (node.needs("self")) {
            node.give("self", curvature ? node.grad() * node.saved("grad_output") * curvature(node, node.saved("self"))
                                        : zerosLike(node.grad()));
        }
    });
}

template <class T>
T logistic(T x) {
    return 1 / (1 + std::exp(-x));
}

/// NaN stays NaN.
template <class T>
T clamped(T x, double low, double high) {
    return std::min(std::max(x, ops::settingAs<T>(low)), ops::settingAs<T>(high));
}

Tensor logisticSlope(const Tensor& x) {
    const Tensor sigmoid = aten("sigmoid", x);
    return sigmoid * (1 - sigmoid);
}

void gelu(OpCall& op, bool isBackward) {
    const std::string& approximation = op["approximate"].string();
    require(approximation == "none" || approximation == "tanh", "approximate must be 'none' or 'tanh', but is '{}'",
            approximation);
    const Array result = op.output(
        pointwiseLayout({op.at(0).tensor().layout(), op.tensor("self").layout()}, floatingType(op, {"self"})));
    if (!op.hasValues()) {
        return;
    }
    const Array x = laidOut(op.array("self"), result);
    if (isBackward) {
        rg_gelu_grad(kernelType(x.dtype), approximation == "tanh", address(laidOut(op.array("grad_output"), result)),
                     address(x), address(result), result.numel());
    } else {
        rg_gelu(kernelType(x.dtype), approximation == "tanh", address(x), address(result), result.numel());
    }
}

Tensor geluCurvature(const NodeCall& node, const Tensor& x) {
    constexpr double kSqrtTwoOverPi = 0.7978845608028654;
    constexpr double kCubic = 0.044715;
    const Tensor square = x * x;
    if (node["approximate"].string() == "none") {
        return aten("exp", square * -0.5) * (2 - square) * (kSqrtTwoOverPi / 2);
    }
    const Tensor tanh = aten("tanh", x * (square * kCubic + 1) * kSqrtTwoOverPi);
    const Tensor innerSlope = (square * (3 * kCubic) + 1) * kSqrtTwoOverPi;
    return (1 - tanh * tanh) *
           (innerSlope + square * (3 * kCubic * kSqrtTwoOverPi) - x * tanh * innerSlope * innerSlope);
}

void defineSmooth(Registry& registry) {
    define(registry, {.name = "gelu",
                      .node = "Gelu",
                      .parameters = "*, str approximate='none'",
                      .backwardParameters = "Tensor grad_output, Tensor self, *, str approximate='none'",
                      .value = [](OpCall& op) { gelu(op, false); },
                      .slope = [](OpCall& op) { gelu(op, true); },
                      .curvature = geluCurvature});
    define(registry, {.name = "silu",
                      .node = "Silu",
                      .value = valueKernel([](auto x, const Numbers&) { return x / (1 + std::exp(-x)); }),
                      .slope = slopeKernel([](auto g, auto x, const Numbers&) {
                          const auto sigmoid = logistic(x);
                          return g * sigmoid * (1 + x * (1 - sigmoid));
                      }),
                      .fusedSlopeIsDifferentiable = false,
                      .differentiableSlope = [](const Tensor& grad, const Tensor& x) {
                          const Tensor sigmoid = aten("sigmoid", x);
                          const Tensor factor = x * (1 - sigmoid) + 1;
                          return grad * sigmoid * factor;
                      }});
    define(registry,
           {.name = "mish",
            .node = "Mish",
            .value = valueKernel([](auto x, const Numbers&) { return x * std::tanh(std::log1p(std::exp(x))); }),
            .slope = slopeKernel([](auto g, auto x, const Numbers&) {
                const auto tanh = std::tanh(std::log1p(std::exp(x)));
                return g * (tanh + x * logistic(x) * (1 - tanh * tanh));
            }),
            .fusedSlopeIsDifferentiable = false,
            .differentiableSlope = [](const Tensor& grad, const Tensor& x) {
                const Tensor sigmoid = aten("sigmoid", x);
                const Tensor tanh = aten("tanh", aten("log1p", aten("exp", x)));
                const Tensor tanhSlope = 1 - tanh * tanh;
                return grad * (tanh + x * sigmoid * tanhSlope);
            }});
    define(registry, {.name = "softplus",
                      .node = "Softplus",
                      .parameters = "Scalar beta=1, Scalar threshold=20",
                      .value = valueKernel([]<class T>(T x, const Numbers& p) {
                          return x * T(p[0]) > T(p[1]) ? x : std::log1p(std::exp(x * T(p[0]))) / T(p[0]);
                      }),
                      .slope = slopeKernel([]<class T>(T g, T x, const Numbers& p) {
                          const T z = std::exp(x * T(p[0]));
                          return x * T(p[0]) > T(p[1]) ? g : g * z / (z + 1);
                      }),
                      .hasInPlaceTwin = false,
                      .curvature = [](const NodeCall& node, const Tensor& x) {
                          const Tensor z = x * node["beta"].real();
                          return keptWhere(aten("lt.Scalar", z, node["threshold"]),
                                           logisticSlope(z) * node["beta"].real());
                      }});
}

void definePiecewise(Registry& registry) {
    define(registry, {.name = "hardtanh",
                      .node = "Hardtanh",
                      .parameters = "Scalar min_val=-1, Scalar max_val=1",
                      .value = clampKernel([](auto x, const Numbers& p) { return clamped(x, p[0], p[1]); }),
                      .slope = slopeKernel(
                          []<class T>(T g, T x, const Numbers& p) { return x <= T(p[0]) || x >= T(p[1]) ? 0 : g; })});
    define(registry, {.name = "hardsigmoid",
                      .node = "Hardsigmoid",
                      .value = valueKernel([](auto x, const Numbers&) { return clamped(x + 3, 0, 6) / 6; }),
                      .slope = slopeKernel([](auto g, auto x, const Numbers&) { return x > -3 && x < 3 ? g / 6 : 0; }),
                      .fusedSlopeIsDifferentiable = false});
    define(registry, {.name = "hardswish",
                      .node = "Hardswish",
                      .value = valueKernel([](auto x, const Numbers&) { return x * clamped(x + 3, 0, 6) / 6; }),
                      .slope = slopeKernel([]<class T>(T g, T x, const Numbers&) {
                          return x <= -3 ? 0 : x < 3 ? g * (x / 3 + T(0.5)) : g;
                      }),
                      .curvature = [](const NodeCall&, const Tensor& x) {
                          return to(aten("lt.Scalar", aten("abs", x), 3), x.dtype()) / 3;
                      }});
    const Kernel shrinkSlope =
        slopeKernel([]<class T>(T g, T x, const Numbers& p) { return std::abs(x) <= T(p[0]) ? 0 : g; });
    define(registry,
           {.name = "hardshrink",
            .node = "Hardshrink",
            .parameters = "Scalar lambd=0.5",
            .backwardParameters = "Tensor grad_out, Tensor self, Scalar lambd",
            .value = valueKernel([]<class T>(T x, const Numbers& p) { return std::abs(x) <= T(p[0]) ? 0 : x; }),
            .slope = shrinkSlope,
            .hasInPlaceTwin = false});
    define(registry, {.name = "softshrink",
                      .node = "Softshrink",
                      .parameters = "Scalar lambd=0.5",
                      .value = valueKernel([](auto x, const Numbers& p) { return x - clamped(x, -p[0], p[0]); }),
                      .slope = shrinkSlope,
                      .hasInPlaceTwin = false});
    registry.op("relu6(Tensor self)").composite([](const Arguments& op) {
        return aten("hardtanh", op.tensor("self"), 0, 6);
    });
    registry.op("relu6_(Tensor self)").composite([](const Arguments& op) {
        return aten("hardtanh_", op.tensor("self"), 0, 6);
    });
}

/// Defines an op and its in-place twin, which has a node of its own and may save its result in place of its input.
void defineTwins(Registry& registry, const std::string& name, const std::string& node, const char* parameters,
                 const Kernel& value, bool twinSavesResult, const Values& sampleParameters,
                 const std::function<Tensor(const NodeCall&, const Tensor& saved, bool isResult)>& slope) {
    for (const bool inPlace : {false, true}) {
        const bool isResult = inPlace && twinSavesResult;
        OpBuilder op = registry.op(fmt::format("{}{}(Tensor self, {})", name, inPlace ? "_" : "", parameters));
        op.forward(value).node(node + (inPlace ? "Backward1" : "Backward0"), {"self"}).tag(kPointwise);
        isResult ? op.savesOutput() : op.saves("self");
        op.derivative([=](NodeCall& call) {
            call.give("self", slope(call, call.saved(isResult ? "result" : "self"), isResult));
        });
        op.sample([=](Sampler& s) {
            Values arguments = sampleInput(s);
            arguments.insert(arguments.end(), sampleParameters.begin(), sampleParameters.end());
            return arguments;
        });
        if (inPlace) {
            op.writesSelf(name);
        }
    }
}

void requireSignKept(const Arguments& op, const char* isResult, const char* factor) {
    require(!op[isResult].boolean() || op[factor].real() >= 0,
            "{} cannot work from the result of an in-place op whose {} is negative; use the out-of-place op",
            op.schema().name, factor);
}

void defineRectifiers(Registry& registry) {
    defineTwins(registry, "threshold", "Threshold", "Scalar threshold, Scalar value",
                clampKernel([]<class T>(T x, const Numbers& p) { return x <= T(p[0]) ? T(p[1]) : x; }), false, {0.1, 5},
                [](const NodeCall& node, const Tensor& x, bool) {
                    return aten("threshold_backward", node.grad(), x, node["threshold"]);
                });

    defineTwins(registry, "leaky_relu", "LeakyRelu", "Scalar negative_slope=0.01",
                valueKernel([]<class T>(T x, const Numbers& p) { return x * (x > 0 ? 1 : T(p[0])); }), true, {0.2},
                [](const NodeCall& node, const Tensor& x, bool isResult) {
                    return call("leaky_relu_backward", {node.grad(), x, node["negative_slope"], isResult});
                });
    registry.op("leaky_relu_backward(Tensor grad_output, Tensor self, Scalar negative_slope, bool self_is_result)")
        .forward([](OpCall& op) {
            requireSignKept(op, "self_is_result", "negative_slope");
            slopeKernel([]<class T>(T g, T x, const Numbers& p) { return g * (x > 0 ? 1 : T(p[0])); })(op);
        })
        .node("LeakyReluBackwardBackward0", {"grad_output", "self"})
        .saves("self")
        .derivative([](NodeCall& node) {
            const Tensor x = node.saved("self");
            giveAll(node, {"grad_output", "self"},
                    {call("leaky_relu_backward", {node.grad(), x, node["negative_slope"], false}), zerosLike(x)});
        })
        .tag(kPointwise);
}

void differentiateEluBackward(NodeCall& node) {
    const Tensor x = node.saved("self_or_result");
    const auto slopeTimes = [&](const Tensor& grad) {
        return call("elu_backward", {grad, node["alpha"], node["scale"], node["input_scale"], node["is_result"], x});
    };
    if (node.needs("grad_output")) {
        node.give("grad_output", slopeTimes(node.grad()));
    }
    if (node.needs("self_or_result")) {
        const Tensor both = node.grad() * node.saved("grad_output") * node["input_scale"].real();
        node.give("self_or_result",
                  keptWhere(aten("lt.Scalar", x, 0), node["is_result"].boolean() ? both : slopeTimes(both)));
    }
}

void defineExponentialUnits(Registry& registry) {
    defineTwins(registry, "elu", "Elu", "Scalar alpha=1, Scalar scale=1, Scalar input_scale=1",
                valueKernel([]<class T>(T x, const Numbers& p) {
                    return x < 0 ? std::expm1(x * T(p[2])) * T(p[0] * p[1]) : x * T(p[1]);
                }),
                true, {1.5, 2, 0.5}, [](const NodeCall& node, const Tensor& x, bool isResult) {
                    return call("elu_backward",
                                {node.grad(), node["alpha"], node["scale"], node["input_scale"], isResult, x});
                });
    defineTwins(
        registry, "celu", "Celu", "Scalar alpha=1.0",
        [](OpCall& op) {
            require(op["alpha"].real() != 0, "celu: alpha must not be 0");
            valueKernel([]<class T>(T x, const Numbers& p) { return x < 0 ? std::expm1(x / T(p[0])) * T(p[0]) : x; })(
                op);
        },
        true, {1.5},
        [](const NodeCall& node, const Tensor& x, bool isResult) {
            return call("elu_backward", {node.grad(), node["alpha"], 1, 1 / node["alpha"].real(), isResult, x});
        });
    registry
        .op("elu_backward(Tensor grad_output, Scalar alpha, Scalar scale, Scalar input_scale, bool is_result, "
            "Tensor self_or_result)")
        .forward([](OpCall& op) {
            requireSignKept(op, "is_result", "alpha");
            const auto slope = []<class T>(T g, T x, const Numbers& p) {
                const T floor = T(p[0] * p[1]);
                return x <= 0 ? g * T(p[2]) * (p[3] != 0 ? x + floor : floor * std::exp(x * T(p[2]))) : g * T(p[1]);
            };
            slopeKernel(slope, "self_or_result")(op);
        })
        .node("EluBackwardBackward0", {"grad_output", "self_or_result"})
        .saves("grad_output")
        .saves("self_or_result")
        .derivative(differentiateEluBackward)
        .tag(kPointwise);
    for (const std::string suffix : {"", "_"}) {
        registry.op("selu" + suffix + "(Tensor self)").composite([elu = "elu" + suffix](const Arguments& op) {
            return aten(elu, op.tensor("self"), 1.6732632423543772, 1.0507009873554805);
        });
    }
}

void defineLogSigmoid(Registry& registry) {
    registry.op("log_sigmoid(Tensor self)").composite([](const Arguments& op) {
        return call("log_sigmoid_forward", op.values());
    });
    registry.op("log_sigmoid_forward(Tensor self)")
        .forward([](OpCall& op) {
            const Array x = op.array("self");
            const Array result = op.output(x.sizes, floatingType(op, {"self"}));
            const Array buffer = op.output(x.sizes, x.dtype);
            if (op.hasValues()) {
                mapInto(buffer, [](auto v) { return std::exp(-std::abs(v)); }, x);
                mapInto(result, []<class T>(T v, T z) { return std::min(v, T(0)) - std::log1p(z); }, x, buffer);
            }
        })
        .node("LogSigmoidBackward0", {"self"})
        .differentiableOutputs(1)
        .saves("self")
        .savesOutput("buffer", 1)
        .derivative([](NodeCall& node) {
            node.give("self", aten("log_sigmoid_backward", node.grad(), node.saved("self"), node.saved("buffer")));
        })
        .sample(sampleInput);
    registry.op("log_sigmoid_backward(Tensor grad_output, Tensor self, Tensor buffer)")
        .forward([](OpCall& op) {
            const auto slope = [](auto g, auto x, auto z) { return g * (x < 0 ? 1 - z / (1 + z) : z / (1 + z)); };
            mapToOutput(op, floatingType(op, {"self"}), slope, op.tensor("grad_output"), op.tensor("self"),
                        op.tensor("buffer"));
        })
        .node("LogSigmoidBackwardBackward0", {"grad_output", "self"})
        .saves("buffer")
        .saves("grad_output")
        .saves("self")
        .derivative([](NodeCall& node) {
            const Tensor x = node.saved("self");
            giveAll(node, {"grad_output", "self"},
                    {aten("log_sigmoid_backward", node.grad(), x, node.saved("buffer")),
                     -(node.grad() * node.saved("grad_output") * logisticSlope(x))});
        });
}

} // namespace

void defineActivations(Registry& registry) {
    defineSmooth(registry);
    definePiecewise(registry);
    defineRectifiers(registry);
    defineExponentialUnits(registry);
    defineLogSigmoid(registry);
}

} // namespace retrograde::nn
