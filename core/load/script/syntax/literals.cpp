// Numbers, strings and f-strings.

#include "core/load/script/syntax/expression_parser.h"
#include "core/load/script/syntax/text.h"

#include <fmt/core.h>

#include <charconv>

namespace retrograde::script {
namespace {

int baseOf(std::string_view digits) {
    if (digits.size() < 2 || digits[0] != '0') {
        return 10;
    }
    const char letter = static_cast<char>(digits[1] | 0x20);
    return letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 10;
}

/// Decodes the escape whose backslash is just before `rest`, and returns how much of `rest` it took.
size_t appendEscape(std::string_view rest, Span span, std::string& out) {
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    if (const size_t found = kLetters.find(rest[0]); found != std::string_view::npos) {
        out += kMeanings[found];
        return 1;
    }
    if (rest[0] == '\n' || rest[0] == '\r') {
        return rest.starts_with("\r\n") ? 2 : 1;
    }
    uint32_t codePoint = 0;
    if (rest[0] >= '0' && rest[0] <= '7') {
        const char* end =
            std::from_chars(rest.data(), rest.data() + std::min<size_t>(3, rest.size()), codePoint, 8).ptr;
        appendUtf8(codePoint, out);
        return end - rest.data();
    }
    const size_t width = rest[0] == 'x' ? 2 : rest[0] == 'u' ? 4 : rest[0] == 'U' ? 8 : 0;
    if (width == 0) {
        out += '\\';
        return 0;
    }
    const std::string_view digits = rest.substr(1, width);
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), codePoint, 16).ptr;
    if (static_cast<size_t>(end - digits.data()) != width || !appendUtf8(codePoint, out)) {
        throw Rejection(Rejection::Reason::Syntax, span, fmt::format("this string has a bad \\{} escape", rest[0]));
    }
    return width + 1;
}

std::string decode(const Source& source, Span span, bool raw) {
    const std::string_view code = std::string_view(source.code()).substr(span.begin, span.end - span.begin);
    std::string out;
    for (size_t at = 0; at < code.size(); ++at) {
        if (code[at] == '\\' && !raw && at + 1 < code.size()) {
            at += appendEscape(code.substr(at + 1), span, out);
        } else if (code[at] != Source::kFiller && !code.substr(at).starts_with("\r\n")) {
            out += code[at] == '\r' ? '\n' : code[at];
        }
    }
    return out;
}

/// Where the expression of a field stops: at its `=`, `!r`, `:` or closing brace.
uint32_t endOfFieldExpression(const Source& source, Span rest) {
    const std::string& code = source.code();
    int depth = 0;
    for (uint32_t at = rest.begin; at < rest.end; ++at) {
        const char c = code[at];
        if (c == '"' || c == '\'') {
            at = endOfString(source, at, false) - 1;
        } else if (code[at + 1] == '=' && (c == '=' || c == '!' || c == '<' || c == '>')) {
            ++at;
        } else if (depth == 0 && (c == '}' || c == ':' || c == '!' || c == '=')) {
            return at;
        } else if (c == '(' || c == '[' || c == '{') {
            ++depth;
        } else if (c == ')' || c == ']' || c == '}') {
            --depth;
        }
    }
    return rest.end;
}

} // namespace

Expr* ExpressionParser::number() {
    const Token& token = take();
    std::string digits(token.text);
    std::erase(digits, '_');
    const int base = baseOf(digits);
    if (base == 10 && (digits.back() == 'j' || digits.back() == 'J')) {
        outsideSubset(token.span, "a complex number");
    }
    if (base == 10 && digits.find_first_of(".eE") != std::string::npos) {
        if (const auto real = parseFloat(digits)) {
            Expr* expr = make(ExprKind::Float, token.span);
            expr->real = *real;
            return expr;
        }
    }
    Expr* expr = make(ExprKind::Int, token.span);
    const char* last = digits.data() + digits.size();
    const auto [end, error] = std::from_chars(digits.data() + (base == 10 ? 0 : 2), last, expr->integer, base);
    if (error == std::errc::result_out_of_range) {
        outsideSubset(token.span, "an integer beyond 64 bits");
    }
    if (error != std::errc() || end != last || (base == 10 && digits[0] == '0' && expr->integer != 0)) {
        fail(token.span, fmt::format("'{}' is not a number", token.text));
    }
    return expr;
}

