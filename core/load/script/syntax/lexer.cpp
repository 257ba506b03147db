#include "core/load/script/syntax/lexer.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace retrograde::script {
namespace {

constexpr auto kKeywords = std::to_array<std::string_view>(
    {"False", "None",     "True",  "and",    "as",   "assert", "async",  "await",    "break",
     "class", "continue", "def",   "del",    "elif", "else",   "except", "finally",  "for",
     "from",  "global",   "if",    "import", "in",   "is",     "lambda", "nonlocal", "not",
     "or",    "pass",     "raise", "return", "try",  "while",  "with",   "yield"});

// Longest first, so that the first match is the right one.
constexpr auto kSymbols = std::to_array<std::string_view>(
    {"**=", "//=", "<<=", ">>=", "...", "**", "//", "<<", ">>", "<=", ">=", "==", "!=", "->", ":=", "+=",
     "-=",  "*=",  "/=",  "%=",  "@=",  "&=", "|=", "^=", "(",  ")",  "[",  "]",  "{",  "}",  ",",  ":",
     ";",   ".",   "+",   "-",   "*",   "/",  "%",  "@",  "&",  "|",  "^",  "~",  "<",  ">",  "="});

constexpr std::string_view kOpeners = "([{";
constexpr std::string_view kClosers = ")]}";
constexpr std::string_view kNoBreakSpace = "\xC2\xA0";

[[noreturn]] void fail(Span span, const std::string& message) {
    throw Rejection(Rejection::Reason::Syntax, span, message);
}

bool isDigit(char c) {
    return c >= '0' && c <= '9';
}

bool isLineEnd(char c) {
    return c == '\n' || c == '\r';
}

bool isQuote(char c) {
    return c == '"' || c == '\'';
}

bool isStringPrefix(std::string_view word) {
    return word.size() <= 2 && word.find_first_not_of("rRfFbBuU") == std::string_view::npos;
}

class Lexer {
public:
    Lexer(const Source& source, Span range, bool isField)
        : source_(source), code_(std::string_view(source.code()).substr(0, range.end)), at_(range.begin),
          isField_(isField) {}

    std::vector<Token> run() {
        if (!isField_) {
            readIndentation();
        }
        while (at_ < code_.size()) {
            readToken();
        }
        if (!brackets_.empty()) {
            fail({brackets_.back(), brackets_.back() + 1},
                 fmt::format("'{}' is never closed", code_[brackets_.back()]));
        }
        if (!isField_) {
            endLine();
        }
        for (size_t level = 1; level < indents_.size(); ++level) {
            emit(TokenKind::Dedent, at_);
        }
        emit(TokenKind::End, at_);
        return std::move(tokens_);
    }

private:
    char peek(uint32_t ahead = 0) const { return at_ + ahead < code_.size() ? code_[at_ + ahead] : '\n'; }
    bool lookingAt(std::string_view text) const { return code_.substr(at_).starts_with(text); }

    void emit(TokenKind kind, uint32_t begin) {
        tokens_.push_back({kind, {begin, at_}, code_.substr(begin, at_ - begin)});
    }

    /// Bytes beyond ASCII spell names, except for the punctuation that word processors put in place of ASCII's.
    bool atNameCharacter() const {
        const char c = peek();
        if ((c & 0x80) != 0) {
            return !lookingAt(kNoBreakSpace) && !lookingAt("\xE2\x80") && !lookingAt("\xE2\x88");
        }
        return c == '_' || isDigit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
    }

    void readToken() {
        const char c = peek();
        if (c == ' ' || c == '\t' || c == '\f' || c == Source::kFiller) {
            ++at_;
        } else if (lookingAt(kNoBreakSpace)) {
            at_ += kNoBreakSpace.size();
        } else if (c == '#') {
            skipComment();
        } else if (c == '\\') {
            readContinuation();
        } else if (isLineEnd(c)) {
            readLineEnd();
        } else if (isDigit(c) || (c == '.' && isDigit(peek(1)))) {
            readNumber();
        } else if (isQuote(c) || atNameCharacter()) {
            readNameOrString();
        } else {
            readSymbol();
        }
    }

    void skipComment() {
        while (!isLineEnd(peek())) {
            ++at_;
        }
    }

    void readContinuation() {
        if (!isLineEnd(peek(1))) {
            fail({at_, at_ + 1}, "a backslash must be the last character of its line");
        }
        at_ = std::min<uint32_t>(at_ + (lookingAt("\\\r\n") ? 3 : 2), code_.size());
    }

    void readLineEnd() {
        if (isField_ || !brackets_.empty()) {
            ++at_;
            return;
        }
        endLine();
        readIndentation();
    }

    void endLine() {
        if (!tokens_.empty() && tokens_.back().kind != TokenKind::Newline) {
            emit(TokenKind::Newline, at_);
        }
    }

