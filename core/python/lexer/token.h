#pragma once

#include "core/python/source.h"

namespace retrograde::python {

enum class TokenKind : uint8_t {
    Name,
    Keyword,
    Number,
    String,
    Symbol,
    Newline,
    Indent,
    Dedent,
    End,

    // An f-string is: FStringStart, then any FStringTexts and fields, then FStringEnd.
    // A field is: FieldStart, an expression, ExpressionEnd, [Echo], [Conversion], [Spec, texts and fields], FieldEnd.
    FStringStart,
    FStringText,
    FStringEnd,
    FieldStart,
    ExpressionEnd,
    Echo,
    Conversion,
    Spec,
    FieldEnd,
};

struct Token {
    TokenKind kind;
    Span span;
    /// Empty for FStringText, so that the user's words are never taken for a keyword or a symbol.
    std::string_view text;
};

/// What the letters before a string's opening quote say.
struct StringPrefix {
    explicit StringPrefix(std::string_view literal)
        : letters(literal.substr(0, literal.find_first_of("\"'"))), isRaw(has("rR")), isBytes(has("bB")),
          isTemplate(has("tT")), hasFields(has("fFtT")) {}

    bool has(const char* any) const { return letters.find_first_of(any) != std::string_view::npos; }

    std::string_view letters;
    bool isRaw;
    bool isBytes;
    bool isTemplate;
    bool hasFields;
};

} // namespace retrograde::python
