#include "core/analysis/findings/queries.h"
#include "core/analysis/warnings/mutation.h"
#include "core/engine/replay.h"
#include "core/program/operands.h"
#include "core/program/program_draft.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <unordered_map>

namespace retrograde {
namespace {

/// Below this, two gradients differ by rounding.
constexpr double kRounding = 1e-5;

/// Gives the nodes that read a mutated value a clone of it, which no later write reaches.
class Protector {
public:
    explicit Protector(const Trace& trace) : trace_(trace), program_(*trace.program) {}

    bool protect(const Mutation& mutation) {
        const NodeRecord& node =
            trace_.nodes[mutation.slot ? trace_.slots[mutation.slot].node : trace_.runs[mutation.run].node];
        const Register reg = trace_.tensors[mutation.kept].reg;
        if (!reg || (mutation.reader && trace_.ops[mutation.reader].recomputed)) {
            return false;
        }
        if (node.function) {
            return protectInFunction(trace_.functions[node.function].instruction, reg, mutation);
        }
        if (!node.op || !trace_.ops[node.op].instruction) {
            return false;
        }
        const InstructionId id = trace_.ops[node.op].instruction;
        if (!done_.emplace(id, reg).second) {
            return true;
        }
        if (!trace_.slots[mutation.slot].isOutput) {
            const Register copy = program_->newRegister();
            before_[id].push_back(clone(reg, copy, id));
            substitute(id, reg, copy);
            return true;
        }
        // The node keeps the result itself, and the rest of the program gets the clone.
        const Register result = program_->newRegister();
        Registers& outputs = program_[id].outputs;
        if (trace_.ops[node.op].inPlace || std::count(outputs.begin(), outputs.end(), reg) == 0) {
            return false;
        }
        std::replace(outputs.begin(), outputs.end(), reg, result);
        after_[id].push_back(clone(result, reg, id));
        return true;
    }

    /// The edited program, as far as an instruction of its main block.
    std::shared_ptr<const Program> finish(InstructionId last) {
        for (Block& block : program_->blocks) {
            std::vector<InstructionId> edited;
            for (const InstructionId id : block.instructions) {
                if (const auto found = before_.find(id); found != before_.end()) {
                    edited.insert(edited.end(), found->second.begin(), found->second.end());
                }
                edited.push_back(id);
                if (const auto found = after_.find(id); found != after_.end()) {
                    edited.insert(edited.end(), found->second.begin(), found->second.end());
                }
                if (id == last && &block == &program_->blocks[Program::kMain]) {
                    break;
                }
            }
            block.instructions = std::move(edited);
        }
        return program_.finish();
    }

private:
    InstructionId clone(Register from, Register to, InstructionId beside) {
        const StackId stack = program_[beside].stack;
        return program_->instructions.add(
            {.opcode = Opcode::Op, .stack = stack, .name = Symbol("clone"), .operands = {from}, .outputs = {to}});
    }

    void substitute(InstructionId id, Register from, Register to) {
        for (Operand& operand : program_[id].operands) {
            operand = operand.map<Register>([&](Register reg) { return reg == from ? to : reg; });
        }
    }

    bool protectInFunction(InstructionId id, Register reg, const Mutation& mutation) {
        const BlockId body = id ? program_[id].body : BlockId();
        const CallbackId backward = id ? program_[id].callback : CallbackId();
        if (!body || !backward) {
            return false;
        }
        if (!done_.emplace(id, reg).second) {
            return true;
        }
        const Register copy = program_->newRegister();
        if (mutation.slot) {
            for (const InstructionId each : program_->blocks[body].instructions) {
                if (program_[each].opcode == Opcode::SaveForBackward) {
                    before_[each].push_back(clone(reg, copy, each));
                    substitute(each, reg, copy);
                }
            }
            return true;
        }
        // A recomputed graph would lead to the clone, and the gradient would never reach the tensor itself.
        if (trace_.ops[mutation.reader].node) {
            return false;
        }
        const InstructionId cloning = clone(reg, copy, id);
        program_->blocks[body].instructions.push_back(cloning);
        for (const BlockId block : program_->callbacks[backward].calls) {
            for (const InstructionId each : program_->blocks[block].instructions) {
                if (program_[each].opcode != Opcode::Drop) {
                    substitute(each, reg, copy);
                }
            }
        }
        keepUntilCloned(body, reg);
        return true;
    }

