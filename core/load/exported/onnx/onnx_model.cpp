#include "core/load/exported/onnx/onnx_model.h"

#include "core/load/exported/onnx/interpreter.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>

namespace retrograde::exported {
namespace {

using namespace onnx;

class OnnxModel : public Model {
public:
    OnnxModel(const std::string& path, const Limits& limits) : file_(readFile(path, limits)) {
        interface = file_.interface;
        versions.emplace_back("ONNX opset", std::to_string(file_.opset));
        if (!file_.producer.first.empty()) {
            versions.push_back(file_.producer);
        }
        separateMergedInitializers();
        listing.add("# The initializers and inputs of the ONNX graph; its nodes follow.");
        UnsupportedOps unsupported;
        for (std::size_t i = 0; i < file_.nodes.size(); ++i) {
            survey(file_.nodes[i], i, 0, unsupported);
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
            scope.values[initializer.name] =
                isParameter(initializer) ? Binding{.tensor = *weight++} : Binding{initializer.read()};
        }
        for (std::size_t i = 0; i < inputs.size(); ++i) {
            scope.values[interface.inputs[i].name] = {.tensor = inputs[i]};
        }
        std::vector<std::vector<std::string>> lastUsedBy(file_.nodes.size());
        for (const auto& [name, position] : lastUse_) {
            if (position < lastUsedBy.size()) {
                lastUsedBy[position].push_back(name);
            }
        }
        Interpreter interpreter(engine, listingFile, file_.opset);
        for (std::size_t i = 0; i < file_.nodes.size(); ++i) {
            interpreter.run(file_.nodes[i], scope);
            for (const std::string& name : lastUsedBy[i]) {
                scope.values.erase(name);
            }
        }
        std::vector<Tensor> outputs(interface.outputs.size());
        std::transform(interface.outputs.begin(), interface.outputs.end(), outputs.begin(),
                       [&](const std::string& name) { return scope[name].traced(); });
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

    /// Lists a node, and notes what it uses. `position` is that of the node of the main graph that holds it.
    void survey(Node& node, std::size_t position, std::size_t depth, UnsupportedOps& unsupported) {
        const std::string indent(4 * depth, ' ');
        node.line = listing.add(
            fmt::format("{}{} = {}({})", indent, commaSeparated(node.outputs), node.op, commaSeparated(node.inputs)));
        if (!Interpreter::knows(node.op)) {
            unsupported.add(node.op, node.name);
        }
        const Lowering* lowering = Lowerings::find(node.op);
        for (std::size_t input = 0; input < node.inputs.size(); ++input) {
            lastUse_[node.inputs[input]] = position;
            if (lowering ? input < lowering->firstSetting : !node.graphs.empty()) {
                usedAsData_.insert(node.inputs[input]);
            }
        }
        for (const std::string& output : node.outputs) {
            lastUse_[output] = position;
        }
        for (const auto& [name, graph] : node.graphs) {
            listing.add(fmt::format("{}  # {}({}) -> {}", indent, name, commaSeparated(graph->inputs),
                                    commaSeparated(graph->outputs)));
            for (Node& inner : graph->nodes) {
                survey(inner, position, depth + 1, unsupported);
            }
            for (const std::string& output : graph->outputs) {
                lastUse_[output] = position;
                usedAsData_.insert(output);
            }
        }
    }

    File file_;
    std::unordered_map<std::string, std::size_t> lastUse_;
    std::unordered_set<std::string> usedAsData_;
};

} // namespace

std::unique_ptr<Model> readOnnx(const std::string& path, const Limits& limits) {
    return std::make_unique<OnnxModel>(path, limits);
}

} // namespace retrograde::exported
