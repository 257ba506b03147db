#pragma once

#include "core/load/script/syntax/ast.h"
#include "core/load/script/syntax/lexer.h"

#include <optional>

namespace retrograde::script {

/// The token cursor and the grammar of expressions. The grammar of statements builds on it.
class ExpressionParser {
public:
    ExpressionParser(Module& module, std::vector<Token> tokens, int maxNesting, int nesting = 0)
        : module_(module), tokens_(std::move(tokens)), maxNesting_(maxNesting), nesting_(nesting) {}

protected:
    /// Counts one level of nesting for as long as it lives.
    class Nested {
    public:
        explicit Nested(ExpressionParser& parser);
        ~Nested() { --parser_.nesting_; }
        Nested(const Nested&) = delete;
        Nested& operator=(const Nested&) = delete;

    private:
        ExpressionParser& parser_;
    };

    const Token& peek(size_t ahead = 0) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }
    const Token& take();
    bool at(TokenKind kind) const { return peek().kind == kind; }
    bool at(std::string_view text, size_t ahead = 0) const { return peek(ahead).text == text; }
    bool accept(std::string_view text);
    void expect(std::string_view text);
    const Token& expectName();
    Span since(uint32_t begin) const { return {begin, previousEnd_}; }
    bool atExpression() const;

    [[noreturn]] void unexpected(std::string_view wanted) const;
    [[noreturn]] static void fail(Span span, const std::string& message);
    [[noreturn]] static void outsideSubset(Span span, std::string_view construct);

    Expr* make(ExprKind kind, Span span, std::vector<Expr*> operands = {});
    Expr* makeText(ExprKind kind, Span span, std::string_view text);
    Function* makeFunction(std::string_view name);

    Expr* expression();
    Expr* namedExpression();
    /// One expression, or a tuple without parentheses.
    Expr* expressionList();
    Expr* targetList();
    void checkTarget(const Expr& target) const;
    void parameters(Function& function, std::string_view closer);

    Module& module_;

private:
    using Rule = Expr* (ExpressionParser::*)();

    Expr* tupleOf(Rule item);
    Expr* starredOr(Rule item);
    Expr* starredExpression() { return starredOr(&ExpressionParser::namedExpression); }
    Expr* starredTarget() { return starredOr(&ExpressionParser::primary); }
    Expr* lambda();
    Expr* disjunction();
    Expr* conjunction();
    Expr* inversion();
    Expr* comparison();
    std::optional<Operator> comparisonOperator();
    Expr* arithmetic(int minPrecedence);
    Expr* factor();
    Expr* primary();
    Expr* attribute(Expr* object);
    Expr* call(Expr* callee);
    Expr* argument();
    Expr* index();
    Expr* atom();
    Expr* display(ExprKind kind, std::string_view closer);
    Expr* dictItem();
    Expr* comprehension(ExprKind kind, Expr* element);
    Expr* operation(Operator op, uint32_t begin, std::vector<Expr*> operands);

    // In literals.cpp.
    Expr* number();
    Expr* strings();
    void formattedParts(Span body, bool raw, std::vector<Expr*>& parts);
    uint32_t field(Span rest, bool raw, std::vector<Expr*>& parts);

    std::vector<Token> tokens_;
    size_t next_ = 0;
    uint32_t previousEnd_ = 0;
    int maxNesting_;
    int nesting_;
};

} // namespace retrograde::script
