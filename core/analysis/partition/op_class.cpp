#include "core/analysis/partition/op_class.h"

#include "core/ops/ops.h"

#include <algorithm>

namespace retrograde::partition {
namespace {

const Layout* tensorArgument(const JointGraph& graph, const JointNode& node, std::size_t position) {
    const bool isThere = position < node.arguments.size() && node.arguments[position].isTensor();
    return isThere ? &graph.nodes[node.arguments[position].tensor()].layout : nullptr;
}

/// Multiplications and additions; 0 if they are not counted for this op.
double heavyCost(const JointGraph& graph, const JointNode& node) {
    const Layout* first = tensorArgument(graph, node, 0);
    const Layout* second = tensorArgument(graph, node, 1);
    if (first == nullptr || second == nullptr || second->numel() == 0 || second->dim() == 0) {
        return 0;
    }
    const auto count = [](const Layout& layout) { return static_cast<double>(layout.numel()); };
    const auto productCost = [&](const Layout& left) {
        return left.dim() > 0 ? 2 * count(node.layout) * static_cast<double>(left.size(-1)) : 0;
    };
    switch (factsOf(node.overload).arithmetic) {
    case Arithmetic::Product:
        return productCost(*first);
    case Arithmetic::AddedProduct:
        return productCost(*second);
    case Arithmetic::Convolution: {
        const bool transposed = node.arguments.at(6).boolean();
        return 2 * count(transposed ? *first : node.layout) * count(*second) / static_cast<double>(second->size(0));
    }
    case Arithmetic::Attention:
        return second->dim() >= 2 ? 4 * count(*first) * static_cast<double>(second->size(-2)) : 0;
    case Arithmetic::Elements:
        break;
    }
    return 0;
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
    const bool isView = definition->has(kFreeView);
    const bool isRandom = definition->has(kRandom);
    const bool isListed = isView || definition->has(kPointwise) || definition->has(kCheap);
    return {.isView = isView,
            .isCheap = isListed && !isRandom && !definition->has(kNotCheap),
            .isHeavy = definition->has(kHeavy),
            .isRandom = isRandom,
            .fusesInputs = definition->has(kFusesInputs)};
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
