// The two ops of a gradient scaler.

#include "core/ops/families.h"
#include "core/ops/support/definition.h"

#include <algorithm>
#include <cmath>

namespace retrograde::ops {
namespace {

double onlyNumber(const OpCall& op, std::string_view name, DType dtype = DType::Float32) {
    if (op.tensor(name).numel() != 1 || op.tensor(name).dtype() != dtype) {
        refuse("{} must hold one number of type {}", name, dtypeName(dtype));
    }
    return op.hasValues() ? op.array(name).at(0) : 0;
}

Array holding(const OpCall& op, const Tensor& like, double number) {
    return op.hasValues() ? Array::full(like.sizes(), like.dtype(), number) : Array::shapeOnly(like.layout());
}

void checkAndUnscale(OpCall& op) {
    const double factor = onlyNumber(op, "inv_scale");
    double found = onlyNumber(op, "found_inf");
    for (const Tensor& gradient : op["self"].tensors()) {
        if (!op.hasValues()) {
            op.overwrite(gradient, Array::shapeOnly(gradient.layout()));
            continue;
        }
        std::vector<double> values = gradient.array().toDoubles();
        for (double& value : values) {
            found = std::isfinite(value) ? found : 1;
            value *= factor;
        }
        op.overwrite(gradient, Array::fromDoubles(gradient.sizes(), gradient.dtype(), values));
    }
    op.overwrite(op.tensor("found_inf"), holding(op, op.tensor("found_inf"), found));
}

void updateScale(OpCall& op) {
    double scale = onlyNumber(op, "self");
    double streak = onlyNumber(op, "growth_tracker", DType::Int32) + 1;
    if (onlyNumber(op, "found_inf") != 0) {
        scale *= op["scale_backoff_factor"].real();
        streak = 0;
    } else if (streak == op["growth_interval"].real()) {
        const double grown = scale * op["scale_growth_factor"].real();
        scale = grown <= std::numeric_limits<float>::max() ? grown : scale;
        streak = 0;
    }
    op.setOutput(holding(op, op.tensor("self"), scale));
    op.overwrite(op.tensor("growth_tracker"), holding(op, op.tensor("growth_tracker"), streak));
}

Tensor single(DType dtype, double number) {
    return constant(Array::full({1}, dtype, number));
}

} // namespace

void defineScalerOps(Registry& registry) {
    registry.op("_amp_foreach_non_finite_check_and_unscale_(Tensor[] self, Tensor found_inf, Tensor inv_scale)")
        .forward(checkAndUnscale)
        .tag(kChecksOverflow)
        .sample([](Sampler& s) -> Values {
            return {Value::List{s.tensor({2, 3}), s.tensor({4})}, single(DType::Float32, 0),
                    single(DType::Float32, 0.5)};
        });
    OpBuilder update = registry.op("_amp_update_scale_(Tensor self, Tensor growth_tracker, Tensor found_inf, "
                                   "float scale_growth_factor, float scale_backoff_factor, int growth_interval)");
    update.forward(updateScale).writesSelf();
    for (const auto& [streak, found] : {std::pair(0, 0), std::pair(2, 0), std::pair(2, 1)}) {
        update.sample([streak = streak, found = found](Sampler&) -> Values {
            return {
                single(DType::Float32, 8), single(DType::Int32, streak), single(DType::Float32, found), 2.0, 0.5, 3};
        });
    }
}

} // namespace retrograde::ops
