// Note [Constants]
// An ONNX graph computes its shapes with ordinary ops. A node whose inputs are all constants runs on a scratch engine
// and gives a constant, as does Shape. So that arithmetic stays out of the trace, and still has its values in a run
// on shapes alone.
#include "core/load/exported/onnx/onnx_model.h"

#include "core/load/exported/onnx/lowering.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_set>

namespace retrograde::exported {
namespace {

using namespace onnx;

/// A constant gets its tensor when a traced op first takes it.
struct Binding {
    std::optional<Array> constant;
    Tensor tensor;
};
using Scope = std::unordered_map<std::string, Binding>;

Binding& lookUp(Scope& scope, const std::string& name) {
    const auto found = scope.find(name);
    if (name.empty() || found == scope.end()) {
        throw OpError(name.empty() ? "an input is missing" : fmt::format("'{}' is used before it is made", name));
    }
    return found->second;
}

const Tensor& tensorOf(Binding& binding) {
    if (!binding.tensor) {
        binding.tensor = constant(*binding.constant);
    }
    return binding.tensor;
}

class BoundCall : public Call {
public:
    /// `tracing` is null on a scratch engine.
    BoundCall(const Node& called, Int version, Scope& scope, Engine* tracing)
        : Call(called, version), scope_(scope), tracing_(tracing) {}

    Tensor operator[](std::size_t input) const override {
        return tracing_ ? tensorOf(binding(input)) : constant(*binding(input).constant);
    }

    Array values(std::size_t input) const override {
        const Binding& bound = binding(input);
        return bound.constant ? *bound.constant : tracing_->readValue(bound.tensor, Symbol(node.op));
    }

    Binding& binding(std::size_t input) const { return lookUp(scope_, has(input) ? node.inputs[input] : ""); }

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

class OnnxModel : public Model {
public:
    explicit OnnxModel(const std::string& path) : file_(readFile(path)) {
        interface = file_.interface;
        versions.emplace_back("ONNX opset", std::to_string(file_.opset));
        if (!file_.producer.first.empty()) {
            versions.push_back(file_.producer);
        }
        separateMergedInitializers();
        listing.add("# The initializers and inputs of the ONNX graph; its nodes follow.");
        UnsupportedOps unsupported;
        for (std::size_t i = 0; i < file_.nodes.size(); ++i) {
            const Node& node = file_.nodes[i];
            listing.add(fmt::format("{} = {}({})", commaSeparated(node.outputs), node.op, commaSeparated(node.inputs)));
            const Lowering* lowering = Lowerings::find(node.op);
            if (!lowering && !readsOnlyShape(node)) {
                unsupported.add(node.op, node.name);
            }
            for (std::size_t input = 0; input < node.inputs.size(); ++input) {
                lastUse_[node.inputs[input]] = i;
                if (lowering && input < lowering->firstSetting) {
                    usedAsData_.insert(node.inputs[input]);
                }
            }
        }
        unsupported.refuseIfAny();
        for (const std::string& output : interface.outputs) {
            lastUse_[output] = SIZE_MAX;
        }
    }

    std::vector<Weight> readWeights(bool withValues) override {
        std::vector<Weight> weights;
        for (const Initializer& initializer : file_.initializers) {
            if (isParameter(initializer)) {
                weights.push_back({{initializer.name},
                                   withValues ? initializer.read() : Array::shapeOnly(initializer.layout),
                                   true,
                                   true});
            }
        }
        return weights;
    }

