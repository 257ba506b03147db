// The statements that hold no block, and their targets.

#include "core/python/parser/parser.h"

#include <fmt/format.h>

namespace retrograde::python {
namespace {

void requirePlace(bool isThere, const Token& keyword, std::string_view place) {
    if (!isThere) {
        throw ParseError(keyword.span, fmt::format("'{}' is outside {}", keyword.text, place));
    }
}

} // namespace

void Parser::simpleLine(Block& block) {
    do {
        const uint32_t begin = offset();
        Stmt& stmt = module_.statements.emplace_back();
        simple(stmt);
        stmt.span = stmt.header = since(begin);
        block.push_back(&stmt);
    } while (accept(";") && !at(TokenKind::Newline));
    expectLineEnd();
}

void Parser::simple(Stmt& stmt) {
    const Token& first = peek();
    if (accept("pass")) {
        stmt.kind = StmtKind::Pass;
    } else if (accept("break") || accept("continue")) {
        stmt.kind = first.text == "break" ? StmtKind::Break : StmtKind::Continue;
        requirePlace(context_.inLoop, first, "a loop");
    } else if (accept("return")) {
        stmt.kind = StmtKind::Return;
        requirePlace(context_.inFunction, first, "a function");
        stmt.value = atExpression() ? expressionList() : nullptr;
    } else if (accept("raise")) {
        stmt.kind = StmtKind::Raise;
        stmt.value = atExpression() ? expression() : nullptr;
        stmt.message = stmt.value != nullptr && accept("from") ? expression() : nullptr;
    } else if (accept("assert")) {
        stmt.kind = StmtKind::Assert;
        stmt.value = expression();
        stmt.message = accept(",") ? expression() : nullptr;
    } else if (accept("del")) {
        stmt.kind = StmtKind::Delete;
        stmt.targets = {targetList()};
    } else if (accept("global") || accept("nonlocal")) {
        stmt.kind = first.text == "global" ? StmtKind::Global : StmtKind::Nonlocal;
        do {
            stmt.targets.push_back(name());
        } while (accept(","));
    } else if (accept("import")) {
        importModules(stmt);
    } else if (accept("from")) {
        importNames(stmt);
    } else if (at("type") && at(TokenKind::Name, 1)) {
        typeAlias(stmt);
    } else {
        assignment(stmt);
    }
}

Expr* Parser::dottedName(bool allowRelative) {
    const uint32_t begin = offset();
    std::string text;
    while (allowRelative && (at(".") || at("..."))) {
        text += take().text;
    }
    if (text.empty() || !at("import")) {
        text += expectName().text;
    }
    while (accept(".")) {
        text += fmt::format(".{}", expectName().text);
    }
    return makeText(ExprKind::String, since(begin), text);
}

void Parser::importModules(Stmt& stmt) {
    stmt.kind = StmtKind::Import;
    do {
        Clause& clause = stmt.clauses.emplace_back();
        clause.test = dottedName(false);
        clause.hasAlias = accept("as");
        const std::string package = clause.test->text.substr(0, clause.test->text.find('.'));
        clause.target = clause.hasAlias ? name() : makeText(ExprKind::Name, clause.test->span, package);
    } while (accept(","));
}

void Parser::importNames(Stmt& stmt) {
    stmt.kind = StmtKind::ImportFrom;
    stmt.value = dottedName(true);
    expect("import");
    if (at("*")) {
        stmt.clauses.push_back({makeText(ExprKind::String, take().span, "*")});
        return;
    }
    const bool isParenthesized = accept("(");
    do {
        const Token& member = expectName();
        Clause& clause = stmt.clauses.emplace_back();
        clause.test = makeText(ExprKind::String, member.span, member.text);
        clause.hasAlias = accept("as");
        clause.target = clause.hasAlias ? name() : makeText(ExprKind::Name, member.span, member.text);
    } while (accept(",") && !at(")"));
    if (isParenthesized) {
        expect(")");
    }
}

std::optional<Operator> Parser::augmentedOperator() {
    const std::string_view text = peek().text;
    if (text.size() < 2 || !text.ends_with('=')) {
        return std::nullopt;
    }
    for (auto op = Operator::Add; op <= Operator::ShiftRight; op = static_cast<Operator>(static_cast<int>(op) + 1)) {
        if (spelling(op) == text.substr(0, text.size() - 1)) {
            take();
            return op;
        }
    }
    return std::nullopt;
}

void Parser::assignment(Stmt& stmt) {
    Expr* last = expressionList();
    if (const auto op = augmentedOperator()) {
        if (last->kind == ExprKind::Tuple || last->kind == ExprKind::List) {
            throw ParseError(last->span, "an augmented assignment takes a single target");
        }
        checkTarget(*last);
        stmt.kind = StmtKind::Augmented;
        stmt.op = *op;
        stmt.targets = {last};
        stmt.value = expressionList();
        return;
    }
    if (accept(":")) {
        checkTarget(*last);
        stmt.annotation = expression();
        if (!at("=")) {
            stmt.kind = StmtKind::Declare;
            stmt.targets = {last};
            return;
        }
    }
    while (accept("=")) {
        checkTarget(*last);
        stmt.targets.push_back(last);
        last = expressionList();
    }
    stmt.kind = stmt.targets.empty() ? StmtKind::Expression : StmtKind::Assign;
    stmt.value = last;
}

Expr* Parser::targetList() {
    Expr* target = tupleOf(&Parser::starredTarget);
    checkTarget(*target);
    return target;
}

void Parser::checkTarget(const Expr& target) {
    if (target.kind == ExprKind::Name || target.kind == ExprKind::Attribute || target.kind == ExprKind::Subscript) {
        return;
    }
    if (target.kind != ExprKind::Tuple && target.kind != ExprKind::List) {
        throw ParseError(target.span, "this expression cannot be assigned to");
    }
    int stars = 0;
    for (const Expr* item : target.operands) {
        const bool isStarred = item->kind == ExprKind::Starred;
        if (isStarred && ++stars > 1) {
            throw ParseError(item->span, "only one target can be starred");
        }
        checkTarget(isStarred ? (*item)[0] : *item);
    }
}

} // namespace retrograde::python
