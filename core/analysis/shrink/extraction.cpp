#include "core/analysis/shrink/extraction.h"

#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/story.h"
#include "core/program/observation.h"

#include <algorithm>
#include <utility>

namespace retrograde::shrinking {
namespace {

template <class Visit>
void forEachOperand(const std::vector<Operand>& operands, Visit&& visit) {
    for (const Operand& operand : operands) {
        operand.forEachTensor(visit);
    }
}

bool reads(const Instruction& instruction, Register wanted) {
    bool found = false;
    forEachOperand(instruction.operands, [&](Register reg) { found = found || reg == wanted; });
    return found;
}

/// An optimizer's op over lists of parameters keeps only the entries for one of them.
void keepOneParameter(Statement& statement, Register parameter) {
    const bool isMultiTensor =
        statement.name.str().starts_with("_foreach_") || statement.name.str().starts_with("_fused_");
    if (!isMultiTensor || statement.operands.empty() || !statement.operands[0].isTensorList()) {
        return;
    }
    const Operand::List all = statement.operands[0].tensors();
    const std::size_t found = std::find(all.begin(), all.end(), parameter) - all.begin();
    const std::size_t position = found < all.size() ? found : 0;
    for (Operand& operand : statement.operands) {
        if (operand.isTensorList() && operand.tensors().size() == all.size() && !all.empty()) {
            operand = Operand::List{operand.tensors()[position]};
        } else if ((operand.is<Operand::Reals>() || operand.is<Operand::Integers>()) &&
                   position < operand.reals().size()) {
            operand = Operand::Reals{operand.reals()[position]};
        }
    }
    if (statement.outputs.size() == all.size() && !all.empty()) {
        statement.outputs = {statement.outputs[position]};
    }
}

} // namespace

class Extractor::Builder {
public:
    Builder(const Extractor& source, const Selection& selection)
        : source_(source), trace_(source.trace_), selection_(selection), nextRegister_(source.program_.registerCount) {
        for (const InstructionId id : selection.kept) {
            keptByBlock_[source.facts_[id].block].push_back(id);
        }
        for (const InstructionId id : keptByBlock_[Program::kMain]) {
            const Instruction instruction = source.program_.instructions[id];
            std::copy_if(instruction.outputs.begin(), instruction.outputs.end(),
                         std::inserter(globals_, globals_.end()),
                         [&](Register reg) { return !reads(instruction, reg); });
        }
    }

    Sketch run() {
        fill(sketch_.main, Program::kMain);
        dropUnusedLosses();
        return std::move(sketch_);
    }

private:
    struct Scope {
        Body* body;
        std::set<Register> defined;
    };

    Register newRegister(const std::string& name) {
        sketch_.names[Register(nextRegister_)] = name;
        return Register(nextRegister_++);
    }

    TensorId tensorOf(Register reg) const {
        return reg.index < source_.tensors_.size() ? source_.tensors_[reg] : TensorId();
    }

    /// A function may also read a global that is defined after it.
    bool isVisible(Register reg) const {
        return (scopes_.size() > 1 && globals_.contains(reg)) ||
               std::any_of(scopes_.begin(), scopes_.end(),
                           [&](const Scope& scope) { return scope.defined.contains(reg); });
    }

    void define(Scope& scope, const Registers& registers) {
        for (const Register reg : registers) {
            scope.defined.insert(reg);
            if (const TensorId tensor = reg ? tensorOf(reg) : TensorId()) {
                sketch_.names.emplace(reg, trace_.tensors[tensor].name.str());
            }
        }
    }

    void emit(Scope& scope, Statement statement) {
        define(scope, statement.outputs);
        scope.body->statements.push_back(std::move(statement));
    }

