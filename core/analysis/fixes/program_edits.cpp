// A register is a variable: `r = clone(r)` gives all later instructions the copy, with no need to rename anything.

#include "core/analysis/fixes/program_edits.h"

#include "core/analysis/findings/queries.h"
#include "core/analysis/fixes/split_dimension.h"
#include "core/program/observation.h"
#include "core/program/program_draft.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

namespace retrograde::fixes {
namespace {

class Editor {
public:
    explicit Editor(const Trace& trace) : trace_(trace), original_(*trace.program), program_(original_) {}

    bool apply(const Edit& edit) {
        if (!edit.instruction) {
            return false;
        }
        switch (edit.kind) {
        case EditKind::MoveAfter:
            return moveAfter(edit);
        case EditKind::PadGradients:
            return padGradients(edit);
        case EditKind::NonReentrant:
            return false;
        case EditKind::DetachCarried:
            return changeOperand(edit, edit.instruction);
        default:
            const std::vector<InstructionId> all = repeatsOf(edit.instruction);
            return std::all_of(all.begin(), all.end(), [&](InstructionId id) { return applyAt(edit, id); });
        }
    }

    /// A recording reloads its parameters at each step, which would bring back the NaNs that a fix has prevented.
    void forgetSpoiledValues() {
        const auto isSpoiled = [](const ObservedValues& reload) {
            const Array values = reload.seen.values();
            const std::vector<double> all = values.hasValues() ? values.toDoubles() : std::vector<double>();
            return std::any_of(all.begin(), all.end(), [](double value) { return !std::isfinite(value); });
        };
        for (InstructionId id(0); id < original_.instructions.nextId(); ++id.index) {
            if (const auto seen = original_.instructions[id].observation;
                seen && !seen->reloads.empty() && at(id).observation) {
                auto cleaned = std::make_shared<Observation>(*seen);
                std::erase_if(cleaned->reloads, isSpoiled);
                at(id).observation = std::move(cleaned);
            }
        }
    }

    std::shared_ptr<Program> finish() {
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
                edited.insert(edited.end(), splice.removed ? 0 : 1, id);
                edited.insert(edited.end(), splice.after.begin(), splice.after.end());
            }
            block.instructions = std::move(edited);
        }
        return program_.finish();
    }

private:
    struct Splice {
        std::vector<InstructionId> before;
        std::vector<InstructionId> after;
        bool removed = false;
    };

    Instruction& at(InstructionId id) { return program_[id]; }

    /// The same piece of code, whoever called it.
    bool isSamePlace(StackId a, StackId b) const {
        const Sources& sources = trace_.sources();
        const auto sameFrame = [&](StackId x, StackId y) {
            return sources.frame(x).file == sources.frame(y).file && sources.frame(x).span == sources.frame(y).span;
        };
        return a && b && (a == b || (sameFrame(a, b) && sameFrame(sources.userFrame(a), sources.userFrame(b))));
    }

