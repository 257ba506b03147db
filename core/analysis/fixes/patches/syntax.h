#pragma once

// Questions that patches ask of a syntax tree, and the moves of whole statements.

#include "core/python/source_map.h"

#include <set>

namespace retrograde::fixes {

using python::Expr;
using python::ExprKind;
using python::Replacement;
using python::Replacements;
using python::Site;
using python::SourceMap;
using python::Stmt;
using python::StmtKind;

using Statements = std::vector<const Stmt*>;
/// Variables and their attributes, as they are written: "loss", "self.cache".
using Paths = std::set<std::string>;

bool isAssignable(const Expr& expr);
/// A name, or attributes of one.
bool isPath(const Expr& expr);
bool isCallOf(const Expr* expr, std::initializer_list<std::string_view> names);
/// The call that is all of a statement, or null.
const Expr* wholeCall(const Stmt& stmt);
bool isLoop(const Stmt& stmt);
const Expr* keywordOf(const Expr& call, std::string_view name);
/// The value passed for a parameter, by keyword or at its position.
const Expr* argumentOf(const Expr& call, std::string_view name, std::size_t position);

/// The statement, and all in its blocks and in the functions that it defines.
Statements statementsWithin(const Stmt& stmt);
/// The same, and their expressions.
std::vector<const Expr*> expressionsWithin(const Stmt& stmt);
/// Those of its block that follow `first` and come before `end`, which may be null.
Statements statementsBetween(const Stmt& first, const Stmt* end);
/// The top-level statements of the function or file that a statement is in.
const python::Block& scopeOf(const SourceMap& map, const Stmt& stmt);
/// The class of which the statement's function is a method, or null.
const Stmt* classOf(const SourceMap& map, const Stmt& stmt);

/// With every prefix: `self.a.b` also reads `self.a` and `self`.
Paths pathsRead(const SourceMap& map, const Stmt& stmt);
/// What an assignment binds.
Paths pathsBound(const SourceMap& map, const Stmt& stmt);
bool share(const Paths& a, const Paths& b);

/// The statements that a stack is in, through all its frames in this file, the innermost first.
Statements enclosingStatements(const SourceMap& map, StackId stack);
/// The innermost of those that is in a block, or null.
const Stmt* statementIn(const SourceMap& map, StackId stack, const python::Block* block);
/// The innermost statements of two stacks that share a block. Both are null if there are none, or they are the same.
std::pair<const Stmt*, const Stmt*> siblings(const SourceMap& map, StackId first, StackId second);

/// A statement's text with its comment, indented to stand beside another.
std::string textBeside(const SourceMap& map, const Stmt& stmt, const Stmt& neighbour);
Replacements moveAfter(const SourceMap& map, const Stmt& stmt, const Stmt& neighbour);
Replacements moveBefore(const SourceMap& map, const Stmt& stmt, const Stmt& neighbour);

/// "nn.name" as the file would write it, with the import that it needs added to `replacements`.
std::string nnMember(const SourceMap& map, std::string_view name, Replacements& replacements);

} // namespace retrograde::fixes
