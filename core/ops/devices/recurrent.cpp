// cuDNN's recurrent layers, and the fused cells.

#include "core/ops/nn/recurrent.h"
#include "core/ops/devices/device_ops.h"
#include "core/ops/nn/formulas.h"
#include "core/ops/nn/support.h"
#include "core/ops/support/definition.h"
#include "core/ops/support/reference.h"

#include <array>

namespace retrograde::devices {
namespace {

using namespace nn;
using ops::outputGradients;
using ops::outputResults;
using ops::outputWorkspace;

constexpr Int kLstm = 2;
constexpr const char* kLayerSettings = "int mode, int hidden_size, int proj_size, int num_layers, bool batch_first, "
                                       "float dropout, bool train, bool bidirectional, int[] batch_sizes";

Tensors layers(const Arguments& op) {
    constexpr std::array kByMode{"rnn_relu.input", "rnn_tanh.input", "lstm.input", "gru.input"};
    const Int mode = op["mode"].integer();
    require(mode >= 0 && mode < std::ssize(kByMode), "cuDNN has no recurrent layer of mode {}", mode);
    if (op["dropout"].real() != 0 || op["proj_size"].integer() != 0 || !op["batch_sizes"].shape().empty()) {
        throw Unsupported("cuDNN's recurrent layers with dropout, projections or packed sequences");
    }
    require(mode != kLstm || op.tensor("cx"), "an LSTM needs a cell state");
    const Value state = mode == kLstm ? Value(Value::List{op.tensor("hx"), op.tensor("cx")}) : op["hx"];
    const bool hasBiases = op["weight_stride0"].integer() == 4;
    return callAll(kByMode[mode], {op["input"], state, op["weight"], hasBiases, op["num_layers"], 0.0, op["train"],
                                   op["bidirectional"], op["batch_first"]});
}

void runLayers(OpCall& op) {
    outputResults(op, layers);
    if (op["mode"].integer() != kLstm) {
        op.output({0}, op.tensor("input").dtype());
    }
    outputWorkspace(op);
    outputWorkspace(op);
}

void differentiateLayers(NodeCall& node) {
    require(node["train"].boolean(), "cuDNN can differentiate a recurrent layer only if it ran in training mode");
    const Tensor noWorkspace = ops::zeros({0}, DType::UInt8);
    Values arguments =
        withArguments({node.saved("input"), node.savedList("weight"), node["weight_stride0"], noWorkspace,
                       node.saved("hx"), node.saved("cx"), node.saved("result0"), node.grad(0), node.grad(1),
                       node["mode"].integer() == kLstm ? node.grad(2) : Tensor()},
                      node, parameterNames(kLayerSettings));
    arguments.emplace_back();
    arguments.emplace_back(noWorkspace);
    arguments.emplace_back(Shape{1, 1, 1, 1});
    const Tensors gradients = callAll("_cudnn_rnn_backward", arguments);
    giveAll(node, {"input", "hx", "cx"}, gradients);
    for (std::size_t i = 0; i < node.count("weight"); ++i) {
        if (node.needs("weight", i)) {
            node.give("weight", i, gradients[3 + i]);
        }
    }
}

void defineLayers(Registry& registry) {
    registry
        .op(fmt::format("_cudnn_rnn(Tensor input, Tensor[] weight, int weight_stride0, Tensor? weight_buf, Tensor hx, "
                        "Tensor? cx, {}, Tensor? dropout_state)",
                        kLayerSettings))
        .forward(runLayers)
        .node("CudnnRnnBackward0", {"input", "weight", "hx", "cx"})
        .differentiableOutputs(3)
        .saves("cx")
        .saves("dropout_state")
        .saves("hx")
        .saves("input")
        .saves("weight")
        .savesOutput("result0", 0)
        .savesOutput("result3", 3)
        .savesOutput("result4", 4)
        .derivative(differentiateLayers)
        .tag(kDeviceOnly)
        .sample(ops::arguments("real(3,1,2), [real(4,2), real(4,1), real(4), real(4)], 4, None, real(1,1,1), "
                               "real(1,1,1), 2, 1, 0, 1, False, 0.0, True, False, [], None"))
        .sample(ops::arguments("real(1,3,2), [real(3,2), real(3,1)], 2, None, real(1,1,1), None, 3, 1, 0, 1, True, "
                               "0.0, True, False, [], None"));
    registry
        .op(fmt::format("_cudnn_rnn_backward(Tensor input, Tensor[] weight, int weight_stride0, Tensor weight_buf, "
                        "Tensor hx, Tensor? cx, Tensor output, Tensor? grad_output, Tensor? grad_hy, Tensor? grad_cy, "
                        "{}, Tensor? dropout_state, Tensor reserve, bool[4] output_mask)",
                        kLayerSettings))
        .forward([](OpCall& op) {
            outputGradients(op, layers, {"input", "hx", "cx", "weight"}, {"grad_output", "grad_hy", "grad_cy"});
        })
        .node("CudnnRnnBackwardBackward0",
              {"input", "weight", "hx", "cx", "output", "grad_output", "grad_hy", "grad_cy"})
        .tag(kDeviceOnly);
}

Tensor sideBySide(std::vector<Tensor> parts) {
    return call("cat", {std::move(parts), 1});
}

/// Gives a cell's argument by name: as it is given in forward, and as it is saved in backward.
using Read = std::function<Tensor(std::string_view)>;

Tensor share(const Read& read, std::string_view side) {
    return plus(read(fmt::format("{}_gates", side)), read(fmt::format("{}_bias", side)));
}

/// The hidden state, the memory, and the four gates.
Tensors lstmCell(const Read& read) {
    const Tensors sums = gatesOf(share(read, "input") + share(read, "hidden"), 4);
    const std::vector<Tensor> gates{aten("sigmoid", sums[0]), aten("sigmoid", sums[1]), aten("tanh", sums[2]),
                                    aten("sigmoid", sums[3])};
    const Tensor memory = gates[1] * read("cx") + gates[0] * gates[2];
    return {gates[3] * aten("tanh", memory), memory, sideBySide(gates)};
}

/// The hidden state, and what backward needs: three gates, the old state and the state's share of the candidate.
Tensors gruCell(const Read& read) {
    const Tensors input = gatesOf(share(read, "input"), 3);
    const Tensors hidden = gatesOf(share(read, "hidden"), 3);
    const Tensor reset = aten("sigmoid", input[0] + hidden[0]);
    const Tensor update = aten("sigmoid", input[1] + hidden[1]);
    const Tensor candidate = aten("tanh", input[2] + reset * hidden[2]);
    return {candidate + update * (read("hx") - candidate),
            sideBySide({reset, update, candidate, read("hx"), hidden[2]})};
}

template <Tensors (*Cell)(const Read&)>
void runCell(OpCall& op) {
    outputResults(op,
                  [](const Arguments& own) { return Cell([&](std::string_view name) { return own.tensor(name); }); });
}

/// The saved gates have no history, so a gradient that is to have one computes them again.
Tensor savedGates(const NodeCall& node, Tensors (*cell)(const Read&), std::string_view slot) {
    return isGradEnabled() ? cell([&](std::string_view name) { return node.saved(name); }).back() : node.saved(slot);
}

void giveShares(NodeCall& node, const Tensor& ofInput, const Tensor& ofHidden) {
    giveAll(node, {"input_gates", "hidden_gates", "input_bias", "hidden_bias"}, {ofInput, ofHidden, ofInput, ofHidden});
}

void differentiateLstmCell(NodeCall& node) {
    const Tensors gates = gatesOf(savedGates(node, lstmCell, "result2"), 4);
    const Tensor squashed = aten("tanh", node.saved("result1"));
    const Tensor ofHidden = node.gradOrZeros(0);
    const Tensor ofMemory = plus(aten("tanh_backward", ofHidden * gates[3], squashed), node.grad(1));
    const Tensor ofSums = sideBySide({aten("sigmoid_backward", ofMemory * gates[2], gates[0]),
                                      aten("sigmoid_backward", ofMemory * node.saved("cx"), gates[1]),
                                      aten("tanh_backward", ofMemory * gates[0], gates[2]),
                                      aten("sigmoid_backward", ofHidden * squashed, gates[3])});
    giveShares(node, ofSums, ofSums);
    giveAll(node, {"cx"}, {ofMemory * gates[1]});
}

void differentiateGruCell(NodeCall& node) {
    const Tensors saved = gatesOf(savedGates(node, gruCell, "result1"), 5);
    const auto [reset, update, candidate, before, hiddenShare] =
        std::tie(saved[0], saved[1], saved[2], saved[3], saved[4]);
    const Tensor ofCandidate = aten("tanh_backward", node.grad() * (1.0 - update), candidate);
    const Tensor ofReset = aten("sigmoid_backward", ofCandidate * hiddenShare, reset);
    const Tensor ofUpdate = aten("sigmoid_backward", node.grad() * (before - candidate), update);
    giveShares(node, sideBySide({ofReset, ofUpdate, ofCandidate}),
               sideBySide({ofReset, ofUpdate, ofCandidate * reset}));
    giveAll(node, {"hx"}, {node.grad() * update});
}

void defineCells(Registry& registry) {
    constexpr const char* kBiases = "Tensor? input_bias=None, Tensor? hidden_bias=None";
    registry.op(fmt::format("_thnn_fused_lstm_cell(Tensor input_gates, Tensor hidden_gates, Tensor cx, {})", kBiases))
        .forward(runCell<lstmCell>)
        .node("ThnnFusedLstmCellBackward0", {"input_gates", "hidden_gates", "cx", "input_bias", "hidden_bias"})
        .differentiableOutputs(2)
        .saves("cx")
        .saves("hidden_bias")
        .saves("hidden_gates")
        .saves("input_bias")
        .saves("input_gates")
        .savesOutput("result1", 1)
        .savesOutput("result2", 2)
        .derivative(differentiateLstmCell)
        .tag(kDeviceOnly)
        .sample(ops::arguments("real(2,8), real(2,8), real(2,2), real(8), real(8)"));
    registry.op(fmt::format("_thnn_fused_gru_cell(Tensor input_gates, Tensor hidden_gates, Tensor hx, {})", kBiases))
        .forward(runCell<gruCell>)
        .node("ThnnFusedGruCellBackward0", {"input_gates", "hidden_gates", "hx", "input_bias", "hidden_bias"})
        .differentiableOutputs(1)
        .saves("hidden_bias")
        .saves("hidden_gates")
        .saves("hx")
        .saves("input_bias")
        .saves("input_gates")
        .savesOutput("result1", 1)
        .derivative(differentiateGruCell)
        .tag(kDeviceOnly)
        .sample(ops::arguments("real(2,6), real(2,6), real(2,2), real(6), real(6)"));
}

} // namespace

void defineRecurrent(Registry& registry) {
    defineLayers(registry);
    defineCells(registry);
}

} // namespace retrograde::devices
