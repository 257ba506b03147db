// The fused optimizers. They change parameters without bumping a version, so autograd does not notice.

#include "core/ops/families.h"
#include "core/ops/support/definition.h"

#include <cmath>

namespace retrograde::ops {
namespace {

/// One parameter and its state, as doubles that are stored back once they are updated.
class Update {
public:
    Update(OpCall& op, std::size_t item) : op_(op), item_(item) {}

    /// Empty if the op was given no such list.
    std::vector<double> load(std::string_view list) const {
        const Value::List& tensors = op_[list].tensors();
        if (tensors.empty()) {
            return {};
        }
        if (item_ >= tensors.size() || (list != "state_steps" && tensors[item_].sizes() != parameter().sizes())) {
            refuse("{} does not match the parameters", list);
        }
        return tensors[item_].array().toDoubles();
    }

    std::vector<double> require(std::string_view list) const {
        if (op_[list].tensors().empty()) {
            refuse("{} is empty", list);
        }
        return load(list);
    }

    void store(std::string_view list, const std::vector<double>& values) const {
        if (!values.empty()) {
            const Tensor& target = op_[list].tensors()[item_];
            op_.overwrite(target, Array::fromDoubles(target.sizes(), target.dtype(), values));
        }
    }

    /// Unscaled, and negated when maximizing.
    std::vector<double> gradient() const {
        std::vector<double> values = require("grads");
        if (!op_["grad_scale"].isNone()) {
            multiply(values, 1 / number("grad_scale"));
            store("grads", values);
        }
        multiply(values, op_["maximize"].boolean() ? -1 : 1);
        return values;
    }

    double number(std::string_view name) const {
        return op_[name].isTensor() ? op_.array(name).at(0) : op_[name].real();
    }

private:
    const Tensor& parameter() const { return op_["self"].tensors()[item_]; }

    static void multiply(std::vector<double>& values, double factor) {
        for (double& value : values) {
            value *= factor;
        }
    }

    OpCall& op_;
    std::size_t item_;
};

void stepSgd(const Update& update) {
    std::vector<double> weights = update.load("self");
    const std::vector<double> gradient = update.gradient();
    std::vector<double> velocity = update.load("momentum_buffer_list");
    const double rate = update.number("lr");
    const double decay = update.number("weight_decay");
    const double momentum = update.number("momentum");
    const double dampening = update.number("dampening");
    const bool isFirst = update.number("is_first_step") != 0;
    const bool looksAhead = update.number("nesterov") != 0;
    for (std::size_t i = 0; i < weights.size(); ++i) {
        double step = gradient[i] + (decay == 0 ? 0 : decay * weights[i]);
        if (!velocity.empty()) {
            velocity[i] = isFirst ? step : momentum * velocity[i] + (1 - dampening) * step;
            step = looksAhead ? step + momentum * velocity[i] : velocity[i];
        }
        weights[i] -= rate * step;
    }
    update.store("self", weights);
    update.store("momentum_buffer_list", velocity);
}

template <bool DecouplesDecay>
void stepAdam(const Update& update) {
    std::vector<double> weights = update.load("self");
    const std::vector<double> gradient = update.gradient();
    std::vector<double> mean = update.require("exp_avgs");
    std::vector<double> square = update.require("exp_avg_sqs");
    std::vector<double> largest =
        update.number("amsgrad") != 0 ? update.require("max_exp_avg_sqs") : std::vector<double>();
    const double rate = update.number("lr");
    const double decay = update.number("weight_decay");
    const double beta1 = update.number("beta1");
    const double beta2 = update.number("beta2");
    const double eps = update.number("eps");
    const std::vector<double> counts = update.require("state_steps");
    if (counts.size() != 1) {
        refuse("each of state_steps must hold one number");
    }
    const double steps = counts[0];
    const double stepSize = rate / (1 - std::pow(beta1, steps));
    const double correction = std::sqrt(1 - std::pow(beta2, steps));
    for (std::size_t i = 0; i < weights.size(); ++i) {
        const double slope = gradient[i] + (DecouplesDecay || decay == 0 ? 0 : decay * weights[i]);
        mean[i] += (1 - beta1) * (slope - mean[i]);
        square[i] = beta2 * square[i] + (1 - beta2) * slope * slope;
        const double scale = largest.empty() ? square[i] : largest[i] = std::max(largest[i], square[i]);
        weights[i] = weights[i] * (DecouplesDecay ? 1 - rate * decay : 1) -
                     stepSize * mean[i] / (std::sqrt(scale) / correction + eps);
    }
    update.store("self", weights);
    update.store("exp_avgs", mean);
    update.store("exp_avg_sqs", square);
    update.store("max_exp_avg_sqs", largest);
}

template <void (*Step)(const Update&)>
void stepAll(OpCall& op) {
    const Value::List& parameters = op["self"].tensors();
    for (std::size_t item = 0; item < parameters.size(); ++item) {
        if (!op.hasValues()) {
            op.overwrite(parameters[item], Array::shapeOnly(parameters[item].layout()));
        } else if (op["found_inf"].isNone() || op.array("found_inf").at(0) != 1) {
            Step(Update(op, item));
        }
    }
}

} // namespace

void defineFusedOptimizerOps(Registry& registry) {
    constexpr const char* kScaling = "Tensor? grad_scale=None, Tensor? found_inf=None";
    for (const bool rateIsTensor : {false, true}) {
        const char* overload = rateIsTensor ? ".tensor_lr" : "";
        const char* rateType = rateIsTensor ? "Tensor" : "float";
        const char* rate = rateIsTensor ? "unit()" : "0.1";
        registry
            .op(fmt::format("_fused_sgd_{}(Tensor[] self, Tensor[] grads, Tensor[] momentum_buffer_list, *, "
                            "float weight_decay, float momentum, {} lr, float dampening, bool nesterov, "
                            "bool maximize, bool is_first_step, {})",
                            overload, rateType, kScaling))
            .forward(stepAll<stepSgd>)
            .tag(kMultiTensor)
            .sample(
                arguments(fmt::format("[real(3)], [real(3)], [real(3)], 0.1, 0.9, {}, 0.2, True, False, False", rate)));
        for (const bool decouples : {false, true}) {
            registry
                .op(fmt::format("_fused_adam{}_{}(Tensor[] self, Tensor[] grads, Tensor[] exp_avgs, "
                                "Tensor[] exp_avg_sqs, Tensor[] max_exp_avg_sqs, Tensor[] state_steps, *, {} lr, "
                                "float beta1, float beta2, float weight_decay, float eps, bool amsgrad, "
                                "bool maximize, {})",
                                decouples ? "w" : "", overload, rateType, kScaling))
                .forward(decouples ? stepAll<stepAdam<true>> : stepAll<stepAdam<false>>)
                .tag(kMultiTensor)
                .sample(arguments(fmt::format("[real(3)], [real(3)], [real(3)], [unit(3)], [unit(3)], [large()], {}, "
                                              "0.9, 0.99, 0.1, 1e-8, True, True",
                                              rate)));
        }
    }
}

} // namespace retrograde::ops