    void fill(Body& body, BlockId id) {
        const Block& block = source_.program_.blocks[id];
        scopes_.push_back({&body});
        define(scopes_.back(), body.parameters);
        for (const InstructionId instruction : keptByBlock_[id]) {
            add(instruction);
        }
        for (const Register result : block.results) {
            body.results.push_back(result ? resolveResult(result, body) : result);
        }
        body.returnedAt = block.returnedAt;
        body.returnRoles.causes =
            source_.failure_.kind == FaultKind::InvalidGradient && block.returnedAt == source_.failure_.blame;
        scopes_.pop_back();
    }

    Register resolveResult(Register result, const Body& body) {
        for (const Register parameter : body.mode == Mode::NoGrad && body.statements.empty() && !isVisible(result)
                                            ? body.parameters
                                            : Registers()) {
            if (parameter && isCallback_ && tensorOf(parameter) && tensorOf(result) &&
                trace_.layoutOf(tensorOf(parameter)).sizes == trace_.layoutOf(tensorOf(result)).sizes) {
                return parameter;
            }
        }
        provide(result, {}, {});
        return result;
    }

    void add(InstructionId id) {
        const Instruction instruction = source_.program_.instructions[id];
        const Facts& facts = source_.facts_[id];
        Statement statement{instruction.opcode, instruction.name, instruction.operands, instruction.outputs,
                            facts.mode};
        statement.stack = instruction.stack;
        statement.roles = {id == source_.saver_,
                           id == source_.finding_.culprit && source_.failure_.kind != FaultKind::InvalidGradient,
                           id == source_.failure_.instruction};
        statement.opaque = facts.op && trace_.ops[facts.op].opaque;
        const WriteId write = source_.finding_.write;
        keepOneParameter(statement, write ? trace_.tensors[trace_.writes[write].through].reg : Register());
        if (statement.opcode == Opcode::Backward || statement.opcode == Opcode::Grad) {
            if (const auto anchor = source_.anchors_.find(id);
                anchor != source_.anchors_.end() && selection_.sumsLate) {
                addLoss(anchor->second.second);
            }
            reroot(statement, id);
        }
        const Register first =
            !statement.operands.empty() && statement.operands[0].isTensor() && isVisible(statement.operands[0].tensor())
                ? statement.operands[0].tensor()
                : Register();
        forEachOperand(statement.operands,
                       [&](Register reg) { provide(reg, first, facts.op ? trace_.ops[facts.op].start : EventId()); });
        addBodies(statement, instruction);
        if (statement.opaque && selection_.standIns) {
            standIn(statement, facts.op);
        }
        emit(scopes_.back(), std::move(statement));
        for (const auto& [call, anchor] : source_.anchors_) {
            // The sum goes where the call can see it, which is outside a checkpoint.
            const bool isDone = anchor.first == id || source_.owners_[source_.facts_[anchor.first].block] == id;
            if (isDone && !selection_.sumsLate && (scopes_.size() == 1 || facts.block == source_.facts_[call].block)) {
                addLoss(anchor.second);
            }
        }
    }

    void addBodies(Statement& statement, const Instruction& instruction) {
        const bool isCheckpoint = instruction.opcode == Opcode::Checkpoint;
        const Mode mode = isCheckpoint ? Mode::Grad : Mode::NoGrad;
        if (instruction.body) {
            Body& body = statement.bodies.emplace_back(Body{.mode = mode});
            for (const Operand& operand : statement.operands) {
                const Operand::List list = operand.isTensorList()
                                               ? operand.tensors()
                                               : Operand::List{operand.isTensor() ? operand.tensor() : Register()};
                body.parameters.insert(body.parameters.end(), list.begin(), list.end());
            }
            if (const Registers& own = source_.program_.blocks[instruction.body].parameters; !own.empty()) {
                body.parameters = own;
            }
            const bool wasCallback = std::exchange(isCallback_, false);
            fill(body, instruction.body);
            isCallback_ = wasCallback;
            if (isCheckpoint) {
                statement.outputs = body.results = escapingFrom(body, instruction.body);
            }
        }
        const BlockId callback = source_.callbackOf(instruction);
        if (callback && (!isCheckpoint || source_.failure_.kind == FaultKind::CheckpointMismatch)) {
            const bool wasCallback = std::exchange(isCallback_, true);
            fill(statement.bodies.emplace_back(
                     Body{.parameters = source_.program_.blocks[callback].parameters, .mode = mode}),
                 callback);
            isCallback_ = wasCallback;
        }
    }

