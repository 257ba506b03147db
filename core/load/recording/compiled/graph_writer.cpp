#include "core/load/recording/compiled/graph_writer.h"

#include "core/program/operands.h"

#include <algorithm>
#include <utility>

namespace retrograde::recording {

BlockId GraphWriter::writeForward(const std::vector<Operand>& arguments, const Observation& seen, Mode mode) {
    const CompiledGraph& graph = region_.forward;
    const BlockId block = out_.program().blocks.add({.returned = true});
    out_.enter(block, mode);
    registers_.assign(graph.values.size(), {});
    for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
        if (graph.inputs[i]) {
            registers_[graph.inputs[i]] = arguments[i].tensor();
        }
    }
    Registers kept = graph.outputs;
    kept.insert(kept.end(), graph.inputs.begin(), graph.inputs.end());
    call_.forwardOps = writeOps(graph, kept);
    // Some writes, such as those of a batch norm, go uncounted.
    for (const GraphOp& op : graph.ops) {
        if (op.target && std::ranges::count(seen.written, registers_[op.target], &ObservedValues::tensor) == 0) {
            out_.add(Opcode::Rewind, {}, packOperands(operands::Rewind<>{registers_[op.target], 1}));
        }
    }
    for (const Register output : graph.outputs) {
        if (output && std::ranges::count(graph.inputs, output) == 0) {
            leftovers_.push_back(registers_[output]);
        }
    }
    save();
    giveResults(out_.program().blocks[block], seen);
    out_.leave();
    return block;
}

void GraphWriter::save() {
    const CompiledGraph& graph = region_.forward;
    const Table<Register, Register> owners = graph.owners();
    std::vector<bool> isExposed(graph.values.size());
    for (const auto& some : {std::span(graph.inputs), std::span(graph.outputs).first(region_.returns.size())}) {
        for (const Register value : some) {
            if (value) {
                isExposed[owners[value].index] = true;
            }
        }
    }
    Operand::List saved;
    for (const RegionSlot& slot : region_.slots) {
        const Register value = registers_[slot.value];
        if (isExposed[owners[slot.value].index] && !slot.isInInput && !slot.isInOutput) {
            saved.push_back(add("clone", {value}, region_.stack));
        } else if (!slot.isChecked) {
            saved.push_back(leftovers_.emplace_back(out_.program().newRegister()));
            out_.add(Opcode::GetData, region_.stack, packOperands(operands::OneTensor<>{value}), saved.back());
        } else {
            saved.push_back(owners[slot.value] != slot.value ? add("detach", {value}, region_.stack) : value);
        }
    }
    Instruction saving{.opcode = Opcode::SaveForBackward,
                       .stack = region_.stack,
                       .operands = packOperands(operands::TensorList<>{std::move(saved)})};
    if (!reloads_.empty()) {
        saving.observation = std::make_shared<Observation>(Observation{.reloads = std::exchange(reloads_, {})});
    }
    if (region_.backward) {
        out_.add(saving);
    }
}

void GraphWriter::giveResults(Block& block, const Observation& seen) {
    const CompiledGraph& graph = region_.forward;
    const Table<Register, Register> owners = graph.owners();
    Operand::List constants;
    for (std::size_t i = 0; i < region_.returns.size(); ++i) {
        const Register value = graph.outputs[i];
        // PyTorch makes a result that aliases an input again, after the call.
        const bool isReturned = value && (seen.outputs.empty() || (i < seen.outputs.size() && seen.outputs[i].exists));
        Register result = isReturned ? registers_[value] : Register();
        if (isReturned && (owners[value] != value || std::ranges::count(block.results, result) > 0)) {
            result = add("detach", {result}, region_.stack);
        }
        block.results.push_back(result);
        if (result && std::ranges::count(region_.tangents, i) == 0 &&
            (seen.outputs.empty() || !seen.outputs[i].requiresGrad)) {
            constants.push_back(result);
        }
    }
    if (region_.backward && !constants.empty()) {
        out_.add(Opcode::MarkNonDifferentiable, region_.stack, packOperands(operands::TensorList<>{constants}));
    }
}