    std::vector<InstructionId> repeatsOf(InstructionId id) const {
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

    InstructionId make(InstructionId near, Opcode opcode, std::string_view name, std::vector<Operand> operands,
                       Registers outputs = {}) {
        return program_->instructions.add({.opcode = opcode,
                                           .stack = at(near).stack,
                                           .name = Symbol(name),
                                           .operands = std::move(operands),
                                           .outputs = std::move(outputs)});
    }

    /// Computes a value for one instruction alone.
    Register temporary(InstructionId user, std::string_view op, std::vector<Operand> operands) {
        const Register result = program_->newRegister();
        splices_[user].before.push_back(make(user, Opcode::Op, op, std::move(operands), {result}));
        splices_[user].after.push_back(make(user, Opcode::Drop, "", {result}));
        return result;
    }

    void rebind(std::vector<InstructionId>& list, InstructionId near, std::string_view op, Register reg) {
        list.push_back(make(near, Opcode::Op, op, {reg}, {reg}));
    }

    void replace(InstructionId id, std::string_view op, const Operand& operand, const Registers& outputs) {
        at(id) = {.stack = at(id).stack, .name = Symbol(op), .operands = {operand}, .outputs = outputs};
    }

    bool applyAt(const Edit& edit, InstructionId id) {
        switch (edit.kind) {
        case EditKind::OutOfPlace:
            return outOfPlace(id);
        case EditKind::CloneOperand:
        case EditKind::DetachOperand:
        case EditKind::ClampOperand:
            return changeOperand(edit, id);
        case EditKind::CloneResult:
        case EditKind::RequireGrad:
            return changeResult(edit, id);
        case EditKind::DetachOutOfPlace:
            replace(id, "detach", at(id).operands[0].tensor(), {at(id).operands[0].tensor()});
            return true;
        case EditKind::UnderNoGrad:
            if (const OpId op = opOf(id); op && trace_.ops[op].gradMode) {
                splices_[id].before.push_back(make(id, Opcode::SetGradMode, "", {false}));
                splices_[id].after.push_back(make(id, Opcode::SetGradMode, "", {true}));
            }
            return true;
        case EditKind::RetainGraph:
        case EditKind::ReleaseGraph:
            at(id).operands[3] = edit.kind == EditKind::RetainGraph;
            return true;
        case EditKind::CreateGraph:
            at(id).operands[3] = true;
            at(id).operands[4] = true;
            return true;
        case EditKind::UpdateInPlace:
            return false; // The rebinding of a variable leaves no instruction.
        case EditKind::AllowUnused:
            at(id).operands[5] = true;
            return true;
        case EditKind::LeaveNoGrad:
        case EditKind::SoftenToNoGrad:
            at(id).operands[0] = edit.kind == EditKind::LeaveNoGrad;
            return true;
        case EditKind::SingleViews:
            return singleViews(id);
        case EditKind::DropDirty:
            return dropDirty(edit, id);
        case EditKind::Reconnect:
            return reconnect(id);
        default:
            return changeRoot(edit, id);
        }
    }

    OpId opOf(InstructionId id) {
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

    /// `y[0] = 1` writes through a view that its own line takes, and it is `y` that has to be copied.
    bool outOfPlace(InstructionId id) {
        const OpId op = opOf(id);
        if (!op || !at(id).operands[0].isTensor()) {
            return !op;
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
        rebind(splices_[first].before, first, "clone", at(first).operands[0].tensor());
        return true;
    }

    bool singleViews(InstructionId id) {
        const OpId op = opOf(id);
        const std::optional<std::int64_t> along = splitDimension(trace_, op);
        if (!along) {
            return false;
        }
        const Instruction together = at(id);
        const std::int64_t rank = trace_.layoutOf(trace_.argumentsOf(op)[0].tensor()).dim();
        const std::int64_t dim = *along;
        std::int64_t start = 0;
        for (std::size_t i = 0; i < std::min(together.outputs.size(), trace_.outputsOf(op).size()); ++i) {
            const Layout& view = trace_.layoutOf(trace_.outputsOf(op)[i]);
            std::vector<Operand> operands{together.operands[0], dim, start};
            start += view.dim() == rank ? view.size(dim) : 1;
            operands.insert(operands.end(), view.dim() == rank ? 1 : 0, start);
            splices_[id].after.push_back(make(id, Opcode::Op, view.dim() == rank ? "slice.Tensor" : "select.int",
                                              std::move(operands), {together.outputs[i]}));
        }
        splices_[id].removed = true;
        return true;
    }

    bool isSameLine(StackId a, StackId b) const {
        const Sources& sources = trace_.sources();
        if (!a || !b) {
            return false;
        }
        const Frame& one = sources.frame(sources.userFrame(a));
        const Frame& other = sources.frame(sources.userFrame(b));
        return one.file == other.file && one.span.line == other.span.line && one.caller == other.caller;
    }

    /// The edit's tensor among the operands of its own instruction, as (operand, item of a list).
    std::vector<std::pair<std::size_t, std::size_t>> positionsOf(const Edit& edit) const {
        std::vector<std::pair<std::size_t, std::size_t>> positions;
        const std::vector<Operand> operands = original_.instructions[edit.instruction].operands;
        for (std::size_t i = 0; i < operands.size(); ++i) {
            const Operand::List list = operands[i].isTensorList() ? operands[i].tensors()
                                       : operands[i].isTensor()   ? Operand::List{operands[i].tensor()}
                                                                  : Operand::List();
            for (std::size_t item = 0; item < list.size(); ++item) {
                if (list[item] && (list[item] == trace_.tensors[edit.tensor].reg ||
                                   (operands[i].isTensor() && isArgument(edit, i)))) {
                    positions.emplace_back(i, item);
                }
            }
        }
        return positions;
    }

    bool isArgument(const Edit& edit, std::size_t position) const {
        return edit.op && position < trace_.argumentsOf(edit.op).size() &&
               trace_.argumentsOf(edit.op)[position] == Argument(edit.tensor);
    }

    bool changeOperand(const Edit& edit, InstructionId id) {
        const auto changed = [&](Register reg) {
            if (edit.kind == EditKind::ClampOperand) {
                return temporary(
                    id, "clamp",
                    {reg, edit.low ? Operand(*edit.low) : Operand(), edit.high ? Operand(*edit.high) : Operand()});
            }
            if (edit.kind == EditKind::CloneOperand && at(id).opcode == Opcode::Function) {
                const Register copy = program_->newRegister();
                splices_[id].before.push_back(make(id, Opcode::Op, "clone", {reg}, {copy}));
                renameWithin(id, reg, copy);
                return copy;
            }
            return temporary(id, edit.kind == EditKind::CloneOperand ? "clone" : "detach", {reg});
        };
        const auto positions = positionsOf(edit);
        for (const auto& [position, item] : positions) {
            const Operand operand = position < at(id).operands.size() ? at(id).operands[position] : Operand();
            if (operand.isTensor()) {
                const Register reg = changed(operand.tensor());
                at(id).operands[position] = reg;
            } else if (operand.isTensorList() && item < operand.tensors().size() && operand.tensors()[item]) {
                Operand::List list = operand.tensors();
                list[item] = changed(list[item]);
                at(id).operands[position] = std::move(list);
            }
        }
        return !positions.empty();
    }

    /// The forward and backward of a Function name its arguments by the caller's registers.
    void renameWithin(InstructionId function, Register from, Register to) {
        std::vector<BlockId> blocks =
            at(function).callback ? original_.callbacks[at(function).callback].calls : std::vector<BlockId>();
        blocks.push_back(at(function).body);
        std::erase(blocks, BlockId());
        const auto renamed = [&](Register reg) { return reg == from ? to : reg; };
        const auto renameAll = [&](Registers& registers) {
            std::transform(registers.begin(), registers.end(), registers.begin(), renamed);
        };
        for (const BlockId block : blocks) {
            renameAll(program_->blocks[block].results);
            for (const InstructionId id : original_.blocks[block].instructions) {
                renameAll(at(id).outputs);
                for (Operand& operand : at(id).operands) {
                    operand = operand.map<Register>(renamed);
                }
            }
        }
    }

    bool changeResult(const Edit& edit, InstructionId id) {
        const Registers model = original_.instructions[edit.instruction].outputs;
        const std::size_t found =
            std::find(model.begin(), model.end(), trace_.tensors[edit.tensor].reg) - model.begin();
        const std::size_t position = model.size() == 1 ? 0 : found;
        const Register result = position < at(id).outputs.size() ? at(id).outputs[position] : Register();
        if (result && edit.kind == EditKind::CloneResult) {
            rebind(splices_[id].after, id, "clone", result);
        } else if (result && id == edit.instruction) {
            splices_[id].after.push_back(make(id, Opcode::SetRequiresGrad, "", {result, true}));
        }
        return position < model.size();
    }

    bool changeRoot(const Edit& edit, InstructionId id) {
        const std::vector<TensorId>& tensors = trace_.calls[edit.call].roots;
        const std::size_t position = std::find(tensors.begin(), tensors.end(), edit.tensor) - tensors.begin();
        Operand::List roots = at(id).operands[0].tensors();
        Operand::List seeds = at(id).operands[1].tensors();
        if (position >= roots.size()) {
            return false;
        }
        seeds.resize(roots.size());
        const Layout& layout = trace_.layoutOf(edit.tensor);
        if (edit.kind == EditKind::SeedOnes) {
            seeds[position] = temporary(id, "ones_like", {roots[position]});
        } else if (edit.kind != EditKind::ReshapeSeed) {
            roots[position] = temporary(id, edit.kind == EditKind::SumRoot ? "sum" : "mean", {roots[position]});
        } else if (seeds[position]) {
            seeds[position] = temporary(id, trace_.layoutOf(edit.seed).numel() == layout.numel() ? "reshape" : "expand",
                                        {seeds[position], layout.sizes});
        }
        at(id).operands[0] = std::move(roots);
        at(id).operands[1] = std::move(seeds);
        return true;
    }

    bool dropDirty(const Edit& edit, InstructionId id) {
        const auto positions = positionsOf(edit);
        Operand::List dirty = at(id).operands[0].tensors();
        if (positions.empty() || positions[0].second >= dirty.size()) {
            return false;
        }
        dirty.erase(dirty.begin() + positions[0].second);
        at(id).operands[0] = std::move(dirty);
        return true;
    }

    bool reconnect(InstructionId id) {
        const Instruction instruction = at(id);
        if (instruction.opcode == Opcode::DetachInPlace) {
            splices_[id].removed = true;
        } else if (instruction.opcode == Opcode::GetData ||
                   (instruction.opcode == Opcode::Op && instruction.name == "detach")) {
            replace(id, "alias", instruction.operands[0], instruction.outputs);
        } else if (instruction.opcode == Opcode::Input && !instruction.operands[1].tensors().empty()) {
            replace(id, "stack", instruction.operands[1], instruction.outputs);
        } else {
            return false;
        }
        return true;
    }

    bool padGradients(const Edit& edit) {
        const std::size_t wanted = trace_.functions[edit.function].inputs.size();
        bool padded = false;
        for (Block& block : program_->blocks) {
            if (isSamePlace(block.returnedAt, edit.stack) && block.results.size() < wanted) {
                block.results.resize(wanted);
                padded = true;
            }
        }
        return padded;
    }

    /// Moves the run of instructions that the write's line issued, such as a whole optimizer step.
    bool moveAfter(const Edit& edit) {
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
        std::vector<InstructionId> moved{make(backward, Opcode::SetGradMode, "", {gradMode})};
        std::set<Register> used;
        for (auto id = first; id != target; ++id) {
            // What the moved code reads must live until it has run.
            const bool isDrop = at(*id).opcode == Opcode::Drop;
            if (isDrop ? used.contains(at(*id).operands[0].tensor()) : id < last) {
                moved.push_back(*id);
                splices_[*id].removed = true;
                used.insert(at(*id).outputs.begin(), at(*id).outputs.end());
                for (const Operand& operand : at(*id).operands) {
                    operand.forEachTensor([&](Register reg) { used.insert(reg); });
                }
            }
        }
        moved.push_back(make(backward, Opcode::SetGradMode, "", {gradModeBefore(target)}));
        splices_[backward].after = std::move(moved);
        return true;
    }

    bool gradModeBefore(std::vector<InstructionId>::const_iterator position) const {
        while (position != original_.blocks[Program::kMain].instructions.begin()) {
            if (original_.instructions.opcodeOf(*--position) == Opcode::SetGradMode) {
                return original_.instructions[*position].operands[0].boolean();
            }
        }
        return true;
    }

    const Trace& trace_;
    const Program& original_;
    ProgramDraft program_;
    std::map<InstructionId, Splice> splices_;
    std::vector<OpId> ops_;
};

} // namespace

std::shared_ptr<Program> editProgram(const Trace& trace, const Remedy& remedy) {
    Editor editor(trace);
    const bool applied =
        std::all_of(remedy.edits.begin(), remedy.edits.end(), [&](const Edit& edit) { return editor.apply(edit); });
    if (!applied || remedy.edits.empty()) {
        return nullptr;
    }
    if (remedy.edits[0].kind == EditKind::ClampOperand) {
        editor.forgetSpoiledValues();
    }
    return editor.finish();
}

} // namespace retrograde::fixes
