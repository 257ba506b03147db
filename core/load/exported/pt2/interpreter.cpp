#include "core/load/exported/pt2/interpreter.h"

#include "core/load/exported/pt2/numbers.h"
#include "core/load/exported/pt2/tracebacks.h"
#include "core/ops/ops.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde::exported::pt2 {
namespace {

using Scope = std::unordered_map<std::string, Value>;

/// Null unless the target is an ATen op that the engine has.
const OpDef* findOp(std::string_view target) {
    constexpr std::string_view kPrefix = "torch.ops.aten.";
    constexpr std::string_view kDefault = ".default";
    if (!target.starts_with(kPrefix)) {
        return nullptr;
    }
    target.remove_prefix(kPrefix.size());
    target.remove_suffix(target.ends_with(kDefault) ? kDefault.size() : 0);
    return builtinOps().find(target);
}

Value valueOf(const Operand& operand, const Scope& scope) {
    if (operand.kind == Operand::Kind::Reference) {
        const auto found = scope.find(operand.name);
        if (found == scope.end()) {
            throw OpError(fmt::format("'{}' is used before it is made", operand.name));
        }
        return found->second;
    }
    if (operand.kind != Operand::Kind::TensorList && operand.kind != Operand::Kind::NumberList) {
        return operand.literal;
    }
    Value::List tensors;
    Value::Integers integers;
    Value::Reals reals;
    for (const Operand& item : operand.items) {
        const Value value = valueOf(item, scope);
        if (operand.kind == Operand::Kind::TensorList) {
            tensors.push_back(value.tensor());
            continue;
        }
        reals.push_back(value.real());
        if (!value.is<double>()) {
            integers.push_back(value.integer());
        }
    }
    if (operand.kind == Operand::Kind::TensorList) {
        return tensors;
    }
    return integers.size() == reals.size() ? Value(integers) : Value(reals);
}

/// Puts named arguments in schema order, with the defaults that the file leaves out.
Values inSchemaOrder(const Schema& schema, const Node& node, const Values& given) {
    Values arguments;
    std::size_t used = 0;
    for (const Parameter& parameter : schema.parameters) {
        const auto input = std::find_if(node.inputs.begin(), node.inputs.end(), [&](const NamedOperand& candidate) {
            return candidate.parameter == parameter.name;
        });
        if (input == node.inputs.end() && !parameter.defaultValue) {
            throw OpError(fmt::format("the argument '{}' is missing", parameter.name));
        }
        used += input != node.inputs.end();
        arguments.push_back(input != node.inputs.end() ? given[input - node.inputs.begin()] : *parameter.defaultValue);
    }
    if (used != given.size()) {
        throw OpError("its arguments are not those of " + schema.text);
    }
    return arguments;
}

const Value& argument(const Values& arguments, std::size_t position) {
    if (position >= arguments.size()) {
        throw OpError("an argument is missing");
    }
    return arguments[position];
}

const Tensor& self(const Values& arguments) {
    if (!argument(arguments, 0).isTensor()) {
        throw OpError("its first argument is not a tensor");
    }
    return arguments[0].tensor();
}

class Interpreter {
public:
    /// A target that is not an op of the registry.
    using Special = Values (*)(Interpreter&, const Node&, const Values&);
    static Special findSpecial(std::string_view target);

    Interpreter(Engine& engine, FileId listing, const Graph& graph)
        : engine_(engine), tracebacks_(graph, engine.sources(), listing) {}

    Values run(const Graph& graph, const Values& inputs) {
        if (inputs.size() != graph.inputs.size()) {
            throw OpError(fmt::format("a graph of {} inputs is given {}", graph.inputs.size(), inputs.size()));
        }
        Scope scope;
        for (std::size_t i = 0; i < inputs.size(); ++i) {
            scope[graph.inputs[i]] = inputs[i];
        }
        for (const Node& node : graph.nodes) {
            try {
                step(node, scope);
            } catch (const OpError& fault) {
                throw OpError(fmt::format("node {} ({}): {}", node.name, node.target, fault.what()));
            }
        }
        Values outputs;
        for (const Operand& output : graph.outputs) {
            outputs.push_back(valueOf(output, scope));
        }
        return outputs;
    }

private:
    void step(const Node& node, Scope& scope) {
        engine_.setStack(tracebacks_.stackOf(node));
        Values arguments;
        for (const NamedOperand& input : node.inputs) {
            arguments.push_back(valueOf(input.operand, scope));
        }
        const Values results = evaluate(node, arguments);
        for (std::size_t i = 0; i < std::min(results.size(), node.outputs.size()); ++i) {
            scope[node.outputs[i]] = results[i];
        }
        for (const std::string& name : node.lastUses) {
            scope.erase(name);
        }
    }

