// Patches of backward calls.

#include "core/analysis/findings/wording.h"
#include "core/analysis/fixes/patches/writer.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde::fixes {

const Expr* Writer::backwardCall() const {
    return isCallOf(call(), {"backward", "grad"}) && !isInPackage() ? call() : nullptr;
}

void Writer::setBackwardFlag(const std::string& name, std::size_t offset, const std::string& value) {
    // A wrapper such as Accelerate's passes its keywords on.
    if (isInPackage() && isCallOf(call(), {"backward", "manual_backward"})) {
        return setArgument(*call(), name, call()->operands.size(), value);
    }
    if (backwardCall() == nullptr) {
        return;
    }
    std::size_t retainPosition = 1;
    if (receiver() == nullptr) {
        retainPosition = calleeName() == "grad" ? 3 : 2;
    }
    // `create_graph` retains the graph too.
    const Expr* retain = keywordOf(*call(), "retain_graph");
    if (offset > 0 && retain != nullptr && keywordOf(*call(), name) == nullptr) {
        return offer({{retain->span, name + "=" + value}});
    }
    setArgument(*call(), name, retainPosition + offset, value);
}

void Writer::releaseGraph() {
    if (const Expr* keyword = call() != nullptr ? keywordOf(*call(), "retain_graph") : nullptr) {
        return offer({map_.removeArgument(*call(), *keyword)});
    }
    setBackwardFlag("retain_graph", 0, "False");
}

void Writer::allowUnused() {
    constexpr std::size_t kPosition = 6;
    if (backwardCall() != nullptr) {
        setArgument(*call(), "allow_unused", kPosition, "True");
    }
}

void Writer::passNonReentrant() {
    if (isCallOf(call(), {"checkpoint", "checkpoint_sequential"}) && !isInPackage()) {
        setArgument(*call(), "use_reentrant", call()->operands.size(), "False");
    }
}

const Expr* Writer::itemFor(const Expr* expr) const {
    if (expr == nullptr || (expr->kind != ExprKind::List && expr->kind != ExprKind::Tuple)) {
        return expr;
    }
    const std::vector<TensorId>& roots = trace_.calls[edit_.call].roots;
    const std::size_t position = std::find(roots.begin(), roots.end(), edit_.tensor) - roots.begin();
    return position < expr->operands.size() ? expr->operands[position] : nullptr;
}

void Writer::changeRoot() {
    if (backwardCall() == nullptr) {
        return;
    }
    const Expr& call = *site_.expr;
    const bool isGrad = trace_.calls[edit_.call].isGrad;
    const Expr* root =
        itemFor(receiver() != nullptr ? receiver() : argumentOf(call, isGrad ? "outputs" : "tensors", 0));
    const std::string seedName = receiver() != nullptr ? "gradient" : isGrad ? "grad_outputs" : "grad_tensors";
    const Expr* seed = itemFor(argumentOf(call, seedName, receiver() != nullptr ? 0 : isGrad ? 2 : 1));
    if (root == nullptr) {
        return;
    }
    if (edit_.kind == EditKind::SumRoot || edit_.kind == EditKind::MeanRoot) {
        return offer({map_.append(*root, edit_.kind == EditKind::SumRoot ? ".sum()" : ".mean()")});
    }
    // The root is written out again only if that runs nothing again.
    const bool isName = root->kind == ExprKind::Name;
    const Shape& sizes = trace_.layoutOf(edit_.tensor).sizes;
    const std::string shape = isName ? root->text + ".shape" : shapeText(sizes);
    if (edit_.kind == EditKind::SeedOnes) {
        Replacements replacements;
        const std::string ones =
            map_.torchMember(isName ? "ones_like(" + root->text + ")" : "ones(" + shape + ")", replacements);
        const bool comesFirst = receiver() != nullptr && call.operands.size() == 1;
        replacements.push_back(seed != nullptr ? Replacement{seed->outer, ones}
                                               : map_.addArgument(call, comesFirst ? ones : seedName + "=" + ones));
        offer(std::move(replacements));
    } else if (seed != nullptr) {
        const bool keepsCount = trace_.layoutOf(edit_.seed).numel() == numel(sizes);
        offer({map_.append(*seed, fmt::format(".{}({})", keepsCount ? "reshape" : "expand", shape))});
    }
}

} // namespace retrograde::fixes
