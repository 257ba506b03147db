#include "core/python/walk.h"

namespace retrograde::python {
namespace {

void addParameters(const std::vector<Parameter>& parameters, std::vector<Expr*>& children) {
    for (const Parameter& parameter : parameters) {
        children.insert(children.end(), {parameter.annotation, parameter.fallback});
    }
}

void addFunction(const Function* function, std::vector<Expr*>& children) {
    if (function == nullptr) {
        return;
    }
    children.insert(children.end(), function->decorators.begin(), function->decorators.end());
    addParameters(function->parameters, children);
    children.push_back(function->result);
    for (const Loop& loop : function->loops) {
        children.insert(children.end(), {loop.target, loop.iterable});
        children.insert(children.end(), loop.conditions.begin(), loop.conditions.end());
    }
}

std::vector<const Expr*> withDescendants(std::vector<const Expr*> all) {
    for (size_t next = 0; next < all.size(); ++next) {
        const std::vector<Expr*> children = childrenOf(*all[next]);
        all.insert(all.end(), children.begin(), children.end());
    }
    return all;
}

} // namespace

std::vector<Expr*> childrenOf(const Expr& expr) {
    std::vector<Expr*> children(expr.operands.begin() + (expr.sharesLeft ? 1 : 0), expr.operands.end());
    addFunction(expr.function, children);
    std::erase(children, nullptr);
    return children;
}

std::vector<Expr*> childrenOf(const Stmt& stmt) {
    std::vector<Expr*> children = stmt.targets;
    children.insert(children.end(), {stmt.annotation, stmt.value, stmt.message});
    children.insert(children.end(), stmt.bases.begin(), stmt.bases.end());
    addParameters(stmt.typeParameters, children);
    for (const Clause& clause : stmt.clauses) {
        children.insert(children.end(), {clause.test, clause.target});
    }
    addFunction(stmt.function, children);
    std::erase(children, nullptr);
    return children;
}

std::vector<const Block*> blocksOf(const Stmt& stmt) {
    std::vector<const Block*> blocks;
    const auto add = [&](const Block& block) {
        if (!block.empty()) {
            blocks.push_back(&block);
        }
    };
    add(stmt.function != nullptr ? stmt.function->body : stmt.body);
    for (const Clause& clause : stmt.clauses) {
        add(clause.body);
    }
    add(stmt.otherwise);
    add(stmt.finally);
    return blocks;
}

std::vector<const Expr*> expressionsIn(const Expr& root) {
    return withDescendants({&root});
}

std::vector<const Expr*> expressionsIn(const Stmt& stmt) {
    const std::vector<Expr*> children = childrenOf(stmt);
    return withDescendants({children.begin(), children.end()});
}

} // namespace retrograde::python