    Values evaluate(const Node& node, const Values& arguments) {
        if (const Special special = findSpecial(node.target)) {
            return special(*this, node, arguments);
        }
        if (const OpDef* op = findOp(node.target)) {
            const Tensors results = engine_.call(*op, inSchemaOrder(op->schema, node, arguments));
            return {results.begin(), results.end()};
        }
        const NumberOp& op = *findNumberOp(node.target);
        argument(arguments, op.arity - 1);
        try {
            return {op.apply(arguments)};
        } catch (const OpError& error) {
            engine_.raise(Symbol(error.pythonType()), error.what());
        }
    }

    /// Runs the graph at `position` on `inputs`.
    Values runNested(const Node& node, std::size_t position, const Values& inputs) {
        if (position >= node.inputs.size() || !node.inputs[position].operand.graph) {
            throw OpError("its graph is missing");
        }
        return run(*node.inputs[position].operand.graph, inputs);
    }

    /// Runs the graph at `position` on the arguments that follow it.
    Values runRegion(const Node& node, std::size_t position, const Values& arguments) {
        argument(arguments, position);
        return runNested(node, position,
                         {arguments.begin() + static_cast<std::ptrdiff_t>(position) + 1, arguments.end()});
    }

    Values withGradMode(const Node& node, const Values& arguments) {
        const bool outer = engine_.gradMode();
        engine_.setGradMode(argument(arguments, 0).boolean());
        Values results = runRegion(node, 1, arguments);
        engine_.setGradMode(outer);
        return results;
    }

    Values branch(const Node& node, const Values& arguments) {
        const bool holds = (argument(arguments, 0).isTensor() ? item(self(arguments)) : arguments[0]).boolean();
        const std::vector<Tensor>& operands = argument(arguments, 3).tensors();
        return runNested(node, holds ? 1 : 2, {operands.begin(), operands.end()});
    }

    Value item(const Tensor& tensor) {
        if (tensor.numel() != 1) {
            engine_.raise(Symbol("RuntimeError"),
                          fmt::format("a tensor of shape {} is not one number", shapeText(tensor.sizes())));
        }
        if (isComplex(tensor.dtype())) {
            throw Unsupported("item() of a complex tensor");
        }
        const Array value = engine_.readValue(tensor, Symbol("item"));
        return isFloating(value.dtype) ? Value(value.at(0)) : Value(value.integerAt(0));
    }

    Values check(const Values& arguments) {
        if (!argument(arguments, 0).boolean()) {
            engine_.raise(Symbol("RuntimeError"), argument(arguments, 1).string());
        }
        return {};
    }

    Engine& engine_;
    Tracebacks tracebacks_;
};

Interpreter::Special Interpreter::findSpecial(std::string_view target) {
    using I = Interpreter&;
    using N = const Node&;
    using V = const Values&;
    constexpr Special kIgnored = [](I, N, V) { return Values(); };
    constexpr Special kItem = [](I i, N, V v) { return Values{i.item(self(v))}; };
    static const std::unordered_map<std::string_view, Special> specials{
        {"torch.ops.higher_order.wrap_with_set_grad_enabled", [](I i, N n, V v) { return i.withGradMode(n, v); }},
        {"torch.ops.higher_order.wrap_with_autocast", [](I i, N n, V v) { return i.runRegion(n, 4, v); }},
        {"torch.ops.higher_order.cond", [](I i, N n, V v) { return i.branch(n, v); }},
        {"torch.ops.aten.detach.default", [](I i, N, V v) { return Values{i.engine_.detach(self(v))}; }},
        {"torch.ops.aten.detach_.default",
         [](I i, N, V v) {
             i.engine_.detachInPlace(self(v));
             return v;
         }},
        {"torch.ops.aten.item.default", kItem},
        {"torch.ops.aten._local_scalar_dense.default", kItem},
        {"torch.ops.aten.sym_size.int", [](I, N, V v) { return Values{self(v).size(argument(v, 1).integer())}; }},
        {"torch.ops.aten.sym_numel.default", [](I, N, V v) { return Values{self(v).numel()}; }},
        {"torch.ops.aten.sym_storage_offset.default", [](I, N, V v) { return Values{self(v).layout().offset}; }},
        {"torch.ops.aten.sym_stride.int",
         [](I, N, V v) { return Values{Layout{self(v).strides()}.size(argument(v, 1).integer())}; }},
        {"torch.ops.aten._assert_scalar.default", [](I i, N, V v) { return i.check(v); }},
        // These only repeat what held when the model was exported.
        {"torch.ops.aten._assert_tensor_metadata.default", kIgnored},
        {"torch.ops.aten._assert_async.msg", kIgnored},
        {"torch.ops.aten.sym_constrain_range.default", kIgnored},
        {"torch.ops.aten.sym_constrain_range_for_size.default", kIgnored},
    };
    const auto found = specials.find(target);
    return found == specials.end() ? nullptr : found->second;
}

} // namespace

bool isSupported(const Node& node) {
    return Interpreter::findSpecial(node.target) || findOp(node.target) || findNumberOp(node.target);
}

Values runGraph(Engine& engine, FileId listing, const Graph& graph, const Values& inputs) {
    return Interpreter(engine, listing, graph).run(graph, inputs);
}

} // namespace retrograde::exported::pt2
