#pragma once

#include "core/python/ast.h"
#include "core/python/parser/token_cursor.h"

#include <optional>

namespace retrograde::python {

/// Python's grammar, by recursive descent and without backtracking. Throws ParseError.
class Parser : private TokenCursor {
public:
    Parser(Module& module, std::vector<Token> tokens, int maxNesting)
        : TokenCursor(std::move(tokens)), module_(module), maxNesting_(maxNesting) {}

    Block file();

private:
    using Rule = Expr* (Parser::*)();

    /// Counts one level of nesting for as long as it lives. Every cycle of the grammar makes one.
    class Nested {
    public:
        explicit Nested(Parser& parser);
        ~Nested() { --parser_.nesting_; }
        Nested(const Nested&) = delete;
        Nested& operator=(const Nested&) = delete;

    private:
        Parser& parser_;
    };

    struct Context {
        bool inFunction = false;
        bool inLoop = false;
    };

    // In nodes.cpp.
    Expr* make(ExprKind kind, Span span, std::vector<Expr*> operands = {});
    Expr* makeText(ExprKind kind, Span span, std::string_view text);
    Function* makeFunction(std::string_view name);

    // In compound_statements.cpp.
    void line(Block& block);
    bool atCompound() const;
    bool atMatch() const;
    void compound(Stmt& stmt);
    void colon(Stmt& stmt);
    Block suite(Stmt& stmt);
    Block suite(Stmt& stmt, Context context);
    Block optionalSuite(Stmt& stmt, std::string_view keyword);
    void conditional(Stmt& stmt);
    void loop(Stmt& stmt);
    bool atParenthesizedItems() const;
    void with(Stmt& stmt);
    void attempt(Stmt& stmt);
    void match(Stmt& stmt);

    // In simple_statements.cpp.
    void simpleLine(Block& block);
    void simple(Stmt& stmt);
    Expr* dottedName(bool allowRelative);
    void importModules(Stmt& stmt);
    void importNames(Stmt& stmt);
    std::optional<Operator> augmentedOperator();
    void assignment(Stmt& stmt);
    Expr* targetList();
    static void checkTarget(const Expr& target);

    // In definitions.cpp.
    void definition(Stmt& stmt);
    void typeAlias(Stmt& stmt);
    Expr* lambda();
    void parameters(Function& function, std::string_view closer);
    Parameter parameter(Parameter::Kind kind, bool mayBeAnnotated);
    std::vector<Parameter> typeParameters();

    // In patterns.cpp.
    Expr* pattern();
    Expr* closedPattern();
    Expr* patternItem();
    Expr* mappingPatternItem();
    Expr* classPatternItem();

    // In operators.cpp: from the loosest binding to the tightest.
    /// One expression, or a tuple without parentheses.
    Expr* expressionList();
    Expr* tupleOf(Rule item);
    Expr* starredOr(Rule item);
    Expr* starredExpression() { return starredOr(&Parser::namedExpression); }
    Expr* starredTarget() { return starredOr(&Parser::primary); }
    Expr* namedExpression();
    Expr* expression();
    Expr* disjunction();
    Expr* conjunction();
    Expr* inversion();
    Expr* comparison();
    std::optional<Operator> comparisonOperator();
    /// Takes the operators that bind at least as tightly as `loosest`.
    Expr* arithmetic(Operator loosest);
    Expr* arithmetic(int minPrecedence);
    /// What follows most operands, and spares the search for an operator.
    bool atEndOfOperand() const { return at(",") || at(")") || at(TokenKind::Newline) || at("=") || at(":"); }
    Expr* factor();
    Expr* awaited();
    Expr* operation(Operator op, uint32_t begin, std::vector<Expr*> operands);

    // In primaries.cpp.
    Expr* primary();
    Expr* attribute(Expr* object);
    Expr* call(Expr* callee);
    /// Adds them to `list`, and takes the closing parenthesis.
    void arguments(std::vector<Expr*>& list);
    Expr* argument();
    Expr* keywordOr(Rule value, Rule otherwise);
    Expr* positionalArgument();
    Expr* index();
    Expr* atom();
    Expr* name();
    Expr* yield();

    // In displays.cpp.
    Expr* parenthesized(Rule item);
    Expr* list();
    Expr* dictOrSet();
    Expr* dictItem();
    Expr* pair(Expr* key, Rule value);
    Expr* doubleStarred();
    /// Reads on after the first item of a display, to its closing bracket.
    Expr* restOfDisplay(ExprKind kind, uint32_t begin, Expr* first, Rule item);
    /// Adds them to `list`, and takes the closing bracket.
    void itemsUntil(std::string_view closer, Rule item, std::vector<Expr*>& list);
    bool atComprehension() const { return at("for") || (at("async") && at("for", 1)); }
    Expr* comprehension(ExprKind kind, Expr* element);
    Expr* bracketedComprehension(ExprKind kind, uint32_t begin, Expr* element);

    // In literals.cpp.
    Expr* number();
    Expr* strings();
    /// Adds the text at `body` to the String that ends `parts`, or else to a new one.
    void addText(Span body, bool isRaw, std::vector<Expr*>& parts);
    void formattedParts(bool isRaw, std::vector<Expr*>& parts);
    void field(bool isRaw, std::vector<Expr*>& parts);

    Module& module_;
    int maxNesting_;
    int nesting_ = 0;
    Context context_;
};

} // namespace retrograde::python
