#include "core/engine/compiled/eager_twin.h"

#include "core/engine/compiled/draws.h"
#include "core/engine/replay.h"
#include "core/program/observation.h"
#include "core/program/operands.h"

#include <algorithm>
#include <map>

namespace retrograde {
namespace {

bool hasSource(const Region& region, const RegionCall& call) {
    return call.first && region.source && region.source->inputs.size() == call.inputs.size() &&
           region.source->outputs.size() == call.outputs.size();
}

/// Writes the source ops of one call.
class SourceWriter {
public:
    SourceWriter(Program& program, const Region& region, const CompiledGraph& source, const RegionCall& call)
        : program_(program), region_(region), source_(source), call_(call), draws_(drawsFor(source, region, call)) {}

    std::vector<InstructionId> write() {
        registers_.assign(source_.values.size(), {});
        assign(source_.outputs, call_.outputs);
        assign(source_.inputs, call_.inputs);
        std::vector<Register> temporaries;
        for (const GraphValue& value : source_.values) {
            Register& held = registers_[source_.values.idOf(value)];
            held = held ? held : temporaries.emplace_back(program_.newRegister());
            if (value.isConstant) {
                add({.opcode = Opcode::Input,
                     .stack = region_.stack,
                     .operands = packOperands(operands::Input<>{}),
                     .outputs = {held},
                     .observation = std::make_shared<Observation>(Observation{.outputs = {{.array = value.array}}})});
            }
        }
        bool gradMode = call_.gradMode;
        for (const GraphOp& op : source_.ops) {
            switchMode(gradMode, op.gradMode, region_.stackOf(op));
            writeOp(op);
        }
        switchMode(gradMode, call_.gradMode, region_.stack);
        for (const Register held : temporaries) {
            add({.opcode = Opcode::Drop, .operands = packOperands(operands::OneTensor<>{held})});
        }
        return std::move(written_);
    }

private:
    void assign(const Registers& values, const Registers& held) {
        for (std::size_t i = 0; i < values.size(); ++i) {
            if (values[i]) {
                registers_[values[i]] = held[i];
            }
        }
    }

    void add(const Instruction& instruction) { written_.push_back(program_.instructions.add(instruction)); }

    void switchMode(bool& current, bool wanted, StackId stack) {
        if (std::exchange(current, wanted) != wanted) {
            add({.opcode = Opcode::SetGradMode, .stack = stack, .operands = packOperands(operands::Switch<>{wanted})});
        }
    }

    void writeOp(const GraphOp& op) {
        Instruction instruction{.stack = region_.stackOf(op), .name = op.name};
        for (const Operand& operand : op.operands) {
            instruction.operands.push_back(operand.map<Register>([&](Register value) { return registers_[value]; }));
        }
        // An op that the engine lacks then becomes an opaque node.
        Observation seen{
            .recorded = true, .isForeseen = true, .nodes = {{.name = Symbol(op.name.str() + " backward")}}};
        const auto draw = draws_.find(&op);
        for (const Register output : op.outputs) {
            instruction.outputs.push_back(output ? registers_[output] : Register());
            ObservedTensor& result = seen.outputs.emplace_back(ObservedTensor{.exists = static_cast<bool>(output)});
            if (output) {
                result.array =
                    draw != draws_.end() && seen.outputs.size() == 1 ? draw->second : source_.values[output].array;
                result.requiresGrad = isDifferentiable(result.array.dtype);
            }
        }
        instruction.observation = std::make_shared<Observation>(std::move(seen));
        add(instruction);
        for (const auto& [position, read] : call_.reads) {
            if (position < source_.ops.size() && &source_.ops[position] == &op && !op.outputs.empty() &&
                op.outputs[0]) {
                add({.opcode = Opcode::UseValue,
                     .stack = instruction.stack,
                     .operands = packOperands(operands::UseValue<>{read, instruction.outputs[0]})});
            }
        }
    }

    Program& program_;
    const Region& region_;
    const CompiledGraph& source_;
    const RegionCall& call_;
    std::unordered_map<const GraphOp*, Array> draws_;
    Table<Register, Register> registers_;
    std::vector<InstructionId> written_;
};

/// Of what PyTorch does round a region, eager mode does nothing but let go of tensors and name them.
bool outlastsRegion(const Program& program, const RegionCall& call, InstructionId id) {
    const Opcode opcode = program.instructions.opcodeOf(id);
    if (opcode == Opcode::Name) {
        return std::ranges::count(call.outputs, subjectOf(program.instructions[id].operands)) > 0;
    }
    return opcode == Opcode::Drop || opcode == Opcode::SetGradMode || opcode == Opcode::Input;
}

} // namespace

TracePtr eagerTwinOf(const Trace& trace, const EngineOptions& options) {
    const std::shared_ptr<const Compilation> compilation = trace.program->compilation;
    std::map<InstructionId, const RegionCall*> calls;
    for (std::size_t i = 0; compilation && i < compilation->calls.size(); ++i) {
        if (const RegionCall& call = compilation->calls[i]; hasSource(compilation->regions[call.region], call)) {
            calls[call.first] = &call;
        }
    }
    if (calls.empty()) {
        return {};
    }
    const auto program = std::make_shared<Program>(*trace.program);
    program->compilation = nullptr;
    for (Block& block : program->blocks) {
        const RegionCall* inside = nullptr;
        for (const InstructionId id : std::exchange(block.instructions, {})) {
            const bool isReplaced = inside != nullptr && id > inside->first && id < inside->end;
            if (!isReplaced || outlastsRegion(*program, *inside, id)) {
                block.instructions.push_back(id);
            }
            if (const auto call = calls.find(id); call != calls.end()) {
                inside = call->second;
                const Region& region = compilation->regions[inside->region];
                // NOLINTNEXTLINE(bugprone-unchecked-optional-access): hasSource() has looked.
                const std::vector<InstructionId> ops = SourceWriter(*program, region, *region.source, *inside).write();
                block.instructions.insert(block.instructions.end(), ops.begin(), ops.end());
            }
        }
    }
    try {
        EngineOptions plain = options;
        plain.runFirst = {};
        const std::shared_ptr<Trace> replayed = replay(program, plain);
        replayed->inputKind = trace.inputKind;
        replayed->path = trace.path;
        replayed->ledger = trace.ledger;
        return replayed;
    } catch (const Refusal&) {
        return {};
    } catch (const OpError&) {
        return {};
    }
}

} // namespace retrograde