    /// Moves to the next line that holds code, and opens or closes blocks to match it.
    void readIndentation() {
        int width = 0;
        for (; at_ < code_.size(); ++at_) {
            const char c = peek();
            if (c == '#') {
                skipComment();
                --at_;
            } else if (isLineEnd(c) || c == '\f') {
                width = 0;
            } else if (c == '\t') {
                width += 8 - width % 8;
            } else if (c == ' ' || lookingAt(kNoBreakSpace)) {
                at_ += c == ' ' ? 0 : 1;
                ++width;
            } else if (c != Source::kFiller) {
                indentTo(width);
                return;
            }
        }
    }

    void indentTo(int width) {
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
            fail({at_, at_ + 1}, "this indentation matches no enclosing block");
        }
    }

    void readNumber() {
        const uint32_t begin = at_;
        const bool isHex = lookingAt("0x") || lookingAt("0X");
        bool seenPoint = false;
        while (true) {
            const char previous = at_ > begin ? code_[at_ - 1] : ' ';
            const bool isSign = !isHex && (peek() == '+' || peek() == '-') && (previous == 'e' || previous == 'E');
            const bool isPoint = peek() == '.' && !seenPoint;
            if (!isSign && !isPoint && !atNameCharacter()) {
                break;
            }
            seenPoint = seenPoint || isPoint;
            ++at_;
        }
        emit(TokenKind::Number, begin);
    }

    void readNameOrString() {
        const uint32_t begin = at_;
        while (atNameCharacter()) {
            ++at_;
        }
        const std::string_view word = code_.substr(begin, at_ - begin);
        if (isQuote(peek()) && isStringPrefix(word)) {
            at_ = endOfString(source_, at_, word.find_first_of("fF") != std::string_view::npos);
            if (at_ > code_.size()) {
                fail({begin, begin + 1}, "this string is never closed");
            }
            emit(TokenKind::String, begin);
        } else {
            const bool isKeyword = std::find(kKeywords.begin(), kKeywords.end(), word) != kKeywords.end();
            emit(isKeyword ? TokenKind::Keyword : TokenKind::Name, begin);
        }
    }

    void readSymbol() {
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
        do {
            ++at_;
        } while ((peek() & 0xC0) == 0x80);
        if (static_cast<unsigned char>(first) < ' ') {
            fail({begin, at_}, fmt::format("unexpected control character {:#04x}", static_cast<int>(first)));
        }
        fail({begin, at_}, fmt::format("unexpected character '{}'", code_.substr(begin, at_ - begin)));
    }

    void matchBracket(char c) {
        if (kOpeners.find(c) != std::string_view::npos) {
            brackets_.push_back(at_);
        } else if (const size_t closer = kClosers.find(c); closer != std::string_view::npos) {
            if (brackets_.empty()) {
                fail({at_, at_ + 1}, fmt::format("'{}' closes nothing", c));
            }
            if (code_[brackets_.back()] != kOpeners[closer]) {
                fail({at_, at_ + 1}, fmt::format("'{}' does not match the '{}' on line {}", c, code_[brackets_.back()],
                                                 source_.position(brackets_.back()).line));
            }
            brackets_.pop_back();
        }
    }

    const Source& source_;
    std::string_view code_;
    uint32_t at_;
    bool isField_;
    std::vector<Token> tokens_;
    std::vector<int> indents_;
    std::vector<uint32_t> brackets_;
};

} // namespace

std::vector<Token> tokenize(const Source& source) {
    source.checkEncoding();
    return Lexer(source, {0, static_cast<uint32_t>(source.code().size())}, false).run();
}

std::vector<Token> tokenizeField(const Source& source, Span field) {
    return Lexer(source, field, true).run();
}

uint32_t endOfString(const Source& source, uint32_t quote, bool formatted) {
    const std::string_view code = source.code();
    const bool triple = code.substr(quote, 3) == std::string(3, code[quote]);
    const std::string_view closer = code.substr(quote, triple ? 3 : 1);
    int openFields = 0;
    for (size_t at = quote + closer.size(); at < code.size() && (triple || openFields > 0 || !isLineEnd(code[at]));
         ++at) {
        const std::string_view rest = code.substr(at);
        if (openFields > 0 && isQuote(rest[0])) {
            // A field may hold strings in the very quotes that enclose it.
            at = endOfString(source, at, false) - 1;
        } else if (rest.starts_with(closer)) {
            return at + closer.size();
        } else if (rest[0] == '\\' && !rest.starts_with("\\{")) {
            at += rest.starts_with("\\\r\n") ? 2 : 1;
        } else if (formatted && openFields == 0 && rest.starts_with("{{")) {
            ++at;
        } else if (formatted && rest[0] == '{') {
            ++openFields;
        } else if (openFields > 0 && rest[0] == '}') {
            --openFields;
        }
    }
    fail({quote, quote + 1}, "this string is never closed");
}

} // namespace retrograde::script
