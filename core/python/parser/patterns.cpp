// The patterns of a `match` statement.

#include "core/python/parser/parser.h"

namespace retrograde::python {

Expr* Parser::pattern() {
    const Nested nested(*this);
    const uint32_t begin = offset();
    Expr* choices = closedPattern();
    while (accept("|")) {
        choices = operation(Operator::BitOr, begin, {choices, closedPattern()});
    }
    if (!accept("as")) {
        return choices;
    }
    Expr* capture = name();
    return make(ExprKind::As, since(begin), {choices, capture});
}

Expr* Parser::closedPattern() {
    const uint32_t begin = offset();
    std::vector<Expr*> items;
    if (at("(")) {
        return parenthesized(&Parser::patternItem);
    }
    if (accept("[")) {
        itemsUntil("]", &Parser::patternItem, items);
        return make(ExprKind::List, since(begin), std::move(items));
    }
    if (accept("{")) {
        itemsUntil("}", &Parser::mappingPatternItem, items);
        return make(ExprKind::Dict, since(begin), std::move(items));
    }
    if (!at(TokenKind::Name)) {
        // A literal, which may be a sum such as `-1 + 2j`.
        return arithmetic(Operator::Add);
    }
    Expr* path = name();
    while (accept(".")) {
        path = attribute(path);
    }
    if (!accept("(")) {
        return path;
    }
    items.push_back(path);
    itemsUntil(")", &Parser::classPatternItem, items);
    return make(ExprKind::Call, since(begin), std::move(items));
}

Expr* Parser::patternItem() {
    return starredOr(&Parser::pattern);
}

Expr* Parser::mappingPatternItem() {
    return at("**") ? doubleStarred() : pair(pattern(), &Parser::pattern);
}

Expr* Parser::classPatternItem() {
    return keywordOr(&Parser::pattern, &Parser::pattern);
}

} // namespace retrograde::python
