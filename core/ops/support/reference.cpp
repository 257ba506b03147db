#include "core/ops/support/reference.h"

#include "core/autograd/backward.h"
#include "core/autograd/dispatch.h"
#include "core/ops/support/definition.h"

#include <algorithm>
#include <ranges>

namespace retrograde::ops {
namespace {

using Names = std::vector<std::string>;

Values declareArguments(Runtime& runtime, const OpCall& op, const Names& needGradients) {
    Values values;
    for (const Parameter& parameter : op.schema().parameters) {
        const bool needsGradient = std::ranges::count(needGradients, parameter.name) > 0;
        values.push_back(op[parameter.name].map<Tensor>([&](const Tensor& tensor) {
            const Array array =
                op.hasValues() && tensor.hasValues() ? tensor.array() : Array::shapeOnly(tensor.layout());
            if (tensor.isWrappedNumber() && !needsGradient) {
                return runtime.makeNumber(unwrapNumber<Tensor>(tensor));
            }
            return declareInput(runtime, array, needsGradient && isDifferentiable(array.dtype), {});
        }));
    }
    return values;
}

void outputApart(OpCall& op, const Names& needGradients, const Reference& compute) {
    Runtime& outer = Runtime::current();
    Runtime runtime(outer.registry, {.shapesOnly = !op.hasValues(), .historyBytes = 0, .limits = outer.options.limits},
                    nullptr);
    try {
        const Values values = declareArguments(runtime, op, needGradients);
        for (const Tensor& result : compute(Arguments(op.schema(), values))) {
            if (result) {
                const bool isPlain = result.layout().isDense() && !result.layout().isConjugate;
                op.setOutput(isPlain ? result.array() : result.array().packed());
            } else {
                op.noOutput();
            }
        }
    } catch (const ModelError& error) {
        throw OpError(error.what(), error.exception.str().c_str());
    }
    outer.countWork(std::ssize(runtime.trace().ops));
}

/// One for each item of a list, and one for any other argument, None included.
std::vector<Tensor> tensorsOf(const Arguments& op, const Names& names) {
    std::vector<Tensor> tensors;
    for (const std::string& name : names) {
        if (op[name].isTensorList()) {
            tensors.insert(tensors.end(), op[name].tensors().begin(), op[name].tensors().end());
        } else {
            tensors.push_back(op.tensor(name));
        }
    }
    return tensors;
}

Reference gradientsOf(Reference reference, Names inputs, Names seeds, bool createGraph) {
    return [=, reference = std::move(reference), inputs = std::move(inputs),
            seeds = std::move(seeds)](const Arguments& op) {
        const Tensors results = reference(op);
        const std::vector<Tensor> given = tensorsOf(op, seeds);
        BackwardRequest request{.createGraph = createGraph, .materializeGrads = true};
        for (std::size_t i = 0; i < std::min(results.size(), given.size()); ++i) {
            if (given[i] && results[i].requiresGrad()) {
                request.roots.push_back(results[i]);
                request.seeds.push_back(given[i]);
            }
        }
        const std::vector<Tensor> wanted = tensorsOf(op, inputs);
        std::ranges::copy_if(wanted, std::back_inserter(request.inputs), &Tensor::requiresGrad);
        const bool runs = !request.roots.empty() && !request.inputs.empty();
        const Tensors found = runs ? runBackward(Runtime::current(), request, true) : Tensors();
        Tensors gradients;
        for (std::size_t next = 0; const Tensor& input : wanted) {
            if (!input.requiresGrad()) {
                gradients.emplace_back();
            } else {
                gradients.push_back(runs ? found[next++] : zerosLike(input));
            }
        }
        return gradients;
    };
}

Names wordsOf(std::string_view text, char separator) {
    Names words;
    for (const auto word : std::views::split(text, separator)) {
        if (!word.empty()) {
            words.emplace_back(word.begin(), word.end());
        }
    }
    return words;
}

/// The op's own arguments, as far as its node has kept them.
Values argumentsFrom(const NodeCall& node, const OpDef& op) {
    const auto needs = [&](std::size_t position) {
        const Parameter& input = op.schema.parameters[position];
        return std::ranges::any_of(
            std::views::iota(std::size_t{0}, input.type == ParameterType::TensorList ? node.count(input.name) : 1),
            [&](std::size_t item) { return node.needs(input.name, item); });
    };
    Values values;
    for (const Parameter& parameter : op.schema.parameters) {
        const auto slot = std::ranges::find(op.slots, Symbol(parameter.name), &SlotDef::name);
        const bool isSaved = slot != op.slots.end() && !slot->isOutput &&
                             (slot->neededBy.empty() || std::ranges::any_of(slot->neededBy, needs));
        const auto blank = [&](std::size_t item) {
            return zeros(node.sizes(parameter.name, item), node.layout(parameter.name, item).dtype);
        };
        if (parameter.type == ParameterType::TensorList) {
            Value::List items = isSaved ? node.savedList(parameter.name) : Value::List();
            for (std::size_t item = 0; !isSaved && item < node.count(parameter.name); ++item) {
                items.push_back(blank(item));
            }
            values.emplace_back(std::move(items));
        } else if (parameter.type != ParameterType::Tensor) {
            values.push_back(node[parameter.name]);
        } else if (node.has(parameter.name)) {
            values.emplace_back(isSaved ? node.saved(parameter.name) : blank(0));
        } else {
            values.emplace_back();
        }
    }
    return values;
}

void giveByReference(NodeCall& node, const OpDef& op, const std::string& gradientOp) {
    Values values = argumentsFrom(node, op);
    Value::List seeds;
    for (std::size_t i = 0; i < node.outputCount(); ++i) {
        seeds.push_back(node.grad(i));
    }
    values.emplace_back(std::move(seeds));
    const Tensors gradients = callAll(gradientOp, std::move(values));
    auto gradient = gradients.begin();
    for (const std::size_t position : op.differentiable) {
        const Parameter& input = op.schema.parameters[position];
        const std::size_t count = input.type == ParameterType::TensorList ? node.count(input.name) : 1;
        for (std::size_t item = 0; item < count; ++item, ++gradient) {
            if (*gradient && node.needs(input.name, item)) {
                node.give(input.name, item, *gradient);
            }
        }
    }
}

OpDef definitionOf(const ReferenceOp& given, const Names& inputs) {
    OpDef op{.schema = Schema::parse(given.schema),
             .facts = {.tags = given.tags},
             .node = Symbol(given.node),
             .differentiableOutputs = given.differentiableOutputs};
    for (const std::string& input : inputs) {
        op.differentiable.push_back(op.schema.indexOf(input));
    }
    for (const std::string& word : wordsOf(given.saves, ' ')) {
        const std::size_t mark = word.find_first_of(":=");
        const std::string name = word.substr(0, mark);
        const bool isOutput = mark != std::string::npos && word[mark] == '=';
        SlotDef& slot = op.slots.emplace_back(
            SlotDef{Symbol(name), isOutput ? std::stoul(word.substr(mark + 1)) : op.schema.indexOf(name), isOutput});
        for (const std::string& user :
             mark == std::string::npos || isOutput ? Names() : wordsOf(word.substr(mark + 1), ',')) {
            slot.neededBy.push_back(op.schema.indexOf(user));
        }
    }
    std::ranges::sort(op.slots, {}, [](const SlotDef& slot) { return std::pair(slot.isOutput, slot.name.str()); });
    if (!given.sample.empty()) {
        op.samples = {arguments(given.sample)};
    }
    return op;
}

} // namespace

void outputResults(OpCall& op, const Reference& reference) {
    outputApart(op, {}, reference);
}

void outputGradients(OpCall& op, const Reference& reference, const Names& inputs, const Names& seeds) {
    outputApart(op, inputs, gradientsOf(reference, inputs, seeds, false));
}

void outputWorkspace(OpCall& op) {
    op.setOutput(Array::shapeOnly(Layout::contiguous({0}, DType::UInt8)));
}

void defineByReference(Registry& registry, const ReferenceOp& given) {
    constexpr int kOrders = 2;
    Names inputs = wordsOf(given.inputs, ' ');
    OpDef op = definitionOf(given, inputs);
    op.forward = [reference = given.reference, workspaces = given.workspaces](OpCall& call) {
        outputResults(call, reference);
        for (int i = 0; i < workspaces; ++i) {
            outputWorkspace(call);
        }
    };
    Reference reference = given.reference;
    for (int order = 1; order <= kOrders; ++order) {
        const std::string& text = op.schema.text;
        const std::string parameters = text.substr(text.find('('), text.rfind(')') - text.find('('));
        const std::string seeds = fmt::format("grads{}", order);
        const std::string name = op.schema.name + "_gradients" + op.schema.overload.str().substr(op.schema.name.size());
        op.derivative = [own = op, name](NodeCall& node) { giveByReference(node, own, name); };
        if (order == 1 && !given.inPlace.empty()) {
            OpDef twin = op;
            twin.schema = Schema::parse(given.inPlace + parameters + ")");
            twin.inPlace = true;
            twin.outOfPlace = op.schema.overload;
            registry.add(std::move(twin));
        }
        ReferenceOp next{.schema = fmt::format("{}{}, Tensor?[] {})", name, parameters, seeds),
                         .node = op.node.str() + "Backward0",
                         .differentiableOutputs = SIZE_MAX};
        registry.add(std::move(op));
        for (const Schema schema = Schema::parse(next.schema); const Parameter& parameter : schema.parameters) {
            next.saves += parameter.type == ParameterType::Tensor || parameter.type == ParameterType::TensorList
                              ? parameter.name + " "
                              : "";
        }
        const auto forward = [reference, inputs, seeds](OpCall& call) {
            outputGradients(call, reference, inputs, {seeds});
        };
        reference = gradientsOf(reference, inputs, {seeds}, true);
        inputs.push_back(seeds);
        op = definitionOf(next, inputs);
        op.forward = forward;
    }
    op.derivative = [name = given.node](NodeCall&) { throw Unsupported("a third derivative through " + name); };
    registry.add(std::move(op));
}

} // namespace retrograde::ops
