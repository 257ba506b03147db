#pragma once

#include "core/python/source.h"

#include <deque>

namespace retrograde::python {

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
    BigInt,        ///< One that needs more than 64 bits. It has no value here.
    Float,         ///< real
    Imaginary,     ///< real
    String,        ///< text, in which a `\N{name}` stays as it was written
    Bytes,         ///< It has no value here.
    FString,       ///< operands are Strings and Fields
    Template,      ///< A t-string, like FString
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
    Set,
    Dict,        ///< operands are Pairs and DoubleStarreds
    Pair,        ///< key, value
    Unary,       ///< op, value
    Binary,      ///< op, left, right; comparisons too
    Chain,       ///< `a < b < c`: operands are Binary comparisons, each sharing its left with the previous right
    And,         ///< left, right
    Or,          ///< left, right
    Conditional, ///< test, then, otherwise
    Walrus,      ///< name, value
    Await,       ///< value
    Yield,       ///< optional value
    YieldFrom,   ///< value
    As,          ///< pattern, name. Every other pattern of a `case` has the kind of the expression that it looks like.
    Lambda,      ///< function
    ListComprehension,
    SetComprehension,
    DictComprehension,
    Generator, ///< Like the comprehensions: function; the one operand is the outermost iterable
};

/// Where a name lives: in a slot of the running function, or among the globals. Bindings, slots, captures and globals
/// are left to whoever runs the module.
struct Binding {
    bool isGlobal = true;
    uint32_t slot = 0;
};

struct Expr {
    ExprKind kind = ExprKind::None;
    Operator op = Operator::Add;
    bool sharesLeft = false;   ///< A later link of a Chain, whose left operand belongs to the link before it.
    bool hasSurrogate = false; ///< A String with an escape that UTF-8 cannot hold, and which reads U+FFFD in its text.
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
    const Expr* parent = nullptr; ///< Null at the top of a statement.

    const Expr& operator[](size_t index) const { return *operands[index]; }
    /// "c" for `c` and for `a.b.c`; empty for anything else.
    std::string_view lastName() const;
    bool lastNameIsAnyOf(std::initializer_list<std::string_view> names) const;
    /// The `a` of `a.b.c`. What is no attribute is its own root.
    const Expr& root() const;
};

struct Stmt;
using Block = std::vector<Stmt*>;

/// One arm of a statement: `if test`, `for target in test`, `except test as target`, `with test as target`,
/// `case target if test`, or `import test as target` (test is then a String).
struct Clause {
    Expr* test = nullptr;
    Expr* target = nullptr;
    Block body;
    bool hasAlias = false; ///< An import with `as`. Without it, `import a.b` has the target `a`.
};

/// Of a function, or of a generic: `T: annotation = fallback`, `*Ts` or `**P`.
struct Parameter {
    enum class Kind : uint8_t { Positional, Rest, KeywordOnly, KeywordRest };
    Kind kind = Kind::Positional;
    bool isPositionalOnly = false;
    std::string name;
    Span span; ///< Of the name.
    Expr* annotation = nullptr;
    Expr* fallback = nullptr;
};

enum class StmtKind : uint8_t {
    Pass,
    Break,
    Continue,
    Expression, ///< value
    Assign,     ///< targets, optional annotation, value
    Declare,    ///< `x: int`: one target, annotation
    Augmented,  ///< one target, op, value
    Delete,     ///< one target, which is a Tuple for several
    Return,     ///< optional value
    Raise,      ///< optional value, and its cause as message
    Assert,     ///< value, optional message
    Global,     ///< targets
    Nonlocal,   ///< targets
    Import,     ///< clauses
    ImportFrom, ///< value is the module's name; clauses, where `*` has no target
    TypeAlias,  ///< one target, typeParameters, value
    If,         ///< clauses, otherwise
    While,      ///< one clause, otherwise
    For,        ///< one clause, otherwise
    With,       ///< clauses, body
    Try,        ///< body, clauses, otherwise, finally
    TryStar,    ///< Like Try, with `except*`
    Match,      ///< value, clauses
    Def,        ///< one target, typeParameters, function, optional annotation of the result
    Class,      ///< one target, typeParameters, function (the class body), bases
};

struct Stmt {
    StmtKind kind = StmtKind::Pass;
    Operator op = Operator::Add;
    bool isAsync = false;
    Span span;   ///< With its decorators and its blocks.
    Span header; ///< From its first keyword to its first colon. All of a statement that has no blocks.
    std::vector<Expr*> targets;
    Expr* value = nullptr;
    Expr* message = nullptr;
    Expr* annotation = nullptr;
    std::vector<Expr*> bases; ///< As the arguments of a call.
    std::vector<Parameter> typeParameters;
    std::vector<Clause> clauses;
    Block body;
    Block otherwise;
    Block finally;
    Function* function = nullptr;

    const Stmt* parent = nullptr;    ///< Null at the top of a function, of a class or of the file.
    const Block* block = nullptr;    ///< The one that holds it.
    const Function* scope = nullptr; ///< The innermost function or class around it.
};

/// One `for target in iterable if condition...` of a comprehension. The first has no iterable of its own.
struct Loop {
    bool isAsync = false;
    Span span;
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
    std::vector<Span> comments; ///< In order. After a ParseError, those that were read before it.
    std::vector<std::string> globals;
    std::deque<Expr> expressions;
    std::deque<Stmt> statements;
    std::deque<Function> functions;
};

} // namespace retrograde::python