    void keepUntilCloned(BlockId body, Register reg) {
        std::erase_if(program_->blocks[body].instructions, [&](InstructionId each) {
            const Instruction& instruction = program_[each];
            return instruction.opcode == Opcode::Drop && subjectOf(instruction.operands) == reg;
        });
    }

    const Trace& trace_;
    ProgramDraft program_;
    std::set<std::pair<InstructionId, Register>> done_;
    std::unordered_map<InstructionId, std::vector<InstructionId>> before_;
    std::unordered_map<InstructionId, std::vector<InstructionId>> after_;
};

using Gradients = std::map<Register, std::pair<TensorId, std::vector<double>>>;

/// What an outermost call gave each leaf. Nothing if any of it has no values.
std::optional<Gradients> gradientsOf(const Trace& trace, CallId id) {
    Gradients gradients;
    bool complete = true;
    const auto add = [&](TensorId leaf, TensorId gradient, EventId event) {
        const Array array = trace.valueAt(gradient, event);
        complete = complete && array.hasValues();
        if (complete && trace.tensors[leaf].reg) {
            const std::vector<double> values = array.toDoubles();
            auto& [tensor, sum] = gradients[trace.tensors[leaf].reg];
            tensor = leaf;
            sum.resize(values.size());
            std::transform(sum.begin(), sum.end(), values.begin(), sum.begin(), std::plus());
        }
    };
    const CallRecord& call = trace.calls[id];
    for (const RunRecord& run : trace.runs) {
        if (run.accumulated && run.start > call.start && run.start < call.end) {
            add(trace.nodes[run.node].tensor, trace.incomingOf(trace.runs.idOf(run)).front(), run.start);
        }
    }
    for (std::size_t i = 0; i < call.results.size(); ++i) {
        if (call.results[i]) {
            add(call.inputs[i], call.results[i], call.end);
        }
    }
    return complete && call.end ? std::optional(std::move(gradients)) : std::nullopt;
}

GradientError errorOf(TensorId leaf, const std::vector<double>& actual, const std::vector<double>& right) {
    GradientError error{leaf};
    double differences = 0;
    double squares = 0;
    for (std::size_t i = 0; i < right.size(); ++i) {
        differences += (actual[i] - right[i]) * (actual[i] - right[i]);
        squares += right[i] * right[i];
        if (std::abs(actual[i] - right[i]) > std::abs(error.actual - error.right)) {
            error = {leaf, 0, static_cast<std::int64_t>(i), actual[i], right[i]};
        }
    }
    error.relative = differences > 0 ? std::sqrt(differences / squares) : 0;
    return error;
}

} // namespace

std::optional<GradientError> measureMutations(const Trace& trace, const std::vector<Mutation>& mutations,
                                              const EngineOptions& options) {
    const CallId call = outermostCall(trace, trace.runs[mutations.front().run].call);
    const std::optional<Gradients> actual = gradientsOf(trace, call);
    if (!actual) {
        return std::nullopt;
    }
    Protector protector(trace);
    if (!std::all_of(mutations.begin(), mutations.end(),
                     [&](const Mutation& each) { return protector.protect(each); })) {
        return std::nullopt;
    }
    std::shared_ptr<Trace> again;
    try {
        again = replay(protector.finish(trace.calls[call].instruction), options);
    } catch (const Refusal&) {
        return std::nullopt;
    }
    // An opaque node hands back the gradients that were recorded, whatever it is given.
    const bool opaque =
        std::any_of(trace.calls[call].plan.begin(), trace.calls[call].plan.end(),
                    [&](const auto& planned) { return trace.nodes[planned.node].kind == NodeKind::Opaque; });
    const auto right = call < again->calls.nextId() && !opaque ? gradientsOf(*again, call) : std::nullopt;
    if (!right) {
        return std::nullopt;
    }
    GradientError worst;
    std::size_t wrong = 0;
    for (const auto& [reg, gradient] : *actual) {
        const auto other = right->find(reg);
        if (other == right->end() || other->second.second.size() != gradient.second.size()) {
            return std::nullopt;
        }
        const GradientError error = errorOf(gradient.first, gradient.second, other->second.second);
        wrong += error.relative > kRounding ? 1 : 0;
        worst = error.relative > worst.relative ? error : worst;
    }
    worst.wrongLeaves = wrong;
    worst.leaves = actual->size();
    return worst;
}

} // namespace retrograde
