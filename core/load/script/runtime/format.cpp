#include "core/load/script/runtime/format.h"

#include "core/load/script/runtime/objects.h"
#include "core/load/script/runtime/operations.h"
#include "core/python/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

namespace retrograde::script {
namespace {

/// Reads a format specification from left to right.
class Reader {
public:
    explicit Reader(std::string_view text) : rest(text) {}

    /// Takes the next character if it is one of these, else returns 0.
    char oneOf(std::string_view characters) {
        if (rest.empty() || characters.find(rest[0]) == std::string_view::npos) {
            return 0;
        }
        const char taken = rest[0];
        rest.remove_prefix(1);
        return taken;
    }

    int number(int fallback) {
        if (rest.starts_with('-')) {
            return fallback;
        }
        const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), fallback);
        constexpr int kLargest = 1 << 24;
        if (error == std::errc::result_out_of_range || fallback > kLargest) {
            raise("ValueError", "too many digits in a format specification");
        }
        rest.remove_prefix(end - rest.data());
        Budget::spendOnBytes(std::max(fallback, 0));
        return fallback;
    }

    std::string_view rest;
};

struct Spec {
    std::string fill = " ";
    char align = 0;
    char sign = 0;
    bool alternate = false;
    int width = 0;
    char grouping = 0;
    int precision = -1;
    char type = 0;
};

[[noreturn]] void badSpec(std::string_view spec, std::string_view type) {
    raise("ValueError", fmt::format("invalid format specification '{}' for an object of type '{}'", spec, type));
}

Spec parseSpec(std::string_view text, std::string_view type) {
    Spec spec;
    Reader reader(text);
    const size_t fillSize = python::firstCharacter(text).size();
    const bool hasFill = Reader(text.substr(fillSize)).oneOf("<>^=") != 0;
    if (hasFill) {
        spec.fill = text.substr(0, fillSize);
        reader.rest.remove_prefix(fillSize);
    }
    spec.align = reader.oneOf("<>^=");
    spec.sign = reader.oneOf("+- ");
    spec.alternate = reader.oneOf("#") != 0;
    if (reader.oneOf("0") != 0 && !hasFill) {
        spec.fill = "0";
        spec.align = spec.align != 0 || type == "str" ? spec.align : '=';
    }
    spec.width = reader.number(0);
    spec.grouping = reader.oneOf(",_");
    spec.precision = reader.oneOf(".") != 0 ? reader.number(0) : -1;
    spec.type = reader.oneOf(type == "str" ? "s" : type == "float" ? "eEfFgG%" : "bdoxXeEfFgG%");
    if (!reader.rest.empty()) {
        badSpec(text, type);
    }
    return spec;
}

std::string pad(const std::string& sign, const std::string& body, const Spec& spec, char defaultAlign) {
    const int64_t room =
        std::max<int64_t>(0, spec.width - std::ssize(sign) - static_cast<int64_t>(python::characterCount(body)));
    const auto fill = [&](int64_t count) {
        std::string text;
        for (; count > 0; --count) {
            text += spec.fill;
        }
        return text;
    };
    const char align = spec.align != 0 ? spec.align : defaultAlign;
    if (align == '=') {
        return sign + fill(room) + body;
    }
    const int64_t before = align == '<' ? 0 : align == '^' ? room / 2 : room;
    return fill(before) + sign + body + fill(room - before);
}

std::string digitsOfFloat(double magnitude, const Spec& spec) {
    const int precision = spec.precision < 0 ? 6 : spec.precision;
    if (spec.type == '%') {
        return fmt::format("{:.{}f}%", magnitude * 100, precision);
    }
    if (spec.type != 0) {
        const std::string pattern = fmt::format("{{:{}.{}{}}}", spec.alternate ? "#" : "", precision, spec.type);
        return fmt::format(fmt::runtime(pattern), magnitude);
    }
    if (spec.precision < 0) {
        return reprOfFloat(magnitude);
    }
    // Like 'g', but fixed notation always shows a decimal, and gives way one power of ten sooner to make room for it.
    std::string text = fmt::format("{:.{}g}", magnitude, std::max(precision, 1));
    if (text.find_first_not_of("0123456789") != std::string::npos) {
        return text;
    }
    if (std::ssize(text) < precision) {
        return text + ".0";
    }
    const std::string decimals =
        text.substr(1, text.find_last_not_of('0') == std::string::npos ? 0 : text.find_last_not_of('0'));
    return fmt::format("{}{}{}e+{:02}", text[0], decimals.empty() ? "" : ".", decimals, text.size() - 1);
}

std::string formatNumber(const Value& number, const Spec& spec) {
    std::string sign = std::signbit(number.real()) && !std::isnan(number.real()) ? "-"
                       : spec.sign == '+'                                        ? "+"
                       : spec.sign == ' '                                        ? " "
                                                                                 : "";
    std::string digits;
    if (number.isInt() && std::string_view("bdoxX\0", 6).find(spec.type) != std::string_view::npos) {
        const auto bits = static_cast<uint64_t>(number.integer());
        const char type = spec.type != 0 ? spec.type : 'd';
        digits = fmt::format(fmt::runtime(fmt::format("{{:{}}}", type)), number.integer() < 0 ? 0 - bits : bits);
        sign += spec.alternate && type != 'd' ? fmt::format("0{}", type) : "";
    } else {
        digits = digitsOfFloat(std::abs(number.real()), spec);
    }
    if (spec.grouping != 0) {
        for (size_t at = std::min(digits.find_first_not_of("0123456789"), digits.size()); at > 3; at -= 3) {
            digits.insert(at - 3, 1, spec.grouping);
        }
    }
    return pad(sign, digits, spec, '>');
}

