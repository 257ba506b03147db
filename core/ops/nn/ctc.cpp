// The connectionist temporal classification loss, by the forward-backward algorithm.

#include "core/ops/nn/formulas.h"
#include "core/ops/nn/nn_ops.h"
#include "core/ops/nn/support.h"

#include <algorithm>
#include <cmath>

namespace retrograde::nn {
namespace {

constexpr double kImpossible = -std::numeric_limits<double>::infinity();

double logSum(double a, double b) {
    const double larger = std::max(a, b);
    return larger == kImpossible ? a + b : larger + std::log(std::exp(a - larger) + std::exp(b - larger));
}

/// A batch of sequences, with its lengths checked.
class Alignments {
public:
    explicit Alignments(const OpCall& op)
        : scores_(op.array("log_probs")), frames_(op["input_lengths"].shape()), lengths_(op["target_lengths"].shape()),
          blank_(op["blank"].integer()) {
        const Array targets = op.array("targets");
        floatingType(op, {"log_probs"});
        require(scores_.dim() == 3 && std::ssize(frames_) == batch() && std::ssize(lengths_) == batch() &&
                    batch() > 0 && blank_ >= 0 && blank_ < classes() && isInteger(targets.dtype) &&
                    (targets.dim() == 1 || (targets.dim() == 2 && targets.size(0) == batch())),
                "ctc_loss needs scores of shape [time, batch, classes], integer targets, and two lengths for each "
                "sample; the scores have shape {}",
                scores_.sizes);
        for (Int sample = 0, next = 0; sample < batch(); next += lengths_[sample++]) {
            starts_.push_back(targets.dim() == 1 ? next : sample * targets.size(1));
            require(frames_[sample] >= 0 && frames_[sample] <= scores_.size(0) && lengths_[sample] >= 0 &&
                        lengths_[sample] <= (targets.dim() == 1 ? targets.numel() - next : targets.size(1)),
                    "ctc_loss: the lengths of sample {} do not fit its scores or its targets", sample);
        }
        if (op.hasValues()) {
            values_ = scores_.toDoubles();
            targets_ = targets.toIntegers();
        }
    }

    Int batch() const { return scores_.size(1); }
    Int classes() const { return scores_.size(2); }
    Int frames(Int sample) const { return frames_[sample]; }
    /// The labels, with a blank before, between and after them.
    Int states(Int sample) const { return 2 * lengths_[sample] + 1; }
    Int mostStates() const { return 2 * std::ranges::max(lengths_) + 1; }
    Int positionOf(Int frame, Int sample, Int label) const { return (frame * batch() + sample) * classes() + label; }
    double score(Int frame, Int sample, Int label) const { return values_[positionOf(frame, sample, label)]; }

    Int label(Int sample, Int state) const {
        const Int found = state % 2 == 0 ? blank_ : targets_[starts_[sample] + state / 2];
        require(found >= 0 && found < classes(), "ctc_loss: the label {} is not one of {} classes", found, classes());
        return found;
    }

    /// For each frame and state, the log-probability of all paths from the start, or from the end, up to and with it.
    std::vector<double> paths(Int sample, bool fromEnd) const {
        const Int count = states(sample);
        const Int step = fromEnd ? -1 : 1;
        std::vector<double> table(frames(sample) * count, kImpossible);
        for (Int done = 0; done < frames(sample); ++done) {
            const Int frame = fromEnd ? frames(sample) - 1 - done : done;
            for (Int passed = 0; passed < count; ++passed) {
                const Int state = fromEnd ? count - 1 - passed : passed;
                double total = done == 0 && passed < 2 ? 0 : kImpossible;
                for (Int back = 0; done > 0 && back <= std::min<Int>(passed, 2); ++back) {
                    if (back < 2 || label(sample, state - 2 * step) != label(sample, state)) {
                        total = logSum(total, table[(frame - step) * count + state - back * step]);
                    }
                }
                table[frame * count + state] = total + score(frame, sample, label(sample, state));
            }
        }
        return table;
    }

