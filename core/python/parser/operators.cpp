// Expressions, from the loosest binding to the tightest.

#include "core/python/parser/parser.h"

#include <array>

namespace retrograde::python {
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

} // namespace

Expr* Parser::expressionList() {
    return tupleOf(&Parser::starredExpression);
}

Expr* Parser::tupleOf(Rule item) {
    Expr* first = (this->*item)();
    if (!at(",")) {
        return first;
    }
    std::vector<Expr*> items{first};
    while (accept(",") && (atExpression() || (item == &Parser::index && at(":")))) {
        items.push_back((this->*item)());
    }
    return make(ExprKind::Tuple, since(first->outer.begin), std::move(items));
}

Expr* Parser::starredOr(Rule item) {
    const uint32_t begin = offset();
    if (!accept("*")) {
        return (this->*item)();
    }
    Expr* value = (this->*item)();
    return make(ExprKind::Starred, since(begin), {value});
}

Expr* Parser::namedExpression() {
    if (!at(TokenKind::Name) || !at(":=", 1)) {
        return expression();
    }
    Expr* target = name();
    take();
    Expr* value = expression();
    return make(ExprKind::Walrus, since(target->span.begin), {target, value});
}

Expr* Parser::expression() {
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

Expr* Parser::disjunction() {
    Expr* left = conjunction();
    while (accept("or")) {
        Expr* right = conjunction();
        left = make(ExprKind::Or, since(left->outer.begin), {left, right});
    }
    return left;
}

Expr* Parser::conjunction() {
    Expr* left = inversion();
    while (accept("and")) {
        Expr* right = inversion();
        left = make(ExprKind::And, since(left->outer.begin), {left, right});
    }
    return left;
}

Expr* Parser::inversion() {
    const uint32_t begin = offset();
    if (!accept("not")) {
        return comparison();
    }
    const Nested nested(*this);
    return operation(Operator::Not, begin, {inversion()});
}

Expr* Parser::comparison() {
    Expr* first = arithmetic(Operator::BitOr);
    std::vector<Expr*> links;
    Expr* left = first;
    while (const auto op = comparisonOperator()) {
        Expr* right = arithmetic(Operator::BitOr);
        links.push_back(operation(*op, left->outer.begin, {left, right}));
        links.back()->sharesLeft = left != first;
        left = right;
    }
    if (links.size() <= 1) {
        return links.empty() ? first : links[0];
    }
    return make(ExprKind::Chain, since(first->outer.begin), std::move(links));
}

std::optional<Operator> Parser::comparisonOperator() {
    if (atEndOfOperand()) {
        return std::nullopt;
    }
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

Expr* Parser::arithmetic(Operator loosest) {
    return arithmetic(std::ranges::find(kBinaryRules, loosest, &BinaryRule::op)->precedence);
}

Expr* Parser::arithmetic(int minPrecedence) {
    Expr* left = factor();
    while (at(TokenKind::Symbol) && !atEndOfOperand()) {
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

Expr* Parser::factor() {
    const uint32_t begin = offset();
    for (const Operator op : {Operator::Negate, Operator::Plus, Operator::Invert}) {
        if (accept(spelling(op))) {
            const Nested nested(*this);
            return operation(op, begin, {factor()});
        }
    }
    Expr* base = awaited();
    if (!accept("**")) {
        return base;
    }
    const Nested nested(*this);
    return operation(Operator::Power, begin, {base, factor()});
}

Expr* Parser::awaited() {
    const uint32_t begin = offset();
    if (!accept("await")) {
        return primary();
    }
    Expr* value = primary();
    return make(ExprKind::Await, since(begin), {value});
}

Expr* Parser::operation(Operator op, uint32_t begin, std::vector<Expr*> operands) {
    const ExprKind kind = operands.size() == 1 ? ExprKind::Unary : ExprKind::Binary;
    Expr* expr = make(kind, since(begin), std::move(operands));
    expr->op = op;
    return expr;
}

} // namespace retrograde::python
