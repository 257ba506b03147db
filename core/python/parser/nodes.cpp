// Makes nodes, and keeps the tree within the limit on its depth.

#include "core/python/parser/parser.h"
#include "core/python/stack_guard.h"

#include <fmt/format.h>

namespace retrograde::python {
namespace {

/// A chain such as `a + b + c` nests in the tree but not in the text, so it may be this many times as deep.
constexpr int64_t kLinksPerLevel = 10;

[[noreturn]] void tooDeep(Span span, int limit) {
    throw ParseError(span,
                     fmt::format("the code nests deeper than the limit of {}; raise it with --max-nesting", limit),
                     ParseError::Reason::TooDeep);
}

} // namespace

Parser::Nested::Nested(Parser& parser) : parser_(parser) {
    if (parser.nesting_ > parser.maxNesting_) {
        tooDeep(parser.peek().span, parser.maxNesting_);
    }
    requireStack(parser.peek().span);
    ++parser.nesting_;
}

Expr* Parser::make(ExprKind kind, Span span, std::vector<Expr*> operands) {
    Expr& expr = module_.expressions.emplace_back();
    expr.kind = kind;
    expr.span = expr.outer = expr.site = span;
    expr.operands = std::move(operands);
    for (const Expr* operand : expr.operands) {
        if (operand != nullptr) {
            expr.height = std::max(expr.height, operand->height + 1);
        }
    }
    if (expr.height > maxNesting_ * kLinksPerLevel) {
        tooDeep(span, maxNesting_);
    }
    return &expr;
}

Expr* Parser::makeText(ExprKind kind, Span span, std::string_view text) {
    Expr* expr = make(kind, span);
    expr->text = text;
    return expr;
}

Function* Parser::makeFunction(std::string_view name) {
    Function& function = module_.functions.emplace_back();
    function.name = name;
    return &function;
}

} // namespace retrograde::python
