#include "core/load/script/syntax/expression_parser.h"

#include "core/load/script/syntax/stack_guard.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

namespace retrograde::script {
namespace {

struct BinaryRule {
    Operator op;
    int precedence;
};

constexpr auto kBinaryRules = std::to_array<BinaryRule>({{Operator::BitOr, 1},
                                                         {Operator::BitXor, 2},
                                                         {Operator::BitAnd, 3},
                                                         {Operator::ShiftLeft, 4},
                                                         {Operator::ShiftRight, 4},
                                                         {Operator::Add, 5},
                                                         {Operator::Subtract, 5},
                                                         {Operator::Multiply, 6},
                                                         {Operator::Divide, 6},
                                                         {Operator::FloorDivide, 6},
                                                         {Operator::Modulo, 6},
                                                         {Operator::MatMul, 6}});

/// A chain such as `a + b + c` nests in the tree but not in the text, so it may be this many times as deep.
constexpr int64_t kLinksPerLevel = 10;

[[noreturn]] void tooDeep(Span span, int limit) {
    throw Rejection(Rejection::Reason::Limit, span,
                    fmt::format("the code nests deeper than the limit of {}; raise it with --max-nesting", limit));
}

std::string describe(const Token& token) {
    switch (token.kind) {
    case TokenKind::Newline:
        return "the end of the line";
    case TokenKind::Indent:
        return "an indented block";
    case TokenKind::Dedent:
        return "the end of the block";
    case TokenKind::End:
        return "the end of the text";
    case TokenKind::String:
        return "a string";
    default:
        return fmt::format("'{}'", token.text);
    }
}

} // namespace

ExpressionParser::Nested::Nested(ExpressionParser& parser) : parser_(parser) {
    if (parser.nesting_ > parser.maxNesting_) {
        tooDeep(parser.peek().span, parser.maxNesting_);
    }
    if (stackIsLow()) {
        throw Rejection(Rejection::Reason::Limit, parser.peek().span, "the code nests deeper than the stack allows");
    }
    ++parser.nesting_;
}

const Token& ExpressionParser::take() {
    const Token& token = peek();
    if (!token.text.empty()) {
        previousEnd_ = token.span.end;
    }
    ++next_;
    return token;
}

bool ExpressionParser::accept(std::string_view text) {
    if (!at(text)) {
        return false;
    }
    take();
    return true;
}

void ExpressionParser::expect(std::string_view text) {
    if (!accept(text)) {
        unexpected(fmt::format("'{}'", text));
    }
}

const Token& ExpressionParser::expectName() {
    if (!at(TokenKind::Name)) {
        unexpected("a name");
    }
    return take();
}

bool ExpressionParser::atExpression() const {
    static constexpr auto kStarters = std::to_array<std::string_view>(
        {"(", "[", "{", "-", "+", "~", "*", "...", "not", "lambda", "None", "True", "False", "yield", "await"});
    return at(TokenKind::Name) || at(TokenKind::Number) || at(TokenKind::String) ||
           std::find(kStarters.begin(), kStarters.end(), peek().text) != kStarters.end();
}

void ExpressionParser::unexpected(std::string_view wanted) const {
    fail(peek().span, fmt::format("expected {}, found {}", wanted, describe(peek())));
}

void ExpressionParser::fail(Span span, const std::string& message) {
    throw Rejection(Rejection::Reason::Syntax, span, message);
}

void ExpressionParser::outsideSubset(Span span, std::string_view construct) {
    throw Rejection(Rejection::Reason::OutsideSubset, span,
                    fmt::format("{} is outside the model-file subset", construct));
}

Expr* ExpressionParser::make(ExprKind kind, Span span, std::vector<Expr*> operands) {
    Expr& expr = module_.expressions.emplace_back();
    expr.kind = kind;
    expr.span = expr.outer = expr.site = span;
    expr.operands = std::move(operands);
    for (const Expr* operand : expr.operands) {
        expr.height = std::max(expr.height, operand != nullptr ? operand->height + 1 : 1);
    }
    if (expr.height > maxNesting_ * kLinksPerLevel) {
        tooDeep(span, maxNesting_);
    }
    return &expr;
}

Expr* ExpressionParser::makeText(ExprKind kind, Span span, std::string_view text) {
    Expr* expr = make(kind, span);
    expr->text = text;
    return expr;
}

Function* ExpressionParser::makeFunction(std::string_view name) {
    Function& function = module_.functions.emplace_back();
    function.name = name;
    return &function;
}

Expr* ExpressionParser::operation(Operator op, uint32_t begin, std::vector<Expr*> operands) {
    const ExprKind kind = operands.size() == 1 ? ExprKind::Unary : ExprKind::Binary;
    Expr* expr = make(kind, since(begin), std::move(operands));
    expr->op = op;
    return expr;
}

Expr* ExpressionParser::tupleOf(Rule item) {
    Expr* first = (this->*item)();
    if (!at(",")) {
        return first;
    }
    std::vector<Expr*> items{first};
    while (accept(",") && (atExpression() || (item == &ExpressionParser::index && at(":")))) {
        items.push_back((this->*item)());
    }
    return make(ExprKind::Tuple, since(first->outer.begin), std::move(items));
}

Expr* ExpressionParser::starredOr(Rule item) {
    const uint32_t begin = peek().span.begin;
    if (!accept("*")) {
        return (this->*item)();
    }
    Expr* value = (this->*item)();
    return make(ExprKind::Starred, since(begin), {value});
}

Expr* ExpressionParser::expressionList() {
    return tupleOf(&ExpressionParser::starredExpression);
}

Expr* ExpressionParser::targetList() {
    Expr* target = tupleOf(&ExpressionParser::starredTarget);
    checkTarget(*target);
    return target;
}

void ExpressionParser::checkTarget(const Expr& target) const {
    if (target.kind == ExprKind::Tuple || target.kind == ExprKind::List) {
        int stars = 0;
        for (const Expr* item : target.operands) {
            const bool starred = item->kind == ExprKind::Starred;
            if (starred && ++stars > 1) {
                fail(item->span, "only one target can be starred");
            }
            checkTarget(starred ? (*item)[0] : *item);
        }
    } else if (target.kind != ExprKind::Name && target.kind != ExprKind::Attribute &&
               target.kind != ExprKind::Subscript) {
        fail(target.span, "this expression cannot be assigned to");
    }
}

Expr* ExpressionParser::namedExpression() {
    if (!at(TokenKind::Name) || !at(":=", 1)) {
        return expression();
    }
    Expr* name = atom();
    take();
    Expr* value = expression();
    return make(ExprKind::Walrus, since(name->span.begin), {name, value});
}

Expr* ExpressionParser::expression() {
    const Nested nested(*this);
    if (at("lambda")) {
        return lambda();
    }
    Expr* value = disjunction();
    if (!accept("if")) {
        return value;
    }
    Expr* test = disjunction();
    expect("else");
    Expr* otherwise = expression();
    return make(ExprKind::Conditional, since(value->outer.begin), {test, value, otherwise});
}

Expr* ExpressionParser::lambda() {
    const uint32_t begin = take().span.begin;
    Function* function = makeFunction("<lambda>");
    parameters(*function, ":");
    function->result = expression();
    Expr* expr = make(ExprKind::Lambda, since(begin));
    expr->function = function;
    return expr;
}

void ExpressionParser::parameters(Function& function, std::string_view closer) {
    using Kind = Parameter::Kind;
    Kind next = Kind::Positional;
    bool seenFallback = false;
    while (!accept(closer)) {
        Kind kind = next;
        if (accept("**")) {
            kind = Kind::KeywordRest;
        } else if (next == Kind::Positional && accept("*")) {
            kind = Kind::Rest;
            next = Kind::KeywordOnly;
        }
        if (!accept("/") && !(kind == Kind::Rest && at(","))) {
            const Token& name = expectName();
            const auto sameName = [&](const Parameter& other) { return other.name == name.text; };
            if (std::any_of(function.parameters.begin(), function.parameters.end(), sameName)) {
                fail(name.span, fmt::format("the parameter '{}' is named twice", name.text));
            }
            if (closer == ")" && accept(":")) {
                expression();
            }
            Expr* fallback = kind == next && accept("=") ? expression() : nullptr;
            if (kind == Kind::Positional && seenFallback && fallback == nullptr) {
                fail(name.span, "a parameter without a default follows one that has a default");
            }
            seenFallback = fallback != nullptr;
            function.parameters.push_back({kind, std::string(name.text), fallback});
        }
        if (!at(closer)) {
            expect(",");
        }
    }
}

Expr* ExpressionParser::disjunction() {
    Expr* left = conjunction();
    while (accept("or")) {
        Expr* right = conjunction();
        left = make(ExprKind::Or, since(left->outer.begin), {left, right});
    }
    return left;
}

Expr* ExpressionParser::conjunction() {
    Expr* left = inversion();
    while (accept("and")) {
        Expr* right = inversion();
        left = make(ExprKind::And, since(left->outer.begin), {left, right});
    }
    return left;
}

Expr* ExpressionParser::inversion() {
    const uint32_t begin = peek().span.begin;
    if (!accept("not")) {
        return comparison();
    }
    const Nested nested(*this);
    return operation(Operator::Not, begin, {inversion()});
}

std::optional<Operator> ExpressionParser::comparisonOperator() {
    if (accept("is")) {
        return accept("not") ? Operator::IsNot : Operator::Is;
    }
    if (at("not") && at("in", 1)) {
        take();
        take();
        return Operator::NotIn;
    }
    for (const Operator op : {Operator::Equal, Operator::NotEqual, Operator::Less, Operator::LessEqual,
                              Operator::Greater, Operator::GreaterEqual, Operator::In}) {
        if (accept(spelling(op))) {
            return op;
        }
    }
    return std::nullopt;
}

Expr* ExpressionParser::comparison() {
    Expr* first = arithmetic(1);
    std::vector<Expr*> links;
    for (Expr* left = first; const auto op = comparisonOperator(); left = links.back()->operands[1]) {
        links.push_back(operation(*op, left->outer.begin, {left, arithmetic(1)}));
    }
    if (links.size() <= 1) {
        return links.empty() ? first : links[0];
    }
    return make(ExprKind::Chain, since(first->outer.begin), std::move(links));
}

Expr* ExpressionParser::arithmetic(int minPrecedence) {
    Expr* left = factor();
    while (at(TokenKind::Symbol)) {
        const auto* rule = std::find_if(kBinaryRules.begin(), kBinaryRules.end(),
                                        [&](const BinaryRule& candidate) { return at(spelling(candidate.op)); });
        if (rule == kBinaryRules.end() || rule->precedence < minPrecedence) {
            break;
        }
        take();
        left = operation(rule->op, left->outer.begin, {left, arithmetic(rule->precedence + 1)});
    }
    return left;
}

Expr* ExpressionParser::factor() {
    const uint32_t begin = peek().span.begin;
    for (const Operator op : {Operator::Negate, Operator::Plus, Operator::Invert}) {
        if (accept(spelling(op))) {
            const Nested nested(*this);
            return operation(op, begin, {factor()});
        }
    }
    Expr* base = primary();
    if (!accept("**")) {
        return base;
    }
    const Nested nested(*this);
    return operation(Operator::Power, begin, {base, factor()});
}

Expr* ExpressionParser::primary() {
    Expr* value = atom();
    while (true) {
        if (accept(".")) {
            value = attribute(value);
        } else if (accept("(")) {
            value = call(value);
        } else if (accept("[")) {
            Expr* key = tupleOf(&ExpressionParser::index);
            expect("]");
            value = make(ExprKind::Subscript, since(value->outer.begin), {value, key});
        } else {
            return value;
        }
    }
}

Expr* ExpressionParser::attribute(Expr* object) {
    const Token& name = expectName();
    Expr* expr = make(ExprKind::Attribute, since(object->outer.begin), {object});
    expr->text = name.text;
    if (module_.source.position(name.span.begin).line != module_.source.position(expr->span.begin).line) {
        expr->site = name.span;
    }
    return expr;
}

Expr* ExpressionParser::call(Expr* callee) {
    std::vector<Expr*> operands{callee};
    bool seenKeyword = false;
    while (!accept(")")) {
        Expr* next = argument();
        const bool isKeyword = next->kind == ExprKind::Keyword || next->kind == ExprKind::DoubleStarred;
        if (seenKeyword && !isKeyword && next->kind != ExprKind::Starred) {
            fail(next->span, "a positional argument follows a keyword argument");
        }
        const auto sameKeyword = [&](const Expr* other) {
            return other->kind == ExprKind::Keyword && other->text == next->text;
        };
        if (next->kind == ExprKind::Keyword && std::any_of(operands.begin(), operands.end(), sameKeyword)) {
            fail(next->span, fmt::format("the keyword '{}' is given twice", next->text));
        }
        seenKeyword = seenKeyword || isKeyword;
        operands.push_back(next);
        if (!at(")") && !accept(",")) {
            unexpected("',' or ')'");
        }
    }
    Expr* expr = make(ExprKind::Call, since(callee->outer.begin), std::move(operands));
    if (callee->kind == ExprKind::Attribute) {
        expr->site.begin = callee->site.begin;
    }
    return expr;
}

Expr* ExpressionParser::argument() {
    const Token& first = peek();
    if (accept("**")) {
        Expr* value = expression();
        return make(ExprKind::DoubleStarred, since(first.span.begin), {value});
    }
    if (at(TokenKind::Name) && at("=", 1)) {
        take();
        take();
        Expr* value = expression();
        Expr* keyword = make(ExprKind::Keyword, since(first.span.begin), {value});
        keyword->text = first.text;
        return keyword;
    }
    Expr* value = starredExpression();
    return at("for") ? comprehension(ExprKind::Generator, value) : value;
}

Expr* ExpressionParser::index() {
    const uint32_t begin = peek().span.begin;
    Expr* start = at(":") ? nullptr : starredExpression();
    if (!accept(":")) {
        return start;
    }
    Expr* stop = atExpression() ? expression() : nullptr;
    Expr* step = accept(":") && atExpression() ? expression() : nullptr;
    return make(ExprKind::Slice, since(begin), {start, stop, step});
}

Expr* ExpressionParser::atom() {
    const Token& token = peek();
    if (at(TokenKind::Name)) {
        return makeText(ExprKind::Name, take().span, token.text);
    }
    if (at(TokenKind::Number)) {
        return number();
    }
    if (at(TokenKind::String)) {
        return strings();
    }
    if (at("(")) {
        return display(ExprKind::Tuple, ")");
    }
    if (at("[")) {
        return display(ExprKind::List, "]");
    }
    if (at("{")) {
        return display(ExprKind::Dict, "}");
    }
    if (accept("None") || accept("...")) {
        return make(token.text == "None" ? ExprKind::None : ExprKind::Ellipsis, token.span);
    }
    if (accept("True") || accept("False")) {
        Expr* expr = make(ExprKind::Bool, token.span);
        expr->integer = token.text == "True" ? 1 : 0;
        return expr;
    }
    if (at("yield") || at("await")) {
        outsideSubset(token.span, fmt::format("'{}'", token.text));
    }
    unexpected("an expression");
}

Expr* ExpressionParser::dictItem() {
    const uint32_t begin = peek().span.begin;
    if (at("**")) {
        return argument();
    }
    Expr* key = starredExpression();
    if (at(",") || at("}") || at("for")) {
        outsideSubset(key->span, "a set");
    }
    expect(":");
    Expr* value = expression();
    return make(ExprKind::Pair, since(begin), {key, value});
}

Expr* ExpressionParser::display(ExprKind kind, std::string_view closer) {
    const uint32_t begin = take().span.begin;
    std::vector<Expr*> items;
    Expr* result = nullptr;
    while (result == nullptr && !at(closer)) {
        Expr* item = kind == ExprKind::Dict ? dictItem() : starredExpression();
        if (items.empty() && at("for")) {
            result = comprehension(kind == ExprKind::Tuple  ? ExprKind::Generator
                                   : kind == ExprKind::List ? ExprKind::ListComprehension
                                                            : ExprKind::DictComprehension,
                                   item);
        } else if (items.empty() && at(")") && item->kind != ExprKind::Starred) {
            result = item;
        } else if (at(closer) || accept(",")) {
            items.push_back(item);
        } else {
            unexpected(fmt::format("',' or '{}'", closer));
        }
    }
    expect(closer);
    if (result == nullptr) {
        return make(kind, since(begin), std::move(items));
    }
    result->outer = since(begin);
    if (kind != ExprKind::Tuple) {
        result->span = result->site = result->outer;
    }
    return result;
}

Expr* ExpressionParser::comprehension(ExprKind kind, Expr* element) {
    if (element->kind == ExprKind::Starred || element->kind == ExprKind::DoubleStarred) {
        fail(element->span, "a comprehension cannot unpack its element");
    }
    const Nested nested(*this);
    Function* function = makeFunction("<comprehension>");
    function->result = element;
    while (accept("for")) {
        Loop loop;
        loop.target = targetList();
        expect("in");
        loop.iterable = disjunction();
        while (accept("if")) {
            loop.conditions.push_back(disjunction());
        }
        function->loops.push_back(std::move(loop));
    }
    Expr* expr = make(kind, since(element->outer.begin), {std::exchange(function->loops[0].iterable, nullptr)});
    expr->function = function;
    return expr;
}

} // namespace retrograde::script
