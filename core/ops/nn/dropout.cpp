#include "core/autograd/generator.h"
#include "core/ops/nn/formulas.h"
#include "core/ops/nn/nn_ops.h"
#include "core/ops/nn/support.h"

#include <cmath>

namespace retrograde::nn {
namespace {

struct Dropout {
    const char* name;
    /// Drops whole channels.
    bool byFeature;
    /// Keeps the mean and variance of SELU activations.
    bool isAlpha;
};

double probabilityOf(const Arguments& op) {
    const double p = op["p"].real();
    require(p >= 0 && p <= 1, "the dropout probability must be between 0 and 1, but is {}", p);
    return p;
}

Tensor dropout(const Arguments& op, const Dropout& kind, bool inPlace) {
    const Tensor& input = op.at(0).tensor();
    const double p = probabilityOf(op);
    if (p == 0 || !op["train"].boolean() || input.numel() == 0) {
        return input;
    }
    const char* multiply = inPlace ? "mul_.Tensor" : "mul.Tensor";
    if (p == 1) {
        return aten(multiply, input, call("zeros", {Shape(), input.dtype()}));
    }
    require(!kind.byFeature || input.dim() >= 2, "{} needs a channel dimension, but got shape {}", kind.name,
            input.sizes());
    const Tensor noise = kind.byFeature
                             ? aten("new_empty", input, joined(leading(input.sizes(), 2), Shape(input.dim() - 2, 1)))
                             : aten("empty_like", input);
    aten("bernoulli_.float", noise, 1 - p);
    if (!kind.isAlpha) {
        return aten(multiply, input, aten("div_.Scalar", noise, 1 - p));
    }
    constexpr double kSaturation = 1.7580993408473766;
    const double scale = 1 / std::sqrt((kSaturation * kSaturation * p + 1) * (1 - p));
    const Tensor shift =
        aten("add_.Scalar", aten("mul_.Scalar", noise + -1.0, kSaturation * scale), kSaturation * scale * p);
    return aten("add_.Tensor", aten(multiply, input, aten("mul_.Scalar", noise, scale)), shift);
}

/// What the kept elements are multiplied by.
double keptScale(const Value& p, const Value& train) {
    if (!train.isNone() && !train.boolean()) {
        return 1;
    }
    return p.real() == 1 ? 0 : 1 / (1 - p.real());
}

void applyMask(OpCall& op, const Array& values, const Array& mask, double scale) {
    const Array result = op.output(pointwiseLayout({values, mask}, values.dtype));
    if (op.hasValues()) {
        mapInto(result, [scale]<class T>(T x, T keep) { return x * keep * static_cast<T>(scale); }, values, mask);
    }
}

void nativeDropout(OpCall& op) {
    floatingType(op, {"input"});
    const Array input = op.array("input");
    const bool isTraining = op["train"].isNone() || op["train"].boolean();
    const double keep = 1 - probabilityOf(op);
    const Layout layout = pointwiseLayout({input}, DType::Bool);
    const Array mask = op.hasValues() ? Array::empty(layout) : Array::shapeOnly(layout);
    for (Int i = 0; op.hasValues() && i < mask.numel(); ++i) {
        constexpr std::uint64_t kMantissa = (std::uint64_t{1} << 53) - 1;
        mask.mutableData<bool>()[i] =
            !isTraining || static_cast<double>(op.generator().next64() & kMantissa) * 0x1p-53 < keep;
    }
    applyMask(op, input, mask, keptScale(op["p"], op["train"]));
    op.setOutput(mask);
}

} // namespace

void defineDropout(Registry& registry) {
    for (const Dropout kind : {Dropout{"dropout", false, false}, Dropout{"feature_dropout", true, false},
                               Dropout{"alpha_dropout", false, true}, Dropout{"feature_alpha_dropout", true, true}}) {
        registry.op(fmt::format("{}(Tensor input, float p, bool train)", kind.name))
            .composite([kind](const Arguments& op) { return dropout(op, kind, false); });
        registry.op(fmt::format("{}_(Tensor self, float p, bool train)", kind.name))
            .composite([kind](const Arguments& op) { return dropout(op, kind, true); });
    }

    registry.op("native_dropout(Tensor input, float p, bool? train)")
        .forward(nativeDropout)
        .node("NativeDropoutBackward0", {"input"})
        .savesOutput("result1", 1)
        .derivative([](NodeCall& node) {
            const Tensor mask = node.saved("result1");
            const double scale = keptScale(node["p"], node["train"]);
            node.give("input", isGradEnabled() ? node.grad() * (to(mask, node.grad().dtype()) * scale)
                                               : aten("native_dropout_backward", node.grad(), mask, scale));
        })
        .tag(kRandom)
        .sample([](Sampler& s) -> Values { return {s.tensor({2, 3}), 0.5, false}; });

    registry.op("native_dropout_backward(Tensor grad_output, Tensor mask, float scale)")
        .forward([](OpCall& op) {
            floatingType(op, {"grad_output"});
            applyMask(op, op.array("grad_output"), op.array("mask"), op["scale"].real());
        })
        .node("NativeDropoutBackwardBackward0", {"grad_output", "mask"})
        .saves("grad_output")
        .saves("mask")
        .derivative([](NodeCall& node) {
            node.give("grad_output", aten("native_dropout_backward", node.grad(), node.saved("mask"), node["scale"]));
        })
        .tag(kPointwise)
        .sample([](Sampler& s) -> Values { return {s.tensor({2, 3}), s.mask({2, 3}), 2.0}; });
}

} // namespace retrograde::nn
