#include "core/load/script/syntax/parser.h"

#include "core/load/script/syntax/expression_parser.h"
#include "core/load/script/syntax/resolver.h"

#include <fmt/core.h>

#include <utility>

namespace retrograde::script {
namespace {

class StatementParser : public ExpressionParser {
public:
    using ExpressionParser::ExpressionParser;

    Block file() {
        Block block;
        while (!at(TokenKind::End)) {
            line(block);
        }
        return block;
    }

private:
    struct Context {
        bool inFunction = false;
        bool inLoop = false;
    };

    void line(Block& block) {
        if (at(TokenKind::Indent)) {
            fail(peek().span, "unexpected indentation");
        }
        const uint32_t begin = peek().span.begin;
        Stmt& stmt = module_.statements.emplace_back();
        if (compound(stmt)) {
            stmt.span = since(begin);
            block.push_back(&stmt);
        } else {
            module_.statements.pop_back();
            simpleLine(block);
        }
    }

    void simpleLine(Block& block) {
        do {
            const uint32_t begin = peek().span.begin;
            Stmt& stmt = module_.statements.emplace_back();
            simple(stmt);
            stmt.span = since(begin);
            block.push_back(&stmt);
        } while (accept(";") && !at(TokenKind::Newline));
        endLine();
    }

    void endLine() {
        if (!at(TokenKind::Newline)) {
            unexpected("the end of the line");
        }
        take();
    }

    Block suite() {
        const Nested nested(*this);
        expect(":");
        Block block;
        if (!at(TokenKind::Newline)) {
            simpleLine(block);
            return block;
        }
        take();
        if (!at(TokenKind::Indent)) {
            unexpected("an indented block");
        }
        take();
        while (!at(TokenKind::Dedent)) {
            line(block);
        }
        take();
        return block;
    }

    Block suite(Context context) {
        const Context outer = std::exchange(context_, context);
        Block block = suite();
        context_ = outer;
        return block;
    }

    Block optionalSuite(std::string_view keyword) { return accept(keyword) ? suite() : Block(); }

    Expr* name() {
        const Token& token = expectName();
        return makeText(ExprKind::Name, token.span, token.text);
    }

    bool compound(Stmt& stmt) {
        if (accept("if")) {
            conditional(stmt);
        } else if (at("while") || at("for")) {
            loop(stmt);
        } else if (accept("with")) {
            with(stmt);
        } else if (accept("try")) {
            attempt(stmt);
        } else if (at("def") || at("class") || at("@")) {
            definition(stmt);
        } else if (at("async") || atMatchStatement()) {
            outsideSubset(peek().span, fmt::format("'{}'", peek().text));
        } else {
            return false;
        }
        return true;
    }

    /// `match` is a keyword only at the head of a block.
    bool atMatchStatement() const {
        size_t last = 0;
        while (at("match") && !peek(last + 1).text.empty()) {
            ++last;
        }
        return last > 1 && at(":", last);
    }

    void conditional(Stmt& stmt) {
        stmt.kind = StmtKind::If;
        do {
            Expr* test = namedExpression();
            stmt.clauses.push_back({test, nullptr, suite()});
        } while (accept("elif"));
        stmt.otherwise = optionalSuite("else");
    }

    void loop(Stmt& stmt) {
        Clause clause;
        stmt.kind = take().text == "for" ? StmtKind::For : StmtKind::While;
        if (stmt.kind == StmtKind::For) {
            clause.target = targetList();
            expect("in");
        }
        clause.test = stmt.kind == StmtKind::For ? expressionList() : namedExpression();
        clause.body = suite({context_.inFunction, true});
        stmt.clauses.push_back(std::move(clause));
        stmt.otherwise = optionalSuite("else");
    }

    /// Whether the items of a `with` stand in one pair of parentheses.
    bool atParenthesizedItems() const {
        int depth = 0;
        size_t ahead = 0;
        do {
            depth += at("(", ahead) ? 1 : at(")", ahead) ? -1 : 0;
            ++ahead;
        } while (depth > 0);
        return at("(") && at(":", ahead);
    }

    void with(Stmt& stmt) {
        stmt.kind = StmtKind::With;
        const bool parenthesized = atParenthesizedItems() && accept("(");
        do {
            Clause clause{expression()};
            if (accept("as")) {
                clause.target = expression();
                checkTarget(*clause.target);
            }
            stmt.clauses.push_back(std::move(clause));
        } while (accept(",") && !at(")"));
        if (parenthesized) {
            expect(")");
        }
        stmt.body = suite();
    }

