#include "core/analysis/shrink/python_writer.h"

#include "core/analysis/findings/wording.h"
#include "core/analysis/shrink/op_spelling.h"
#include "core/load/script/runtime/objects.h"
#include "core/ops/ops.h"
#include "core/program/operands.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace retrograde::shrinking {
namespace {

constexpr std::string_view kReserved = " False None True and as assert async await break checkpoint class continue ctx "
                                       "def del elif else except finally float for from "
                                       "global grads if import in is lambda nonlocal not or pass passes raise return "
                                       "staticmethod torch try while with yield ";

/// Names come from a file that may be a stranger's, and the user is going to run this script.
bool isPlainName(const std::string& name) {
    const auto isWordCharacter = [](char c) {
        return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
    };
    return !name.empty() && name[0] > '9' && name[0] != '_' && std::all_of(name.begin(), name.end(), isWordCharacter) &&
           kReserved.find(" " + name + " ") == std::string_view::npos;
}

std::string asTuple(const std::vector<std::string>& items) {
    return items.size() == 1 ? "(" + items[0] + ",)" : joined(items);
}

class Writer {
public:
    Writer(const Sketch& sketch, const Trace& trace, bool anonymous)
        : sketch_(sketch), trace_(trace), anonymous_(anonymous) {}

    Script run() {
        bool hasCheckpoint = false;
        forEachStatement(sketch_.main, [&](const Statement& statement) {
            hasCheckpoint = hasCheckpoint || statement.opcode == Opcode::Checkpoint;
            for (const Operand& operand : statement.operands) {
                operand.forEachTensor([&](Register reg) { used_.insert(reg); });
            }
            for (const Body& body : statement.bodies) {
                used_.insert(body.results.begin(), body.results.end());
            }
        });
        line("import torch");
        if (hasCheckpoint) {
            line("from torch.utils.checkpoint import checkpoint");
        }
        blank();
        statements(sketch_.main);
        return std::move(script_);
    }

private:
    void blank() {
        if (!script_.text.ends_with("\n\n") && !script_.text.ends_with(":\n")) {
            script_.text += '\n';
            ++lines_;
        }
    }

    void line(const std::string& code, Roles roles = {}, StackId stack = {}) {
        script_.text += std::string(indent_ * 4, ' ') + code + comment(roles, stack) + "\n";
        script_.statements += code.starts_with('@') ? 0 : 1;
        ++lines_;
        script_.culpritLine = roles.causes ? lines_ : script_.culpritLine;
        script_.failingLine = roles.fails ? lines_ : script_.failingLine;
    }

    std::string comment(Roles roles, StackId stack) const {
        if (!roles.saves && !roles.causes && !roles.fails) {
            return {};
        }
        std::string place = anonymous_ || !stack ? "" : " (" + locationText(trace_, stack) + ")";
        std::erase_if(place, [](char c) { return c >= 0 && c < ' '; });
        return fmt::format("  # {}{}", roleText(roles), place);
    }

    std::string_view roleText(Roles roles) const {
        if (roles.fails) {
            return sketch_.isWarning ? "gives a bad gradient" : "fails";
        }
        if (roles.causes) {
            return "the cause";
        }
        return sketch_.isWarning ? "makes the node that goes wrong" : "makes the node that fails";
    }

    std::string unique(const std::string& wish) {
        const int count = ++taken_[wish];
        return count == 1 ? wish : unique(fmt::format("{}{}", wish, count));
    }

    std::string nameOf(Register reg, const char* fallback = "y") {
        if (!reg) {
            return "None";
        }
        std::string& name = names_[reg];
        if (name.empty()) {
            const auto found = sketch_.names.find(reg);
            const std::string wish =
                found == sketch_.names.end() ? "" : found->second.substr(found->second.rfind('.') + 1);
            const bool isOurs = reg.index >= trace_.program->registerCount;
            name = unique(isPlainName(wish) && (!anonymous_ || isOurs) ? wish : fallback);
        }
        return name;
    }

    Namer namer() {
        return [this](Register reg) { return nameOf(reg); };
    }

    std::string spell(const Operand& operand) { return spellOperand(operand, namer()); }

    template <class List>
    std::vector<std::string> namesOf(const List& registers) {
        std::vector<std::string> names(registers.size());
        std::transform(registers.begin(), registers.end(), names.begin(), namer());
        return names;
    }

