#pragma once

// The syntax tree, as the interpreter names it.

#include "core/python/ast.h"

namespace retrograde::script {

using python::Binding;
using python::Block;
using python::Clause;
using python::Expr;
using python::ExprKind;
using python::Function;
using python::Loop;
using python::Module;
using python::Operator;
using python::Parameter;
using python::Span;
using python::Stmt;
using python::StmtKind;

} // namespace retrograde::script
