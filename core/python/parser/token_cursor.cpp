#include "core/python/parser/token_cursor.h"

#include <fmt/format.h>

#include <array>

namespace retrograde::python {
namespace {

std::string describe(const Token& token) {
    switch (token.kind) {
    case TokenKind::Newline:
        return "the end of the line";
    case TokenKind::Indent:
        return "an indented block";
    case TokenKind::Dedent:
        return "the end of the block";
    case TokenKind::End:
    case TokenKind::ExpressionEnd:
        return "the end of the text";
    case TokenKind::String:
    case TokenKind::FStringStart:
        return "a string";
    default:
        return fmt::format("'{}'", token.text);
    }
}

} // namespace

bool TokenCursor::atExpression() const {
    static constexpr auto kStarters = std::to_array<std::string_view>(
        {"(", "[", "{", "-", "+", "~", "*", "...", "not", "lambda", "None", "True", "False", "yield", "await"});
    return at(TokenKind::Name) || at(TokenKind::Number) || at(TokenKind::String) || at(TokenKind::FStringStart) ||
           std::ranges::any_of(kStarters, [&](std::string_view starter) { return at(starter); });
}

const Token& TokenCursor::take() {
    const Token& token = peek();
    if (token.span.end > token.span.begin) {
        previousEnd_ = token.span.end;
    }
    ++next_;
    return token;
}

void TokenCursor::expect(std::string_view text) {
    if (!accept(text)) {
        unexpected(fmt::format("'{}'", text));
    }
}

const Token& TokenCursor::expect(TokenKind kind, std::string_view description) {
    if (!at(kind)) {
        unexpected(description);
    }
    return take();
}

void TokenCursor::expectCommaOr(std::string_view closer) {
    if (!at(closer) && !accept(",")) {
        unexpected(fmt::format("',' or '{}'", closer));
    }
}

void TokenCursor::unexpected(std::string_view wanted) const {
    throw ParseError(peek().span, fmt::format("expected {}, found {}", wanted, describe(peek())));
}

} // namespace retrograde::python