    std::vector<std::string> parametersOf(const Body& body, const char* fallback) {
        std::vector<std::string> names;
        for (const Register parameter : body.parameters) {
            const std::string name = parameter ? nameOf(parameter, fallback) : "";
            names.push_back(name.empty() || std::count(names.begin(), names.end(), name) > 0 ? unique("unused") : name);
        }
        return names;
    }

    void statements(const Body& body) {
        Mode mode = body.mode;
        for (const Statement& statement : body.statements) {
            const bool heedsMode = statement.opcode == Opcode::Op || statement.opcode == Opcode::Function ||
                                   statement.mode == Mode::Inference;
            // A made-up tensor is the same with grad mode on or off, so it need not end a `with`.
            const bool staysInside = statement.opcode == Opcode::Input && mode != Mode::Inference;
            const Mode wanted = heedsMode ? statement.mode : staysInside ? mode : body.mode;
            if (wanted != mode) {
                indent_ -= mode != body.mode ? 1 : 0;
                mode = wanted;
                if (mode != body.mode) {
                    line(fmt::format("with torch.{}():", mode == Mode::Grad     ? "enable_grad"
                                                         : mode == Mode::NoGrad ? "no_grad"
                                                                                : "inference_mode"));
                    ++indent_;
                }
            }
            const std::string code = expression(statement);
            line(targetsOf(statement) + code, statement.roles, statement.stack);
        }
        indent_ -= mode != body.mode ? 1 : 0;
    }

    void function(const std::string& head, const Body& body, const std::string& prologue = {},
                  bool returnsTuple = false) {
        line("def " + head + ":");
        ++indent_;
        if (!prologue.empty()) {
            line(prologue);
        }
        statements(body);
        if (!body.results.empty()) {
            line("return " + (returnsTuple ? asTuple(namesOf(body.results)) : joined(namesOf(body.results))),
                 body.returnRoles, body.returnedAt);
        } else if (body.statements.empty()) {
            line("pass");
        }
        --indent_;
        blank();
    }

    std::string targetsOf(const Statement& statement) {
        const bool writesSelf = statement.opcode == Opcode::Op && opName(statement.name).ends_with('_');
        const Registers& outputs = statement.outputs;
        if (writesSelf && outputs.size() == 1 && outputs[0] && subjectOf(statement.operands)) {
            names_[outputs[0]] = nameOf(subjectOf(statement.operands));
        }
        if (writesSelf || std::none_of(outputs.begin(), outputs.end(), [&](Register reg) {
                return reg && (used_.contains(reg) || outputs.size() == 1);
            })) {
            return {};
        }
        std::vector<std::string> names;
        for (const Register reg : outputs) {
            names.push_back(reg && (used_.contains(reg) || outputs.size() == 1)
                                ? nameOf(reg, statement.opcode == Opcode::Input ? "x" : "y")
                                : "_");
        }
        // How many parts a split gives depends on the shapes, which are about to shrink.
        const bool isSplit = statement.opcode == Opcode::Op && factsOf(statement.name).has(kSplits);
        while (isSplit && names.back() == "_") {
            names.pop_back();
        }
        if (isSplit) {
            names.emplace_back("*_");
        }
        return (statement.opcode == Opcode::Grad || statement.opcode == Opcode::SavedTensors ? asTuple(names)
                                                                                             : joined(names)) +
               " = ";
    }

    std::vector<std::string> listedNames(const Statement& statement) {
        return namesOf(readOperands<operands::TensorList>(statement.operands).tensors);
    }

    std::string input(const Statement& statement) {
        if (statement.operands.empty()) {
            return madeUp(statement);
        }
        return fmt::format("torch.tensor({})", spell(readOperands<operands::Input>(statement.operands).copiedFrom));
    }

    std::string assignment(const Statement& statement, std::string_view attribute) {
        const auto [tensor, value] = readOperands<operands::Assignment>(statement.operands);
        const std::string target = nameOf(tensor);
        return fmt::format("{}.{} = {}", target, attribute, nameOf(value));
    }

