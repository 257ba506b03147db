#include "core/python/lexer/lexer.h"

#include "core/python/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace retrograde::python {
namespace {

constexpr auto kKeywords = std::to_array<std::string_view>(
    {"False", "None",     "True",  "and",    "as",   "assert", "async",  "await",    "break",
     "class", "continue", "def",   "del",    "elif", "else",   "except", "finally",  "for",
     "from",  "global",   "if",    "import", "in",   "is",     "lambda", "nonlocal", "not",
     "or",    "pass",     "raise", "return", "try",  "while",  "with",   "yield"});

/// These need no blank after a number, as in `1if x else 2`.
constexpr auto kKeywordsAfterNumbers =
    std::to_array<std::string_view>({"and", "else", "for", "if", "in", "is", "not", "or"});

// A symbol stands before those that it starts with, so that the first match is the right one.
constexpr auto kSymbols =
    std::to_array<std::string_view>({"(",  ")",   ",",   "...", ".",   "==", "=",  ":=", ":",  "[",  "]",  "{",
                                     "}",  "**=", "//=", "<<=", ">>=", "**", "//", "<<", ">>", "<=", ">=", "!=",
                                     "->", "+=",  "-=",  "*=",  "/=",  "%=", "@=", "&=", "|=", "^=", ";",  "+",
                                     "-",  "*",   "/",   "%",   "@",   "&",  "|",  "^",  "~",  "<",  ">"});

constexpr std::string_view kOpeners = "([{";
constexpr std::string_view kClosers = ")]}";
constexpr std::string_view kDecimalDigits = "0123456789_";
constexpr std::string_view kHexDigits = "0123456789abcdefABCDEF_";
constexpr std::string_view kNoBreakSpace = "\u00A0";

bool isDigit(char c) {
    return c >= '0' && c <= '9';
}

bool isQuote(char c) {
    return c == '"' || c == '\'';
}

bool isKeyword(std::string_view word) {
    return std::ranges::any_of(kKeywords,
                               [&](std::string_view keyword) { return keyword[0] == word[0] && keyword == word; });
}

bool isStringPrefix(std::string_view word) {
    return word.size() <= 2 && word.find_first_not_of("rRfFbBuUtT") == std::string_view::npos;
}

/// The blanks, quotes, dashes and signs that word processors put in place of ASCII's. UTF-8 sorts as its code points
/// do.
bool isTypographic(std::string_view character) {
    const bool joinsLetters = character == "\u200C" || character == "\u200D";
    const bool isPunctuation = character >= "\u2000" && character <= "\u203E" && !joinsLetters;
    const bool isMathSign = character >= "\u2200" && character <= "\u223F";
    return character == kNoBreakSpace || isPunctuation || isMathSign;
}

} // namespace

std::vector<Token> Lexer::run() {
    readIndentation();
    while (!atEnd()) {
        readToken();
    }
    if (!brackets_.empty()) {
        failAt(brackets_.back(), fmt::format("'{}' is never closed", code_[brackets_.back()]));
    }
    endLine();
    for (size_t level = 1; level < indents_.size(); ++level) {
        emit(TokenKind::Dedent, at_);
    }
    emit(TokenKind::End, at_);
    return std::move(tokens_);
}

bool Lexer::atNameCharacter() const {
    const char c = peek();
    if (static_cast<unsigned char>(c) > 0x7F) {
        return !isTypographic(firstCharacter(code_.substr(at_)));
    }
    return (c >= 'a' && c <= 'z') || c == '_' || (c >= 'A' && c <= 'Z') || isDigit(c);
}

void Lexer::readToken() {
    if (skipBlank()) {
        return;
    }
    const char c = peek();
    if (isLineEnd(c)) {
        endLine();
        readIndentation();
    } else if (isDigit(c) || (c == '.' && isDigit(peek(1)))) {
        readNumber();
    } else if (isQuote(c) || atNameCharacter()) {
        readNameOrString();
    } else {
        readSymbol();
    }
}

bool Lexer::skipBlank() {
    const char c = peek();
    const bool isJoinedLineEnd = isLineEnd(c) && !brackets_.empty() && !atEnd();
    if (c == ' ' || c == '\t' || c == '\f' || c == Source::kFiller || isJoinedLineEnd) {
        ++at_;
    } else if (c == kNoBreakSpace[0] && lookingAt(kNoBreakSpace)) {
        at_ += kNoBreakSpace.size();
    } else if (c == '#') {
        const uint32_t begin = at_;
        while (!isLineEnd(peek())) {
            ++at_;
        }
        comments_.push_back({begin, at_});
    } else if (c == '\\') {
        if (!isLineEnd(peek(1))) {
            failAt(at_, "a backslash must be the last character of its line");
        }
        skipEscaped();
    } else {
        return false;
    }
    return true;
}

