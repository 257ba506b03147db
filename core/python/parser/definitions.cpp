// Functions, lambdas, classes and type aliases, and their parameters.

#include "core/python/parser/parser.h"

#include <fmt/format.h>

namespace retrograde::python {
namespace {

using Kind = Parameter::Kind;

void checkParameter(const Parameter& next, const std::vector<Parameter>& earlier) {
    if (std::ranges::any_of(earlier, [&](const Parameter& other) { return other.name == next.name; })) {
        throw ParseError(next.span, fmt::format("the parameter '{}' is named twice", next.name));
    }
    const bool followsDefault = !earlier.empty() && earlier.back().fallback != nullptr;
    if (next.kind == Kind::Positional && followsDefault && next.fallback == nullptr) {
        throw ParseError(next.span, "a parameter without a default follows one that has a default");
    }
}

} // namespace

void Parser::definition(Stmt& stmt) {
    std::vector<Expr*> decorators;
    while (accept("@")) {
        decorators.push_back(namedExpression());
        expectLineEnd();
    }
    stmt.header.begin = offset();
    stmt.kind = accept("class") ? StmtKind::Class : StmtKind::Def;
    if (stmt.kind == StmtKind::Def) {
        stmt.isAsync = accept("async");
        expect("def");
    }
    stmt.targets = {name()};
    stmt.typeParameters = typeParameters();
    stmt.function = makeFunction(stmt.targets[0]->text);
    stmt.function->decorators = std::move(decorators);
    if (stmt.kind == StmtKind::Def) {
        expect("(");
        parameters(*stmt.function, ")");
        stmt.annotation = accept("->") ? expression() : nullptr;
    } else if (accept("(")) {
        arguments(stmt.bases);
    }
    stmt.function->body = suite(stmt, {.inFunction = stmt.kind == StmtKind::Def});
}

void Parser::typeAlias(Stmt& stmt) {
    take();
    stmt.kind = StmtKind::TypeAlias;
    stmt.targets = {name()};
    stmt.typeParameters = typeParameters();
    expect("=");
    stmt.value = expression();
}

Expr* Parser::lambda() {
    const uint32_t begin = take().span.begin;
    Function* function = makeFunction("<lambda>");
    parameters(*function, ":");
    function->result = expression();
    Expr* expr = make(ExprKind::Lambda, since(begin));
    expr->function = function;
    return expr;
}

void Parser::parameters(Function& function, std::string_view closer) {
    Kind plain = Kind::Positional;
    const auto add = [&](Kind kind) {
        Parameter next = parameter(kind, closer == ")");
        if (kind == plain && accept("=")) {
            next.fallback = expression();
        }
        checkParameter(next, function.parameters);
        function.parameters.push_back(std::move(next));
    };
    while (!accept(closer)) {
        if (accept("/")) {
            for (Parameter& earlier : function.parameters) {
                earlier.isPositionalOnly = true;
            }
        } else if (accept("**")) {
            add(Kind::KeywordRest);
        } else if (plain == Kind::Positional && accept("*")) {
            plain = Kind::KeywordOnly;
            if (!at(",")) {
                add(Kind::Rest);
            }
        } else {
            add(plain);
        }
        if (!at(closer)) {
            expect(",");
        }
    }
}

Parameter Parser::parameter(Kind kind, bool mayBeAnnotated) {
    const Token& token = expectName();
    Parameter result{.kind = kind, .name = std::string(token.text), .span = token.span};
    if (mayBeAnnotated && accept(":")) {
        result.annotation = starredOr(&Parser::expression);
    }
    return result;
}

std::vector<Parameter> Parser::typeParameters() {
    std::vector<Parameter> all;
    if (!accept("[")) {
        return all;
    }
    do {
        Kind kind = Kind::Positional;
        if (accept("*")) {
            kind = Kind::Rest;
        } else if (accept("**")) {
            kind = Kind::KeywordRest;
        }
        all.push_back(parameter(kind, true));
        if (accept("=")) {
            all.back().fallback = starredOr(&Parser::expression);
        }
        expectCommaOr("]");
    } while (!accept("]"));
    return all;
}

} // namespace retrograde::python