    std::string expression(const Statement& statement) {
        const auto subject = [&] { return nameOf(subjectOf(statement.operands)); };
        switch (statement.opcode) {
        case Opcode::Op:
            return spellOp(statement, namer());
        case Opcode::Input:
            return input(statement);
        case Opcode::SetRequiresGrad: {
            const bool requiresGrad = readOperands<operands::SetRequiresGrad>(statement.operands).requiresGrad;
            return subject() + (requiresGrad ? ".requires_grad_()" : ".requires_grad_(False)");
        }
        case Opcode::DetachInPlace:
            return subject() + ".detach_()";
        case Opcode::GetData:
            return subject() + ".data";
        case Opcode::SetData:
            return assignment(statement, "data");
        case Opcode::GetGrad:
            return subject() + ".grad";
        case Opcode::SetGrad:
            return assignment(statement, "grad");
        case Opcode::ReadGradFn:
            return subject() + ".grad_fn";
        case Opcode::ReadValue:
            return subject() + (statement.name == "item" ? ".item()" : ".tolist()");
        case Opcode::RetainGrad:
            return subject() + ".retain_grad()";
        case Opcode::SaveForBackward:
            return "ctx.save_for_backward(" + joined(listedNames(statement)) + ")";
        case Opcode::MarkDirty:
            return "ctx.mark_dirty(" + joined(listedNames(statement)) + ")";
        case Opcode::MarkNonDifferentiable:
            return "ctx.mark_non_differentiable(" + joined(listedNames(statement)) + ")";
        case Opcode::SetMaterializeGrads:
            return "ctx.set_materialize_grads(" + spell(readOperands<operands::Switch>(statement.operands).on) + ")";
        case Opcode::SavedTensors:
            return "ctx.saved_tensors";
        case Opcode::AddHook:
            return hook(statement);
        case Opcode::Function:
            return customFunction(statement);
        case Opcode::Checkpoint:
            return checkpoint(statement);
        case Opcode::Backward:
        case Opcode::Grad:
            return backward(statement);
        case Opcode::Raise:
            return raise(statement);
        case Opcode::Drop:
        case Opcode::Name:
        case Opcode::SetGradMode:
        case Opcode::SetInference:
        case Opcode::SetSavedHooks:
        case Opcode::UseValue:
        case Opcode::ExternalWrite:
        case Opcode::Rewind:
        case Opcode::RemoveHook:
        case Opcode::OptimizerStep:
        case Opcode::BeginIteration:
            break;
        }
        throw std::logic_error(fmt::format("a script cannot express {}", opcodeName(statement.opcode)));
    }

    /// A message is kept only if it stands in the source as it is, and so holds no values.
    std::string raise(const Statement& statement) const {
        const std::string message = readOperands<operands::Raise>(statement.operands).message;
        const Location place = locate(trace_, statement.stack);
        const bool isLiteral =
            place && !anonymous_ &&
            trace_.sources().file(place.file).excerpt(place.span).find(message) != std::string_view::npos;
        const bool isBuiltIn = script::Type::derives(statement.name.str(), "Exception");
        return fmt::format("raise {}({})", isBuiltIn ? statement.name.str() : "RuntimeError",
                           script::String(isLiteral ? message : "raised by the model").repr());
    }

    std::string madeUp(const Statement& statement) {
        const std::string flag = statement.requiresGrad ? ", requires_grad=True" : "";
        if (statement.like && statement.fill) {
            return fmt::format("torch.full_like({}, {}{})", nameOf(statement.like), spell(*statement.fill), flag);
        }
        if (statement.like) {
            return fmt::format("torch.rand_like({}{})", nameOf(statement.like), flag);
        }
        std::vector<std::string> sizes(statement.sizes.size());
        std::transform(statement.sizes.begin(), statement.sizes.end(), sizes.begin(),
                       [](std::int64_t size) { return std::to_string(size); });
        // Zeros are valid indices, and a mask of ones selects something.
        const char* factory = isDifferentiable(statement.dtype) ? "rand"
                              : statement.dtype == DType::Bool  ? "ones"
                                                                : "zeros";
        const std::string dtype = statement.dtype == DType::Float32 ? "" : ", dtype=" + spell(statement.dtype);
        if (statement.fill) {
            return fmt::format("torch.full([{}], {}{}{})", joined(sizes), spell(*statement.fill), dtype, flag);
        }
        return fmt::format("torch.{}({}{}{})", factory, sizes.empty() ? "()" : joined(sizes), dtype, flag);
    }

