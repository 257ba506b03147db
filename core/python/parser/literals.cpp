// Numbers, strings and f-strings.

#include "core/python/parser/parser.h"
#include "core/python/text.h"

#include <fmt/format.h>
#include <utf8.h>

#include <charconv>

namespace retrograde::python {
namespace {

int baseOf(std::string_view digits) {
    switch (digits.size() > 1 && digits[0] == '0' ? digits[1] | 0x20 : 0) {
    case 'x':
        return 16;
    case 'o':
        return 8;
    case 'b':
        return 2;
    default:
        return 10;
    }
}

size_t hexDigitsAfter(char letter) {
    switch (letter) {
    case 'x':
        return 2;
    case 'u':
        return 4;
    case 'U':
        return 8;
    default:
        return 0;
    }
}

/// Decodes the escape whose backslash is just before `rest`, and returns how much of `rest` it took.
size_t appendEscape(std::string_view rest, Span body, Expr& string) {
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    if (const size_t found = kLetters.find(rest[0]); found != std::string_view::npos) {
        string.text += kMeanings[found];
        return 1;
    }
    if (rest[0] == '\n' || rest[0] == '\r') {
        return rest.starts_with("\r\n") ? 2 : 1;
    }
    uint32_t codePoint = 0;
    if (rest[0] >= '0' && rest[0] <= '7') {
        const std::string_view digits = rest.substr(0, 3);
        const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), codePoint, 8).ptr;
        utf8::append(static_cast<char32_t>(codePoint), string.text);
        return end - rest.data();
    }
    const size_t width = hexDigitsAfter(rest[0]);
    if (width == 0) {
        string.text += '\\';
        return 0;
    }
    const std::string_view digits = rest.substr(1, width);
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), codePoint, 16).ptr;
    if (static_cast<size_t>(end - digits.data()) != width || codePoint > 0x10FFFF) {
        throw ParseError(body, fmt::format("this string has a bad \\{} escape", rest[0]));
    }
    const bool isSurrogate = codePoint >= 0xD800 && codePoint <= 0xDFFF;
    string.hasSurrogate = string.hasSurrogate || isSurrogate;
    utf8::append(isSurrogate ? U'\uFFFD' : static_cast<char32_t>(codePoint), string.text);
    return width + 1;
}

void appendDecoded(const Source& source, Span body, bool isRaw, Expr& string) {
    constexpr std::string_view kSpecial("\\\r\0", 3);
    std::string_view rest = std::string_view(source.code()).substr(body.begin, body.end - body.begin);
    while (true) {
        const auto* special = std::ranges::find_first_of(rest, kSpecial);
        string.text.append(rest.begin(), special);
        if (special == rest.end()) {
            return;
        }
        rest = {special + 1, rest.end()};
        if (*special == '\\' && !isRaw && !rest.empty()) {
            rest.remove_prefix(appendEscape(rest, body, string));
        } else if (*special == '\\') {
            string.text += '\\';
        } else if (*special == '\r' && !rest.starts_with('\n')) {
            string.text += '\n';
        }
    }
}

/// What lies between the quotes of a String token.
Span bodyOf(const Token& token, const StringPrefix& prefix) {
    const std::string_view quoted = token.text.substr(prefix.letters.size());
    const uint32_t quotes = quoted.starts_with(std::string(3, quoted[0])) ? 3 : 1;
    return {token.span.begin + static_cast<uint32_t>(prefix.letters.size()) + quotes, token.span.end - quotes};
}

} // namespace

Expr* Parser::number() {
    const Token& token = take();
    std::string digits(token.text);
    std::erase(digits, '_');
    const int base = baseOf(digits);
    const bool isImaginary = base == 10 && (digits.back() == 'j' || digits.back() == 'J');
    if (isImaginary || (base == 10 && digits.find_first_of(".eE") != std::string::npos)) {
        if (const auto real = parseFloat(std::string_view(digits).substr(0, digits.size() - (isImaginary ? 1 : 0)))) {
            Expr* expr = make(isImaginary ? ExprKind::Imaginary : ExprKind::Float, token.span);
            expr->real = *real;
            return expr;
        }
    }
    Expr* expr = make(ExprKind::Int, token.span);
    const char* last = digits.data() + digits.size();
    const auto [end, error] = std::from_chars(digits.data() + (base == 10 ? 0 : 2), last, expr->integer, base);
    const bool hasLeadingZero = base == 10 && digits[0] == '0' && digits.find_first_not_of('0') != std::string::npos;
    if (error == std::errc::invalid_argument || end != last || hasLeadingZero) {
        throw ParseError(token.span, fmt::format("'{}' is not a number", token.text));
    }
    if (error == std::errc::result_out_of_range) {
        expr->kind = ExprKind::BigInt;
    }
    return expr;
}

Expr* Parser::strings() {
    const uint32_t begin = offset();
    const StringPrefix first(peek().text);
    std::vector<Expr*> parts;
    bool hasFields = false;
    while (at(TokenKind::String) || at(TokenKind::FStringStart)) {
        const Token& token = take();
        const StringPrefix prefix(token.text);
        if (prefix.isBytes != first.isBytes || prefix.isTemplate != first.isTemplate) {
            throw ParseError(token.span, "literals of different kinds cannot be joined");
        }
        if (prefix.hasFields) {
            hasFields = true;
            formattedParts(prefix.isRaw, parts);
            take();
        } else if (!prefix.isBytes) {
            addText(bodyOf(token, prefix), prefix.isRaw, parts);
        }
    }
    if (hasFields) {
        return make(first.isTemplate ? ExprKind::Template : ExprKind::FString, since(begin), std::move(parts));
    }
    if (first.isBytes) {
        return make(ExprKind::Bytes, since(begin));
    }
    Expr* string = parts[0];
    string->span = string->outer = string->site = since(begin);
    return string;
}

void Parser::addText(Span body, bool isRaw, std::vector<Expr*>& parts) {
    if (parts.empty() || parts.back()->kind != ExprKind::String) {
        parts.push_back(make(ExprKind::String, body));
    }
    Expr& string = *parts.back();
    string.span = string.outer = string.site = {string.span.begin, body.end};
    appendDecoded(module_.source, body, isRaw, string);
}

void Parser::formattedParts(bool isRaw, std::vector<Expr*>& parts) {
    const Nested nested(*this);
    while (at(TokenKind::FStringText) || at(TokenKind::FieldStart)) {
        if (at(TokenKind::FieldStart)) {
            field(isRaw, parts);
        } else {
            addText(take().span, isRaw, parts);
        }
    }
}

void Parser::field(bool isRaw, std::vector<Expr*>& parts) {
    const uint32_t begin = take().span.begin;
    std::vector<Expr*> operands{expressionList()};
    expect(TokenKind::ExpressionEnd, "'}'");
    char conversion = 0;
    if (at(TokenKind::Echo)) {
        addText(take().span, true, parts);
        conversion = at(TokenKind::Spec) ? '\0' : 'r';
    }
    if (at(TokenKind::Conversion)) {
        conversion = take().text[0];
    }
    if (at(TokenKind::Spec)) {
        const uint32_t specBegin = take().span.end;
        std::vector<Expr*> spec;
        formattedParts(isRaw, spec);
        operands.push_back(make(ExprKind::FString, since(specBegin), std::move(spec)));
    }
    take();
    parts.push_back(make(ExprKind::Field, since(begin), std::move(operands)));
    parts.back()->integer = static_cast<unsigned char>(conversion);
}

} // namespace retrograde::python
