#include "core/load/recording/translator.h"

#include "core/program/operands.h"
#include "core/trace/gap_kind.h"

#include <algorithm>
#include <utility>

namespace retrograde::recording {
Mode readMode(const Json& mode) {
    const std::string_view name = mode.text();
    if (name == "inference") {
        return Mode::Inference;
    }
    return name == "grad" ? Mode::Grad : Mode::NoGrad;
}

Translator::Translator(Manifest& manifest, RecordedRegions regions, const StoredValues& values, std::int64_t maxDepth)
    : manifest_(manifest), regions_(std::move(regions)), values_(values), maxDepth_(maxDepth),
      out_(std::move(manifest.sources)) {}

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
        {"missing_grad", [](Translator& t, const Json& e) { t.tensorAction(Opcode::GetGrad, e); }},
        {"iteration", [](Translator& t, const Json& e) { t.beginIteration(e["number"]); }},
        {"raise", [](Translator& t, const Json& e) { t.raise(e); }},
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
        {"remove_hook", [](Translator& t, const Json& e) { t.removeHook(e["hook"]); }},
        {"save_for_backward", [](Translator& t, const Json& e) { t.contextAction(Opcode::SaveForBackward, e); }},
        {"mark_dirty", [](Translator& t, const Json& e) { t.contextAction(Opcode::MarkDirty, e); }},
        {"mark_non_differentiable",
         [](Translator& t, const Json& e) { t.contextAction(Opcode::MarkNonDifferentiable, e); }},
        {"saved_tensors", [](Translator& t, const Json& e) { t.savedTensors(e); }},
        {"saved_hooks", [](Translator& t, const Json& e) { t.savedHooks(e); }},
        {"function", [](Translator& t, const Json& e) { t.beginFunction(e); }},
        {"region", [](Translator& t, const Json& e) { t.beginCompiledCall(e); }},
        {"region_end", [](Translator& t, const Json& e) { t.endCompiledCall(e); }},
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
        if (sawUnknown_ && !std::exchange(hasSeenUnknown_, true)) {
            manifest_.gaps.push_back({GapKind::UnknownTensors, stackOf(event), {}});
        }
    }
}

