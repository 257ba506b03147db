// RNN, GRU and LSTM, step by step.
#include "core/load/exported/onnx/lowering.h"

#include <algorithm>
#include <iterator>
#include <sstream>

namespace retrograde::exported::onnx {
namespace {

using ops::operator+;
using ops::operator-;
using ops::operator*;

enum Input : std::size_t {
    kSequence,
    kInputWeights,
    kHiddenWeights,
    kBiases,
    kLengths,
    kFirstHidden,
    kFirstCell,
    kPeepholes
};

/// One direction of a layer.
class Cell {
public:
    Cell(Op op, Int direction, const std::vector<std::string>& usualActivations) : op_(op), direction_(direction) {
        inputWeights_ = own(kInputWeights);
        hiddenWeights_ = own(kHiddenWeights);
        if (op.has(kBiases)) {
            biases_ = parts(own(kBiases), 2);
        }
        if (op.has(kPeepholes)) {
            peepholes_ = parts(own(kPeepholes), 3);
        }
        activations_ = usualActivations;
        if (const Value given = op.attribute("activations"); !given.isNone()) {
            std::istringstream words(given.string());
            const std::vector<std::string> names{std::istream_iterator<std::string>(words), {}};
            const Int count = std::ssize(activations_);
            expect(std::ssize(names) >= (direction + 1) * count, "activations for each direction");
            std::copy_n(names.begin() + direction * count, count, activations_.begin());
        }
    }

    /// The states after one step. The first is the hidden state.
    Tensors step(const Tensor& x, const Tensors& state) const {
        const Tensor fromInput = aten("linear", x, inputWeights_, biases_[0]);
        if (op_.node.op == "GRU") {
            return {gated(parts(fromInput, 3), state[0])};
        }
        const Tensor sum = fromInput + aten("linear", state[0], hiddenWeights_, biases_[1]);
        return op_.node.op == "RNN" ? Tensors{activated(0, sum)} : remembered(parts(sum, 4), state[1]);
    }

private:
    static Tensors parts(const Tensor& x, Int count, Int dim = -1) {
        expect(x.size(dim) > 0 && x.size(dim) % count == 0, "weights for each gate");
        return atenAll("chunk", x, count, dim);
    }

    Tensor own(Input input) const { return aten("select.int", op_[input], 0, direction_); }

    Tensor activated(std::size_t which, Tensor x) const {
        if (const Value bound = op_.attribute("clip"); !bound.isNone() && which < 2) {
            x = aten("clamp", x, -bound.real(), bound);
        }
        for (const auto& [name, overload] : {std::pair{"Sigmoid", "sigmoid"}, {"Tanh", "tanh"}, {"Relu", "relu"}}) {
            if (activations_[which] == name) {
                return aten(overload, x);
            }
        }
        throw Unsupported("the activation '" + activations_[which] + "'");
    }

    /// The gates are update, reset and candidate.
    Tensor gated(const Tensors& fromInput, const Tensor& hidden) const {
        const Tensors weights = parts(hiddenWeights_, 3, 0);
        const Tensors biases = biases_[1] ? parts(biases_[1], 3) : Tensors(3);
        const auto projected = [&](const Tensor& h, std::size_t gate) {
            return aten("linear", h, weights[gate], biases[gate]);
        };
        const Tensor update = activated(0, fromInput[0] + projected(hidden, 0));
        const Tensor reset = activated(0, fromInput[1] + projected(hidden, 1));
        const bool resetsLast = op_.attribute("linear_before_reset", 0).boolean();
        const Tensor candidate =
            activated(1, fromInput[2] + (resetsLast ? reset * projected(hidden, 2) : projected(reset * hidden, 2)));
        return candidate + update * (hidden - candidate);
    }

    /// The gates are input, output, forget and candidate.
    Tensors remembered(const Tensors& gates, const Tensor& cell) const {
        const auto gate = [&](std::size_t which, const Tensor& seen) {
            return activated(0, peepholes_.empty() ? gates[which] : gates[which] + peepholes_[which] * seen);
        };
        const Tensor input = gate(0, cell);
        const Tensor kept = (op_.attribute("input_forget", 0).boolean() ? 1.0 - input : gate(2, cell)) * cell;
        const Tensor next = kept + input * activated(1, gates[3]);
        const Tensor output = gate(1, next);
        return {output * activated(2, next), next};
    }

    Op op_;
    Int direction_;
    Tensor inputWeights_;
    Tensor hiddenWeights_;
    Tensors biases_ = Tensors(2);
    Tensors peepholes_;
    std::vector<std::string> activations_;
};

/// The hidden states of all steps, and then the last states.
Tensors runDirection(Op op, const Cell& cell, const Tensors& steps, Tensors state, bool isBackward) {
    std::vector<Tensor> outputs(steps.size());
    for (std::size_t i = 0; i < steps.size(); ++i) {
        const std::size_t time = isBackward ? steps.size() - 1 - i : i;
        Tensors next = cell.step(steps[time], state);
        outputs[time] = next[0];
        if (op.has(kLengths)) {
            const Tensor isWithin = ops::unsqueeze(ops::gt(op[kLengths], time), 1);
            outputs[time] = ops::keptWhere(isWithin, next[0]);
            for (std::size_t s = 0; s < next.size(); ++s) {
                next[s] = ops::where(isWithin, next[s], state[s]);
            }
        }
        state = std::move(next);
    }
    state.insert(state.begin(), aten("stack", outputs, 0));
    return state;
}

Tensors recurrent(Op op, const std::vector<std::string>& activations) {
    const Int direction = op.choice("direction", {"forward", "reverse", "bidirectional"}, "forward");
    const bool isBatchFirst = op.attribute("layout", 0).boolean();
    const Tensor x = op[kSequence];
    const Tensors steps = atenAll("unbind.int", x, isBatchFirst ? 1 : 0);
    const std::size_t states = op.node.op == "LSTM" ? 2 : 1;
    std::vector<std::vector<Tensor>> byOutput(1 + states);
    for (Int d = 0; d < (direction == 2 ? 2 : 1); ++d) {
        Tensors state;
        for (std::size_t input = kFirstHidden; input < kFirstHidden + states; ++input) {
            state.push_back(op.has(input)
                                ? aten("select.int", op[input], isBatchFirst ? 1 : 0, d)
                                : ops::zeros({x.size(isBatchFirst ? 0 : 1), op[kHiddenWeights].size(-1)}, x.dtype()));
        }
        const Tensors results = runDirection(op, Cell(op, d, activations), steps, state, direction == 1 || d == 1);
        for (std::size_t i = 0; i < results.size(); ++i) {
            byOutput[i].push_back(results[i]);
        }
    }
    const Tensor all = aten("stack", byOutput[0], 1);
    Tensors outputs{isBatchFirst ? aten("permute", all, Shape{2, 0, 1, 3}) : all};
    for (std::size_t i = 1; i < byOutput.size(); ++i) {
        outputs.push_back(aten("stack", byOutput[i], isBatchFirst ? 1 : 0));
    }
    return outputs;
}

} // namespace

void addRecurrentOps(Lowerings& table) {
    table.add("RNN", [](Op op) { return recurrent(op, {"Tanh"}); });
    table.add("GRU", [](Op op) { return recurrent(op, {"Sigmoid", "Tanh"}); });
    table.add("LSTM", [](Op op) { return recurrent(op, {"Sigmoid", "Tanh", "Tanh"}); });
}

} // namespace retrograde::exported::onnx
