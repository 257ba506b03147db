#include "core/load/recording/translator.h"

#include <algorithm>
#include <utility>

namespace retrograde::recording {
namespace {

bool holdsTensors(const Json& list) {
    bool found = false;
    list.forEach([&](const Json& item) { found = found || (item.isObject() && item["tensor"]); });
    return found;
}

} // namespace

Mode readMode(const Json& mode) {
    const std::string_view name = mode.text();
    if (name == "inference") {
        return Mode::Inference;
    }
    return name == "grad" ? Mode::Grad : Mode::NoGrad;
}

Translator::Translator(Manifest& manifest, const StoredValues& values, std::int64_t maxDepth)
    : manifest_(manifest), values_(values), maxDepth_(maxDepth), out_(std::move(manifest.sources)) {}

void Translator::translate(const Json& event) {
    using Handler = void (*)(Translator&, const Json&);
    static const std::unordered_map<std::string_view, Handler> handlers = {
        {"op", [](Translator& t, const Json& e) { t.op(e); }},
        {"deaths", [](Translator& t, const Json& e) { t.deaths(e); }},
        {"tensor", [](Translator& t, const Json& e) { t.declare(e); }},
        {"cut", [](Translator& t, const Json& e) { t.cut(e); }},
        {"item", [](Translator& t, const Json& e) { t.item(e); }},
        {"silent_write", [](Translator& t, const Json& e) { t.silentWrite(e); }},
        {"rewind", [](Translator& t, const Json& e) { t.rewind(e); }},
        {"step", [](Translator& t, const Json& e) { t.optimizerStep(e); }},
        {"requires_grad", [](Translator& t, const Json& e) { t.tensorAction(Opcode::SetRequiresGrad, e); }},
        {"detach_", [](Translator& t, const Json& e) { t.tensorAction(Opcode::DetachInPlace, e); }},
        {"get_data", [](Translator& t, const Json& e) { t.tensorAction(Opcode::GetData, e); }},
        {"set_data", [](Translator& t, const Json& e) { t.tensorAction(Opcode::SetData, e); }},
        {"get_grad", [](Translator& t, const Json& e) { t.tensorAction(Opcode::GetGrad, e); }},
        {"get_grad_fn", [](Translator& t, const Json& e) { t.tensorAction(Opcode::ReadGradFn, e); }},
        {"set_grad", [](Translator& t, const Json& e) { t.tensorAction(Opcode::SetGrad, e); }},
        {"retain_grad", [](Translator& t, const Json& e) { t.tensorAction(Opcode::RetainGrad, e); }},
        {"register_hook", [](Translator& t, const Json& e) { t.tensorAction(Opcode::AddHook, e); }},
        {"remove_hook", [](Translator& t, const Json& e) { t.removeHook(e); }},
        {"save_for_backward", [](Translator& t, const Json& e) { t.contextAction(Opcode::SaveForBackward, e); }},
        {"mark_dirty", [](Translator& t, const Json& e) { t.contextAction(Opcode::MarkDirty, e); }},
        {"mark_non_differentiable",
         [](Translator& t, const Json& e) { t.contextAction(Opcode::MarkNonDifferentiable, e); }},
        {"saved_tensors", [](Translator& t, const Json& e) { t.savedTensors(e); }},
        {"saved_hooks",
         [](Translator& t, const Json& e) { t.out_.add(Opcode::SetSavedHooks, t.stackOf(e), {e["active"].flag()}); }},
        {"function", [](Translator& t, const Json& e) { t.beginFunction(e); }},
        {"checkpoint", [](Translator& t, const Json& e) { t.beginCheckpoint(e); }},
        {"backward", [](Translator& t, const Json& e) { t.beginBackward(e); }},
        {"function_backward", [](Translator& t, const Json& e) { t.beginKnownBody(e, "call"); }},
        {"recompute", [](Translator& t, const Json& e) { t.beginKnownBody(e, "region"); }},
        {"hook", [](Translator& t, const Json& e) { t.beginKnownBody(e, "hook"); }},
        {"before_node", [](Translator& t, const Json& e) { t.beginNodeHook(e, HookKind::NodePre); }},
        {"after_node", [](Translator& t, const Json& e) { t.beginNodeHook(e, HookKind::NodePost); }},
        {"accumulated", [](Translator& t, const Json& e) { t.beginNodeHook(e, HookKind::PostAccumulate); }},
        {"callback", [](Translator& t, const Json& e) { t.beginBody(e, {}); }},
        {"end", [](Translator& t, const Json& e) { t.end(e); }},
    };
    // Events of unknown kinds are left out, so that a later recorder can add some within one format version.
    if (const auto handler = handlers.find(event["e"].text()); handler != handlers.end()) {
        sawUnknown_ = false;
        handler->second(*this, event);
        skippedEvents_ = skippedEvents_ || sawUnknown_;
    }
}

std::shared_ptr<Program> Translator::finish() {
    if (!scopes_.empty()) {
        throw Corrupt("it ends inside a block");
    }
    if (const std::optional<ObservedError>& error = manifest_.uncaught; error && !endsInError_) {
        out_.add(
            {.opcode = Opcode::Raise, .stack = error->stack, .name = error->exception, .operands = {error->message}});
    }
    if (skippedEvents_) {
        manifest_.remarks.emplace_back("Some events use tensors whose origin was not recorded, and are left out.");
    }
    return out_.finish();
}

std::vector<std::pair<std::string, Register>> Translator::variables() const {
    std::vector<std::pair<std::string, Register>> alive;
    for (const auto& [held, name] : named_) {
        if (!out_.isDropped(held)) {
            alive.emplace_back(name.name.str(), held);
        }
    }
    return alive;
}

StackId Translator::stackOf(const Json& event) {
    const StackId stack = manifest_.stackAt(event["stack"]);
    const Json module = event["module"];
    if (!stack || !module) {
        return stack;
    }
    Sources& sources = out_.program().sources;
    Frame frame = sources.frame(stack);
    frame.module = Symbol(module.text());
    return sources.intern(frame);
}

Instruction Translator::begin(Opcode opcode, const Json& event) {
    const StackId stack = stackOf(event);
    if (const Json mode = event["mode"]) {
        out_.setMode(readMode(mode), stack);
    }
    return {.opcode = opcode, .stack = stack};
}

std::shared_ptr<Observation> Translator::observe(Instruction& instruction) {
    auto observation = std::make_shared<Observation>();
    observation->recorded = true;
    observation->reloads = std::exchange(reloads_, {});
    instruction.observation = observation;
    return observation;
}

InstructionId Translator::commit(Instruction instruction, const Json& outcome) {
    const Json error = outcome["error"];
    if (error) {
        if (!instruction.observation) {
            observe(instruction);
        }
        // The translator made it, and nothing else holds it yet.
        std::const_pointer_cast<Observation>(instruction.observation)->error =
            std::make_shared<ObservedError>(manifest_.errorAt(error));
        // Inside a block it counts as caught until the block turns out to end with it.
        instruction.caught = !scopes_.empty() || !error["fatal"].flag();
        endsInError_ = endsInError_ || !instruction.caught;
    }
    const InstructionId id = out_.add(instruction);
    for (std::size_t i = 0; instruction.observation && i < instruction.observation->nodes.size(); ++i) {
        if (const NodeKey key = instruction.observation->nodes[i].key) {
            nodes_[key.index] = id;
        }
    }
    if (error && !scopes_.empty()) {
        scopes_.back().failed = id;
    }
    nameNewTensors();
    out_.dropRevived();
    return id;
}

Register Translator::use(const Json& tensor) {
    const Register held = tensor ? out_.use(tensor.integer()) : Register();
    sawUnknown_ = sawUnknown_ || (tensor && !held);
    return held;
}

Operand::List Translator::useAll(const Json& tensors) {
    Operand::List held;
    tensors.forEach([&](const Json& tensor) { held.push_back(use(tensor)); });
    return held;
}

Register Translator::define(const Json& tensor) {
    const std::int64_t number = tensor.integer();
    const bool isNew = !out_.knows(number);
    const Register held = out_.define(number);
    if (const auto name = manifest_.names.find(number); isNew && name != manifest_.names.end()) {
        unnamed_.emplace_back(held, name->second);
    }
    return held;
}

void Translator::nameNewTensors() {
    for (const auto& [held, name] : std::exchange(unnamed_, {})) {
        out_.add({.opcode = Opcode::Name, .name = name.name, .operands = {held, name.isParameter}});
        named_.emplace_back(held, name);
    }
}

void Translator::linkReads(const Json& reads, Register result, StackId stack) {
    reads.forEach([&](const Json& read) {
        if (const auto source = reads_.find(read.integer()); source != reads_.end() && result) {
            out_.add(Opcode::UseValue, stack, {source->second, result});
        }
    });
}

void Translator::op(const Json& event) {
    const Json error = event["error"];
    Instruction instruction = begin(Opcode::Op, event);
    instruction.name = Symbol(event["op"].text());
    event["args"].forEach([&](const Json& value) { instruction.operands.push_back(argument(value)); });
    const StackId stack = instruction.stack;
    if (sawUnknown_) {
        event["outputs"].forEach([&](const Json& output) { declareInput(output, stack); });
        return;
    }
    const std::shared_ptr<Observation> observation = observe(instruction);
    observation->isExotic = event["exotic"].flag();
    observation->isView = event["view"].flag();
    event["versions"].forEach([&](const Json& version) { observation->versions.push_back(readVersion(version)); });
    readOutputs(event, instruction, observation);
    readNodes(event["nodes"], *observation);
    const Register result = instruction.outputs.empty() ? Register() : instruction.outputs[0];
    const bool isSingle = instruction.outputs.size() == 1 && observation->written.empty();
    // The engine stops a recomputation by itself, at the same op.
    const bool stopsEarly = error && error["type"].text() == "_StopRecomputationError";
    observation->recorded = !stopsEarly;
    commit(std::move(instruction), stopsEarly ? Json() : event);
    linkReads(event["from"], result, stack);
    nameResult(event, isSingle ? result : Register());
}

Operand Translator::argument(const Json& value) {
    if (value.isObject() && value["tensor"]) {
        return use(value["tensor"]);
    }
    if (!value.isList() || !holdsTensors(value)) {
        return readConstant(value);
    }
    Operand::List tensors;
    value.forEach([&](const Json& item) { tensors.push_back(use(item["tensor"])); });
    return tensors;
}

void Translator::readOutputs(const Json& event, Instruction& instruction,
                             const std::shared_ptr<Observation>& observation) {
    event["outputs"].forEach([&](const Json& output) {
        ObservedTensor& seen = observation->outputs.emplace_back(readTensor(output, values_));
        const bool isArgument = output && out_.knows(output["tensor"].integer());
        instruction.outputs.push_back(output ? define(output["tensor"]) : Register());
        if (isArgument && event["writes"]) {
            observation->written.push_back({instruction.outputs.back(), seen});
        } else if (!observation->isView) {
            layOut(seen);
        }
    });
    event["written"].forEach([&](const Json& target) {
        if (const Register held = use(target["tensor"])) {
            observation->written.push_back({held, readTensor(target, values_)});
        }
    });
}

void Translator::readNodes(const Json& nodes, Observation& observation) {
    nodes.forEach([&](const Json& node) {
        ObservedNode& observed = observation.nodes.emplace_back(readNode(node));
        if (const Json slots = node["slots"]) {
            observed.slots.emplace();
            slots.forEach([&](const Json& slot) {
                const Register held = slot.at(1) ? out_.use(slot.at(1).integer()) : Register();
                observed.slots->push_back({Symbol(slot.at(0).text()), held, slot.at(2).integerOr(0)});
            });
        }
    });
}

Instruction Translator::makerOf(NodeKey node) {
    const InstructionId id = nodes_.find(node.index);
    return id ? out_.program().instructions[id] : Instruction();
}

void Translator::nameResult(const Json& event, Register result) {
    const RecordedStack& recorded = manifest_.stacks[event["stack"].index(manifest_.stacks.size())];
    if (assignment_ && assignmentAt_ == recorded.userPart) {
        out_.remove(assignment_);
    }
    assignment_ = {};
    if (result && !recorded.assigns.empty()) {
        assignment_ = out_.add({.opcode = Opcode::Name, .name = recorded.assigns, .operands = {result, false}});
        assignmentAt_ = recorded.userPart;
    }
}

void Translator::tensorAction(Opcode opcode, const Json& event) {
    if (!event["tensor"] || (opcode == Opcode::SetData && !event["value"] && !event["error"])) {
        throw Corrupt("it lacks the tensor that it acts on");
    }
    Instruction instruction = begin(opcode, event);
    const Register tensor = use(event["tensor"]);
    instruction.operands = {tensor};
    if (opcode == Opcode::SetRequiresGrad) {
        instruction.operands.emplace_back(event["value"].flag());
    } else if (opcode == Opcode::SetData || opcode == Opcode::SetGrad) {
        instruction.operands.emplace_back(use(event["value"]));
    }
    if (sawUnknown_) {
        return;
    }
    const bool engineKnowsWhy =
        opcode == Opcode::ReadGradFn || opcode == Opcode::RetainGrad || opcode == Opcode::SetRequiresGrad;
    if (event["error"] && !engineKnowsWhy) {
        // These fail for reasons of Python's own, such as a wrong type, so the error is taken as recorded.
        instruction = {
            .opcode = Opcode::Raise, .stack = instruction.stack, .name = Symbol(event["error"]["type"].text())};
        instruction.operands = {std::string(event["error"]["message"].text())};
    } else if (opcode == Opcode::AddHook) {
        addHook(tensor, event["hook"].integer(), instruction.stack);
        return;
    } else if (opcode == Opcode::GetData) {
        observe(instruction);
        instruction.outputs = {define(event["result"])};
    } else if (opcode == Opcode::GetGrad) {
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
    instruction.operands = {useAll(event["tensors"])};
    commit(std::move(instruction), event);
}

void Translator::item(const Json& event) {
    Instruction instruction = begin(Opcode::ReadValue, event);
    const Register tensor = use(event["tensor"]);
    if (tensor) {
        instruction.name = Symbol(event["how"].text());
        instruction.operands = {tensor};
        reads_[event["id"].integer()] = tensor;
        commit(std::move(instruction), event);
    }
}

void Translator::silentWrite(const Json& event) {
    // Shared memory outlives the tensor that it is known by, which may be from a dropped step.
    if (const Register tensor = out_.use(event["tensor"].integer())) {
        Instruction instruction = begin(Opcode::ExternalWrite, event);
        instruction.operands = {tensor};
        observe(instruction)->outputs = {{.array = values_.at(event["values"])}};
        commit(std::move(instruction), event);
    }
}

void Translator::rewind(const Json& event) {
    if (const Register tensor = use(event["tensor"])) {
        const auto writes = static_cast<std::int64_t>(event["by"].index(UINT32_MAX));
        reloads_.push_back({tensor, {.version = writes, .exists = false}}); // See Corrections::apply.
    }
}

void Translator::savedTensors(const Json& event) {
    Instruction instruction = begin(Opcode::SavedTensors, event);
    if (scopes_.empty() || scopes_.back().kind == ScopeKind::Inline) {
        event["tensors"].forEach([&](const Json& saved) { declareInput(saved, instruction.stack); });
        return;
    }
    const std::shared_ptr<Observation> observation = observe(instruction);
    event["tensors"].forEach([&](const Json& saved) {
        observation->outputs.push_back(readTensor(saved, values_));
        instruction.outputs.push_back(saved ? define(saved["tensor"]) : Register());
    });
    commit(std::move(instruction), event);
}

void Translator::addHook(Register tensor, std::int64_t hook, StackId stack) {
    if (!callbacks_.contains(hook)) {
        out_.add({.opcode = Opcode::AddHook,
                  .stack = stack,
                  .operands = {tensor, static_cast<int>(HookKind::Tensor)},
                  .callback = callbacks_[hook] = out_.program().callbacks.add({})});
    }
}

void Translator::removeHook(const Json& event) {
    if (const auto callback = callbacks_.find(event["hook"].integer()); callback != callbacks_.end()) {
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
    instruction.operands = {std::move(parameters)};
    observe(instruction);
    commit(std::move(instruction), event);
}

void Translator::deaths(const Json& event) {
    event["tensors"].forEach([&](const Json& tensor) { out_.drop(tensor.integer()); });
}

void Translator::cut(const Json& event) {
    if (event["dropped"].integerOr(0) > 0) {
        droppedSteps_ = true;
        out_.dropAll();
        nodes_ = {};
        storages_.clear();
        callbacks_.clear();
        reads_.clear();
    }
}

} // namespace retrograde::recording
