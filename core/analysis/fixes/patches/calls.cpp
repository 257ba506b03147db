// Patches of backward calls, and of the state that is carried from one to the next.

#include "core/analysis/findings/wording.h"
#include "core/analysis/fixes/patches/writer.h"

#include <fmt/core.h>

#include <algorithm>

namespace retrograde::fixes {
namespace {

void collectNames(const Expr* expr, std::vector<std::string>& names) {
    if (expr != nullptr) {
        if (expr->kind == ExprKind::Name) {
            names.push_back(expr->text);
        }
        for (const Expr* operand : expr->operands) {
            collectNames(operand, names);
        }
    }
}

} // namespace

void Writer::setBackwardFlag(const std::string& name, std::size_t offset, const std::string& value) {
    if (call() == nullptr) {
        return;
    }
    std::size_t retainPosition = 1;
    if (receiver() == nullptr) {
        retainPosition = calleeName() == "grad" ? 3 : 2;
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
    if (call() != nullptr) {
        setArgument(*call(), "allow_unused", kPosition, "True");
    }
}

void Writer::passNonReentrant() {
    if (call() != nullptr) {
        setArgument(*call(), "use_reentrant", call()->operands.size(), "False");
    }
}

void Writer::detachAfterBackward() {
    const Site backward = map_.find(trace_.calls[edit_.call].stack);
    for (const Site& use : backward ? map_.unwind(edit_.stack) : std::vector<Site>()) {
        if (use.stmt->scope == backward.stmt->scope) {
            const std::vector<std::string> names = carriedNames(use);
            // The variable may hold the tensor, or a list or tuple of such tensors.
            for (const char* form : {"{0} = {0}.detach()", "{0} = [part.detach() for part in {0}]"}) {
                Replacements replacements;
                for (const std::string& name : names) {
                    replacements.push_back(map_.insertAfter(*backward.stmt, fmt::format(fmt::runtime(form), name)));
                }
                if (!names.empty()) {
                    offer(std::move(replacements), names.size() > 1 || names[0] != tensorName(trace_, edit_.tensor));
                }
            }
            return;
        }
    }
}

std::vector<std::string> Writer::carriedNames(const Site& use) const {
    std::vector<std::string> read;
    std::vector<std::string> assigned;
    collectNames(use.stmt->value, read);
    for (const Expr* target : use.stmt->targets) {
        collectNames(target, assigned);
    }
    if (const std::string name = tensorName(trace_, edit_.tensor); std::count(read.begin(), read.end(), name) > 0) {
        return {name};
    }
    if (use.stmt->kind != StmtKind::Augmented) {
        std::erase_if(assigned, [&](const std::string& name) {
            return name == "self" || std::count(read.begin(), read.end(), name) == 0;
        });
    }
    if (const auto [operands, isGuess] = candidates(); assigned.empty() && (!isGuess || operands.size() == 1) &&
                                                       use.expr == site_.expr && isAssignable(*operands[0])) {
        assigned.push_back(map_.text(operands[0]->span));
    }
    return assigned;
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
    if (call() == nullptr) {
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
