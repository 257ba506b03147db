#include "core/analysis/shrink/op_spelling.h"

#include "core/ops/ops.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace retrograde::shrinking {
namespace {

// Ops that PyTorch has under the same name and with the same parameters, as a method or in `torch`.
constexpr std::string_view kMethods = " abs acos add addcdiv addcmul amax amin argmax argmin as_strided asin atan "
                                      "atan2 ceil clamp clamp_max clamp_min clone copy cos cosh cumprod cumsum detach "
                                      "diagonal div eq erf exp expand expm1 fill flip floor floor_divide gather ge gt "
                                      "index_add index_copy index_fill index_put index_select le lerp log log10 "
                                      "log1p log2 logsumexp lt masked_fill masked_scatter masked_select max maximum "
                                      "mean min minimum mul ne neg permute pow prod reciprocal relu remainder repeat "
                                      "roll round rsqrt scatter scatter_add select sigmoid sign sin sinh sort split "
                                      "split_with_sizes sqrt squeeze std sub sum t tan tanh topk transpose tril "
                                      "triu unbind unfold unsqueeze var view zero ";
constexpr std::string_view kFunctions = " addmm addmv baddbmm bmm cat convolution dot embedding mm mv "
                                        "native_batch_norm native_group_norm native_layer_norm stack where ";

bool isListed(std::string_view list, std::string name) {
    if (name.ends_with('_')) {
        name.pop_back();
    }
    return list.find(" " + name + " ") != std::string_view::npos;
}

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

std::string overloadPath(const std::string& name) {
    const std::size_t colons = name.find("::");
    std::string path =
        colons == std::string::npos ? "aten." + name : name.substr(0, colons) + "." + name.substr(colons + 2);
    // The name comes from a file that may be a stranger's, and the user is going to run this script.
    std::erase_if(path,
                  [](char c) { return std::isalnum(static_cast<unsigned char>(c)) == 0 && c != '_' && c != '.'; });
    return "torch.ops." + path + (name.find('.') == std::string::npos ? ".default" : "");
}

/// Ops that people know by another spelling. Empty for the rest.
std::string spellIdiom(const std::string& name, const std::vector<Operand>& operands,
                       const std::vector<std::string>& arguments) {
    static const std::map<std::string_view, std::string_view> kOperators{
        {"add.Tensor", "+"}, {"sub.Tensor", "-"}, {"mul.Tensor", "*"}, {"div.Tensor", "/"}, {"mm", "@"}};
    static const std::map<std::string_view, std::string_view> kRenamed{{"_softmax", "softmax"},
                                                                       {"_log_softmax", "log_softmax"},
                                                                       {"_reshape_alias", "reshape"},
                                                                       {"_unsafe_view", "view"}};
    if (arguments.size() < 2 || !operands[0].isTensor()) {
        return {};
    }
    if (const auto found = kOperators.find(name); found != kOperators.end() && arguments.size() == 2) {
        return fmt::format("{} {} {}", arguments[0], found->second, arguments[1]);
    }
    if (const auto found = kRenamed.find(name); found != kRenamed.end()) {
        return fmt::format("{}.{}({})", arguments[0], found->second, arguments[1]);
    }
    if (name == "_to_copy" && arguments.size() == 2 && operands[1].is<DType>()) {
        return fmt::format("{}.to(torch.{})", arguments[0], dtypeName(operands[1].dtype()));
    }
    if (name == "select.int" && operands[1].integer() == 0) {
        return fmt::format("{}[{}]", arguments[0], arguments.back());
    }
    if (name == "slice.Tensor" && operands.size() == 5 && operands[1].integer() >= 0 && operands[1].integer() < 8 &&
        operands[4].integer() == 1) {
        const auto bound = [](const Operand& operand, std::int64_t open) {
            return operand.isNone() || operand.integer() == open ? "" : std::to_string(operand.integer());
        };
        std::vector<std::string> parts(operands[1].integer(), ":");
        parts.push_back(bound(operands[2], 0) + ":" + bound(operands[3], INT64_MAX));
        return fmt::format("{}[{}]", arguments[0], joined(parts));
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
        std::vector<std::string> arguments(statement.operands.size());
        std::transform(statement.operands.begin(), statement.operands.end(), arguments.begin(),
                       [&](const Operand& operand) { return spellOperand(operand, nameOf); });
        while (!arguments.empty() && arguments.back() == "None") {
            arguments.pop_back();
        }
        return fmt::format("{}({})", overloadPath(overload), joined(arguments));
    }
    const std::string& name = op->schema.name;
    const std::vector<std::string> arguments = spellArguments(op->schema, statement.operands, nameOf);
    if (std::string idiom = spellIdiom(overload, statement.operands, arguments); !idiom.empty()) {
        return idiom;
    }
    // Python would turn the number into a tensor, and so reach another overload with another node.
    const bool isHidden = isListed(" add sub mul div ", name) && overload.find(".Scalar") != std::string::npos;
    if (isListed(kMethods, name) && !isHidden && !arguments.empty() && statement.operands[0].isTensor()) {
        return fmt::format("{}.{}({})", arguments[0], name, joined({arguments.begin() + 1, arguments.end()}));
    }
    return fmt::format("{}({})", isListed(kFunctions, name) && !op->inPlace ? "torch." + name : overloadPath(overload),
                       joined(arguments));
}

} // namespace retrograde::shrinking
