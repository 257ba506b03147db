#pragma once

#include "core/load/script/syntax/source.h"

namespace retrograde::script {

enum class TokenKind : uint8_t { Name, Keyword, Number, String, Symbol, Newline, Indent, Dedent, End };

struct Token {
    TokenKind kind;
    Span span;
    std::string_view text;
};

/// Splits a whole file into tokens, the last of which is End. Throws Rejection.
std::vector<Token> tokenize(const Source& source);

/// Splits the expression of an f-string field, in which line ends and indentation mean nothing.
std::vector<Token> tokenizeField(const Source& source, Span field);

/// The offset just past the string literal whose opening quote is at `quote`.
uint32_t endOfString(const Source& source, uint32_t quote, bool formatted);

} // namespace retrograde::script