    std::string hook(const Statement& statement) {
        const auto [tensor, kind] = readOperands<operands::AddHook>(statement.operands);
        const std::string name = unique("hook");
        const std::vector<std::string> parameters = parametersOf(statement.bodies[0], "grad");
        blank();
        if (kind == HookKind::NodePre) {
            function(name + "(grads)", statement.bodies[0], asTuple(parameters) + " = grads", true);
        } else {
            function(name + "(" + joined(parameters) + ")", statement.bodies[0]);
        }
        const char* method = kind == HookKind::NodePre  ? "grad_fn.register_prehook"
                             : kind == HookKind::Tensor ? "register_hook"
                                                        : "register_post_accumulate_grad_hook";
        return fmt::format("{}.{}({})", nameOf(tensor), method, name);
    }

    std::string customFunction(const Statement& statement) {
        // Two classes may share a name, as their nodes did: each is applied before the next is defined.
        const std::string name = isPlainName(statement.name.str()) && !anonymous_ ? statement.name.str() : "Custom";
        blank();
        line(fmt::format("class {}(torch.autograd.Function):", name));
        ++indent_;
        for (std::size_t i = 0; i < statement.bodies.size(); ++i) {
            std::vector<std::string> parameters = parametersOf(statement.bodies[i], "grad");
            parameters.insert(parameters.begin(), "ctx");
            line("@staticmethod");
            function(fmt::format("{}({})", i == 0 ? "forward" : "backward", joined(parameters)), statement.bodies[i]);
        }
        --indent_;
        std::vector<std::string> arguments(statement.operands.size());
        std::transform(statement.operands.begin(), statement.operands.end(), arguments.begin(),
                       [&](const Operand& operand) { return operand.isTensor() ? spell(operand) : "None"; });
        return fmt::format("{}.apply({})", name, joined(arguments));
    }

    std::string checkpoint(const Statement& statement) {
        std::vector<std::string> passes;
        blank();
        for (const Body& body : statement.bodies) {
            passes.push_back(unique(passes.empty() ? "region" : "recomputed"));
            const std::string parameters = body.parameters.empty() ? "*inputs" : joined(parametersOf(body, "x"));
            function(fmt::format("{}({})", passes.back(), parameters), body);
        }
        if (passes.size() > 1) {
            line("passes = [" + joined(passes) + "]");
        }
        std::vector<std::string> arguments = listedNames(statement);
        arguments.insert(arguments.begin(), passes.size() > 1 ? "lambda *inputs: passes.pop(0)(*inputs)" : passes[0]);
        return "checkpoint(" + joined(arguments) + ", use_reentrant=False)";
    }

    std::string backward(const Statement& statement) {
        const auto call = readOperands<operands::Backward>(statement.operands);
        const bool isGrad = statement.opcode == Opcode::Grad;
        const bool isMethod = !isGrad && call.roots.size() == 1;
        const bool hasSeeds =
            std::any_of(call.seeds.begin(), call.seeds.end(), [](Register seed) { return static_cast<bool>(seed); });
        const auto oneOrAll = [&](const Operand::List& list) {
            return list.size() == 1 ? nameOf(list.front()) : spell(list);
        };
        std::vector<std::string> arguments;
        const auto addIf = [&](bool isNeeded, const std::string& argument) {
            if (isNeeded) {
                arguments.push_back(argument);
            }
        };
        addIf(!isMethod, oneOrAll(call.roots));
        addIf(isGrad, oneOrAll(call.inputs));
        addIf(hasSeeds, oneOrAll(call.seeds));
        addIf(call.retainGraph != call.createGraph, "retain_graph=" + spell(call.retainGraph));
        addIf(call.createGraph, "create_graph=True");
        addIf(!isGrad && !call.inputs.empty(), "inputs=" + spell(call.inputs));
        addIf(isGrad && call.allowUnused, "allow_unused=True");
        return fmt::format("{}.{}({})", isMethod ? nameOf(call.roots[0]) : "torch.autograd",
                           isGrad ? "grad" : "backward", joined(arguments));
    }

    const Sketch& sketch_;
    const Trace& trace_;
    bool anonymous_;
    Script script_;
    std::map<Register, std::string> names_;
    std::map<std::string, int> taken_;
    std::set<Register> used_;
    std::size_t indent_ = 0;
    int lines_ = 0;
};

} // namespace

Script writePython(const Sketch& sketch, const Trace& trace, bool anonymous) {
    return Writer(sketch, trace, anonymous).run();
}

} // namespace retrograde::shrinking
