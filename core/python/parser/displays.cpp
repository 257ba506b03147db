// What stands in brackets: tuples, lists, sets, dicts and comprehensions.

#include "core/python/parser/parser.h"

#include <utility>

namespace retrograde::python {
namespace {

std::string_view closerOf(char opener) {
    if (opener == '(') {
        return ")";
    }
    return opener == '[' ? "]" : "}";
}

} // namespace

Expr* Parser::parenthesized(Rule item) {
    const uint32_t begin = take().span.begin;
    if (accept(")")) {
        return make(ExprKind::Tuple, since(begin));
    }
    Expr* first = (this->*item)();
    if (atComprehension()) {
        first = comprehension(ExprKind::Generator, first);
    } else if (!at(")") || first->kind == ExprKind::Starred) {
        return restOfDisplay(ExprKind::Tuple, begin, first, item);
    }
    expect(")");
    first->outer = since(begin);
    return first;
}

Expr* Parser::list() {
    const uint32_t begin = take().span.begin;
    if (accept("]")) {
        return make(ExprKind::List, since(begin));
    }
    Expr* first = starredExpression();
    if (atComprehension()) {
        return bracketedComprehension(ExprKind::ListComprehension, begin, first);
    }
    return restOfDisplay(ExprKind::List, begin, first, &Parser::starredExpression);
}

Expr* Parser::dictOrSet() {
    const uint32_t begin = take().span.begin;
    if (accept("}")) {
        return make(ExprKind::Dict, since(begin));
    }
    Expr* first = at("**") ? doubleStarred() : starredExpression();
    if (first->kind != ExprKind::DoubleStarred) {
        if (atComprehension()) {
            return bracketedComprehension(ExprKind::SetComprehension, begin, first);
        }
        if (at(",") || at("}")) {
            return restOfDisplay(ExprKind::Set, begin, first, &Parser::starredExpression);
        }
        first = pair(first, &Parser::expression);
    }
    if (atComprehension()) {
        return bracketedComprehension(ExprKind::DictComprehension, begin, first);
    }
    return restOfDisplay(ExprKind::Dict, begin, first, &Parser::dictItem);
}

Expr* Parser::dictItem() {
    return at("**") ? doubleStarred() : pair(starredExpression(), &Parser::expression);
}

Expr* Parser::pair(Expr* key, Rule value) {
    expect(":");
    Expr* given = (this->*value)();
    return make(ExprKind::Pair, since(key->outer.begin), {key, given});
}

Expr* Parser::doubleStarred() {
    const uint32_t begin = take().span.begin;
    Expr* value = expression();
    return make(ExprKind::DoubleStarred, since(begin), {value});
}

Expr* Parser::restOfDisplay(ExprKind kind, uint32_t begin, Expr* first, Rule item) {
    const std::string_view closer = closerOf(module_.source.code()[begin]);
    std::vector<Expr*> items{first};
    expectCommaOr(closer);
    itemsUntil(closer, item, items);
    return make(kind, since(begin), std::move(items));
}

void Parser::itemsUntil(std::string_view closer, Rule item, std::vector<Expr*>& list) {
    while (!accept(closer)) {
        list.push_back((this->*item)());
        expectCommaOr(closer);
    }
}

Expr* Parser::comprehension(ExprKind kind, Expr* element) {
    if (element->kind == ExprKind::Starred || element->kind == ExprKind::DoubleStarred) {
        throw ParseError(element->span, "a comprehension cannot unpack its element");
    }
    const Nested nested(*this);
    Function* function = makeFunction("<comprehension>");
    function->result = element;
    while (atComprehension()) {
        const uint32_t begin = offset();
        Loop next{.isAsync = accept("async")};
        take();
        next.target = targetList();
        expect("in");
        next.iterable = disjunction();
        while (accept("if")) {
            next.conditions.push_back(disjunction());
        }
        next.span = since(begin);
        function->loops.push_back(std::move(next));
    }
    Expr* expr = make(kind, since(element->outer.begin), {std::exchange(function->loops[0].iterable, nullptr)});
    expr->function = function;
    return expr;
}

Expr* Parser::bracketedComprehension(ExprKind kind, uint32_t begin, Expr* element) {
    Expr* expr = comprehension(kind, element);
    expect(closerOf(module_.source.code()[begin]));
    expr->span = expr->outer = expr->site = since(begin);
    return expr;
}

} // namespace retrograde::python