Expr* ExpressionParser::strings() {
    const uint32_t begin = peek().span.begin;
    std::vector<Expr*> parts;
    while (at(TokenKind::String)) {
        const Token& token = take();
        const std::string_view prefix = token.text.substr(0, token.text.find_first_of("\"'"));
        const auto has = [&](const char* letters) { return prefix.find_first_of(letters) != std::string_view::npos; };
        if (has("bB")) {
            outsideSubset(token.span, "a bytes literal");
        }
        const std::string_view quoted = token.text.substr(prefix.size());
        const uint32_t quotes = quoted.starts_with(std::string(3, quoted[0])) ? 3 : 1;
        const Span body{token.span.begin + static_cast<uint32_t>(prefix.size()) + quotes, token.span.end - quotes};
        if (has("fF")) {
            formattedParts(body, has("rR"), parts);
        } else {
            parts.push_back(makeText(ExprKind::String, token.span, decode(module_.source, body, has("rR"))));
        }
    }
    if (parts.size() == 1 && parts[0]->kind == ExprKind::String) {
        return makeText(ExprKind::String, since(begin), parts[0]->text);
    }
    return make(ExprKind::FString, since(begin), std::move(parts));
}

void ExpressionParser::formattedParts(Span body, bool raw, std::vector<Expr*>& parts) {
    const Nested nested(*this);
    const std::string& code = module_.source.code();
    uint32_t start = body.begin;
    const auto addText = [&](uint32_t end) {
        if (end > start) {
            parts.push_back(makeText(ExprKind::String, {start, end}, decode(module_.source, {start, end}, raw)));
        }
    };
    for (uint32_t at = body.begin; at < body.end;) {
        const char c = code[at];
        if (c != '{' && c != '}') {
            ++at;
        } else if (at + 1 < body.end && code[at + 1] == c) {
            addText(at + 1);
            start = at += 2;
        } else if (c == '}') {
            fail({at, at + 1}, "a '}' in an f-string must be doubled");
        } else {
            addText(at);
            start = at = field({at + 1, body.end}, raw, parts);
        }
    }
    addText(body.end);
}

/// Parses the field that opens just before `rest`, and returns the offset past its closing brace.
uint32_t ExpressionParser::field(Span rest, bool raw, std::vector<Expr*>& parts) {
    const std::string& code = module_.source.code();
    uint32_t at = endOfFieldExpression(module_.source, rest);
    const auto lookingAt = [&](char c) { return at < rest.end && code[at] == c; };

    ExpressionParser inner(module_, tokenizeField(module_.source, {rest.begin, at}), maxNesting_, nesting_);
    std::vector<Expr*> operands{inner.expressionList()};
    if (!inner.at(TokenKind::End)) {
        inner.unexpected("'}'");
    }
    const bool echoes = lookingAt('=');
    if (echoes) {
        do {
            ++at;
        } while (lookingAt(' '));
        parts.push_back(makeText(ExprKind::String, {rest.begin, at}, module_.source.text({rest.begin, at})));
    }
    char conversion = echoes && !lookingAt(':') ? 'r' : 0;
    if (lookingAt('!')) {
        conversion = code[at + 1];
        if (conversion != 'r' && conversion != 's' && conversion != 'a') {
            fail({at, at + 1}, "a conversion is !r, !s or !a");
        }
        at += 2;
    }
    if (lookingAt(':')) {
        const uint32_t specBegin = ++at;
        for (int depth = 0; at < rest.end && (depth > 0 || code[at] != '}'); ++at) {
            depth += code[at] == '{' ? 1 : code[at] == '}' ? -1 : 0;
        }
        std::vector<Expr*> spec;
        formattedParts({specBegin, at}, raw, spec);
        operands.push_back(make(ExprKind::FString, {specBegin, at}, std::move(spec)));
    }
    if (!lookingAt('}')) {
        fail({rest.begin - 1, rest.begin}, "this f-string field is never closed");
    }
    parts.push_back(make(ExprKind::Field, {rest.begin - 1, at + 1}, std::move(operands)));
    parts.back()->integer = static_cast<unsigned char>(conversion);
    return at + 1;
}

} // namespace retrograde::script
