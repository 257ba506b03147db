// Blocks, and the statements that hold them.

#include "core/python/parser/parser.h"

#include <utility>

namespace retrograde::python {

Block Parser::file() {
    Block block;
    while (!at(TokenKind::End)) {
        line(block);
    }
    return block;
}

void Parser::line(Block& block) {
    if (at(TokenKind::Indent)) {
        throw ParseError(peek().span, "unexpected indentation");
    }
    if (!atCompound()) {
        simpleLine(block);
        return;
    }
    Stmt& stmt = module_.statements.emplace_back();
    const uint32_t begin = stmt.header.begin = offset();
    compound(stmt);
    stmt.span = since(begin);
    block.push_back(&stmt);
}

bool Parser::atCompound() const {
    return at("if") || at("while") || at("for") || at("with") || at("try") || at("def") || at("class") || at("@") ||
           at("async") || atMatch();
}

/// `match` is a keyword only at the head of a block.
bool Parser::atMatch() const {
    if (!at("match")) {
        return false;
    }
    size_t last = 0;
    while (!at(TokenKind::Newline, last + 1) && !at(TokenKind::End, last + 1)) {
        ++last;
    }
    return last > 1 && at(":", last);
}

void Parser::compound(Stmt& stmt) {
    if (at("async") && (at("for", 1) || at("with", 1))) {
        take();
        stmt.isAsync = true;
    }
    if (accept("if")) {
        conditional(stmt);
    } else if (at("while") || at("for")) {
        loop(stmt);
    } else if (accept("with")) {
        with(stmt);
    } else if (accept("try")) {
        attempt(stmt);
    } else if (accept("match")) {
        match(stmt);
    } else {
        definition(stmt);
    }
}

void Parser::colon(Stmt& stmt) {
    expect(":");
    if (stmt.header.end == 0) {
        stmt.header = since(stmt.header.begin);
    }
}

Block Parser::suite(Stmt& stmt) {
    const Nested nested(*this);
    colon(stmt);
    Block block;
    if (!accept(TokenKind::Newline)) {
        simpleLine(block);
        return block;
    }
    expect(TokenKind::Indent, "an indented block");
    while (!accept(TokenKind::Dedent)) {
        line(block);
    }
    return block;
}

Block Parser::suite(Stmt& stmt, Context context) {
    const Context outer = std::exchange(context_, context);
    Block block = suite(stmt);
    context_ = outer;
    return block;
}

Block Parser::optionalSuite(Stmt& stmt, std::string_view keyword) {
    return accept(keyword) ? suite(stmt) : Block();
}

void Parser::conditional(Stmt& stmt) {
    stmt.kind = StmtKind::If;
    do {
        Expr* test = namedExpression();
        stmt.clauses.push_back({test, nullptr, suite(stmt)});
    } while (accept("elif"));
    stmt.otherwise = optionalSuite(stmt, "else");
}

void Parser::loop(Stmt& stmt) {
    Clause clause;
    if (take().text == "for") {
        stmt.kind = StmtKind::For;
        clause.target = targetList();
        expect("in");
        clause.test = expressionList();
    } else {
        stmt.kind = StmtKind::While;
        clause.test = namedExpression();
    }
    clause.body = suite(stmt, {.inFunction = context_.inFunction, .inLoop = true});
    stmt.clauses.push_back(std::move(clause));
    stmt.otherwise = optionalSuite(stmt, "else");
}

/// Whether the items of a `with` stand in one pair of parentheses, which are then not those of an expression.
bool Parser::atParenthesizedItems() const {
    if (!at("(") || at(")", 1)) {
        return false;
    }
    size_t ahead = 1;
    for (int depth = 1; depth > 0; ++ahead) {
        const bool startsItem = ahead == 1 || at(",", ahead - 1);
        const bool needsParentheses =
            at("yield", ahead) || at(":=", ahead) || at("for", ahead) || (startsItem && at("*", ahead));
        if (depth == 1 && needsParentheses) {
            return false;
        }
        if (at("(", ahead) || at("[", ahead) || at("{", ahead)) {
            ++depth;
        } else if (at(")", ahead) || at("]", ahead) || at("}", ahead)) {
            --depth;
        }
    }
    return at(":", ahead);
}

void Parser::with(Stmt& stmt) {
    stmt.kind = StmtKind::With;
    const bool isParenthesized = atParenthesizedItems() && accept("(");
    do {
        Clause clause{expression()};
        if (accept("as")) {
            clause.target = expression();
            checkTarget(*clause.target);
        }
        stmt.clauses.push_back(std::move(clause));
    } while (accept(",") && !at(")"));
    if (isParenthesized) {
        expect(")");
    }
    stmt.body = suite(stmt);
}

void Parser::attempt(Stmt& stmt) {
    stmt.body = suite(stmt);
    stmt.kind = at("except") && at("*", 1) ? StmtKind::TryStar : StmtKind::Try;
    while (accept("except")) {
        if (stmt.kind == StmtKind::TryStar) {
            expect("*");
        }
        Clause clause;
        clause.test = at(":") ? nullptr : tupleOf(&Parser::expression);
        clause.target = accept("as") ? name() : nullptr;
        clause.body = suite(stmt);
        stmt.clauses.push_back(std::move(clause));
    }
    if (stmt.clauses.empty() && !at("finally")) {
        unexpected("'except' or 'finally'");
    }
    stmt.otherwise = optionalSuite(stmt, "else");
    stmt.finally = optionalSuite(stmt, "finally");
}

void Parser::match(Stmt& stmt) {
    stmt.kind = StmtKind::Match;
    stmt.value = expressionList();
    colon(stmt);
    expectLineEnd();
    expect(TokenKind::Indent, "an indented block");
    while (!accept(TokenKind::Dedent)) {
        expect("case");
        Clause clause;
        clause.target = tupleOf(&Parser::patternItem);
        clause.test = accept("if") ? namedExpression() : nullptr;
        clause.body = suite(stmt);
        stmt.clauses.push_back(std::move(clause));
    }
}

} // namespace retrograde::python
