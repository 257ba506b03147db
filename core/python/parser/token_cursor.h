#pragma once

#include "core/python/lexer/token.h"

#include <algorithm>

namespace retrograde::python {

/// A position in a file's tokens.
class TokenCursor {
public:
    explicit TokenCursor(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

    const Token& peek(size_t ahead = 0) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }
    bool at(TokenKind kind, size_t ahead = 0) const { return peek(ahead).kind == kind; }
    bool at(std::string_view text, size_t ahead = 0) const {
        const std::string_view found = peek(ahead).text;
        return found.size() == text.size() && found[0] == text[0] && found == text;
    }
    bool atExpression() const;
    uint32_t offset() const { return peek().span.begin; }
    /// Up to the end of the last token taken.
    Span since(uint32_t begin) const { return {begin, previousEnd_}; }

    const Token& take();
    template <typename KindOrText>
    bool accept(KindOrText wanted) {
        if (!at(wanted)) {
            return false;
        }
        take();
        return true;
    }
    void expect(std::string_view text);
    const Token& expect(TokenKind kind, std::string_view description);
    const Token& expectName() { return expect(TokenKind::Name, "a name"); }
    void expectLineEnd() { expect(TokenKind::Newline, "the end of the line"); }
    /// After an item of a list: takes its comma, which the last may lack.
    void expectCommaOr(std::string_view closer);

    [[noreturn]] void unexpected(std::string_view wanted) const;

private:
    std::vector<Token> tokens_;
    size_t next_ = 0;
    uint32_t previousEnd_ = 0;
};

} // namespace retrograde::python