    std::vector<Tensor> forward(Engine& engine, FileId listingFile, const std::vector<Tensor>& weights,
                                const std::vector<Tensor>& inputs) override {
        Scope scope;
        auto weight = weights.begin();
        for (const Initializer& initializer : file_.initializers) {
            scope[initializer.name] =
                isParameter(initializer) ? Binding{.tensor = *weight++} : Binding{initializer.read()};
        }
        for (std::size_t i = 0; i < inputs.size(); ++i) {
            scope[interface.inputs[i].name] = {.tensor = inputs[i]};
        }
        for (std::size_t i = 0; i < file_.nodes.size(); ++i) {
            const int line = static_cast<int>(i) + 2;
            engine.setStack(engine.sources().intern(
                {listingFile, {.line = line, .endLine = line}, Symbol("<model>"), {}, moduleOf(file_.nodes[i].name)}));
            step(engine, i, scope);
        }
        std::vector<Tensor> outputs(interface.outputs.size());
        std::transform(interface.outputs.begin(), interface.outputs.end(), outputs.begin(),
                       [&](const std::string& name) { return tensorOf(lookUp(scope, name)); });
        return outputs;
    }

private:
    /// ONNX does not mark parameters: any floating initializer that is used as data counts as one.
    bool isParameter(const Initializer& initializer) const {
        return isFloating(initializer.layout.dtype) && usedAsData_.contains(initializer.name);
    }

    /// PyTorch stores equal weights once, and makes the others by Identity. Each needs a gradient of its own.
    void separateMergedInitializers() {
        std::unordered_map<std::string, std::size_t> positions;
        for (std::size_t i = 0; i < file_.initializers.size(); ++i) {
            positions[file_.initializers[i].name] = i;
        }
        std::erase_if(file_.nodes, [&](const Node& node) {
            if (node.op != "Identity" || node.inputs.size() != 1 || node.outputs.size() != 1 ||
                !positions.contains(node.inputs[0])) {
                return false;
            }
            Initializer copy = file_.initializers[positions[node.inputs[0]]];
            copy.name = node.outputs[0];
            file_.initializers.push_back(std::move(copy));
            return true;
        });
    }

    void step(Engine& engine, std::size_t index, Scope& scope) {
        const Node& node = file_.nodes[index];
        std::vector<Binding> results;
        try {
            results = evaluate(engine, node, scope);
        } catch (const OpError& fault) {
            throw OpError(fmt::format("node {} ({}): {}", node.name, node.op, fault.what()));
        } catch (const Unsupported& refusal) {
            throw Unsupported(fmt::format("node {} ({}) is not supported: {}", node.name, node.op, refusal.what()));
        }
        for (std::size_t i = 0; i < std::min(results.size(), node.outputs.size()); ++i) {
            if (!node.outputs[i].empty() && lastUse_.contains(node.outputs[i])) {
                scope[node.outputs[i]] = results[i];
            }
        }
        for (const std::string& input : node.inputs) {
            if (lastUse_[input] == index) {
                scope.erase(input);
            }
        }
    }

    std::vector<Binding> evaluate(Engine& engine, const Node& node, Scope& scope) const {
        engine.checkCancelled();
        const BoundCall traced(node, file_.opset, scope, &engine);
        if (readsOnlyShape(node)) {
            return {Binding{shapeOf(traced)}};
        }
        const auto isConstant = [&](const std::string& input) {
            return input.empty() || lookUp(scope, input).constant;
        };
        if (node.op != "Dropout" && std::all_of(node.inputs.begin(), node.inputs.end(), isConstant)) {
            return fold(engine, node, scope);
        }
        const Tensors tensors = Lowerings::find(node.op)->run(traced);
        std::vector<Binding> results(tensors.size());
        std::transform(tensors.begin(), tensors.end(), results.begin(),
                       [](const Tensor& tensor) { return Binding{.tensor = tensor}; });
        return results;
    }

    std::vector<Binding> fold(Engine& engine, const Node& node, Scope& scope) const {
        try {
            const Engine scratch({.historyBytes = 0, .limits = engine.options().limits});
            const Tensors tensors = Lowerings::find(node.op)->run(BoundCall(node, file_.opset, scope, nullptr));
            std::vector<Binding> results(tensors.size());
            std::transform(tensors.begin(), tensors.end(), results.begin(),
                           [](const Tensor& tensor) { return Binding{tensor.array()}; });
            return results;
        } catch (const ModelError& error) {
            engine.raise(error.exception, error.what());
        }
    }

    File file_;
    std::unordered_map<std::string, std::size_t> lastUse_;
    std::unordered_set<std::string> usedAsData_;
};

} // namespace

std::unique_ptr<Model> readOnnx(const std::string& path) {
    return std::make_unique<OnnxModel>(path);
}

} // namespace retrograde::exported
