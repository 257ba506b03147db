#pragma once

#include "core/python/lexer/token.h"

namespace retrograde::python {

/// Splits a whole file into tokens, the last of which is End. Throws ParseError.
class Lexer {
public:
    Lexer(const Source& source, std::vector<Span>& comments)
        : source_(source), code_(source.code()), comments_(comments) {}

    std::vector<Token> run();

private:
    /// The string that is being read.
    struct Quoting {
        uint32_t opening;
        std::string_view closer;
        bool isRaw;
    };

    static bool isLineEnd(char c) { return c == '\n' || c == '\r'; }
    bool atEnd() const { return at_ >= code_.size(); }
    char peek(uint32_t ahead = 0) const { return at_ + ahead < code_.size() ? code_[at_ + ahead] : '\n'; }
    bool lookingAt(std::string_view text) const { return code_.substr(at_).starts_with(text); }
    void emit(TokenKind kind, uint32_t begin) {
        tokens_.push_back({kind, {begin, at_}, code_.substr(begin, at_ - begin)});
    }
    [[noreturn]] static void failAt(uint32_t offset, const std::string& message) {
        throw ParseError({offset, offset + 1}, message);
    }

    // In lexer.cpp.
    bool atNameCharacter() const;
    void readToken();
    /// Passes one blank, comment or joined line ending, if there is one.
    bool skipBlank();
    /// Passes a backslash and what it escapes.
    void skipEscaped();
    void endLine();
    /// Moves to the next line that holds code, and opens or closes blocks to match it.
    void readIndentation();
    void indentTo(int width);
    void readNumber();
    void skipDecimal();
    void skipDigits(std::string_view digits);
    void readNameOrString();
    void readSymbol();
    void matchBracket(char c);

    // In strings.cpp.
    /// Starts at the opening quote; the prefix starts at `begin`.
    void readString(uint32_t begin);
    bool isCutShort(const Quoting& quoting) const;
    /// The texts and fields of an f-string, or of a field's format spec.
    void readParts(const Quoting& quoting, bool inSpec);
    void skipEscapeInFString(const Quoting& quoting);
    void readField(const Quoting& quoting);
    bool atEndOfFieldExpression() const;
    void skipBlanksInField();

    const Source& source_;
    std::string_view code_;
    std::vector<Span>& comments_;
    uint32_t at_ = 0;
    std::vector<Token> tokens_;
    std::vector<int> indents_;
    /// The offsets of those that are open, the braces of fields included.
    std::vector<uint32_t> brackets_;
};

} // namespace retrograde::python
