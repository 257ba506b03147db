// Edits to an in-place write, and to the views that it goes through.

#include "core/analysis/fixes/edits/editor.h"
#include "core/analysis/fixes/split_dimension.h"

#include <algorithm>
#include <set>

namespace retrograde::fixes {

/// `y[0] = 1` writes through a view that its own line takes, and it is `y` that has to be copied.
bool Editor::outOfPlace(const Edit& /*edit*/, InstructionId id) {
    const OpId op = opOf(id);
    if (!op) {
        return true; // The run ended before this repeat.
    }
    if (!subjectOf(at(id).operands)) {
        return false;
    }
    InstructionId first = id;
    for (TensorId target = trace_.argumentsOf(op)[0].tensor(); trace_.tensors[target].origin == Origin::View;
         target = trace_.tensors[target].source) {
        const OpId view = trace_.tensors[target].op;
        if (!view || !trace_.ops[view].instruction || !isSameLine(trace_.ops[view].stack, at(id).stack)) {
            break;
        }
        first = trace_.ops[view].instruction;
    }
    rebind(splices_[first].before, first, "clone", subjectOf(at(first).operands));
    return true;
}

bool Editor::detachOutOfPlace(const Edit& /*edit*/, InstructionId id) {
    const Register tensor = subjectOf(at(id).operands);
    replace(id, "detach", tensor, {tensor});
    return true;
}

bool Editor::underNoGrad(const Edit& /*edit*/, InstructionId id) {
    if (const OpId op = opOf(id); op && trace_.ops[op].gradMode) {
        splices_[id].before.push_back(makeGradMode(id, false));
        splices_[id].after.push_back(makeGradMode(id, true));
    }
    return true;
}

bool Editor::singleViews(const Edit& /*edit*/, InstructionId id) {
    const OpId op = opOf(id);
    const std::optional<std::int64_t> dim = splitDimension(trace_, op);
    if (!dim) {
        return false;
    }
    const Register whole = subjectOf(at(id).operands);
    const Registers pieces = at(id).outputs;
    const std::int64_t rank = trace_.layoutOf(trace_.argumentsOf(op)[0].tensor()).dim();
    std::int64_t start = 0;
    for (std::size_t i = 0; i < std::min(pieces.size(), trace_.outputsOf(op).size()); ++i) {
        const Layout& view = trace_.layoutOf(trace_.outputsOf(op)[i]);
        if (view.dim() == rank) {
            const std::int64_t end = start + view.size(*dim);
            splices_[id].after.push_back(make(id, Opcode::Op, "slice.Tensor", {whole, *dim, start, end}, {pieces[i]}));
            start = end;
        } else {
            splices_[id].after.push_back(make(id, Opcode::Op, "select.int", {whole, *dim, start++}, {pieces[i]}));
        }
    }
    splices_[id].removed = true;
    return true;
}

bool Editor::dropDirty(const Edit& edit, InstructionId id) {
    const std::vector<Position> positions = positionsOf(edit);
    auto dirty = readOperands<operands::TensorList>(at(id).operands);
    if (positions.empty() || positions.front().item >= dirty.tensors.size()) {
        return false;
    }
    dirty.tensors.erase(dirty.tensors.begin() + static_cast<std::ptrdiff_t>(positions.front().item));
    at(id).operands = packOperands(dirty);
    return true;
}

/// Moves the run of instructions that the write's line issued, such as a whole optimizer step.
bool Editor::moveAfter(const Edit& edit) {
    const InstructionId backward = trace_.calls[edit.call].instruction;
    const std::vector<InstructionId>& main = original_.blocks[Program::kMain].instructions;
    auto first = std::find(main.begin(), main.end(), edit.instruction);
    const auto target = std::find(first, main.end(), backward);
    if (target == main.end()) {
        return false;
    }
    const auto belongs = [&](InstructionId id) {
        return at(id).opcode == Opcode::Drop || isSameLine(at(id).stack, edit.stack);
    };
    const auto last = std::find_if_not(first, target, belongs);
    while (first != main.begin() && belongs(*(first - 1))) {
        --first;
    }
    const bool gradMode = gradModeBefore(first);
    std::vector<InstructionId> moved{makeGradMode(backward, gradMode)};
    std::set<Register> used;
    for (auto id = first; id != target; ++id) {
        // What the moved code reads must live until it has run.
        const bool isDrop = at(*id).opcode == Opcode::Drop;
        if (isDrop ? used.contains(subjectOf(at(*id).operands)) : id < last) {
            moved.push_back(*id);
            splices_[*id].removed = true;
            used.insert(at(*id).outputs.begin(), at(*id).outputs.end());
            for (const Operand& operand : at(*id).operands) {
                operand.forEachTensor([&](Register reg) { used.insert(reg); });
            }
        }
    }
    moved.push_back(makeGradMode(backward, gradModeBefore(target)));
    splices_[backward].after = std::move(moved);
    return true;
}

bool Editor::gradModeBefore(std::vector<InstructionId>::const_iterator position) const {
    while (position != original_.blocks[Program::kMain].instructions.begin()) {
        if (original_.instructions.opcodeOf(*--position) == Opcode::SetGradMode) {
            return readOperands<operands::Switch>(original_.instructions[*position].operands).on;
        }
    }
    return true;
}

} // namespace retrograde::fixes