    /// A recording does not say what a region returns: later instructions simply name its tensors.
    Registers escapingFrom(const Body& region, BlockId block) const {
        std::set<Register> wanted(region.results.begin(), region.results.end());
        for (const InstructionId id : selection_.kept) {
            if (const BlockId user = source_.facts_[id].block;
                user != block && source_.owners_[user] != source_.owners_[block]) {
                forEachOperand(source_.program_.instructions[id].operands, [&](Register reg) { wanted.insert(reg); });
            }
        }
        for (const auto& [call, anchor] : source_.anchors_) {
            wanted.insert(anchor.second);
        }
        Registers escaping;
        for (const Statement& statement : region.statements) {
            std::copy_if(statement.outputs.begin(), statement.outputs.end(), std::back_inserter(escaping),
                         [&](Register reg) { return reg && wanted.erase(reg) > 0; });
        }
        return escaping;
    }

    bool joinedGraphBefore(const TensorRecord& record, EventId event) const {
        const auto writes = trace_.bumpsOf(record.counter);
        return record.origin != Origin::Detach && std::any_of(writes.begin(), writes.end(), [&](WriteId id) {
                   const WriteRecord& write = trace_.writes[id];
                   return write.event < event && write.op && trace_.ops[write.op].node;
               });
    }

    /// Makes up the tensor, unless the script already has it.
    void provide(Register reg, Register neighbour, EventId event) {
        if (isVisible(reg)) {
            return;
        }
        Scope& scope = reg.index < source_.isGlobal_.size() && source_.isGlobal_[reg.index] &&
                               (isCallback_ || scopes_.back().body->mode == Mode::Grad)
                           ? scopes_.front()
                           : scopes_.back();
        Statement input{.opcode = Opcode::Input, .outputs = {reg}, .mode = scope.body->mode};
        const TensorId tensor = tensorOf(reg);
        if (!tensor) {
            return emit(scope, std::move(input));
        }
        const TensorRecord& record = trace_.tensors[tensor];
        const Layout& layout = trace_.layouts[trace_.placementAt(tensor, event).layout];
        const bool isIntermediate = record.gradFn || (event && joinedGraphBefore(record, event));
        input.sizes = layout.sizes;
        input.dtype = layout.dtype;
        input.requiresGrad =
            (record.requiresGrad || isIntermediate) && isDifferentiable(layout.dtype) && scope.body->mode == Mode::Grad;
        input.mode = record.isInference ? Mode::Inference : input.mode;
        if (neighbour && &scope == &scopes_.back() && tensorOf(neighbour) &&
            trace_.layoutOf(tensorOf(neighbour)).sizes == layout.sizes &&
            trace_.layoutOf(tensorOf(neighbour)).dtype == layout.dtype && isFloating(layout.dtype)) {
            input.like = neighbour;
        }
        const bool needsHistory = input.requiresGrad && isIntermediate && !selection_.leaves.contains(reg);
        const Register leaf = needsHistory ? newRegister("leaf") : reg;
        input.outputs = {leaf};
        if (input.requiresGrad && &scope == &scopes_.front()) {
            leaves_.push_back(leaf);
        }
        emit(scope, std::move(input));
        if (needsHistory) {
            sketch_.intermediates.push_back(reg);
            emit(scope, {.name = Symbol("clone"), .operands = {leaf}, .outputs = {reg}});
        }
    }

