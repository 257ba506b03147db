#include "core/engine/replay/gradient_comparison.h"

#include <algorithm>
#include <cmath>

namespace retrograde {
namespace {

/// The rounding of one call, in half precision too, stays well below this relative error.
constexpr double kFarError = 0.1;
/// An error below this is rounding, however exact the best call was.
constexpr double kNegligibleError = 1e-5;
/// The rounding of one call is at most this many times that of another.
constexpr double kRoundingSpread = 10;

double roundingBeside(double bestError) {
    return std::clamp(kRoundingSpread * bestError, kNegligibleError, kFarError);
}

struct SquareSums {
    double difference = 0;
    double reference = 0;
    bool isKnown = true;

    void add(const Tensor& replayed, const Array& recorded) {
        if (!recorded.hasValues() || (replayed && !replayed.hasValues())) {
            isKnown = false;
            return;
        }
        const bool fits =
            replayed && replayed.sizes() == recorded.sizes && isComplex(replayed.dtype()) == isComplex(recorded.dtype);
        const std::vector<double> theirs = recorded.toDoubles();
        const std::vector<double> ours = fits ? replayed.array().toDoubles() : std::vector<double>(theirs.size());
        for (std::size_t i = 0; i < theirs.size(); ++i) {
            // Both sides may well agree on a NaN, which says nothing about the rest.
            if (std::isfinite(theirs[i]) || std::isfinite(ours[i])) {
                difference += (ours[i] - theirs[i]) * (ours[i] - theirs[i]);
                reference += theirs[i] * theirs[i];
            }
        }
    }
};

} // namespace

bool GradientComparison::check(const Instruction& instruction, const Tensors& outputs) {
    const Observation& observation = *instruction.observation;
    if (observation.backward->reduced) {
        return false;
    }
    SquareSums sums;
    for (const ObservedValues& gradient : observation.backward->gradients) {
        const Tensor& leaf = registers_[gradient.tensor];
        sums.add(leaf ? leaf.variable()->grad : Tensor(), gradient.seen.values());
    }
    for (std::size_t i = 0; i < std::min(outputs.size(), observation.outputs.size()); ++i) {
        if (observation.outputs[i].exists) {
            sums.add(outputs[i], observation.outputs[i].values());
        }
    }
    const Error error{std::sqrt(sums.difference), std::sqrt(sums.reference)};
    if (!sums.isKnown || !std::isfinite(error.relative())) {
        return false;
    }
    Calls& calls = instruction.opcode == Opcode::Grad ? gradCalls_ : backwardCalls_;
    calls.errors.push_back(error);
    calls.best = std::min(calls.best, error.relative());
    return error.relative() > roundingBeside(calls.best);
}

void GradientComparison::report(ReplayCheck& result) const {
    const auto& [errors, best] = backwardCalls_.errors.empty() ? gradCalls_ : backwardCalls_;
    if (errors.empty()) {
        return;
    }
    result.gradientError = best;
    result.worstGradientError = std::ranges::max(errors, {}, &Error::relative).relative();
    // Near a minimum the terms of a gradient cancel, and their rounding is all that is left of it.
    const double noise = roundingBeside(best) * std::ranges::max(errors, {}, &Error::reference).reference;
    result.hasFarGradients = std::ranges::any_of(
        errors, [&](const Error& error) { return error.relative() > kFarError && error.difference > noise; });
}

} // namespace retrograde
