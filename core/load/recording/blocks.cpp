// Events that hold other events: Function calls, checkpoints, backward calls and the code that those run.

#include "core/load/recording/translator.h"

#include "core/program/operands.h"

#include <algorithm>
#include <utility>

namespace retrograde::recording {

Translator::Scope& Translator::open(ScopeKind kind, Instruction instruction) {
    // A reentrant call and the code that it runs are one level.
    const bool isCalledBack =
        kind == ScopeKind::Callback && !scopes_.empty() && scopes_.back().kind == ScopeKind::Backward;
    const std::int64_t depth = (scopes_.empty() ? 0 : scopes_.back().depth) + (isCalledBack ? 0 : 1);
    if (depth > maxDepth_) {
        throw LimitExceeded(Limit::Recursion, "blocks are nested deeper than the limit of " +
                                                  std::to_string(maxDepth_) + " (--max-recursion)");
    }
    assignment_ = {};
    ++opCount_;
    Scope& scope = scopes_.emplace_back();
    scope.kind = kind;
    scope.depth = depth;
    scope.instruction = std::move(instruction);
    if (kind != ScopeKind::Callback && kind != ScopeKind::Inline) {
        scope.observation = observe(scope.instruction);
    }
    return scope;
}

void Translator::beginFunction(const Json& event) {
    const bool isCompiled = event["compiled"].flag();
    Instruction instruction = begin(isCompiled ? Opcode::Op : Opcode::Function, event);
    instruction.name = Symbol(event["name"].text());
    for (const Register input : useAll(event["inputs"])) {
        instruction.operands.emplace_back(input);
    }
    Scope& scope = open(isCompiled ? ScopeKind::Region : ScopeKind::Function, std::move(instruction));
    event["versions"].forEach(
        [&](const Json& version) { scope.observation->versions.push_back(readVersion(version)); });
    if (isCompiled) {
        beginRegion(scope, event);
        return;
    }
    Program& program = out_.program();
    scope.instruction.callback = callbacks_[event["call"].integer()] = program.callbacks.add({});
    scope.instruction.body = scope.block = program.blocks.add({});
    out_.enter(scope.block, readMode(event["mode"]) == Mode::Inference ? Mode::Inference : Mode::NoGrad);
}

void Translator::beginCheckpoint(const Json& event) {
    Instruction instruction = begin(Opcode::Checkpoint, event);
    instruction.operands = packOperands(operands::TensorList<>{useAll(event["inputs"])});
    Scope& scope = open(ScopeKind::Checkpoint, std::move(instruction));
    Program& program = out_.program();
    scope.instruction.callback = callbacks_[event["region"].integer()] = program.callbacks.add({});
    scope.instruction.body = scope.block = program.blocks.add({});
    out_.enter(scope.block, readMode(event["mode"]));
}

Operand::List Translator::endpoints(const Json& list, std::vector<ObservedEdge>& edges) {
    Operand::List tensors;
    list.forEach([&](const Json& endpoint) {
        ObservedEdge& edge = edges.emplace_back();
        edge.key = readNodeKey(endpoint["node"]);
        edge.port = endpoint["output"] ? static_cast<std::uint32_t>(endpoint["output"].index(UINT32_MAX)) : 0;
        const Registers outputs = makerOf(edge.key).outputs;
        tensors.push_back(edge.port < outputs.size() ? out_.keep(outputs[edge.port]) : use(endpoint["tensor"]));
        sawUnknown_ = sawUnknown_ || !tensors.back();
    });
    return tensors;
}

void Translator::beginBackward(const Json& event) {
    Instruction instruction = begin(event["accumulate"].flag() ? Opcode::Backward : Opcode::Grad, event);
    auto seen = std::make_shared<ObservedBackward>();
    operands::Backward<> call{.roots = endpoints(event["roots"], seen->rootEdges),
                              .seeds = useAll(event["seeds"]),
                              .inputs = endpoints(event["inputs"], seen->inputEdges),
                              .retainGraph = event["keep_graph"].flag(),
                              .createGraph = event["create_graph"].flag(),
                              .allowUnused = event["allow_unused"].flag()};
    if (call.seeds.size() != call.roots.size()) {
        call.seeds.clear();
    }
    instruction.operands = packOperands(std::move(call));
    open(ScopeKind::Backward, std::move(instruction)).backward = sawUnknown_ ? nullptr : std::move(seen);
    out_.defer();
}

/// Code that the engine cannot be asked to call, such as a queued callback, runs after the backward call.
void Translator::beginBody(const Json& event, CallbackId callback) {
    Scope& scope = open(callback ? ScopeKind::Callback : ScopeKind::Inline, {});
    if (!callback) {
        out_.defer();
        event["parameters"].forEach([&](const Json& parameter) { declareInput(parameter, stackOf(event)); });
        return;
    }
    Program& program = out_.program();
    scope.block = program.blocks.add({});
    program.callbacks[callback].calls.push_back(scope.block);
    event["parameters"].forEach([&](const Json& parameter) {
        program.blocks[scope.block].parameters.push_back(parameter ? out_.define(parameter["tensor"].integer())
                                                                   : Register());
    });
    out_.enter(scope.block, Mode::Unknown);
}

void Translator::beginKnownBody(const Json& event, std::string_view owner) {
    const auto callback = callbacks_.find(event[owner].integer());
    const bool inBackward = !scopes_.empty();
    beginBody(event, callback != callbacks_.end() && inBackward ? callback->second : CallbackId());
}

/// Python does not say which node a hook is put on, so the hook is added just for the call in which it runs.
void Translator::beginNodeHook(const Json& event, HookKind kind) {
    Register tensor = event["tensor"] ? out_.use(event["tensor"].integer()) : Register();
    if (!tensor) {
        tensor = resultOf(readNodeKey(event["node"]));
    }
    if (!tensor || scopes_.empty() || scopes_.back().kind != ScopeKind::Backward) {
        beginBody(event, {});
        return;
    }
    Scope& backward = scopes_.back();
    CallbackId& callback = backward.hookCallbacks[event["hook"].integer()];
    if (!callback) {
        callback = out_.program().callbacks.add({});
        backward.hooks.push_back({.opcode = Opcode::AddHook,
                                  .operands = packOperands(operands::AddHook<>{tensor, kind}),
                                  .callback = callback});
    }
    out_.dropRevived();
    beginBody(event, callback);
}

void Translator::end(const Json& event) {
    if (scopes_.empty()) {
        throw Corrupt("a block ends that never began");
    }
    assignment_ = {};
    Scope scope = std::move(scopes_.back());
    switch (scope.kind) {
    case ScopeKind::Function:
        endFunction(scope, event);
        break;
    case ScopeKind::Region:
        endRegion(scope, event);
        break;
    case ScopeKind::Checkpoint:
        endBlock(scope, event, {});
        commit(std::move(scope.instruction), event);
        break;
    case ScopeKind::Backward:
        endBackward(scope, event);
        break;
    case ScopeKind::Callback:
        endBlock(scope, event, event["results"]);
        if (!scopes_.empty() && event["error"]) {
            scopes_.back().bodyFailed = true;
        }
        out_.dropRevived();
        break;
    case ScopeKind::Inline:
        scopes_.pop_back();
        if (!scopes_.empty() && event["error"]) {
            scopes_.back().bodyFailed = true;
        }
        out_.place(out_.leave());
        break;
    }
}

void Translator::endBlock(Scope& scope, const Json& event, const Json& results) {
    Program& program = out_.program();
    // A Function's call can also fail after its forward has returned.
    const Json error = event["returned"] ? Json() : event["error"];
    if (error) {
        const ObservedError raised = manifest_.errorAt(error);
        Instruction failed = scope.failed ? program.instructions[scope.failed] : Instruction();
        if (scope.failed && failed.observation->error->message == raised.message) {
            failed.caught = false;
            program.instructions.set(scope.failed, failed);
        } else {
            out_.add(raising(raised));
        }
    }
    const Operand::List returned = useAll(results);
    Block& block = program.blocks[scope.block];
    block.results.assign(returned.begin(), returned.end());
    block.returnedAt = manifest_.stackAt(event["return_stack"]);
    block.returned = !error;
    scopes_.pop_back();
    out_.leave();
}

void Translator::endFunction(Scope& scope, const Json& event) {
    if (const Json materialize = event["materialize"]) {
        out_.add(Opcode::SetMaterializeGrads, scope.instruction.stack,
                 packOperands(operands::Switch<>{materialize.flag()}));
    }
    endBlock(scope, event, event["returned"]);
    event["outputs"].forEach([&](const Json& output) {
        scope.observation->outputs.push_back(readTensor(output, values_));
        scope.instruction.outputs.push_back(output ? define(output["tensor"]) : Register());
    });
    readNodes(event["nodes"], *scope.observation);
    commit(std::move(scope.instruction), event);
}

void Translator::readBackward(const Json& event, ObservedBackward& backward) {
    std::vector<ObservedRun>& order = backward.order;
    event["order"].forEach(
        [&](const Json& run) { order.push_back({readNodeKey(run.at(0)), Symbol(run.at(1).text())}); });
    const auto runAt = [&](const Json& position) -> ObservedRun& { return order[position.index(order.size())]; };
    const std::uint8_t unlessNan = event["nan"] ? kHasInf : kHasNan | kHasInf;
    event["non_finite"].forEach([&](const Json& position) { runAt(position).nonFinite = unlessNan; });
    event["nan"].forEach([&](const Json& position) { runAt(position).nonFinite = kHasNan; });
    event["born"].forEach([&](const Json& birth) {
        runAt(birth.at(0))
            .births.emplace_back(birth.at(1).index(UINT32_MAX), birth.at(2).text() == "nan" ? kHasNan : kHasInf);
    });
    event["gradients"].forEach([&](const Json& gradient) {
        if (const Register leaf = out_.use(gradient["tensor"].integer())) {
            backward.gradients.push_back({leaf, readTensor(gradient, values_)});
        }
    });
    backward.reduced = event["reduced"].flag();
    event["node_gradients"].forEach([&](const Json& run) { addNodeRun(run); });
}

void Translator::addNodeRun(const Json& run) {
    const NodeKey node = readNodeKey(run["node"]);
    const InstructionId id = nodes_.find(node.index);
    if (!id) {
        return;
    }
    const Instruction maker = makerOf(node);
    // The translator made the observation, and no replay has seen it yet.
    std::vector<ObservedNode>& nodes = std::const_pointer_cast<Observation>(maker.observation)->nodes;
    ObservedNode& seen = *std::ranges::find(nodes, node, &ObservedNode::key);
    if (seen.gradients.empty()) {
        run["received"].forEach([&](const Json& gradient) { seen.received.push_back(readTensor(gradient, values_)); });
    }
    auto& given = seen.gradients.emplace_back();
    run["gradients"].forEach([&](const Json& gradient) { given.push_back(readTensor(gradient, values_)); });
    out_.program().instructions.set(id, maker);
}

void Translator::endBackward(Scope& scope, const Json& event) {
    scopes_.pop_back();
    const std::vector<InstructionId> deferred = out_.leave();
    const StackId stack = scope.instruction.stack;
    const bool isInterrupted = event["error"]["type"].textOr("") == "KeyboardInterrupt";
    if (!scope.backward || isInterrupted) {
        event["results"].forEach([&](const Json& result) { declareInput(result, stack); });
        out_.place(deferred);
        raise(isInterrupted ? Json() : event);
        return;
    }
    readBackward(event, *scope.backward);
    scope.backward->failedInLast = event["error"] && !scope.bodyFailed;
    scope.observation->backward = scope.backward;
    event["results"].forEach([&](const Json& result) {
        scope.observation->outputs.push_back(readTensor(result, values_));
        // A gradient that is the seed itself stays in the seed's register.
        const bool isNew = result && !out_.knows(result["tensor"].integer());
        scope.instruction.outputs.push_back(isNew ? define(result["tensor"]) : Register());
    });
    for (const Instruction& hook : scope.hooks) {
        out_.add(hook);
    }
    commit(std::move(scope.instruction), event);
    for (const Instruction& hook : scope.hooks) {
        out_.add({.opcode = Opcode::RemoveHook, .callback = hook.callback});
    }
    out_.place(deferred);
}

} // namespace retrograde::recording