    void addLoss(Register result) {
        if (isVisible(result) && !losses_.contains(result)) {
            const Register loss = losses_[result] = newRegister("loss");
            emit(scopes_.back(), {.name = Symbol("sum"), .operands = {result}, .outputs = {loss}});
        }
    }

    void dropUnusedLosses() {
        const auto isUnused = [&](const Statement& statement) {
            return std::any_of(losses_.begin(), losses_.end(), [&](const auto& entry) {
                return statement.outputs == Registers{entry.second} && !usedLosses_.contains(entry.second);
            });
        };
        std::erase_if(sketch_.main.statements, isUnused);
        forEachStatement(sketch_.main, [&](Statement& statement) {
            for (Body& body : statement.bodies) {
                std::erase_if(body.statements, isUnused);
            }
        });
    }

    void reroot(Statement& call, InstructionId id) {
        const Operand::List& roots = call.operands[0].tensors();
        const auto anchor = source_.anchors_.find(id);
        const auto loss = anchor == source_.anchors_.end() ? losses_.end() : losses_.find(anchor->second.second);
        if (loss == losses_.end() || !isVisible(loss->second) ||
            std::all_of(roots.begin(), roots.end(), [&](Register root) { return isVisible(root); })) {
            return;
        }
        usedLosses_.insert(loss->second);
        call.operands[0] = Operand::List{loss->second};
        call.operands[1] = Operand::List();
        if (source_.failure_.kind == FaultKind::UnusedInput || call.operands[2].tensors().empty()) {
            return;
        }
        call.operands[2] = leaves_;
        call.outputs.clear();
        if (call.opcode == Opcode::Grad) {
            call.operands[5] = leaves_.size() > 1;
        }
    }

    void standIn(Statement& statement, OpId id) {
        const OpRecord& op = trace_.ops[id];
        Operand::List inputs;
        forEachOperand(statement.operands, [&](Register reg) { inputs.push_back(reg); });
        if (op.inPlace && !inputs.empty()) {
            statement = {
                .name = Symbol("zero_"), .operands = {inputs[0]}, .mode = statement.mode, .roles = statement.roles};
            return;
        }
        Body forward{.parameters = {inputs.begin(), inputs.end()}, .results = statement.outputs, .mode = Mode::NoGrad};
        scopes_.push_back({&forward});
        Operand::List saved = inputs;
        for (const Register output : statement.outputs) {
            if (output) {
                globals_.erase(output);
                provide(output, {}, {});
                saved.push_back(output);
            }
        }
        scopes_.pop_back();
        forward.statements.push_back({.opcode = Opcode::SaveForBackward, .operands = {saved}, .mode = Mode::NoGrad});
        Body backward{.parameters = Registers(statement.outputs.size()),
                      .results = Registers(inputs.size()),
                      .mode = Mode::NoGrad};
        backward.statements.push_back({.opcode = Opcode::SavedTensors, .mode = Mode::NoGrad, .roles = {}});
        const std::string node = op.node ? trace_.nodes[op.node].name.str() : "Opaque";
        statement.opcode = Opcode::Function;
        statement.name = Symbol(node.substr(0, node.rfind("Backward")));
        statement.operands.assign(inputs.begin(), inputs.end());
        statement.bodies = {std::move(forward), std::move(backward)};
    }