void Lexer::skipEscaped() {
    at_ = std::min<uint32_t>(at_ + (lookingAt("\\\r\n") ? 3 : 2), code_.size());
}

void Lexer::endLine() {
    if (!tokens_.empty() && tokens_.back().kind != TokenKind::Newline) {
        emit(TokenKind::Newline, at_);
    }
}

void Lexer::readIndentation() {
    constexpr int kTabWidth = 8;
    int width = 0;
    // Where a backslash joins lines within a margin, the first of them that is indented counts.
    int widthAtBackslash = 0;
    while (!atEnd()) {
        const char c = peek();
        if (isLineEnd(c) || c == '\f') {
            width = widthAtBackslash = 0;
            ++at_;
        } else if (!skipBlank()) {
            indentTo(widthAtBackslash > 0 ? widthAtBackslash : width);
            return;
        } else if (c == '\t') {
            width += kTabWidth - width % kTabWidth;
        } else if (c == ' ' || c == kNoBreakSpace[0]) {
            ++width;
        } else if (c == '\\' && widthAtBackslash == 0) {
            widthAtBackslash = width;
        }
    }
}

void Lexer::indentTo(int width) {
    if (indents_.empty()) {
        // Text pasted from a document is often indented as a whole.
        indents_.push_back(width);
    } else if (width > indents_.back()) {
        indents_.push_back(width);
        emit(TokenKind::Indent, at_);
    }
    while (width < indents_.back() && indents_.size() > 1) {
        indents_.pop_back();
        emit(TokenKind::Dedent, at_);
    }
    if (width != indents_.back()) {
        failAt(at_, "this indentation matches no enclosing block");
    }
}

void Lexer::readNumber() {
    const uint32_t begin = at_;
    const auto base = static_cast<char>(peek() == '0' ? peek(1) | 0x20 : 0);
    if (base == 'x' || base == 'o' || base == 'b') {
        at_ += 2;
        skipDigits(base == 'x' ? kHexDigits : kDecimalDigits);
    } else {
        skipDecimal();
    }
    // Any other letters stay in the token, for the parser to refuse it whole.
    if (atNameCharacter() &&
        std::ranges::none_of(kKeywordsAfterNumbers, [&](std::string_view word) { return lookingAt(word); })) {
        while (atNameCharacter()) {
            ++at_;
        }
    }
    emit(TokenKind::Number, begin);
}

void Lexer::skipDecimal() {
    skipDigits(kDecimalDigits);
    if (peek() == '.') {
        ++at_;
        skipDigits(kDecimalDigits);
    }
    const uint32_t exponentDigits = peek(1) == '+' || peek(1) == '-' ? 2 : 1;
    if ((peek() == 'e' || peek() == 'E') && isDigit(peek(exponentDigits))) {
        at_ += exponentDigits;
        skipDigits(kDecimalDigits);
    }
    if (peek() == 'j' || peek() == 'J') {
        ++at_;
    }
}

void Lexer::skipDigits(std::string_view digits) {
    at_ = std::min(code_.find_first_not_of(digits, at_), code_.size());
}

void Lexer::readNameOrString() {
    const uint32_t begin = at_;
    while (atNameCharacter()) {
        ++at_;
    }
    const std::string_view word = code_.substr(begin, at_ - begin);
    if (isQuote(peek()) && isStringPrefix(word)) {
        readString(begin);
    } else {
        emit(isKeyword(word) ? TokenKind::Keyword : TokenKind::Name, begin);
    }
}

void Lexer::readSymbol() {
    const uint32_t begin = at_;
    const char first = peek();
    for (const std::string_view symbol : kSymbols) {
        if (symbol[0] == first && lookingAt(symbol)) {
            matchBracket(first);
            at_ += symbol.size();
            emit(TokenKind::Symbol, begin);
            return;
        }
    }
    if (static_cast<unsigned char>(first) < ' ') {
        failAt(begin, fmt::format("unexpected control character {:#04x}", static_cast<int>(first)));
    }
    failAt(begin, fmt::format("unexpected character '{}'", firstCharacter(code_.substr(begin))));
}

void Lexer::matchBracket(char c) {
    if (kOpeners.find(c) != std::string_view::npos) {
        brackets_.push_back(at_);
        return;
    }
    const size_t closer = kClosers.find(c);
    if (closer == std::string_view::npos) {
        return;
    }
    if (brackets_.empty()) {
        failAt(at_, fmt::format("'{}' closes nothing", c));
    }
    if (code_[brackets_.back()] != kOpeners[closer]) {
        failAt(at_, fmt::format("'{}' does not match the '{}' on line {}", c, code_[brackets_.back()],
                                source_.position(brackets_.back()).line));
    }
    brackets_.pop_back();
}

} // namespace retrograde::python