BlockId GraphWriter::writeBackward() {
    const CompiledGraph& graph = region_.backward.value(); // NOLINT(bugprone-unchecked-optional-access)
    Program& program = out_.program();
    const std::size_t earlierLeftovers = leftovers_.size();
    const BlockId id = program.blocks.add({.parameters = Registers(region_.returns.size()), .returned = true});
    out_.enter(id, Mode::NoGrad);
    registers_.assign(graph.values.size(), {});
    Instruction unpacking{.opcode = Opcode::SavedTensors, .stack = region_.stack};
    for (const RegionSlot& slot : region_.slots) {
        unpacking.outputs.push_back(slot.received ? registers_[slot.received] = program.newRegister() : Register());
    }
    out_.add(unpacking);
    for (std::size_t i = 0; i < region_.tangents.size(); ++i) {
        if (const Register input = region_.tangentInput(i)) {
            const Register given = program.blocks[id].parameters[region_.tangents[i]] = program.newRegister();
            registers_[input] =
                add("prims::inductor_force_stride_order", {given, graph.values[input].array.strides}, region_.stack);
            drop(given);
        }
    }
    call_.backwardOps = writeOps(graph, graph.outputs);
    for (const Register output : graph.outputs) {
        program.blocks[id].results.push_back(output ? registers_[output] : Register());
    }
    leftovers_.resize(earlierLeftovers);
    out_.leave();
    return id;
}

void GraphWriter::declareConstants(const CompiledGraph& graph) {
    for (const GraphValue& value : graph.values) {
        if (value.isConstant) {
            out_.add({.opcode = Opcode::Input,
                      .stack = region_.stack,
                      .operands = packOperands(operands::Input<>{}),
                      .outputs = {registers_[graph.values.idOf(value)] = out_.program().newRegister()},
                      .observation = std::make_shared<Observation>(Observation{.outputs = {{.array = value.array}}})});
        }
    }
}

std::vector<InstructionId> GraphWriter::writeOps(const CompiledGraph& graph, const Registers& kept) {
    declareConstants(graph);
    std::vector<const GraphOp*> lastUses(graph.values.size());
    for (const GraphOp& op : graph.ops) {
        const auto use = [&](Register value) { lastUses[value.index] = &op; };
        op.forEachInput(use);
        for (const Register output : op.outputs) {
            if (output) {
                use(output);
            }
        }
    }
    for (const Register value : kept) {
        if (value) {
            lastUses[value.index] = nullptr;
        }
    }
    std::vector<InstructionId> written;
    for (const GraphOp& op : graph.ops) {
        written.push_back(writeOp(graph, op));
        const auto dropIfDone = [&](Register value) {
            if (value && lastUses[value.index] == &op) {
                lastUses[value.index] = nullptr;
                drop(registers_[value]);
            }
        };
        op.forEachInput(dropIfDone);
        std::ranges::for_each(op.outputs, dropIfDone);
    }
    return written;
}

InstructionId GraphWriter::writeOp(const CompiledGraph& graph, const GraphOp& op) {
    Instruction instruction{.stack = region_.stackOf(op), .name = op.name};
    for (const Operand& operand : op.operands) {
        instruction.operands.push_back(operand.map<Register>([&](Register value) { return registers_[value]; }));
    }
    // The types that PyTorch printed check the engine's ops, and stand in for those that it lacks.
    Observation seen{.recorded = true, .isForeseen = true, .reloads = std::exchange(reloads_, {})};
    for (const Register output : op.outputs) {
        const Register held = output ? registers_[output] = out_.program().newRegister() : Register();
        instruction.outputs.push_back(held);
        if (!op.target) {
            seen.outputs.push_back(
                output ? ObservedTensor{.array = graph.values[output].array, .device = graph.values[output].device}
                       : ObservedTensor{.exists = false});
        }
        const auto drawn = std::ranges::find(call_.drawn, output, &std::pair<Register, Array>::first);
        if (&graph == &region_.forward && drawn != call_.drawn.end()) {
            reloads_.push_back({held, {.array = drawn->second}});
        }
    }
    instruction.observation = std::make_shared<Observation>(std::move(seen));
    return out_.add(instruction);
}

Register GraphWriter::add(std::string_view op, std::vector<Operand> operands, StackId stack) {
    const Register result = leftovers_.emplace_back(out_.program().newRegister());
    out_.add({.stack = stack,
              .name = Symbol(op),
              .operands = std::move(operands),
              .outputs = {result},
              .observation = std::make_shared<Observation>(Observation{.reloads = std::exchange(reloads_, {})})});
    return result;
}

void GraphWriter::drop(Register held) {
    if (held) {
        out_.add(Opcode::Drop, {}, packOperands(operands::OneTensor<>{held}));
    }
}

} // namespace retrograde::recording
