#pragma once

#include "core/load/script/syntax/source.h"

#include <deque>

namespace retrograde::script {

enum class Operator : uint8_t {
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Modulo,
    Power,
    MatMul,
    BitAnd,
    BitOr,
    BitXor,
    ShiftLeft,
    ShiftRight,
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    Is,
    IsNot,
    In,
    NotIn,
    Negate,
    Plus,
    Invert,
    Not,
    Absolute, ///< Has no syntax; `abs()` applies it.
};

std::string_view spelling(Operator op);

inline bool isComparison(Operator op) {
    return op >= Operator::Equal && op <= Operator::GreaterEqual;
}

struct Function;

enum class ExprKind : uint8_t {
    None,
    Ellipsis,
    Bool,          ///< integer
    Int,           ///< integer
    Float,         ///< real
    String,        ///< text
    FString,       ///< operands are Strings and Fields
    Field,         ///< value, optional format spec; integer is the conversion character or 0
    Name,          ///< text, binding
    Attribute,     ///< object; text is the attribute
    Subscript,     ///< object, index
    Slice,         ///< start, stop, step, each of which may be null
    Call,          ///< callee, then the arguments
    Keyword,       ///< value; text is the parameter
    Starred,       ///< value
    DoubleStarred, ///< value
    Tuple,
    List,
    Dict,        ///< operands are Pairs and DoubleStarreds
    Pair,        ///< key, value
    Unary,       ///< op, value
    Binary,      ///< op, left, right; comparisons too
    Chain,       ///< `a < b < c`: operands are Binary comparisons, each sharing its left with the previous right
    And,         ///< left, right
    Or,          ///< left, right
    Conditional, ///< test, then, otherwise
    Walrus,      ///< name, value
    Lambda,      ///< function
    ListComprehension,
    DictComprehension,
    Generator, ///< Like the comprehensions: function; the one operand is the outermost iterable
};

/// Where a name lives: in a slot of the running function, or among the globals.
struct Binding {
    bool isGlobal = true;
    uint32_t slot = 0;
};

struct Expr {
    ExprKind kind = ExprKind::None;
    Operator op = Operator::Add;
    uint32_t height = 1;
    Span span;
    Span outer; ///< With any parentheses around it.
    Span site;  ///< Where a traceback points. In a method chain over several lines it starts at the method.
    Binding binding;
    int64_t integer = 0;
    double real = 0;
    std::string text;
    std::vector<Expr*> operands;
    Function* function = nullptr;

    const Expr& operator[](size_t index) const { return *operands[index]; }
};

struct Stmt;
using Block = std::vector<Stmt*>;

/// One arm of a compound statement: `if test`, `for target in test`, `except test as target`, `with test as target`,
/// or `import test as target` (test is then a String).
struct Clause {
    Expr* test = nullptr;
    Expr* target = nullptr;
    Block body;
};

enum class StmtKind : uint8_t {
    Pass,
    Break,
    Continue,
    Expression, ///< value
    Assign,     ///< targets, value
    Augmented,  ///< one target, op, value
    Delete,     ///< targets
    Return,     ///< optional value
    Raise,      ///< optional value, and its cause as message
    Assert,     ///< value, optional message
    Global,     ///< targets
    Nonlocal,   ///< targets
    Import,     ///< clauses; `import a.b` binds `a` and is marked by integer = 1 on its test
    ImportFrom, ///< value is the module's name; clauses, where `*` has no target
    If,         ///< clauses, otherwise
    While,      ///< one clause, otherwise
    For,        ///< one clause, otherwise
    With,       ///< clauses, body
    Try,        ///< body, clauses, otherwise, finally
    Def,        ///< one target, function
    Class,      ///< one target, function (the class body), value (the base, if any)
};

struct Stmt {
    StmtKind kind = StmtKind::Pass;
    Operator op = Operator::Add;
    Span span;
    std::vector<Expr*> targets;
    Expr* value = nullptr;
    Expr* message = nullptr;
    std::vector<Clause> clauses;
    Block body;
    Block otherwise;
    Block finally;
    Function* function = nullptr;
};

struct Parameter {
    enum class Kind : uint8_t { Positional, Rest, KeywordOnly, KeywordRest };
    Kind kind = Kind::Positional;
    std::string name;
    Expr* fallback = nullptr;
};

/// One `for target in iterable if condition...` of a comprehension. The first has no iterable of its own.
struct Loop {
    Expr* target = nullptr;
    Expr* iterable = nullptr;
    std::vector<Expr*> conditions;
};

/// Anything with variables of its own: a def, a lambda, a class body or a comprehension.
struct Function {
    struct Slot {
        std::string name;
        bool isShared = false; ///< Held in a cell, because an inner function uses it or an outer one owns it.
    };
    struct Capture {
        uint32_t outerSlot;
        uint32_t slot;
    };

    std::string name;
    std::vector<Parameter> parameters;
    std::vector<Expr*> decorators;
    Block body;
    Expr* result = nullptr; ///< A lambda's body or a comprehension's element.
    std::vector<Loop> loops;
    std::vector<Slot> slots; ///< The parameters come first.
    std::vector<Capture> captures;
};

/// A parsed file. It owns every node in flat stores, so that no destructor recurses.
struct Module {
    explicit Module(std::string text) : source(std::move(text)) {}
    Module(const Module&) = delete;
    Module& operator=(const Module&) = delete;

    Source source;
    Block body;
    std::vector<std::string> globals;
    std::deque<Expr> expressions;
    std::deque<Stmt> statements;
    std::deque<Function> functions;
};

} // namespace retrograde::script
