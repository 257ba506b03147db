// Single events other than ops and declarations.

#include "core/load/recording/translator.h"
#include "core/program/operands.h"

#include <algorithm>

namespace retrograde::recording {
namespace {

/// Other actions fail for reasons of Python's own, such as a wrong type, and their errors are taken as recorded.
bool canEngineRefuse(Opcode opcode, Register value) {
    return value || opcode == Opcode::ReadGradFn || opcode == Opcode::RetainGrad || opcode == Opcode::SetRequiresGrad;
}

/// A factory sets the flag after its op, where the recorder notices it later, and so in no grad mode.
bool isSetAtBirth(const Json& event) {
    return event["value"].flag() && (!event["mode"] || event["at_birth"].flag());
}

} // namespace

void Translator::tensorAction(Opcode opcode, const Json& event) {
    if (!event["tensor"] || (opcode == Opcode::SetData && !event["value"] && !event["error"])) {
        throw Corrupt("it lacks the tensor that it acts on");
    }
    Instruction instruction = begin(opcode, event);
    const Register tensor = use(event["tensor"]);
    Register value;
    if (opcode == Opcode::SetRequiresGrad) {
        instruction.operands = packOperands(operands::SetRequiresGrad<>{tensor, event["value"].flag()});
        instruction.name = Symbol(isSetAtBirth(event) ? kAtBirth : "");
    } else if (opcode == Opcode::SetData || opcode == Opcode::SetGrad) {
        value = use(event["value"]);
        instruction.operands = packOperands(operands::Assignment<>{tensor, value});
    } else {
        instruction.operands = packOperands(operands::OneTensor<>{tensor});
    }
    if (sawUnknown_ || (event["error"] && !canEngineRefuse(opcode, value))) {
        raise(event, tensor);
        return;
    }
    if (opcode == Opcode::AddHook) {
        addHook(tensor, event["hook"].integer(), instruction.stack);
        return;
    }
    if (opcode == Opcode::GetData) {
        observe(instruction);
        instruction.outputs = {define(event["result"])};
    } else if (opcode == Opcode::GetGrad && event["result"]) {
        observe(instruction)->outputs = {readTensor(event["result"], values_)};
        instruction.outputs = {define(event["result"]["tensor"])};
    }
    commit(std::move(instruction), event);
}

void Translator::contextAction(Opcode opcode, const Json& event) {
    const auto isFunction = [](const Scope& scope) { return scope.kind == ScopeKind::Function; };
    if (std::none_of(scopes_.begin(), scopes_.end(), isFunction)) {
        throw Corrupt("a Function's context is used outside its forward");
    }
    Instruction instruction = begin(opcode, event);
    instruction.operands = packOperands(operands::TensorList<>{useAll(event["tensors"])});
    commit(std::move(instruction), event);
}

void Translator::item(const Json& event) {
    Instruction instruction = begin(Opcode::ReadValue, event);
    const Register tensor = use(event["tensor"]);
    if (tensor) {
        instruction.name = Symbol(event["how"].text());
        instruction.operands = packOperands(operands::OneTensor<>{tensor});
        reads_[event["id"].integer()] = tensor;
        commit(std::move(instruction), event);
    }
}

void Translator::silentWrite(const Json& event) {
    // Shared memory outlives the tensor that it is known by, which may be from a dropped step.
    if (const Register tensor = out_.use(event["tensor"].integer())) {
        Instruction instruction = begin(Opcode::ExternalWrite, event);
        instruction.operands = packOperands(operands::OneTensor<>{tensor});
        observe(instruction)->outputs = {{.array = values_.at(event["values"])}};
        commit(std::move(instruction), event);
    }
}

void Translator::rewind(const Json& event) {
    if (const Register tensor = use(event["tensor"])) {
        const auto writes = static_cast<std::int64_t>(event["by"].index(UINT32_MAX));
        out_.add(Opcode::Rewind, {}, packOperands(operands::Rewind<>{tensor, writes}));
    }
}

void Translator::savedTensors(const Json& event) {
    Instruction instruction = begin(Opcode::SavedTensors, event);
    if (scopes_.empty() || scopes_.back().kind == ScopeKind::Inline) {
        event["tensors"].forEach([&](const Json& saved) { declareInput(saved, instruction.stack); });
        raise(event);
        return;
    }
    const std::shared_ptr<Observation> observation = observe(instruction);
    event["tensors"].forEach([&](const Json& saved) {
        observation->outputs.push_back(readTensor(saved, values_));
        instruction.outputs.push_back(saved ? define(saved["tensor"]) : Register());
    });
    commit(std::move(instruction), event);
}

void Translator::savedHooks(const Json& event) {
    out_.add(Opcode::SetSavedHooks, stackOf(event), packOperands(operands::Switch<>{event["active"].flag()}));
}

void Translator::addHook(Register tensor, std::int64_t hook, StackId stack) {
    if (!callbacks_.contains(hook)) {
        out_.add({.opcode = Opcode::AddHook,
                  .stack = stack,
                  .operands = packOperands(operands::AddHook<>{tensor, HookKind::Tensor}),
                  .callback = callbacks_[hook] = out_.program().callbacks.add({})});
    }
}

void Translator::removeHook(const Json& hook) {
    if (const auto callback = callbacks_.find(hook.integer()); callback != callbacks_.end()) {
        out_.add({.opcode = Opcode::RemoveHook, .callback = callback->second});
    }
}

void Translator::optimizerStep(const Json& event) {
    Instruction instruction = begin(Opcode::OptimizerStep, event);
    instruction.name = Symbol(event["name"].text());
    Operand::List parameters = useAll(event["parameters"]);
    std::erase(parameters, Register());
    // These had their gradients in steps that may be gone, and must not look as if they never had one.
    if (droppedSteps_) {
        const Operand::List list = useAll(event["resting"]);
        const std::unordered_set<Register> resting(list.begin(), list.end());
        std::erase_if(parameters, [&](Register parameter) { return resting.contains(parameter); });
    }
    instruction.operands = packOperands(operands::TensorList<>{std::move(parameters)});
    observe(instruction);
    commit(std::move(instruction), event);
}

} // namespace retrograde::recording
