#include "core/autograd/schema.h"

#include <algorithm>
#include <charconv>

namespace retrograde {
namespace {

std::string_view trimmed(std::string_view text) {
    const std::size_t first = text.find_first_not_of(' ');
    return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(' ') - first + 1);
}

/// Splits at the commas outside brackets, and stops at a bracket that it did not open.
std::vector<std::string_view> splitList(std::string_view text) {
    std::vector<std::string_view> items;
    std::size_t start = 0;
    int depth = 0;
    for (std::size_t i = 0; i < text.size() && depth >= 0; ++i) {
        depth +=
            static_cast<int>(text[i] == '(' || text[i] == '[') - static_cast<int>(text[i] == ')' || text[i] == ']');
        if (depth < 0 || (depth == 0 && text[i] == ',')) {
            if (const std::string_view item = trimmed(text.substr(start, i - start)); !item.empty()) {
                items.push_back(item);
            }
            start = i + 1;
        }
    }
    return items;
}

template <class Number>
std::optional<Number> parseNumber(std::string_view text) {
    Number number{};
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
    return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

ParameterType typeNamed(std::string_view name, bool isList) {
    if (name == "Tensor") {
        return isList ? ParameterType::TensorList : ParameterType::Tensor;
    }
    if (name == "Scalar") {
        return isList ? ParameterType::ScalarList : ParameterType::Scalar;
    }
    if (name == "int" || name == "SymInt") {
        return isList ? ParameterType::IntList : ParameterType::Int;
    }
    if (name == "float") {
        return isList ? ParameterType::FloatList : ParameterType::Float;
    }
    if (name == "bool") {
        return isList ? ParameterType::BoolList : ParameterType::Bool;
    }
    if (name == "str") {
        return ParameterType::String;
    }
    return name == "ScalarType" ? ParameterType::ScalarType : ParameterType::Other;
}

Value parseDefault(std::string_view text, const Parameter& parameter) {
    if (text == "None") {
        return {};
    }
    if (text == "True" || text == "False") {
        return text == "True";
    }
    if (text == "Mean") {
        return 1;
    }
    if (text.starts_with('[')) {
        Value::Integers list;
        for (const std::string_view item : splitList(text.substr(1))) {
            list.push_back(parseDefault(item, {}).integer());
        }
        return list;
    }
    if (parameter.type == ParameterType::ScalarType) {
        // PyTorch prints the default of randint and randperm by its code.
        return text == "4" ? DType::Int64 : dtypeNamed(text).value();
    }
    if (const auto integer = parseNumber<std::int64_t>(text); integer && parameter.type != ParameterType::Float) {
        if (parameter.type == ParameterType::IntList) {
            return Value::Integers(std::max(parameter.fixedLength, 1), *integer);
        }
        return *integer;
    }
    if (const auto real = parseNumber<double>(text)) {
        return *real;
    }
    const bool quoted = text.starts_with('"') || text.starts_with('\'');
    return std::string(quoted ? text.substr(1, text.size() - 2) : text);
}

Parameter parseParameter(std::string_view text, bool keywordOnly) {
    const std::size_t equals = text.find('=');
    const std::string_view declaration = text.substr(0, equals);
    const std::size_t space = declaration.rfind(' ');
    const std::string_view type = declaration.substr(0, space);
    const std::size_t bracket = type.find('[');

    Parameter parameter;
    parameter.name = declaration.substr(space + 1);
    parameter.type = typeNamed(type.substr(0, type.find_first_of("([?")), bracket != std::string_view::npos);
    parameter.optional = type.find('?') != std::string_view::npos;
    parameter.keywordOnly = keywordOnly;
    if (bracket != std::string_view::npos) {
        parameter.fixedLength = parseNumber<int>(type.substr(bracket + 1, type.find(']') - bracket - 1)).value_or(0);
    }
    if (equals != std::string_view::npos) {
        parameter.defaultValue = parseDefault(text.substr(equals + 1), parameter);
    }
    return parameter;
}

} // namespace

Schema Schema::parse(std::string_view text) {
    const std::size_t open = text.find('(');
    const std::string_view overload = text.substr(0, open);
    Schema schema{Symbol(overload), std::string(overload.substr(0, overload.find('.'))), {}, std::string(text)};
    bool keywordOnly = false;
    for (const std::string_view item : splitList(text.substr(open + 1))) {
        if (item == "*") {
            keywordOnly = true;
        } else {
            schema.parameters.push_back(parseParameter(item, keywordOnly));
        }
    }
    return schema;
}

std::size_t Schema::indexOf(std::string_view parameter) const {
    for (std::size_t i = 0; i < parameters.size(); ++i) {
        // Names are short, and a call to memcmp costs more than this loop.
        if (std::ranges::equal(parameters[i].name, parameter, std::equal_to())) {
            return i;
        }
    }
    throw std::logic_error(overload.str() + " has no parameter " + std::string(parameter));
}

} // namespace retrograde
