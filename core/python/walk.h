#pragma once

// The ways through a syntax tree. None of them recurses, so no tree is too deep for them.

#include "core/python/ast.h"

namespace retrograde::python {

/// The expressions directly within one, with those of its lambda or comprehension.
std::vector<Expr*> childrenOf(const Expr& expr);
/// The outermost expressions of a statement, without those in its blocks.
std::vector<Expr*> childrenOf(const Stmt& stmt);
/// The blocks directly within a statement that are not empty, in order.
std::vector<const Block*> blocksOf(const Stmt& stmt);

/// The expression and all within it, each before its children.
std::vector<const Expr*> expressionsIn(const Expr& root);
/// All the expressions of a statement, without those in its blocks.
std::vector<const Expr*> expressionsIn(const Stmt& stmt);

} // namespace retrograde::python
