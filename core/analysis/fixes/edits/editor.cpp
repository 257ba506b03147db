#include "core/analysis/fixes/edits/editor.h"

#include <algorithm>

namespace retrograde::fixes {

bool Editor::apply(const Edit& edit) {
    if (!edit.instruction) {
        return false;
    }
    switch (edit.kind) {
    case EditKind::OutOfPlace:
        return atEachRepeat(edit, &Editor::outOfPlace);
    case EditKind::CloneOperand:
    case EditKind::DetachOperand:
    case EditKind::ClampOperand:
        return atEachRepeat(edit, &Editor::changeOperand);
    case EditKind::DetachCarried:
        return changeOperand(edit, edit.instruction);
    case EditKind::CloneResult:
    case EditKind::RequireGrad:
        return atEachRepeat(edit, &Editor::changeResult);
    case EditKind::DetachOutOfPlace:
        return atEachRepeat(edit, &Editor::detachOutOfPlace);
    case EditKind::UnderNoGrad:
        return atEachRepeat(edit, &Editor::underNoGrad);
    case EditKind::MoveAfter:
        return moveAfter(edit);
    case EditKind::SingleViews:
        return atEachRepeat(edit, &Editor::singleViews);
    case EditKind::RetainGraph:
    case EditKind::ReleaseGraph:
    case EditKind::CreateGraph:
    case EditKind::AllowUnused:
        return atEachRepeat(edit, &Editor::changeFlags);
    case EditKind::SumRoot:
    case EditKind::MeanRoot:
    case EditKind::SeedOnes:
    case EditKind::ReshapeSeed:
        return atEachRepeat(edit, &Editor::changeRoot);
    case EditKind::DropDirty:
        return atEachRepeat(edit, &Editor::dropDirty);
    case EditKind::LeaveNoGrad:
    case EditKind::SoftenToNoGrad:
        return atEachRepeat(edit, &Editor::changeMode);
    case EditKind::Reconnect:
    case EditKind::StackCopies:
        return atEachRepeat(edit, &Editor::reconnect);
    case EditKind::PadGradients:
        return padGradients(edit);
    case EditKind::UpdateInPlace: // The rebinding of a variable leaves no instruction.
    case EditKind::NonReentrant:
    case EditKind::ConvertOperand:
    case EditKind::ConvertResult:
    case EditKind::DropInplaceFlag:
    case EditKind::RetainGrad:
    case EditKind::RunAgain:
    case EditKind::MoveIntoLoop:
    case EditKind::RunEarlier:
    case EditKind::ClearList:
    case EditKind::RemoveClearing:
    case EditKind::ClearAfterStep:
    case EditKind::AddClearing:
    case EditKind::AddBackward:
    case EditKind::AddStep:
    case EditKind::ClipBeforeStep:
    case EditKind::UnscaleBeforeClip:
    case EditKind::BuildOptimizerLater:
    case EditKind::RegisterContainer:
    case EditKind::MakeParameter:
    case EditKind::SaveForBackward:
    case EditKind::ZeroInfinity:
    case EditKind::DisableAutocastCache:
    case EditKind::DropAttentionWeights:
    case EditKind::MathAttention:
    case EditKind::DisableCudnn:
    case EditKind::FiniteMask:
    case EditKind::StraightThrough:
    case EditKind::KeepBuffers:
    case EditKind::Uncompile:
    case EditKind::FindUnused:
    case EditKind::CallWrapper:
    case EditKind::GatherWithGrad:
        break;
    }
    return false;
}

bool Editor::atEachRepeat(const Edit& edit, Change change) {
    return std::ranges::all_of(repeatsOf(edit.instruction),
                               [&](InstructionId id) { return (this->*change)(edit, id); });
}

std::shared_ptr<Program> Editor::finish() {
    for (Block& block : program_->blocks) {
        std::vector<InstructionId> edited;
        edited.reserve(block.instructions.size());
        for (const InstructionId id : block.instructions) {
            const auto found = splices_.find(id);
            if (found == splices_.end()) {
                edited.push_back(id);
                continue;
            }
            const Splice& splice = found->second;
            edited.insert(edited.end(), splice.before.begin(), splice.before.end());
            if (!splice.removed) {
                edited.push_back(id);
            }
            edited.insert(edited.end(), splice.after.begin(), splice.after.end());
        }
        block.instructions = std::move(edited);
    }
    return program_.finish();
}

/// The same piece of code, whoever called it.
bool Editor::isSamePlace(StackId a, StackId b) const {
    const Sources& sources = trace_.sources();
    const auto sameFrame = [&](StackId x, StackId y) {
        return sources.frame(x).file == sources.frame(y).file && sources.frame(x).span == sources.frame(y).span;
    };
    return a && b && (a == b || (sameFrame(a, b) && sameFrame(sources.userFrame(a), sources.userFrame(b))));
}

bool Editor::isSameLine(StackId a, StackId b) const {
    const Sources& sources = trace_.sources();
    if (!a || !b) {
        return false;
    }
    const Frame& one = sources.frame(sources.userFrame(a));
    const Frame& other = sources.frame(sources.userFrame(b));
    return one.file == other.file && one.span.line == other.span.line && one.caller == other.caller;
}

std::vector<InstructionId> Editor::repeatsOf(InstructionId id) const {
    const InstructionTable& all = original_.instructions;
    const Instruction model = all[id];
    std::vector<InstructionId> repeats;
    for (InstructionId other(0); other < all.nextId(); ++other.index) {
        if (other == id || (all.opcodeOf(other) == model.opcode && isSamePlace(all.stackOf(other), model.stack) &&
                            all[other].name == model.name)) {
            repeats.push_back(other);
        }
    }
    return repeats;
}

OpId Editor::opOf(InstructionId id) {
    if (ops_.empty()) {
        ops_.resize(original_.instructions.size());
        for (const OpRecord& op : trace_.ops) {
            if (op.instruction && op.phase == Phase::Program) {
                ops_[op.instruction.index] = trace_.ops.idOf(op);
            }
        }
    }
    return ops_[id.index];
}

InstructionId Editor::make(InstructionId near, Opcode opcode, std::string_view name, std::vector<Operand> operands,
                           Registers outputs) {
    return program_->instructions.add({.opcode = opcode,
                                       .stack = at(near).stack,
                                       .name = Symbol(name),
                                       .operands = std::move(operands),
                                       .outputs = std::move(outputs)});
}

InstructionId Editor::makeGradMode(InstructionId near, bool enabled) {
    return make(near, Opcode::SetGradMode, "", packOperands(operands::Switch<>{enabled}));
}

/// Computes a value for one instruction alone.
Register Editor::temporary(InstructionId user, std::string_view op, std::vector<Operand> operands) {
    const Register result = program_->newRegister();
    splices_[user].before.push_back(make(user, Opcode::Op, op, std::move(operands), {result}));
    splices_[user].after.push_back(make(user, Opcode::Drop, "", packOperands(operands::OneTensor<>{result})));
    return result;
}

void Editor::rebind(std::vector<InstructionId>& list, InstructionId near, std::string_view op, Register reg) {
    list.push_back(make(near, Opcode::Op, op, {reg}, {reg}));
}

void Editor::replace(InstructionId id, std::string_view op, const Operand& operand, const Registers& outputs) {
    at(id) = {.stack = at(id).stack, .name = Symbol(op), .operands = {operand}, .outputs = outputs};
}

} // namespace retrograde::fixes
