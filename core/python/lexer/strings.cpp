// Strings, and f-strings, whose fields hold any code: comments, line endings, and strings in the same quotes.

#include "core/python/lexer/lexer.h"
#include "core/python/stack_guard.h"

namespace retrograde::python {

void Lexer::readString(uint32_t begin) {
    const StringPrefix prefix(code_.substr(begin));
    const bool isTriple = peek(1) == peek() && peek(2) == peek();
    const Quoting quoting{at_, code_.substr(at_, isTriple ? 3 : 1), prefix.isRaw};
    at_ += quoting.closer.size();
    if (prefix.hasFields) {
        emit(TokenKind::FStringStart, begin);
        readParts(quoting, false);
        begin = at_;
    }
    while (peek() != quoting.closer[0] || !lookingAt(quoting.closer)) {
        if (isCutShort(quoting)) {
            failAt(quoting.opening, "this string is never closed");
        }
        if (peek() == '\\') {
            skipEscaped();
        } else {
            ++at_;
        }
    }
    at_ += quoting.closer.size();
    emit(prefix.hasFields ? TokenKind::FStringEnd : TokenKind::String, begin);
}

bool Lexer::isCutShort(const Quoting& quoting) const {
    return atEnd() || (quoting.closer.size() == 1 && isLineEnd(peek()));
}

void Lexer::readParts(const Quoting& quoting, bool inSpec) {
    uint32_t start = at_;
    const auto endText = [&] {
        if (at_ > start) {
            tokens_.push_back({TokenKind::FStringText, {start, at_}, {}});
        }
    };
    while (!isCutShort(quoting) && !lookingAt(quoting.closer) && !(inSpec && peek() == '}')) {
        const char c = peek();
        if (c == '\\') {
            skipEscapeInFString(quoting);
        } else if (c != '{' && c != '}') {
            ++at_;
        } else if (peek(1) == c && !inSpec) {
            ++at_;
            endText();
            start = ++at_;
        } else if (c == '}') {
            failAt(at_, "a '}' in an f-string must be doubled");
        } else {
            endText();
            readField(quoting);
            start = at_;
        }
    }
    endText();
}

void Lexer::skipEscapeInFString(const Quoting& quoting) {
    if (!quoting.isRaw && lookingAt("\\N{")) {
        while (peek() != '}' && peek() != quoting.closer[0] && !isLineEnd(peek())) {
            ++at_;
        }
        at_ += peek() == '}' ? 1 : 0;
    } else if (peek(1) == '{' || peek(1) == '}') {
        ++at_;
    } else {
        skipEscaped();
    }
}

void Lexer::readField(const Quoting& quoting) {
    const uint32_t opening = at_;
    requireStack({opening, opening + 1});
    brackets_.push_back(at_++);
    emit(TokenKind::FieldStart, opening);
    while (brackets_.back() != opening || !atEndOfFieldExpression()) {
        if (atEnd()) {
            failAt(quoting.opening, "this string is never closed");
        }
        readToken();
    }
    emit(TokenKind::ExpressionEnd, at_);
    if (peek() == '=') {
        ++at_;
        skipBlanksInField();
        tokens_.push_back({TokenKind::Echo, {opening + 1, at_}, {}});
    }
    if (peek() == '!') {
        if (peek(1) != 'r' && peek(1) != 's' && peek(1) != 'a') {
            failAt(at_, "a conversion is !r, !s or !a");
        }
        at_ += 2;
        emit(TokenKind::Conversion, at_ - 1);
        skipBlanksInField();
    }
    if (peek() == ':') {
        ++at_;
        emit(TokenKind::Spec, at_ - 1);
        readParts(quoting, true);
        skipBlanksInField();
    }
    if (peek() != '}') {
        failAt(opening, "this f-string field is never closed");
    }
    brackets_.pop_back();
    ++at_;
    emit(TokenKind::FieldEnd, at_ - 1);
}

bool Lexer::atEndOfFieldExpression() const {
    const char c = peek();
    return c == '}' || c == ':' || ((c == '=' || c == '!') && peek(1) != '=');
}

void Lexer::skipBlanksInField() {
    while (skipBlank()) {
    }
}

} // namespace retrograde::python
