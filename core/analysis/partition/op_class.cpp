#include "core/analysis/partition/op_class.h"

#include <algorithm>
#include <unordered_set>

namespace retrograde::partition {
namespace {

using Names = std::unordered_set<std::string_view>;

// These lists follow PyTorch's partitioner, to which `transpose` and `unbind` are not views.
const Names kViews{"view",    "_reshape_alias", "slice",   "select",    "split", "t",
                   "permute", "expand",         "squeeze", "unsqueeze", "alias", "as_strided"};
const Names kCheapBesidesPointwise{"sum",        "mean",         "amax",       "max",       "min",           "argmax",
                                   "any",        "var",          "std",        "var_mean",  "index",         "gather",
                                   "triu",       "_unsafe_view", "zeros",      "ones",      "full",          "empty",
                                   "zeros_like", "full_like",    "empty_like", "new_zeros", "scalar_tensor", "arange",
                                   "silu",       "softplus",     "threshold",  "gelu",      "gelu_backward"};
const Names kPointwiseButNotCheap{"copy", "fill", "zero"};

const Layout* tensorArgument(const JointGraph& graph, const JointNode& node, std::size_t position) {
    const bool isThere = position < node.arguments.size() && node.arguments[position].isTensor();
    return isThere ? &graph.nodes[node.arguments[position].tensor()].layout : nullptr;
}

/// Multiplications and additions; 0 if the op is not one that is known here.
double heavyCost(const JointGraph& graph, const JointNode& node) {
    const Layout* first = tensorArgument(graph, node, 0);
    const Layout* second = tensorArgument(graph, node, 1);
    if (first == nullptr || second == nullptr || second->numel() == 0 || second->dim() == 0) {
        return 0;
    }
    const auto count = [](const Layout& layout) { return static_cast<double>(layout.numel()); };
    if (node.op.find("attention") != std::string::npos && second->dim() >= 2) {
        return 4 * count(*first) * static_cast<double>(second->size(-2));
    }
    if (node.op == "convolution") {
        const bool transposed = node.arguments.at(6).boolean();
        return 2 * count(transposed ? *first : node.layout) * count(*second) / static_cast<double>(second->size(0));
    }
    const Layout& left = node.op.find("add") != std::string::npos ? *second : *first;
    return node.kind == JointKind::Op && left.dim() > 0 ? 2 * count(node.layout) * static_cast<double>(left.size(-1))
                                                        : 0;
}

} // namespace

std::string functionalName(Symbol overload) {
    std::string name = overload.str().substr(0, overload.str().find('.'));
    if (name.ends_with('_') && !name.ends_with("__")) {
        name.pop_back();
    }
    return name;
}

OpClass classOf(const OpDef* definition) {
    if (definition == nullptr) {
        return {.isOpaque = true};
    }
    const std::string name = functionalName(definition->schema.overload);
    const bool isView = kViews.contains(name);
    const bool isRandom = definition->has(kRandom);
    const bool isPointwise = definition->has(kPointwise) && !kPointwiseButNotCheap.contains(name);
    return {.isView = isView,
            .isCheap = !isRandom && (isView || isPointwise || kCheapBesidesPointwise.contains(name)),
            .isHeavy = definition->has(kHeavy) || name == "upsample_bilinear2d",
            .isRandom = isRandom};
}

double costOf(const JointGraph& graph, const JointNode& node) {
    if (!node.isComputed() || node.kind == JointKind::Element || &graph.nodes[node.owner] != &node) {
        return 0;
    }
    std::int64_t elements = node.kind == JointKind::Op ? node.layout.numel() : 0;
    for (const JointId input : node.inputs) {
        elements = std::max(elements, graph.nodes[input].layout.numel());
    }
    return std::max(static_cast<double>(elements), node.traits.isHeavy ? heavyCost(graph, node) : 0);
}

} // namespace retrograde::partition