    const Extractor& source_;
    const Trace& trace_;
    const Selection& selection_;
    Sketch sketch_;
    std::map<BlockId, std::vector<InstructionId>> keptByBlock_;
    std::vector<Scope> scopes_;
    std::set<Register> globals_;
    std::map<Register, Register> losses_;
    std::set<Register> usedLosses_;
    Operand::List leaves_;
    std::uint32_t nextRegister_;
    bool isCallback_ = false;
};

Extractor::Extractor(const Trace& trace, const Finding& finding)
    : trace_(trace), program_(*trace.program), finding_(finding), failure_(trace.failures[finding.failure]) {
    indexBlocks();
    indexRegisters();
    saver_ = makerOf(failure_.slot ? trace.slots[failure_.slot].node : failure_.node);
    for (const InstructionId id : {saver_, finding.culprit, failure_.instruction}) {
        addWithOwners(id, pinned_);
    }
    findAnchors();
}

void Extractor::indexBlocks() {
    facts_.resize(program_.instructions.size());
    owners_.resize(program_.blocks.size());
    for (const Block& block : program_.blocks) {
        // A block is made after the instruction that owns it, so its owner is known by now.
        const BlockId blockId = program_.blocks.idOf(block);
        const InstructionId owner = owners_[blockId];
        bool gradMode = !owner || program_.instructions.opcodeOf(owner) == Opcode::Checkpoint;
        bool inference = false;
        for (const InstructionId id : block.instructions) {
            const Instruction instruction = program_.instructions[id];
            gradMode = instruction.opcode == Opcode::SetGradMode ? instruction.operands[0].boolean() : gradMode;
            inference = instruction.opcode == Opcode::SetInference ? instruction.operands[0].boolean() : inference;
            facts_[id] = {blockId, {}, inference ? Mode::Inference : gradMode ? Mode::Grad : Mode::NoGrad};
            for (const BlockId inner : {instruction.body, callbackOf(instruction)}) {
                if (inner) {
                    owners_[inner] = id;
                }
            }
        }
    }
}

void Extractor::indexRegisters() {
    tensors_.resize(program_.registerCount);
    isGlobal_.resize(program_.registerCount);
    for (const TensorRecord& tensor : trace_.tensors) {
        if (tensor.reg && !tensors_[tensor.reg]) {
            tensors_[tensor.reg] = trace_.tensors.idOf(tensor);
        }
    }
    for (const OpRecord& op : trace_.ops) {
        if (op.instruction && op.phase == Phase::Program &&
            program_.instructions.opcodeOf(op.instruction) == Opcode::Op) {
            Facts& facts = facts_[op.instruction];
            facts.op = trace_.ops.idOf(op);
            facts.mode = facts.mode == Mode::Inference ? facts.mode : op.gradMode ? Mode::Grad : Mode::NoGrad;
        }
    }
    for (const InstructionId id : program_.blocks[Program::kMain].instructions) {
        const Instruction instruction = program_.instructions[id];
        for (const Register output : instruction.outputs) {
            if (output) {
                isGlobal_[output.index] = true;
            }
        }
    }
}

void Extractor::findAnchors() {
    const auto anchorAt = [&](InstructionId call, NodeId node) {
        if (const TensorId tensor = trace_.nodes[node].tensor;
            call && tensor && trace_.tensors[tensor].reg && makerOf(node)) {
            anchors_[call] = {makerOf(node), trace_.tensors[tensor].reg};
            addWithOwners(makerOf(node), pinned_);
        }
        addWithOwners(call, pinned_);
    };
    for (RunId run = failure_.run; run; run = trace_.calls[trace_.runs[run].call].outer) {
        anchorAt(trace_.calls[trace_.runs[run].call].instruction, trace_.runs[run].node);
    }
    const InstructionId culprit = finding_.culprit;
    if (failure_.kind == FaultKind::GraphFreed && failure_.node) {
        anchorAt(culprit, failure_.node);
    } else if ((failure_.kind == FaultKind::NoGradPath || failure_.kind == FaultKind::UnusedInput) && culprit &&
               !program_.instructions[culprit].outputs.empty()) {
        anchors_[failure_.instruction] = {culprit, program_.instructions[culprit].outputs[0]};
    }
}

InstructionId Extractor::makerOf(NodeId id) const {
    if (!id) {
        return {};
    }
    const NodeRecord& node = trace_.nodes[trace_.nodes[id].wrapped ? trace_.nodes[id].wrapped : id];
    return node.function ? trace_.functions[node.function].instruction
           : node.op     ? trace_.ops[node.op].instruction
                         : InstructionId();
}

/// The last call is the one that failed, if any did.
BlockId Extractor::callbackOf(const Instruction& instruction) const {
    const bool wasCalled = instruction.callback && instruction.opcode != Opcode::RemoveHook &&
                           !program_.callbacks[instruction.callback].calls.empty();
    return wasCalled ? program_.callbacks[instruction.callback].calls.back() : BlockId();
}

bool Extractor::isExpressible(InstructionId id) const {
    const Instruction instruction = program_.instructions[id];
    if (instruction.caught || !facts_[id].block || (facts_[id].block != Program::kMain && !owners_[facts_[id].block])) {
        return false;
    }
    bool readsTensors = false;
    forEachOperand(instruction.operands, [&](Register) { readsTensors = true; });
    switch (instruction.opcode) {
    case Opcode::Op:
        return (readsTensors || id == failure_.instruction) &&
               !(instruction.observation && instruction.observation->isRegion) && instruction.name != "lift_fresh";
    case Opcode::Input:
    case Opcode::ReadValue:
        return readsTensors && id == finding_.culprit;
    case Opcode::AddHook:
        return callbackOf(instruction) &&
               static_cast<HookKind>(instruction.operands[1].integer()) != HookKind::NodePost;
    case Opcode::Drop:
    case Opcode::Name:
    case Opcode::SetGradMode:
    case Opcode::SetInference:
    case Opcode::SetSavedHooks:
    case Opcode::UseValue:
    case Opcode::ExternalWrite:
    case Opcode::RemoveHook:
    case Opcode::OptimizerStep:
        return false;
    default:
        return true;
    }
}

void Extractor::addWithOwners(InstructionId id, std::set<InstructionId>& set) const {
    while (id && isExpressible(id) && set.insert(id).second) {
        id = owners_[facts_[id].block];
    }
}

void Extractor::addAliases(TensorId tensor, std::set<InstructionId>& set) const {
    for (; tensor && trace_.tensors[tensor].source; tensor = trace_.tensors[tensor].source) {
        addWithOwners(instructionOf(trace_, tensor), set);
        addWithOwners(makerOf(trace_.tensors[tensor].gradFn), set);
        if (const ActionId flag = lastAction(trace_, Opcode::SetRequiresGrad, tensor, failure_.event)) {
            addWithOwners(trace_.actions[flag].instruction, set);
        }
    }
}

std::set<InstructionId> Extractor::core() const {
    std::set<InstructionId> core = pinned_;
    addAliases(failure_.slot ? trace_.slots[failure_.slot].tensor : TensorId(), core);
    addAliases(finding_.write ? trace_.writes[finding_.write].through : TensorId(), core);
    addAliases(failure_.tensor, core);
    addAliases(failure_.other, core);
    // A body's instructions come after their owner, so this loop reaches them too.
    for (const InstructionId id : core) {
        const Instruction instruction = program_.instructions[id];
        for (const BlockId block : {instruction.body, callbackOf(instruction)}) {
            for (const InstructionId inner :
                 block ? program_.blocks[block].instructions : std::vector<InstructionId>()) {
                addWithOwners(inner, core);
            }
        }
    }
    return core;
}

std::set<InstructionId> Extractor::coreAndLast(std::size_t count) const {
    std::set<InstructionId> kept = core();
    // A run that was told to keep going has instructions past its first error.
    const std::size_t end = failure_.outcome == Outcome::Skipped && failure_.instruction
                                ? failure_.instruction.index + 1
                                : program_.instructions.size();
    for (std::size_t index = end; index-- > 0 && kept.size() < count;) {
        addWithOwners(InstructionId(index), kept);
    }
    return kept;
}

Sketch Extractor::extract(const Selection& selection) const {
    return Builder(*this, selection).run();
}

} // namespace retrograde::shrinking