    double lossOf(Int sample, const std::vector<double>& forward) const {
        if (forward.empty()) {
            return states(sample) == 1 ? 0 : -kImpossible;
        }
        return -logSum(forward.back(), states(sample) > 1 ? forward[forward.size() - 2] : kImpossible);
    }

private:
    Array scores_;
    Shape frames_;
    Shape lengths_;
    Int blank_;
    Shape starts_;
    std::vector<double> values_;
    std::vector<Int> targets_;
};

void ctcLoss(OpCall& op) {
    const Alignments all(op);
    const Layout& scores = op.tensor("log_probs").layout();
    const Array losses = op.output({all.batch()}, scores.dtype);
    // Only PyTorch's own backward reads the table.
    op.setOutput(Array::shapeOnly(Layout::contiguous({all.batch(), scores.size(0), all.mostStates()}, scores.dtype)));
    for (Int sample = 0; op.hasValues() && sample < all.batch(); ++sample) {
        fill(narrowed(losses, 0, sample, 1), all.lossOf(sample, all.paths(sample, false)));
    }
}

/// As under PyTorch, this is right only once it has gone back through a log-softmax.
void ctcGradients(OpCall& op) {
    const Alignments all(op);
    require(op.tensor("grad").numel() == all.batch(), "ctc_loss needs a gradient for each sample");
    const Array result = op.output(op.tensor("log_probs").sizes(), op.tensor("log_probs").dtype());
    if (!op.hasValues()) {
        return;
    }
    std::vector<double> gradients(result.numel());
    for (Int sample = 0; sample < all.batch(); ++sample) {
        const std::vector<double> forward = all.paths(sample, false);
        const std::vector<double> backward = all.paths(sample, true);
        const double loss = all.lossOf(sample, forward);
        const double seed = op.array("grad").at(sample);
        for (Int frame = 0; frame < all.frames(sample) && !(op["zero_infinity"].boolean() && std::isinf(loss));
             ++frame) {
            std::vector<double> through(all.classes(), kImpossible);
            for (Int state = 0, at = frame * all.states(sample); state < all.states(sample); ++state, ++at) {
                double& total = through[all.label(sample, state)];
                total = logSum(total, forward[at] + backward[at]);
            }
            for (Int label = 0; label < all.classes(); ++label) {
                const double score = all.score(frame, sample, label);
                gradients[all.positionOf(frame, sample, label)] =
                    (std::exp(score) - std::exp(through[label] + loss - score)) * seed;
            }
        }
    }
    copyInto(result, Array::fromDoubles(result.sizes, DType::Float64, gradients));
}

Tensor reducedCtcLoss(const Arguments& op) {
    const auto lengthsOf = [](const Value& given) {
        if (!given.is<Tensor>()) {
            return given.shape();
        }
        const std::vector<std::int64_t> lengths = given.tensor().array().toIntegers();
        return Shape(lengths.begin(), lengths.end());
    };
    const Tensor& given = op.tensor("log_probs");
    const Shape lengths = lengthsOf(op["target_lengths"]);
    Tensor losses = aten("_ctc_loss", given.dim() == 3 ? given : unsqueeze(given, 1), op["targets"],
                         lengthsOf(op["input_lengths"]), lengths, op["blank"], op["zero_infinity"]);
    if (op["zero_infinity"].boolean()) {
        losses = where(eq(losses, std::numeric_limits<double>::infinity()), zeros({}, losses.dtype()), losses);
    }
    switch (reductionOf(op["reduction"])) {
    case kMean:
        return aten("mean",
                    losses / aten("clamp_min",
                                  constant(Array::fromIntegers({std::ssize(lengths)}, losses.dtype(), lengths)), 1));
    case kSum:
        return aten("sum", losses);
    default:
        return given.dim() == 3 ? losses : squeeze(losses, 0);
    }
}

} // namespace

void defineCtcLoss(Registry& registry) {
    registry
        .op("_ctc_loss(Tensor log_probs, Tensor targets, int[] input_lengths, int[] target_lengths, int blank=0, bool "
            "zero_infinity=False)")
        .forward(ctcLoss)
        .node("CtcLossBackward0", {"log_probs"})
        .differentiableOutputs(1)
        .saves("log_probs")
        .saves("targets")
        .savesOutput("result0", 0)
        .savesOutput("result1", 1)
        .derivative([](NodeCall& node) {
            node.give("log_probs",
                      call("_ctc_loss_gradients",
                           withArguments({node.grad(), node.saved("log_probs"), node.saved("targets")}, node,
                                         {"input_lengths", "target_lengths", "blank", "zero_infinity"})));
        })
        .hazard(Hazard::CtcLengths);
    registry
        .op("_ctc_loss_gradients(Tensor grad, Tensor log_probs, Tensor targets, int[] input_lengths, int[] "
            "target_lengths, int blank, bool zero_infinity)")
        .forward(ctcGradients)
        .node("CtcLossBackwardBackward0", {"grad", "log_probs"});
    for (const auto& [overload, type] : {std::pair{"IntList", "int[]"}, {"Tensor", "Tensor"}}) {
        registry
            .op(fmt::format("ctc_loss.{0}(Tensor log_probs, Tensor targets, {1} input_lengths, {1} target_lengths, "
                            "int blank=0, int reduction=Mean, bool zero_infinity=False)",
                            overload, type))
            .composite(reducedCtcLoss);
    }
}

} // namespace retrograde::nn
