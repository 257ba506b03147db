// Edits to the tensors that an instruction takes or gives.

#include "core/analysis/fixes/edits/editor.h"
#include "core/program/observation.h"

#include <algorithm>
#include <cmath>

namespace retrograde::fixes {

/// Where the edit's tensor is among the operands of its own instruction.
std::vector<Editor::Position> Editor::positionsOf(const Edit& edit) const {
    const Register wanted = trace_.tensors[edit.tensor].reg;
    const std::vector<Operand> given = original_.instructions[edit.instruction].operands;
    std::vector<Position> positions;
    for (std::size_t i = 0; i < given.size(); ++i) {
        if (given[i].isTensor() && (given[i].tensor() == wanted || isArgument(edit, i))) {
            positions.push_back({i, 0});
        }
        if (!given[i].isTensorList() || !wanted) {
            continue;
        }
        for (std::size_t item = 0; item < given[i].tensors().size(); ++item) {
            if (given[i].tensors()[item] == wanted) {
                positions.push_back({i, item});
            }
        }
    }
    return positions;
}

bool Editor::isArgument(const Edit& edit, std::size_t position) const {
    return edit.op && position < trace_.argumentsOf(edit.op).size() &&
           trace_.argumentsOf(edit.op)[position] == Argument(edit.tensor);
}

Register Editor::changedValue(const Edit& edit, InstructionId id, Register value) {
    if (edit.kind == EditKind::ClampOperand) {
        const auto bound = [](std::optional<double> limit) { return limit ? Operand(*limit) : Operand(); };
        return temporary(id, "clamp", {value, bound(edit.low), bound(edit.high)});
    }
    if (edit.kind != EditKind::CloneOperand) {
        return temporary(id, "detach", {value});
    }
    if (at(id).opcode != Opcode::Function) {
        return temporary(id, "clone", {value});
    }
    const Register copy = program_->newRegister();
    splices_[id].before.push_back(make(id, Opcode::Op, "clone", {value}, {copy}));
    renameWithin(id, value, copy);
    return copy;
}

bool Editor::changeOperand(const Edit& edit, InstructionId id) {
    const std::vector<Position> positions = positionsOf(edit);
    for (const auto& [position, item] : positions) {
        if (position >= at(id).operands.size()) {
            continue;
        }
        Operand& operand = at(id).operands[position];
        if (operand.isTensor()) {
            operand = changedValue(edit, id, operand.tensor());
        } else if (operand.isTensorList() && item < operand.tensors().size() && operand.tensors()[item]) {
            Operand::List list = operand.tensors();
            list[item] = changedValue(edit, id, list[item]);
            operand = std::move(list);
        }
    }
    return !positions.empty();
}

/// The forward and backward of a Function name its arguments by the caller's registers.
void Editor::renameWithin(InstructionId function, Register from, Register to) {
    std::vector<BlockId> blocks =
        at(function).callback ? original_.callbacks[at(function).callback].calls : std::vector<BlockId>();
    blocks.push_back(at(function).body);
    std::erase(blocks, BlockId());
    const auto renamed = [&](Register reg) { return reg == from ? to : reg; };
    const auto renameAll = [&](Registers& registers) {
        std::transform(registers.begin(), registers.end(), registers.begin(), renamed);
    };
    for (const BlockId block : blocks) {
        renameAll(program_->blocks[block].results);
        for (const InstructionId id : original_.blocks[block].instructions) {
            renameAll(at(id).outputs);
            for (Operand& operand : at(id).operands) {
                operand = operand.map<Register>(renamed);
            }
        }
    }
}

bool Editor::changeResult(const Edit& edit, InstructionId id) {
    const Registers model = original_.instructions[edit.instruction].outputs;
    const std::size_t found = std::find(model.begin(), model.end(), trace_.tensors[edit.tensor].reg) - model.begin();
    const std::size_t position = model.size() == 1 ? 0 : found;
    const Register result = position < at(id).outputs.size() ? at(id).outputs[position] : Register();
    if (result && edit.kind == EditKind::CloneResult) {
        rebind(splices_[id].after, id, "clone", result);
    } else if (result && id == edit.instruction) {
        splices_[id].after.push_back(
            make(id, Opcode::SetRequiresGrad, "", packOperands(operands::SetRequiresGrad<>{result, true})));
    }
    return position < model.size();
}

/// The instruction turns grad mode off, or inference mode on.
bool Editor::changeMode(const Edit& edit, InstructionId id) {
    at(id).operands = packOperands(operands::Switch<>{edit.kind == EditKind::LeaveNoGrad});
    return true;
}

bool Editor::reconnect(const Edit& /*edit*/, InstructionId id) {
    const Instruction cut = at(id);
    if (cut.opcode == Opcode::DetachInPlace) {
        splices_[id].removed = true;
        return true;
    }
    if (cut.opcode == Opcode::GetData || (cut.opcode == Opcode::Op && cut.name == "detach")) {
        replace(id, "alias", subjectOf(cut.operands), cut.outputs);
        return true;
    }
    if (cut.opcode != Opcode::Input) {
        return false;
    }
    const Operand::List sources = readOperands<operands::Input>(cut.operands).copiedFrom;
    if (!sources.empty()) {
        replace(id, "stack", sources, cut.outputs);
    }
    return !sources.empty();
}

/// A recording reloads its parameters at each step, which would bring back the NaNs that a fix has prevented.
void Editor::forgetSpoiledValues() {
    const auto isSpoiled = [](const ObservedValues& reload) {
        const Array values = reload.seen.values();
        const std::vector<double> all = values.hasValues() ? values.toDoubles() : std::vector<double>();
        return std::any_of(all.begin(), all.end(), [](double value) { return !std::isfinite(value); });
    };
    for (InstructionId id(0); id < original_.instructions.nextId(); ++id.index) {
        if (const auto seen = original_.instructions[id].observation;
            seen && !seen->reloads.empty() && at(id).observation) {
            auto cleaned = std::make_shared<Observation>(*seen);
            std::erase_if(cleaned->reloads, isSpoiled);
            at(id).observation = std::move(cleaned);
        }
    }
}

} // namespace retrograde::fixes
