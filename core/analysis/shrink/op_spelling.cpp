#include "core/analysis/shrink/op_spelling.h"

#include "core/ops/ops.h"
#include "core/program/operands.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace retrograde::shrinking {
namespace {

/// One significant digit: a constant may have been computed from the user's data.
std::string spellReal(double real) {
    if (!std::isfinite(real)) {
        return fmt::format("float(\"{}\")", std::isnan(real) ? "nan" : real > 0 ? "inf" : "-inf");
    }
    const std::string text = fmt::format("{:.1g}", real);
    return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

template <class Item, class Spell>
std::string spellList(const std::vector<Item>& items, Spell spell) {
    std::vector<std::string> texts(items.size());
    std::transform(items.begin(), items.end(), texts.begin(), spell);
    return "[" + joined(texts) + "]";
}

std::string spellString(const std::string& text) {
    const bool isConstant = text == "strided" || text == "channels_last" || text.ends_with("_format");
    std::string word = text;
    std::erase_if(word, [](char c) { return c == '"' || c == '\\' || (c >= 0 && c < ' '); });
    return isConstant && word.find_first_not_of("abcdefghijklmnopqrstuvwxyz_") == std::string::npos
               ? "torch." + word
               : "\"" + word + "\"";
}

std::string spellArgument(const Parameter& parameter, const Operand& operand, const Namer& nameOf) {
    if (parameter.type == ParameterType::BoolList && operand.is<Operand::Integers>()) {
        return spellList(operand.integers(), [](std::int64_t flag) { return flag != 0 ? "True" : "False"; });
    }
    return spellOperand(operand, nameOf);
}

/// Leaves out what has its default, and what only says where a tensor lives.
std::vector<std::string> spellArguments(const Schema& schema, const std::vector<Operand>& operands,
                                        const Namer& nameOf) {
    const auto isNeeded = [&](std::size_t i) {
        const Parameter& parameter = schema.parameters[i];
        const bool isPlacement =
            parameter.name == "device" || parameter.name == "layout" || parameter.name == "pin_memory";
        return !isPlacement && (!parameter.defaultValue || parameter.defaultValue->map<Register>([](const Tensor&) {
            return Register();
        }) != operands[i]);
    };
    std::vector<std::string> arguments;
    const std::size_t count = std::min(operands.size(), schema.parameters.size());
    for (std::size_t i = count; i-- > 0;) {
        const Parameter& parameter = schema.parameters[i];
        const bool precedesPositional =
            !arguments.empty() && !schema.parameters[i].keywordOnly && arguments.back().find('=') == std::string::npos;
        if (isNeeded(i) || precedesPositional) {
            arguments.push_back((parameter.keywordOnly ? parameter.name + "=" : "") +
                                spellArgument(parameter, operands[i], nameOf));
        }
    }
    return {arguments.rbegin(), arguments.rend()};
}

/// A name comes from a file that may be a stranger's, and the user is going to run this script.
std::string dottedName(std::string name) {
    std::erase_if(name,
                  [](char c) { return std::isalnum(static_cast<unsigned char>(c)) == 0 && c != '_' && c != '.'; });
    return name;
}

std::string overloadPath(const std::string& name) {
    const std::size_t colons = name.find("::");
    const std::string path =
        colons == std::string::npos ? "aten." + name : name.substr(0, colons) + "." + name.substr(colons + 2);
    return "torch.ops." + dottedName(path) + (name.find('.') == std::string::npos ? ".default" : "");
}

std::string spellOpaqueOp(const Statement& statement, const Namer& nameOf) {
    const std::vector<Operand>& operands = statement.operands;
    const std::size_t positional = operands.size() - std::min(operands.size(), statement.keywords.size());
    std::vector<std::string> arguments;
    for (std::size_t i = 0; i < operands.size(); ++i) {
        const std::string keyword = i < positional ? "" : dottedName(statement.keywords[i - positional].str()) + "=";
        arguments.push_back(keyword + spellOperand(operands[i], nameOf));
    }
    return fmt::format("{}({})", overloadPath(statement.name.str()), joined(arguments));
}

std::string spellSlice(const Schema& schema, const std::vector<Operand>& operands, const std::string& tensor) {
    constexpr std::int64_t kMostColons = 8;
    if (operands.size() != schema.parameters.size()) {
        return {};
    }
    const auto argument = [&](std::string_view name) -> const Operand& { return operands[schema.indexOf(name)]; };
    const std::int64_t dim = argument("dim").integer();
    if (dim < 0 || dim >= kMostColons || argument("step").integer() != 1) {
        return {};
    }
    const auto bound = [](const Operand& operand, std::int64_t open) {
        return operand.isNone() || operand.integer() == open ? "" : std::to_string(operand.integer());
    };
    std::vector<std::string> parts(dim, ":");
    parts.push_back(bound(argument("start"), 0) + ":" + bound(argument("end"), INT64_MAX));
    return fmt::format("{}[{}]", tensor, joined(parts));
}

/// Empty if the op has no idiom, or this call does not fit it.
std::string spellIdiom(const OpDef& op, const std::vector<Operand>& operands,
                       const std::vector<std::string>& arguments) {
    if (op.inPlace || arguments.size() < 2 || !subjectOf(operands)) {
        return {};
    }
    const Spelling& spelling = op.facts.spelling;
    const bool isBinary = arguments.size() == 2;
    switch (spelling.idiom) {
    case Spelling::Idiom::Operator:
        return isBinary ? fmt::format("{} {} {}", arguments[0], spelling.word, arguments[1]) : "";
    case Spelling::Idiom::Renamed:
        return fmt::format("{}.{}({})", arguments[0], spelling.word, arguments[1]);
    case Spelling::Idiom::Cast: {
        const Operand& dtype = operands[op.schema.indexOf("dtype")];
        const bool onlyCasts = isBinary && dtype.is<DType>();
        return onlyCasts ? fmt::format("{}.to(torch.{})", arguments[0], dtypeName(dtype.dtype())) : "";
    }
    case Spelling::Idiom::Index: {
        const bool isFirstDim = operands[op.schema.indexOf("dim")].integer() == 0;
        return isFirstDim ? fmt::format("{}[{}]", arguments[0], arguments.back()) : "";
    }
    case Spelling::Idiom::Slice:
        return spellSlice(op.schema, operands, arguments[0]);
    case Spelling::Idiom::None:
        break;
    }
    return {};
}

} // namespace

std::string joined(const std::vector<std::string>& items) {
    std::string text;
    for (const std::string& item : items) {
        text += (text.empty() ? "" : ", ") + item;
    }
    return text;
}

std::string spellOperand(const Operand& operand, const Namer& nameOf) {
    if (operand.isTensor() || operand.isNone()) {
        return nameOf(operand.tensor());
    }
    if (operand.isTensorList()) {
        return spellList(operand.tensors(), nameOf);
    }
    if (operand.isNumber()) {
        return operand.is<bool>()     ? (operand.boolean() ? "True" : "False")
               : operand.is<double>() ? spellReal(operand.real())
                                      : std::to_string(operand.integer());
    }
    if (operand.is<Operand::Integers>()) {
        return spellList(operand.integers(), [](std::int64_t integer) { return std::to_string(integer); });
    }
    if (operand.is<Operand::Reals>()) {
        return spellList(operand.reals(), spellReal);
    }
    return operand.is<DType>() ? fmt::format("torch.{}", dtypeName(operand.dtype())) : spellString(operand.string());
}

std::string spellOp(const Statement& statement, const Namer& nameOf) {
    const std::string& overload = statement.name.str();
    const OpDef* op = builtinOps().find(overload);
    if (op == nullptr) {
        return spellOpaqueOp(statement, nameOf);
    }
    const std::string& name = op->schema.name;
    const std::vector<std::string> arguments = spellArguments(op->schema, statement.operands, nameOf);
    if (std::string idiom = spellIdiom(*op, statement.operands, arguments); !idiom.empty()) {
        return idiom;
    }
    const Spelling::Form form = op->facts.spelling.form;
    if (form == Spelling::Form::Method && !arguments.empty() && subjectOf(statement.operands)) {
        return fmt::format("{}.{}({})", arguments[0], name, joined({arguments.begin() + 1, arguments.end()}));
    }
    const bool isFunction = form == Spelling::Form::Function && !op->inPlace;
    return fmt::format("{}({})", isFunction ? "torch." + name : overloadPath(overload), joined(arguments));
}

} // namespace retrograde::shrinking