std::string padText(const std::string& text, const Spec& spec, char defaultAlign) {
    size_t size = text.size();
    if (spec.precision >= 0 && python::characterCount(text) > static_cast<size_t>(spec.precision)) {
        size = python::characters(text)[spec.precision].data() - text.data();
    }
    return pad("", text.substr(0, size), spec, defaultAlign);
}

Value fieldValue(std::string_view name, const Arguments& arguments, size_t& nextAutomatic) {
    if (name.find_first_of(".[") != std::string_view::npos) {
        refuse("an attribute or index within a format field");
    }
    if (name.find_first_not_of("0123456789") != std::string_view::npos) {
        for (const auto& [keyword, value] : arguments.keywords) {
            if (keyword == name) {
                return value;
            }
        }
        raise("KeyError", std::string(name));
    }
    const size_t index = name.empty() ? nextAutomatic++ : Reader(name).number(0);
    if (index >= arguments.positional.size()) {
        raise("IndexError", fmt::format("the format string asks for argument {}, which was not passed", index));
    }
    return arguments.positional[index];
}

std::string formatFields(std::string_view pattern, const Arguments& arguments, size_t& nextAutomatic) {
    checkStack();
    std::string out;
    for (size_t at = 0; at < pattern.size(); ++at) {
        const char c = pattern[at];
        const bool doubled = (c == '{' || c == '}') && at + 1 < pattern.size() && pattern[at + 1] == c;
        if (doubled || (c != '{' && c != '}')) {
            out += c;
            at += doubled ? 1 : 0;
            continue;
        }
        const size_t begin = at + 1;
        for (int depth = 1; depth > 0; depth += pattern[at] == '{' ? 1 : pattern[at] == '}' ? -1 : 0) {
            if (c == '}' || ++at == pattern.size()) {
                raise("ValueError", "unmatched brace in a format string");
            }
        }
        const std::string_view field = pattern.substr(begin, at - begin);
        Budget::spendOnBytes(field.size());
        const size_t nameEnd = std::min(field.find_first_of("!:"), field.size());
        Reader reader(field.substr(nameEnd));
        const char conversion = reader.oneOf("!") != 0 ? reader.oneOf("rsa") : '\0';
        reader.oneOf(":");
        const Value value = fieldValue(field.substr(0, nameEnd), arguments, nextAutomatic);
        out += formatValue(value, formatFields(reader.rest, arguments, nextAutomatic), conversion);
        Budget::ensureRoom(out.size());
    }
    return out;
}

std::string formatPercentField(Reader& reader, const Value& value) {
    Spec spec;
    for (char flag = 0; (flag = reader.oneOf("-+ #0")) != 0;) {
        spec.align = flag == '-' ? '<' : flag == '0' && spec.align == 0 ? '=' : spec.align;
        spec.sign = flag == '+' || flag == ' ' ? flag : spec.sign;
        spec.alternate = spec.alternate || flag == '#';
    }
    spec.width = reader.number(0);
    spec.precision = reader.oneOf(".") != 0 ? reader.number(0) : -1;
    if (const char type = reader.oneOf("sra"); type != 0) {
        return padText(type == 's' ? str(value) : repr(value), spec, '>');
    }
    spec.fill = spec.align == '=' ? "0" : " ";
    if (const char type = reader.oneOf("diuoxX"); type != 0) {
        spec.type = type == 'i' || type == 'u' ? 'd' : type;
        return formatNumber(value.isInt() ? value : truncate(toReal(value)), spec);
    }
    spec.type = reader.oneOf("eEfFgG");
    if (spec.type == 0) {
        raise("ValueError", "unsupported format character after '%'");
    }
    return formatNumber(toNumber(value).real(), spec);
}

} // namespace

std::string reprOfFloat(double real) {
    std::string text = std::isnan(real) ? "nan" : fmt::format("{}", real);
    return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
}

std::string formatValue(const Value& value, std::string_view spec, char conversion) {
    if (conversion != 0) {
        return formatText(conversion == 's' ? str(value) : repr(value), spec);
    }
    if (Object* object = value.object()) {
        return object->format(spec);
    }
    if (spec.empty()) {
        return repr(value);
    }
    if (!value.isNumber()) {
        raise("TypeError", "None takes no format specification");
    }
    return formatNumber(value, parseSpec(spec, typeName(value)));
}

std::string formatText(const std::string& text, std::string_view spec) {
    return padText(text, parseSpec(spec, "str"), '<');
}

std::string formatFields(std::string_view pattern, const Arguments& arguments) {
    size_t nextAutomatic = 0;
    return formatFields(pattern, arguments, nextAutomatic);
}

std::string formatPercent(std::string_view pattern, const Value& values) {
    const auto* tuple = values.as<Sequence>();
    const Items items = tuple != nullptr && !tuple->isList() ? tuple->items : Items{values};
    size_t used = 0;
    std::string out;
    for (Reader reader(pattern); !reader.rest.empty(); Budget::ensureRoom(out.size())) {
        if (reader.oneOf("%") == 0 || reader.rest.starts_with('%')) {
            out += reader.oneOf(reader.rest.substr(0, 1));
        } else if (const size_t close = reader.rest.find(')');
                   reader.rest.starts_with('(') && close != std::string_view::npos) {
            const Value key = makeString(std::string(reader.rest.substr(1, close - 1)));
            reader.rest.remove_prefix(close + 1);
            out += formatPercentField(reader, objectThat(values, "is not a mapping").item(key));
            used = items.size();
        } else if (used < items.size()) {
            out += formatPercentField(reader, items[used++]);
        } else {
            raise("TypeError", "not enough arguments for format string");
        }
    }
    if (used < items.size()) {
        raise("TypeError", "not all arguments converted during string formatting");
    }
    return out;
}

} // namespace retrograde::script