    void attempt(Stmt& stmt) {
        stmt.kind = StmtKind::Try;
        stmt.body = suite();
        while (accept("except")) {
            Clause clause;
            clause.test = at(":") ? nullptr : expression();
            clause.target = accept("as") ? name() : nullptr;
            clause.body = suite();
            stmt.clauses.push_back(std::move(clause));
        }
        if (stmt.clauses.empty() && !at("finally")) {
            unexpected("'except' or 'finally'");
        }
        stmt.otherwise = optionalSuite("else");
        stmt.finally = optionalSuite("finally");
    }

    void definition(Stmt& stmt) {
        std::vector<Expr*> decorators;
        while (accept("@")) {
            decorators.push_back(namedExpression());
            endLine();
        }
        stmt.kind = accept("class") ? StmtKind::Class : StmtKind::Def;
        if (stmt.kind == StmtKind::Def) {
            expect("def");
        }
        stmt.targets = {name()};
        stmt.function = makeFunction(stmt.targets[0]->text);
        stmt.function->decorators = std::move(decorators);
        if (stmt.kind == StmtKind::Def) {
            expect("(");
            parameters(*stmt.function, ")");
            if (accept("->")) {
                expression();
            }
        } else if (accept("(")) {
            stmt.value = at(")") ? nullptr : expressionList();
            expect(")");
        }
        stmt.function->body = suite({stmt.kind == StmtKind::Def, false});
    }

    void simple(Stmt& stmt) {
        const Token& first = peek();
        if (accept("pass")) {
            stmt.kind = StmtKind::Pass;
        } else if (accept("break") || accept("continue")) {
            stmt.kind = first.text == "break" ? StmtKind::Break : StmtKind::Continue;
            require(context_.inLoop, first, "a loop");
        } else if (accept("return")) {
            stmt.kind = StmtKind::Return;
            require(context_.inFunction, first, "a function");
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
        } else {
            assignment(stmt);
        }
    }

    static void require(bool holds, const Token& keyword, std::string_view place) {
        if (!holds) {
            fail(keyword.span, fmt::format("'{}' is outside {}", keyword.text, place));
        }
    }

    Expr* dottedName(bool allowRelative) {
        const uint32_t begin = peek().span.begin;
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

    void importModules(Stmt& stmt) {
        stmt.kind = StmtKind::Import;
        do {
            Expr* path = dottedName(false);
            path->integer = at("as") ? 0 : 1;
            const std::string package = path->text.substr(0, path->text.find('.'));
            stmt.clauses.push_back({path, accept("as") ? name() : makeText(ExprKind::Name, path->span, package)});
        } while (accept(","));
    }

    void importNames(Stmt& stmt) {
        stmt.kind = StmtKind::ImportFrom;
        stmt.value = dottedName(true);
        expect("import");
        if (at("*")) {
            stmt.clauses.push_back({makeText(ExprKind::String, take().span, "*")});
            return;
        }
        const bool parenthesized = accept("(");
        do {
            Expr* original = name();
            Expr* member = makeText(ExprKind::String, original->span, original->text);
            stmt.clauses.push_back({member, accept("as") ? name() : original});
        } while (accept(",") && !at(")"));
        if (parenthesized) {
            expect(")");
        }
    }

    std::optional<Operator> augmentedOperator() {
        const std::string_view text = peek().text;
        for (auto op = Operator::Add; text.ends_with('=') && op <= Operator::ShiftRight;
             op = static_cast<Operator>(static_cast<int>(op) + 1)) {
            if (spelling(op) == text.substr(0, text.size() - 1)) {
                take();
                return op;
            }
        }
        return std::nullopt;
    }

    void assignment(Stmt& stmt) {
        stmt.kind = StmtKind::Expression;
        stmt.value = expressionList();
        if (const auto op = augmentedOperator()) {
            if (stmt.value->kind == ExprKind::Tuple || stmt.value->kind == ExprKind::List) {
                fail(stmt.value->span, "an augmented assignment takes a single target");
            }
            checkTarget(*stmt.value);
            stmt.kind = StmtKind::Augmented;
            stmt.op = *op;
            stmt.targets = {stmt.value};
            stmt.value = expressionList();
            return;
        }
        if (accept(":")) {
            // Annotations are parsed and dropped, so they may name anything.
            checkTarget(*stmt.value);
            expression();
            stmt.kind = StmtKind::Pass;
        }
        while (accept("=")) {
            checkTarget(*stmt.value);
            stmt.kind = StmtKind::Assign;
            stmt.targets.push_back(stmt.value);
            stmt.value = expressionList();
        }
    }

    Context context_;
};

} // namespace

void parse(Module& module, int maxNesting) {
    module.body = StatementParser(module, tokenize(module.source), maxNesting).file();
    resolveNames(module);
}

} // namespace retrograde::script
