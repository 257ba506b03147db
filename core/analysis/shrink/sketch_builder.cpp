#include "core/analysis/shrink/sketch_builder.h"

#include "core/analysis/shrink/cpu_twins.h"
#include "core/ops/ops.h"
#include "core/program/observation.h"
#include "core/program/operands.h"

#include <algorithm>
#include <utility>

namespace retrograde::shrinking {
namespace {

bool reads(const Instruction& instruction, Register wanted) {
    bool found = false;
    forEachOperand(instruction.operands, [&](Register reg) { found = found || reg == wanted; });
    return found;
}

/// An optimizer's op over lists of parameters keeps only the entries for one of them.
void keepOneParameter(Statement& statement, Register parameter) {
    const bool isMultiTensor = statement.opcode == Opcode::Op && factsOf(statement.name).has(kMultiTensor);
    if (!isMultiTensor || statement.operands.empty() || !statement.operands.front().isTensorList()) {
        return;
    }
    const Operand::List all = statement.operands.front().tensors();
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

class Builder {
public:
    Builder(const Trace& trace, const RunIndex& index, const Fault& fault, const Selection& selection)
        : trace_(trace), program_(*trace.program), index_(index), fault_(fault), selection_(selection),
          nextRegister_(program_.registerCount) {
        for (const InstructionId id : selection.kept) {
            keptByBlock_[index_.factsAt(id).block].push_back(id);
        }
        for (const InstructionId id : keptByBlock_[Program::kMain]) {
            const Instruction instruction = program_.instructions[id];
            std::copy_if(instruction.outputs.begin(), instruction.outputs.end(),
                         std::inserter(globals_, globals_.end()),
                         [&](Register reg) { return !reads(instruction, reg); });
        }
    }

    Sketch run() {
        fill(sketch_.main, Program::kMain);
        dropUnusedLosses();
        sketch_.isWarning = fault_.failure == nullptr;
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

    TensorId tensorOf(Register reg) const { return index_.tensorOf(reg); }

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
        const Block& block = program_.blocks[id];
        scopes_.push_back({&body});
        define(scopes_.back(), body.parameters);
        for (const InstructionId instruction : keptByBlock_[id]) {
            add(instruction);
        }
        for (const Register result : block.results) {
            body.results.push_back(result ? resolveResult(result, body) : result);
        }
        body.returnedAt = block.returnedAt;
        body.returnRoles.causes = fault_.is(FaultKind::InvalidGradient) && block.returnedAt == fault_.failure->blame;
        scopes_.pop_back();
    }

    /// An empty callback hands on a parameter of the right shape, where it has one.
    Register resolveResult(Register result, const Body& body) {
        const bool isEmptyCallback = isCallback_ && body.mode == Mode::NoGrad && body.statements.empty();
        if (isEmptyCallback && !isVisible(result) && tensorOf(result)) {
            const Shape& sizes = trace_.layoutOf(tensorOf(result)).sizes;
            for (const Register parameter : body.parameters) {
                if (tensorOf(parameter) && trace_.layoutOf(tensorOf(parameter)).sizes == sizes) {
                    return parameter;
                }
            }
        }
        provide(result, {}, {});
        return result;
    }

    void add(InstructionId id) {
        const Instruction instruction = program_.instructions[id];
        const RunIndex::Facts& facts = index_.factsAt(id);
        Statement statement{instruction.opcode, instruction.name, instruction.operands, instruction.outputs,
                            facts.mode};
        statement.stack = instruction.stack;
        statement.roles = {id == fault_.saver, id == fault_.finding.culprit && !fault_.is(FaultKind::InvalidGradient),
                           id == fault_.showsAt};
        const WriteId write = fault_.finding.write;
        keepOneParameter(statement, write ? trace_.tensors[trace_.writes[write].through].reg : Register());
        if (statement.opcode == Opcode::Backward || statement.opcode == Opcode::Grad) {
            if (const auto anchor = fault_.anchors.find(id); anchor != fault_.anchors.end() && selection_.sumsLate) {
                addLoss(anchor->second.result);
            }
            reroot(statement, id);
        }
        const Register subject = subjectOf(statement.operands);
        const Register first = subject && isVisible(subject) ? subject : Register();
        forEachOperand(statement.operands,
                       [&](Register reg) { provide(reg, first, facts.op ? trace_.ops[facts.op].start : EventId()); });
        addBodies(statement, instruction);
        if (facts.op && statement.opcode == Opcode::Op && factsOf(statement.name).has(kDeviceOnly)) {
            moveToCpu(statement, facts.op);
        } else if (facts.op && trace_.ops[facts.op].opaque) {
            if (instruction.observation) {
                statement.keywords = instruction.observation->keywords;
            }
            standIn(statement, facts.op);
        }
        emit(scopes_.back(), std::move(statement));
        for (const auto& [call, anchor] : fault_.anchors) {
            // The sum goes where the call can see it, which is outside a checkpoint.
            const bool isDone = anchor.maker == id || index_.ownerOf(index_.factsAt(anchor.maker).block) == id;
            if (isDone && !selection_.sumsLate && (scopes_.size() == 1 || facts.block == index_.factsAt(call).block)) {
                addLoss(anchor.result);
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
            if (const Registers& own = program_.blocks[instruction.body].parameters; !own.empty()) {
                body.parameters = own;
            }
            const bool wasCallback = std::exchange(isCallback_, false);
            fill(body, instruction.body);
            isCallback_ = wasCallback;
            if (isCheckpoint) {
                statement.outputs = body.results = escapingFrom(body, instruction.body);
            }
        }
        const BlockId callback = index_.callbackOf(instruction);
        if (callback && (!isCheckpoint || fault_.is(FaultKind::CheckpointMismatch))) {
            const bool wasCallback = std::exchange(isCallback_, true);
            fill(statement.bodies.emplace_back(Body{.parameters = program_.blocks[callback].parameters, .mode = mode}),
                 callback);
            isCallback_ = wasCallback;
        }
    }

    /// A recording does not say what a region returns: later instructions simply name its tensors.
    Registers escapingFrom(const Body& region, BlockId block) const {
        std::set<Register> wanted(region.results.begin(), region.results.end());
        for (const InstructionId id : selection_.kept) {
            if (const BlockId user = index_.factsAt(id).block;
                user != block && index_.ownerOf(user) != index_.ownerOf(block)) {
                forEachOperand(program_.instructions[id].operands, [&](Register reg) { wanted.insert(reg); });
            }
        }
        for (const auto& [call, anchor] : fault_.anchors) {
            wanted.insert(anchor.result);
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
        const bool staysGlobal = index_.isGlobal(reg) && (isCallback_ || scopes_.back().body->mode == Mode::Grad);
        Scope& scope = staysGlobal ? scopes_.front() : scopes_.back();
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
        if (const auto fill = fault_.fills.find(reg); fill != fault_.fills.end()) {
            input.fill = fill->second;
        }
        if (record.isInference) {
            input.mode = Mode::Inference;
        }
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
        if (!isVisible(result) || losses_.contains(result)) {
            return;
        }
        Register terms = result;
        if (selection_.squaresLoss) {
            terms = newRegister("squares");
            emit(scopes_.back(), {.name = Symbol("mul.Tensor"), .operands = {result, result}, .outputs = {terms}});
        }
        const Register loss = losses_[result] = newRegister("loss");
        emit(scopes_.back(), {.name = Symbol("sum"), .operands = {terms}, .outputs = {loss}});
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

    void reroot(Statement& statement, InstructionId id) {
        auto call = readOperands<operands::Backward>(statement.operands);
        const auto anchor = fault_.anchors.find(id);
        const auto loss = anchor == fault_.anchors.end() ? losses_.end() : losses_.find(anchor->second.result);
        const bool hasItsRoots =
            std::all_of(call.roots.begin(), call.roots.end(), [&](Register root) { return isVisible(root); });
        if (hasItsRoots || loss == losses_.end() || !isVisible(loss->second)) {
            return;
        }
        usedLosses_.insert(loss->second);
        call.roots = {loss->second};
        call.seeds.clear();
        if (!fault_.is(FaultKind::UnusedInput) && !call.inputs.empty()) {
            call.inputs = leaves_;
            call.allowUnused = leaves_.size() > 1;
            statement.outputs.clear();
        }
        statement.operands = packOperands(std::move(call));
    }

    void moveToCpu(Statement& statement, OpId id) {
        if (!selection_.standsInForKernels && replaceByCpuTwin(statement)) {
            return;
        }
        const auto isWorkspace = [&](Register reg) {
            return !reg || !tensorOf(reg) || !trace_.tensors[tensorOf(reg)].requiresGrad;
        };
        while (statement.outputs.size() > 1 && isWorkspace(statement.outputs.back())) {
            statement.outputs.pop_back();
        }
        standIn(statement, id);
        statement.standsFor.reset();
        sketch_.hasKernelStandIn = true;
    }

    /// Puts a Function that has the same node name and saves the same tensors in the place of an opaque op.
    void standIn(Statement& statement, OpId id) {
        const OpRecord& op = trace_.ops[id];
        statement.standsFor = OpaqueOp{statement.name, statement.operands, statement.outputs};
        Operand::List inputs;
        forEachOperand(statement.operands, [&](Register reg) { inputs.push_back(reg); });
        if (op.inPlace && !inputs.empty()) {
            statement.name = Symbol("zero_");
            statement.operands = {inputs.front()};
            statement.outputs.clear();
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
        forward.statements.push_back({.opcode = Opcode::SaveForBackward,
                                      .operands = packOperands(operands::TensorList<>{saved}),
                                      .mode = Mode::NoGrad});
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

    const Trace& trace_;
    const Program& program_;
    const RunIndex& index_;
    const Fault& fault_;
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

} // namespace

Sketch buildSketch(const Trace& trace, const RunIndex& index, const Fault& fault, const Selection& selection) {
    return Builder(trace, index, fault, selection).run();
}

} // namespace retrograde::shrinking
