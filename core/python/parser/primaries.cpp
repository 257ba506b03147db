// Atoms, and the attributes, calls and subscripts that follow them.

#include "core/python/parser/parser.h"

#include <fmt/format.h>

namespace retrograde::python {

Expr* Parser::primary() {
    Expr* value = atom();
    while (true) {
        if (accept(".")) {
            value = attribute(value);
        } else if (accept("(")) {
            value = call(value);
        } else if (accept("[")) {
            Expr* key = tupleOf(&Parser::index);
            expect("]");
            value = make(ExprKind::Subscript, since(value->outer.begin), {value, key});
        } else {
            return value;
        }
    }
}

Expr* Parser::attribute(Expr* object) {
    const Token& member = expectName();
    Expr* expr = make(ExprKind::Attribute, since(object->outer.begin), {object});
    expr->text = member.text;
    if (module_.source.position(member.span.begin).line != module_.source.position(expr->span.begin).line) {
        expr->site = member.span;
    }
    return expr;
}

Expr* Parser::call(Expr* callee) {
    std::vector<Expr*> operands{callee};
    arguments(operands);
    Expr* expr = make(ExprKind::Call, since(callee->outer.begin), std::move(operands));
    if (callee->kind == ExprKind::Attribute && callee->site != callee->span) {
        expr->site.begin = callee->site.begin;
    }
    return expr;
}

void Parser::arguments(std::vector<Expr*>& list) {
    bool seenKeyword = false;
    while (!accept(")")) {
        Expr* next = argument();
        const bool isKeyword = next->kind == ExprKind::Keyword || next->kind == ExprKind::DoubleStarred;
        if (seenKeyword && !isKeyword && next->kind != ExprKind::Starred) {
            throw ParseError(next->span, "a positional argument follows a keyword argument");
        }
        const auto sameKeyword = [&](const Expr* other) {
            return other->kind == ExprKind::Keyword && other->text == next->text;
        };
        if (next->kind == ExprKind::Keyword && std::ranges::any_of(list, sameKeyword)) {
            throw ParseError(next->span, fmt::format("the keyword '{}' is given twice", next->text));
        }
        seenKeyword = seenKeyword || isKeyword;
        list.push_back(next);
        expectCommaOr(")");
    }
}

Expr* Parser::argument() {
    return at("**") ? doubleStarred() : keywordOr(&Parser::expression, &Parser::positionalArgument);
}

Expr* Parser::keywordOr(Rule value, Rule otherwise) {
    if (!at(TokenKind::Name) || !at("=", 1)) {
        return (this->*otherwise)();
    }
    const Token& label = take();
    take();
    Expr* given = (this->*value)();
    Expr* keyword = make(ExprKind::Keyword, since(label.span.begin), {given});
    keyword->text = label.text;
    return keyword;
}

Expr* Parser::positionalArgument() {
    Expr* value = starredExpression();
    return atComprehension() ? comprehension(ExprKind::Generator, value) : value;
}

Expr* Parser::index() {
    const uint32_t begin = offset();
    Expr* start = at(":") ? nullptr : starredExpression();
    if (!accept(":")) {
        return start;
    }
    Expr* stop = atExpression() ? expression() : nullptr;
    Expr* step = accept(":") && atExpression() ? expression() : nullptr;
    return make(ExprKind::Slice, since(begin), {start, stop, step});
}

Expr* Parser::atom() {
    const Token& token = peek();
    if (at(TokenKind::Name)) {
        return name();
    }
    if (at(TokenKind::Number)) {
        return number();
    }
    if (at(TokenKind::String) || at(TokenKind::FStringStart)) {
        return strings();
    }
    if (at("(")) {
        return parenthesized(&Parser::starredExpression);
    }
    if (at("[")) {
        return list();
    }
    if (at("{")) {
        return dictOrSet();
    }
    if (accept("None") || accept("...")) {
        return make(token.text == "None" ? ExprKind::None : ExprKind::Ellipsis, token.span);
    }
    if (accept("True") || accept("False")) {
        Expr* expr = make(ExprKind::Bool, token.span);
        expr->integer = token.text == "True" ? 1 : 0;
        return expr;
    }
    if (at("yield")) {
        return yield();
    }
    unexpected("an expression");
}

Expr* Parser::name() {
    const Token& token = expectName();
    return makeText(ExprKind::Name, token.span, token.text);
}

/// Python allows it only where a whole list of expressions may stand, so it can take all that follows it.
Expr* Parser::yield() {
    const uint32_t begin = take().span.begin;
    if (accept("from")) {
        Expr* iterable = expression();
        return make(ExprKind::YieldFrom, since(begin), {iterable});
    }
    std::vector<Expr*> operands;
    if (atExpression()) {
        operands.push_back(expressionList());
    }
    return make(ExprKind::Yield, since(begin), std::move(operands));
}

} // namespace retrograde::python
