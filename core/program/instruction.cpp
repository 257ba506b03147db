#include "core/program/instruction.h"

namespace retrograde {

std::string_view opcodeName(Opcode opcode) {
    switch (opcode) {
    case Opcode::Op:
        return "op";
    case Opcode::Input:
        return "input";
    case Opcode::Drop:
        return "del";
    case Opcode::Name:
        return "name";
    case Opcode::SetGradMode:
        return "set_grad_enabled";
    case Opcode::SetInference:
        return "inference_mode";
    case Opcode::SetRequiresGrad:
        return "requires_grad_";
    case Opcode::DetachInPlace:
        return "detach_";
    case Opcode::GetData:
        return ".data";
    case Opcode::SetData:
        return ".data =";
    case Opcode::GetGrad:
        return ".grad";
    case Opcode::SetGrad:
        return ".grad =";
    case Opcode::ReadGradFn:
        return ".grad_fn";
    case Opcode::ReadValue:
        return "read value";
    case Opcode::UseValue:
        return "use value";
    case Opcode::ExternalWrite:
        return "external write";
    case Opcode::Rewind:
        return "rewind";
    case Opcode::RetainGrad:
        return "retain_grad";
    case Opcode::AddHook:
        return "register_hook";
    case Opcode::RemoveHook:
        return "remove hook";
    case Opcode::Function:
        return "apply";
    case Opcode::SaveForBackward:
        return "save_for_backward";
    case Opcode::MarkDirty:
        return "mark_dirty";
    case Opcode::MarkNonDifferentiable:
        return "mark_non_differentiable";
    case Opcode::SetMaterializeGrads:
        return "set_materialize_grads";
    case Opcode::SavedTensors:
        return "saved_tensors";
    case Opcode::Checkpoint:
        return "checkpoint";
    case Opcode::SetSavedHooks:
        return "saved_tensors_hooks";
    case Opcode::Backward:
        return "backward";
    case Opcode::Grad:
        return "grad";
    case Opcode::OptimizerStep:
        return "step";
    case Opcode::BeginIteration:
        return "iteration";
    case Opcode::Raise:
        return "raise";
    }
    return {};
}

} // namespace retrograde
