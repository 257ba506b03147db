#include "core/load/exported/onnx/interpreter.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde::exported::onnx {
namespace {

class BoundCall : public Call {
public:
    /// `tracing` is null on a scratch engine.
    BoundCall(const Node& called, Int version, Scope& scope, Engine* tracing)
        : Call(called, version), scope_(scope), tracing_(tracing) {}

    Tensor operator[](std::size_t input) const override {
        return tracing_ ? binding(input).traced() : constant(*binding(input).constant);
    }

    Array values(std::size_t input) const override {
        const Binding& bound = binding(input);
        return bound.constant ? *bound.constant : tracing_->readValue(bound.tensor, Symbol(node.op));
    }

    Binding& binding(std::size_t input) const { return scope_[has(input) ? node.inputs[input] : ""]; }

private:
    Scope& scope_;
    Engine* tracing_;
};

bool readsOnlyShape(const Node& node) {
    return node.op == "Shape" || node.op == "Size";
}

Array shapeOf(const BoundCall& op) {
    const Binding& input = op.binding(0);
    const Shape& sizes = input.constant ? input.constant->sizes : input.tensor.sizes();
    if (op.node.op == "Size") {
        return Array::fromIntegers({}, DType::Int64, std::array{numel(sizes)});
    }
    const Int rank = std::ssize(sizes);
    const auto bound = [&](const char* name, Int otherwise) {
        const Int position = op.attribute(name, otherwise).integer();
        return std::clamp<Int>(position < 0 ? position + rank : position, 0, rank);
    };
    const Int count = std::max<Int>(bound("end", rank) - bound("start", 0), 0);
    return Array::fromIntegers({count}, DType::Int64, std::span(sizes.data() + bound("start", 0), count));
}

/// PyTorch names a node after its modules, as in "/layer1/layer1.0/conv1/Conv".
Symbol moduleOf(std::string_view name) {
    std::string path;
    std::string_view parent;
    for (std::size_t end = 0; name.starts_with('/') && (end = name.find('/', 1)) != std::string_view::npos;
         name.remove_prefix(end)) {
        const std::string_view part = name.substr(1, end - 1);
        const bool repeatsParent =
            !parent.empty() && part.starts_with(parent) && part.substr(parent.size()).starts_with('.');
        path.append(repeatsParent || path.empty() ? "" : ".").append(part.substr(repeatsParent ? parent.size() : 0));
        parent = part;
    }
    return path.empty() ? Symbol() : Symbol(path);
}

bool isRandom(const Node& node) {
    return node.op == "Dropout" || node.op == "Bernoulli" || node.op.starts_with("Random");
}

/// What each pass of a loop gave besides its state.
class Collected {
public:
    void add(std::span<Binding> pass) {
        outputs_.resize(pass.size());
        for (std::size_t i = 0; i < pass.size(); ++i) {
            outputs_[i].push_back(pass[i].traced());
        }
    }

    /// Appends each to `results`, stacked.
    void appendTo(Bindings& results, const Call& op) {
        if (outputs_.empty() && op.node.outputs.size() > results.size()) {
            throw Unsupported("outputs that are collected over no iterations");
        }
        const Shape axes = op.attribute("scan_output_axes", Shape(outputs_.size(), 0)).shape();
        const Shape reversed = op.attribute("scan_output_directions", Shape(outputs_.size(), 0)).shape();
        expect(axes.size() == outputs_.size() && reversed.size() == outputs_.size(),
               "an axis and a direction for each output");
        for (std::size_t i = 0; i < outputs_.size(); ++i) {
            if (reversed[i] != 0) {
                std::ranges::reverse(outputs_[i]);
            }
            results.push_back({.tensor = aten("stack", outputs_[i], axes[i])});
        }
    }

private:
    std::vector<std::vector<Tensor>> outputs_;
};

} // namespace

const Tensor& Binding::traced() {
    if (!tensor) {
        tensor = retrograde::constant(*constant);
    }
    return tensor;
}

Binding& Scope::operator[](const std::string& name) {
    if (name.empty()) {
        throw OpError("an input is missing");
    }
    for (Scope* scope = this; scope; scope = scope->outer) {
        if (const auto found = scope->values.find(name); found != scope->values.end()) {
            return found->second;
        }
    }
    throw OpError(fmt::format("'{}' is used before it is made", name));
}

bool Interpreter::knows(const std::string& op) {
    return Lowerings::find(op) || op == "Shape" || op == "Size" || op == "If" || op == "Loop" || op == "Scan";
}

void Interpreter::run(const Node& node, Scope& scope) {
    Bindings results;
    try {
        moveTo(node);
        results = evaluate(node, scope);
    } catch (const OpError& fault) {
        throw OpError(fmt::format("node {} ({}): {}", node.name, node.op, fault.what()));
    } catch (const Unsupported& refusal) {
        throw Unsupported(fmt::format("node {} ({}) is not supported: {}", node.name, node.op, refusal.what()));
    }
    for (std::size_t i = 0; i < std::min(results.size(), node.outputs.size()); ++i) {
        scope.values[node.outputs[i]] = std::move(results[i]);
    }
}

void Interpreter::moveTo(const Node& node) {
    engine_.setStack(engine_.sources().intern(
        {listing_, {.line = node.line, .endLine = node.line}, Symbol("<model>"), {}, moduleOf(node.name)}));
}

