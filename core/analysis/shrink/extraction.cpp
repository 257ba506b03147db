#include "core/analysis/shrink/extraction.h"

#include "core/analysis/findings/queries.h"
#include "core/ops/ops.h"
#include "core/program/observation.h"
#include "core/program/operands.h"

#include <algorithm>

namespace retrograde::shrinking {

Extractor::Extractor(const Trace& trace, Fault fault)
    : trace_(trace), program_(*trace.program), index_(trace), fault_(std::move(fault)) {
    fault_.saver = index_.makerOf(fault_.node);
    for (const InstructionId id : {fault_.saver, fault_.finding.culprit, fault_.showsAt}) {
        addWithOwners(id, pinned_);
    }
    findAnchors();
    // A custom backward that had lost some of its ops might still get the warning, though its gradient is right.
    if (fault_.failure == nullptr) {
        pinned_ = core();
    }
}

void Extractor::findAnchors() {
    const auto anchorAt = [&](InstructionId call, NodeId node) {
        const TensorId tensor = trace_.nodes[node].tensor;
        const Register result = call && tensor ? trace_.tensors[tensor].reg : Register();
        if (const InstructionId maker = result ? index_.makerOf(node) : InstructionId()) {
            fault_.anchors[call] = {maker, result};
            addWithOwners(maker, pinned_);
        }
        addWithOwners(call, pinned_);
    };
    for (RunId run = fault_.run; run; run = trace_.calls[trace_.runs[run].call].outer) {
        anchorAt(trace_.calls[trace_.runs[run].call].instruction, trace_.runs[run].node);
    }
    const InstructionId culprit = fault_.finding.culprit;
    if (fault_.is(FaultKind::GraphFreed) && fault_.failure->node) {
        anchorAt(fault_.freedBy, fault_.failure->node);
    } else if ((fault_.is(FaultKind::NoGradPath) || fault_.is(FaultKind::UnusedInput)) && culprit &&
               !program_.instructions[culprit].outputs.empty()) {
        fault_.anchors[fault_.showsAt] = {culprit, program_.instructions[culprit].outputs[0]};
    }
}

bool Extractor::isExpressible(InstructionId id) const {
    const Instruction instruction = program_.instructions[id];
    const BlockId block = index_.factsAt(id).block;
    const bool isReached = block && (block == Program::kMain || index_.ownerOf(block));
    if (instruction.caught || !isReached || makesFilledOperand(id, instruction)) {
        return false;
    }
    bool readsTensors = false;
    forEachOperand(instruction.operands, [&](Register) { readsTensors = true; });
    switch (instruction.opcode) {
    case Opcode::Op: {
        const bool isRegion = instruction.observation && instruction.observation->isRegion;
        return (readsTensors || id == fault_.showsAt) && !isRegion && !factsOf(instruction.name).has(kIdentity);
    }
    case Opcode::Input:
    case Opcode::ReadValue:
        return readsTensors && id == fault_.finding.culprit;
    case Opcode::AddHook:
        return index_.callbackOf(instruction) &&
               readOperands<operands::AddHook>(instruction.operands).kind != HookKind::NodePost;
    case Opcode::Drop:
    case Opcode::Name:
    case Opcode::SetGradMode:
    case Opcode::SetInference:
    case Opcode::SetSavedHooks:
    case Opcode::UseValue:
    case Opcode::ExternalWrite:
    case Opcode::RemoveHook:
    case Opcode::OptimizerStep:
    case Opcode::Rewind:
    case Opcode::BeginIteration:
        return false;
    case Opcode::SetRequiresGrad:
    case Opcode::DetachInPlace:
    case Opcode::GetData:
    case Opcode::SetData:
    case Opcode::GetGrad:
    case Opcode::SetGrad:
    case Opcode::ReadGradFn:
    case Opcode::RetainGrad:
    case Opcode::Function:
    case Opcode::SaveForBackward:
    case Opcode::MarkDirty:
    case Opcode::MarkNonDifferentiable:
    case Opcode::SetMaterializeGrads:
    case Opcode::SavedTensors:
    case Opcode::Checkpoint:
    case Opcode::Backward:
    case Opcode::Grad:
    case Opcode::Raise:
        break;
    }
    return true;
}

bool Extractor::makesFilledOperand(InstructionId id, const Instruction& instruction) const {
    return id != fault_.finding.culprit &&
           std::ranges::any_of(instruction.outputs, [&](Register reg) { return fault_.fills.contains(reg); });
}

void Extractor::addWithOwners(InstructionId id, std::set<InstructionId>& set) const {
    while (id && isExpressible(id) && set.insert(id).second) {
        id = index_.ownerOf(index_.factsAt(id).block);
    }
}

void Extractor::addAliases(TensorId tensor, std::set<InstructionId>& set) const {
    for (; tensor && trace_.tensors[tensor].source; tensor = trace_.tensors[tensor].source) {
        addWithOwners(instructionOf(trace_, tensor), set);
        addWithOwners(index_.makerOf(trace_.tensors[tensor].gradFn), set);
        if (const ActionId flag = lastAction(trace_, Opcode::SetRequiresGrad, tensor, fault_.event)) {
            addWithOwners(trace_.actions[flag].instruction, set);
        }
    }
}

std::set<InstructionId> Extractor::core() const {
    std::set<InstructionId> core = pinned_;
    for (const TensorId tensor : fault_.tensors) {
        addAliases(tensor, core);
    }
    // A body's instructions come after their owner, so this loop reaches them too.
    for (const InstructionId id : core) {
        const Instruction instruction = program_.instructions[id];
        for (const BlockId block : {instruction.body, index_.callbackOf(instruction)}) {
            if (!block) {
                continue;
            }
            for (const InstructionId inner : program_.blocks[block].instructions) {
                addWithOwners(inner, core);
            }
        }
    }
    return core;
}

std::set<InstructionId> Extractor::coreAndLast(std::size_t count) const {
    std::set<InstructionId> kept = core();
    // The run goes on after a warning, and after an error if it was told to.
    const bool goesOn = fault_.failure == nullptr || fault_.failure->outcome == Outcome::Skipped;
    const std::size_t end = goesOn && fault_.showsAt ? fault_.showsAt.index + 1 : program_.instructions.size();
    for (std::size_t index = end; index-- > 0 && kept.size() < count;) {
        addWithOwners(InstructionId(index), kept);
    }
    return kept;
}

} // namespace retrograde::shrinking
