// Recurrent cells and layers, as composites. See Note [Order of ops].
#include "core/ops/nn/recurrent.h"

#include "core/ops/nn/formulas.h"
#include "core/ops/nn/nn_ops.h"
#include "core/ops/nn/support.h"

#include <algorithm>

namespace retrograde::nn {
namespace {

struct Weights {
    Tensor input;
    Tensor hidden;
    Tensor inputBias;
    Tensor hiddenBias;
};

/// A cell's state is its hidden vector, and for an LSTM also its memory.
using State = Tensors;
/// Takes the input's share of the gates, which a layer computes for all time steps at once.
using Cell = State (*)(const std::function<Tensor()>& fromInput, const State&, const Weights&);

Tensor fromHidden(const State& state, const Weights& weights) {
    return aten("linear", state[0], weights.hidden, weights.hiddenBias);
}

Tensor summedShares(const std::function<Tensor()>& fromInput, const State& state, const Weights& weights) {
    const Tensor hidden = fromHidden(state, weights);
    return aten("add_.Tensor", hidden, fromInput());
}

State tanhCell(const std::function<Tensor()>& fromInput, const State& state, const Weights& weights) {
    return {aten("tanh", summedShares(fromInput, state, weights))};
}

State reluCell(const std::function<Tensor()>& fromInput, const State& state, const Weights& weights) {
    return {aten("relu", summedShares(fromInput, state, weights))};
}

State lstmCell(const std::function<Tensor()>& fromInput, const State& state, const Weights& weights) {
    const Tensors gates = gatesOf(summedShares(fromInput, state, weights), 4);
    const Tensor admit = aten("sigmoid_", gates[0]);
    const Tensor keep = aten("sigmoid_", gates[1]);
    const Tensor candidate = aten("tanh_", gates[2]);
    const Tensor emit = aten("sigmoid_", gates[3]);
    const Tensor kept = keep * state[1];
    const Tensor memory = aten("add_.Tensor", kept, admit * candidate);
    return {emit * aten("tanh", memory), memory};
}

State gruCell(const std::function<Tensor()>& fromInput, const State& state, const Weights& weights) {
    const Tensors input = gatesOf(fromInput(), 3);
    const Tensors hidden = gatesOf(fromHidden(state, weights), 3);
    const Tensor reset = aten("sigmoid_", aten("add_.Tensor", hidden[0], input[0]));
    const Tensor update = aten("sigmoid_", aten("add_.Tensor", hidden[1], input[1]));
    const Tensor candidate = aten("tanh_", input[2] + aten("mul_.Tensor", hidden[2], reset));
    return {aten("add_.Tensor", aten("mul_.Tensor", state[0] - candidate, update), candidate)};
}

State stateOf(const Arguments& op) {
    if (op["hx"].isTensor()) {
        return {op.tensor("hx")};
    }
    const std::vector<Tensor>& parts = op["hx"].tensors();
    require(parts.size() == 2, "an LSTM's state is a pair of tensors, but got {}", parts.size());
    return {parts[0], parts[1]};
}

Tensors step(const Arguments& op, Cell cell) {
    const Weights weights{op.tensor("w_ih"), op.tensor("w_hh"), op.tensor("b_ih"), op.tensor("b_hh")};
    return cell([&] { return aten("linear", op.tensor("input"), weights.input, weights.inputBias); }, stateOf(op),
                weights);
}

/// Runs one direction of one layer, and leaves its last state in `state`.
Tensor sweep(const Tensor& sequence, State& state, const Weights& weights, Cell cell, bool isReversed) {
    const Tensors shares = callAll("unbind.int", {aten("linear", sequence, weights.input, weights.inputBias), 0});
    std::vector<Tensor> outputs(shares.size());
    for (std::size_t i = 0; i < shares.size(); ++i) {
        const std::size_t time = isReversed ? shares.size() - 1 - i : i;
        state = cell([&] { return shares[time]; }, state, weights);
        outputs[time] = state[0];
    }
    return call("stack", {outputs, 0});
}

Tensors layers(const Arguments& op, Cell cell) {
    const std::vector<Tensor>& parameters = op["params"].tensors();
    const Int directions = op["bidirectional"].boolean() ? 2 : 1;
    const Int perSweep = op["has_biases"].boolean() ? 4 : 2;
    const Int layerCount = op["num_layers"].integer();
    const bool batchFirst = op["batch_first"].boolean();
    const Int sweeps = numel({layerCount, directions});
    if (std::ssize(parameters) / perSweep != sweeps || std::ssize(parameters) % perSweep != 0) {
        throw Unsupported(op.schema().name + " with projections");
    }
    Tensor sequence = batchFirst ? aten("transpose.int", op.tensor("input"), 0, 1) : op.tensor("input");
    std::vector<std::vector<Tensor>> states;
    for (const Tensor& part : stateOf(op)) {
        require(part.dim() == 3 && part.size(0) == sweeps, "a state of shape {} does not fit {} layers", part.sizes(),
                layerCount);
        const Tensors perLayer = callAll("unbind.int", {part, 0});
        states.emplace_back(perLayer.begin(), perLayer.end());
    }
    for (Int layer = 0; layer < layerCount; ++layer) {
        std::vector<Tensor> outputs(directions);
        for (Int direction = 0; direction < directions; ++direction) {
            const Int index = layer * directions + direction;
            const Tensor* own = &parameters[index * perSweep];
            const Weights weights{own[0], own[1], perSweep == 4 ? own[2] : Tensor(), perSweep == 4 ? own[3] : Tensor()};
            State state(states.size());
            std::transform(states.begin(), states.end(), state.begin(), [&](const auto& part) { return part[index]; });
            outputs[direction] = sweep(sequence, state, weights, cell, direction == 1);
            for (std::size_t part = 0; part < states.size(); ++part) {
                states[part][index] = state[part];
            }
        }
        sequence = directions == 1 ? outputs[0] : call("cat", {outputs, 2});
        if (layer + 1 < layerCount) {
            sequence = aten("dropout", sequence, op["dropout"], op["train"]);
        }
    }
    Tensors results{sequence};
    for (const std::vector<Tensor>& part : states) {
        results.push_back(call("stack", {part, 0}));
    }
    if (batchFirst) {
        aten("transpose_", sequence, 0, 1);
    }
    return results;
}

void define(Registry& registry, const char* name, const char* stateType, Cell cell) {
    registry
        .op(fmt::format("{}_cell(Tensor input, {} hx, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None)",
                        name, stateType))
        .compositeAll([cell](const Arguments& op) { return step(op, cell); });
    registry
        .op(fmt::format(
            "{}.input(Tensor input, {} hx, Tensor[] params, bool has_biases, int num_layers, float dropout, "
            "bool train, bool bidirectional, bool batch_first)",
            name, stateType))
        .compositeAll([cell](const Arguments& op) { return layers(op, cell); });
}

} // namespace

Tensors gatesOf(const Tensor& joint, Int count) {
    require(joint.dim() == 2 && joint.size(1) > 0 && joint.size(1) % count == 0, "shape {} does not hold {} gates",
            joint.sizes(), count);
    return callAll("unsafe_split.Tensor", {joint, joint.size(1) / count, 1});
}

void defineRecurrent(Registry& registry) {
    define(registry, "rnn_tanh", "Tensor", tanhCell);
    define(registry, "rnn_relu", "Tensor", reluCell);
    define(registry, "gru", "Tensor", gruCell);
    define(registry, "lstm", "Tensor[]", lstmCell);
}

} // namespace retrograde::nn