Bindings Interpreter::evaluate(const Node& node, Scope& scope) {
    const BoundCall traced(node, opset_, scope, &engine_);
    engine_.checkCancelled();
    if (readsOnlyShape(node)) {
        return {Binding{shapeOf(traced)}};
    }
    if (node.op == "Identity") {
        return {traced.binding(0)};
    }
    if (node.op == "If") {
        return runNested(node, holds(traced.binding(0), node) ? "then_branch" : "else_branch", scope, {});
    }
    if (node.op == "Loop" || node.op == "Scan") {
        return node.op == "Loop" ? loop(node, scope) : scan(node, scope);
    }
    const auto isConstant = [&](const std::string& input) { return input.empty() || scope[input].constant; };
    if (!isRandom(node) && std::ranges::all_of(node.inputs, isConstant)) {
        return fold(node, scope);
    }
    Bindings results;
    for (const Tensor& tensor : Lowerings::find(node.op)->run(traced)) {
        results.push_back({.tensor = tensor});
    }
    return results;
}

Bindings Interpreter::fold(const Node& node, Scope& scope) const {
    try {
        const Engine scratch({.historyBytes = 0, .limits = engine_.options().limits});
        Bindings results;
        for (const Tensor& tensor : Lowerings::find(node.op)->run(BoundCall(node, opset_, scope, nullptr))) {
            results.push_back({tensor.array()});
        }
        return results;
    } catch (const ModelError& error) {
        engine_.raise(error.exception, error.what());
    }
}

bool Interpreter::holds(const Binding& condition, const Node& node) const {
    const Array value = condition.constant ? *condition.constant : engine_.readValue(condition.tensor, Symbol(node.op));
    expect(value.numel() == 1, "a condition of one element");
    return value.at(0) != 0;
}

Bindings Interpreter::runNested(const Node& node, std::string_view attribute, Scope& outer, Bindings inputs) {
    const auto found = node.graphs.find(attribute);
    expect(found != node.graphs.end() && found->second->inputs.size() == inputs.size(),
           "a graph that takes its inputs");
    const Graph& graph = *found->second;
    if ((steps_ += std::ssize(graph.nodes) + 1) > engine_.options().limits.steps) {
        throw LimitExceeded(
            Limit::Steps,
            fmt::format("node {} ({}) runs more steps than the limit; raise it with --max-steps", node.name, node.op));
    }
    Scope scope{.outer = &outer};
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        scope.values[graph.inputs[i]] = std::move(inputs[i]);
    }
    for (const Node& inner : graph.nodes) {
        run(inner, scope);
    }
    moveTo(node);
    Bindings results;
    for (const std::string& name : graph.outputs) {
        results.push_back(scope[name]);
    }
    return results;
}

Bindings Interpreter::loop(const Node& node, Scope& scope) {
    const BoundCall op(node, opset_, scope, &engine_);
    const Int most = op.number(0, INT64_MAX).integer();
    Binding condition = op.has(1) ? op.binding(1) : Binding{Array::full({}, DType::Bool, 1)};
    Bindings state;
    for (std::size_t i = 2; i < node.inputs.size(); ++i) {
        state.push_back(op.binding(i));
    }
    Collected collected;
    for (Int pass = 0; pass < most && (!op.has(1) || holds(condition, node)); ++pass) {
        engine_.checkCancelled();
        Bindings inputs{{Array::fromIntegers({}, DType::Int64, std::array{pass})}, condition};
        inputs.insert(inputs.end(), state.begin(), state.end());
        Bindings results = runNested(node, "body", scope, std::move(inputs));
        expect(results.size() > state.size(), "a body that gives its condition and its state");
        condition = results.front();
        std::copy_n(results.begin() + 1, state.size(), state.begin());
        collected.add(std::span(results).subspan(1 + state.size()));
    }
    collected.appendTo(state, op);
    return state;
}

Bindings Interpreter::scan(const Node& node, Scope& scope) {
    const BoundCall op(node, opset_, scope, &engine_);
    const auto scanned = static_cast<std::size_t>(op.attribute("num_scan_inputs").integer());
    expect(scanned > 0 && scanned <= node.inputs.size(), "inputs to scan");
    const Shape axes = op.attribute("scan_input_axes", Shape(scanned, 0)).shape();
    const Shape reversed = op.attribute("scan_input_directions", Shape(scanned, 0)).shape();
    expect(axes.size() == scanned && reversed.size() == scanned, "an axis and a direction for each input");
    Bindings state(node.inputs.size() - scanned);
    for (std::size_t i = 0; i < state.size(); ++i) {
        state[i] = op.binding(i);
    }
    std::vector<Tensors> slices;
    for (std::size_t i = 0; i < scanned; ++i) {
        slices.push_back(atenAll("unbind.int", op[state.size() + i], axes[i]));
        expect(slices.back().size() == slices.front().size(), "inputs of one length");
        if (reversed[i] != 0) {
            std::ranges::reverse(slices.back());
        }
    }
    Collected collected;
    for (std::size_t pass = 0; pass < slices.front().size(); ++pass) {
        Bindings inputs = state;
        for (const Tensors& input : slices) {
            inputs.push_back({.tensor = input[pass]});
        }
        Bindings results = runNested(node, "body", scope, std::move(inputs));
        expect(results.size() >= state.size(), "a body that gives its state");
        std::copy_n(results.begin(), state.size(), state.begin());
        collected.add(std::span(results).subspan(state.size()));
    }
    collected.appendTo(state, op);
    return state;
}

} // namespace retrograde::exported::onnx