std::shared_ptr<Program> Translator::finish() {
    if (!scopes_.empty()) {
        throw Corrupt("it ends inside a block");
    }
    for (const Ending& ending : manifest_.endings) {
        const Symbol thread = ending.error.thread;
        if (!endedThreads_.contains(thread)) {
            ObservedError error = ending.error;
            error.tensor = ending.tensor ? out_.use(*ending.tensor) : Register();
            Instruction instruction = raising(error);
            instruction.caught = !thread.empty();
            out_.add(instruction);
            hasErrors_ = true;
        }
    }
    if (!regions_.compilation.calls.empty() || !regions_.compilation.notices.empty()) {
        out_.program().compilation = std::make_shared<const Compilation>(std::move(regions_.compilation));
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
    return inModule(out_.program().sources, manifest_.stackAt(event["stack"]), event["module"]);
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

InstructionId Translator::commit(Instruction instruction, const Json& outcome, Register suspect) {
    const Json error = outcome["error"];
    if (!instruction.observation && (error || !reloads_.empty())) {
        observe(instruction);
    }
    if (error) {
        // The translator made it, and nothing else holds it yet.
        const auto seen = std::make_shared<ObservedError>(manifest_.errorAt(error));
        seen->tensor = error["tensor"] ? out_.use(error["tensor"].integer()) : suspect;
        std::const_pointer_cast<Observation>(instruction.observation)->error = seen;
        // Inside a block it counts as caught until the block turns out to end with it.
        instruction.caught = !scopes_.empty() || !error["fatal"].flag() || !seen->thread.empty();
        hasErrors_ = true;
        if (scopes_.empty() && error["fatal"].flag()) {
            endedThreads_.insert(seen->thread);
        }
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

Instruction Translator::raising(const ObservedError& error) {
    Instruction instruction{.opcode = Opcode::Raise,
                            .stack = error.stack,
                            .name = error.exception,
                            .operands = packOperands(operands::Raise<>{error.message})};
    observe(instruction)->error = std::make_shared<ObservedError>(error);
    return instruction;
}

void Translator::raise(const Json& outcome, Register tensor) {
    if (const Json error = outcome["error"]) {
        commit(raising(manifest_.errorAt(error)), outcome, tensor);
    }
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
        out_.add({.opcode = Opcode::Name,
                  .name = name.name,
                  .operands = packOperands(operands::Name<>{held, name.isParameter})});
        named_.emplace_back(held, name);
    }
}

void Translator::linkReads(const Json& reads, Register result, StackId stack) {
    reads.forEach([&](const Json& read) {
        if (const auto source = reads_.find(read.integer()); source != reads_.end() && result) {
            out_.add(Opcode::UseValue, stack, packOperands(operands::UseValue<>{source->second, result}));
        }
    });
}

void Translator::op(const Json& event) {
    const Json error = event["error"];
    Instruction instruction = begin(Opcode::Op, event);
    instruction.name = Symbol(event["op"].text());
    event["args"].forEach([&](const Json& value) {
        instruction.operands.push_back(readArgument(value, [&](const Json& tensor) { return use(tensor); }));
    });
    if (!updates_.empty() && instruction.name == "copy_" && instruction.operands.size() > 1 &&
        instruction.operands[1].isTensor()) {
        const auto update = updates_.find(instruction.operands[1].tensor());
        instruction.stack = update != updates_.end() ? update->second : instruction.stack;
    }
    const StackId stack = instruction.stack;
    const std::shared_ptr<Observation> observation = observe(instruction);
    observation->isExotic = event["exotic"].flag() || sawUnknown_;
    observation->isView = event["view"].flag();
    event["keywords"].forEach([&](const Json& name) { observation->keywords.emplace_back(name.text()); });
    if (!sawUnknown_) {
        event["versions"].forEach([&](const Json& version) { observation->versions.push_back(readVersion(version)); });
    }
    readOutputs(event, instruction, observation);
    readNodes(event["nodes"], *observation);
    const Register result = instruction.outputs.empty() ? Register() : instruction.outputs[0];
    const bool isSingle = instruction.outputs.size() == 1 && observation->written.empty();
    // The engine stops a recomputation by itself, at the same op.
    const bool stopsEarly = error && error["type"].text() == kStopRecomputation;
    observation->recorded = !stopsEarly;
    ++opCount_;
    commit(std::move(instruction), stopsEarly ? Json() : event);
    linkReads(event["from"], result, stack);
    nameResult(event, isSingle ? result : Register());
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

Register Translator::resultOf(NodeKey node) {
    const Instruction maker = makerOf(node);
    if (!maker.observation) {
        return {};
    }
    for (std::size_t i = 0; i < maker.outputs.size(); ++i) {
        if (maker.observation->outputs[i].node == node) {
            return out_.keep(maker.outputs[i]);
        }
    }
    const std::vector<ObservedValues>& written = maker.observation->written;
    const auto target = std::ranges::find(written, node, [](const ObservedValues& each) { return each.seen.node; });
    return target == written.end() ? Register() : out_.keep(target->tensor);
}

void Translator::nameResult(const Json& event, Register result) {
    const RecordedStack& recorded = manifest_.stacks[event["stack"].index(manifest_.stacks.size())];
    if (assignment_ && assignmentAt_ == recorded.userPart) {
        out_.remove(assignment_);
    }
    assignment_ = {};
    if (result && !recorded.assigns.empty()) {
        assignment_ = out_.add({.opcode = Opcode::Name,
                                .name = recorded.assigns,
                                .operands = packOperands(operands::Name<>{result, false})});
        assignmentAt_ = recorded.userPart;
    }
}

void Translator::beginIteration(const Json& number) {
    out_.add(Opcode::BeginIteration, {}, packOperands(operands::BeginIteration<>{number.integerOr(-1)}));
}

void Translator::deaths(const Json& event) {
    event["tensors"].forEach([&](const Json& tensor) { out_.drop(tensor.integer()); });
}

void Translator::cut(const Json& event) {
    const bool followsGap = event["dropped"].integerOr(0) > 0;
    droppedSteps_ = droppedSteps_ || followsGap;
    if (event["continues"].flag()) {
        event["gone"].forEach([&](const Json& tensor) { out_.forget(tensor.integer()); });
        event["unhooked"].forEach([&](const Json& hook) { removeHook(hook); });
        storages_.clear();
    } else if (followsGap) {
        out_.dropAll();
        nodes_ = {};
        storages_.clear();
        callbacks_.clear();
        reads_.clear();
    }
    if (manifest_.countsStepsOnly) {
        beginIteration(event["step"]);
    } else if (followsGap) {
        beginIteration(event["iteration"]);
    }
}

} // namespace retrograde::recording
