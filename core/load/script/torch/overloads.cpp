// Binds a Python call to an op by matching it against the schemas of the op's overloads.

#include "core/load/script/torch/bindings.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde::script {
namespace {

using OpParameter = retrograde::Parameter;

/// PyTorch lists its overloads so that the most specific match wins. Trying each leniency in turn does the same.
enum class Leniency : uint8_t {
    None,
    LooseSizes,       ///< `view(2, 3)` for `view((2, 3))`.
    TensorsAsNumbers, ///< A tensor with one element for a number.
};

/// For these a Python number is a wrapped tensor, and Python never reaches the `.Scalar` overloads.
bool takesNumbersAsTensors(std::string_view name) {
    name.remove_suffix(name.ends_with('_') ? 1 : 0);
    return name == "add" || name == "sub" || name == "mul" || name == "div" || name == "floor_divide" ||
           name == "true_divide" || name == "subtract" || name == "multiply" || name == "divide" || name == "copy";
}

/// Keywords also go by NumPy's names.
bool answersTo(const std::string& parameter, const std::string& keyword) {
    return parameter == keyword ||
           (parameter == "self" && (keyword == "input" || keyword == "x" || keyword == "a" || keyword == "x1")) ||
           (parameter == "dim" && keyword == "axis") || (parameter == "keepdim" && keyword == "keepdims") ||
           (parameter == "other" && keyword == "x2");
}

OpValue numberOperand(const Value& number) {
    return number.isBool()  ? OpValue(truth(number))
           : number.isInt() ? OpValue(number.integer())
                            : OpValue(number.real());
}

class Matcher {
public:
    Matcher(const Schema& schema, Leniency leniency, bool numbersAsTensors)
        : parameters_(schema.parameters), leniency_(leniency), numbersAsTensors_(numbersAsTensors) {}

    /// Only checks the types.
    bool match(const Arguments& arguments, const Value& self) {
        if (!place(arguments, self)) {
            return false;
        }
        for (size_t index = 0; index < parameters_.size(); ++index) {
            const OpParameter& parameter = parameters_[index];
            if (given_[index] == nullptr ? !parameter.defaultValue : !accepts(parameter, *given_[index])) {
                return false;
            }
        }
        return true;
    }

    /// After a match. It may read tensors.
    Values operands() {
        Values converted;
        for (size_t index = 0; index < parameters_.size(); ++index) {
            const OpParameter& parameter = parameters_[index];
            converted.push_back(given_[index] == nullptr ? parameter.defaultValue.value_or(OpValue())
                                                         : operand(parameter, *given_[index]));
        }
        return converted;
    }

    /// The tensors from which the numbers among the arguments were read.
    absl::InlinedVector<TensorId, 2> sources;

private:
    bool place(const Arguments& arguments, const Value& self) {
        given_.assign(parameters_.size(), nullptr);
        absl::InlinedVector<size_t, 8> open;
        size_t selfIndex = parameters_.size();
        if (self.isBound()) {
            const auto named = std::find_if(parameters_.begin(), parameters_.end(), [](const OpParameter& each) {
                return each.name == std::string_view("self");
            });
            selfIndex = named == parameters_.end() ? 0 : named - parameters_.begin();
        }
        for (size_t index = 0; index < parameters_.size() && !parameters_[index].keywordOnly; ++index) {
            if (index == selfIndex) {
                given_[index] = &self;
            } else {
                open.push_back(index);
            }
        }
        const Items& positional = arguments.positional;
        if (leniency_ >= Leniency::LooseSizes && open.size() == 1 &&
            parameters_[open[0]].type == ParameterType::IntList && !positional.empty() && isInteger(positional[0])) {
            sizes_ = makeTuple(positional);
            given_[open[0]] = &sizes_;
        } else if (positional.size() > open.size()) {
            return false;
        } else {
            for (size_t index = 0; index < positional.size(); ++index) {
                given_[open[index]] = &positional[index];
            }
        }
        return std::all_of(arguments.keywords.begin(), arguments.keywords.end(),
                           [&](const auto& entry) { return placeKeyword(entry.first, entry.second); });
    }

    bool placeKeyword(const std::string& keyword, const Value& value) {
        for (size_t index = 0; index < parameters_.size(); ++index) {
            if (answersTo(parameters_[index].name, keyword)) {
                return std::exchange(given_[index], &value) == nullptr;
            }
        }
        return false;
    }

    bool isScalarTensor(const Value& value) const {
        const auto* object = value.as<TensorObject>();
        return leniency_ == Leniency::TensorsAsNumbers && object != nullptr && object->tensor.dim() == 0 &&
               !object->tensor.requiresGrad();
    }

    bool isReal(const Value& value) const { return value.isNumber() || isScalarTensor(value); }

    bool isInteger(const Value& value) const {
        return (value.isInt() && !value.isBool()) ||
               (isScalarTensor(value) && retrograde::isInteger(tensorOf(value).dtype()));
    }

    template <typename Test>
    static bool isListOf(const Value& value, Test test) {
        const auto* sequence = value.as<Sequence>();
        if (sequence != nullptr) {
            Budget::spendOnBytes(sequence->items.size() * sizeof(Value));
        }
        return sequence != nullptr && std::all_of(sequence->items.begin(), sequence->items.end(), test);
    }

    bool accepts(const OpParameter& parameter, const Value& value) const {
        if (value.isNone() && parameter.type != ParameterType::TensorList) {
            return parameter.optional || parameter.type == ParameterType::Other;
        }
        switch (parameter.type) {
        case ParameterType::Tensor:
            return value.as<TensorObject>() != nullptr || (numbersAsTensors_ && value.isNumber());
        case ParameterType::TensorList:
            return isListOf(value, [&](const Value& item) {
                return item.as<TensorObject>() != nullptr || (parameter.optional && item.isNone());
            });
        case ParameterType::Scalar:
        case ParameterType::Float:
            return isReal(value);
        case ParameterType::ScalarList:
        case ParameterType::FloatList:
            return isListOf(value, [&](const Value& item) { return isReal(item); });
        case ParameterType::Int:
            return isInteger(value);
        case ParameterType::IntList:
            return (parameter.fixedLength > 0 && isInteger(value)) ||
                   isListOf(value, [&](const Value& item) { return isInteger(item); });
        case ParameterType::Bool:
            return value.isBool();
        case ParameterType::BoolList:
            return isListOf(value, [](const Value& item) { return item.isBool(); });
        case ParameterType::String:
            return value.as<String>() != nullptr;
        case ParameterType::ScalarType:
            return dtypeOf(value).has_value();
        case ParameterType::Other:
            return value.as<Constant>() != nullptr ||
                   (parameter.name == "device" && (value.as<String>() != nullptr || value.isInt()));
        }
        return false;
    }

    OpValue operand(const OpParameter& parameter, const Value& value) {
        if (value.isNone()) {
            return {};
        }
        switch (parameter.type) {
        case ParameterType::Tensor:
            return value.isNumber() ? scalar(value) : OpValue(tensorOf(value));
        case ParameterType::TensorList:
            return toTensors(value);
        case ParameterType::Float:
            return scalar(value).real();
        case ParameterType::ScalarList:
        case ParameterType::FloatList:
            return listOf<double>(value, toReal);
        case ParameterType::IntList:
        case ParameterType::BoolList:
            return value.as<Sequence>() != nullptr ? listOf<int64_t>(value, toInteger)
                                                   : OpValue::Integers(parameter.fixedLength, toInteger(value));
        case ParameterType::String:
            return toText(value);
        case ParameterType::ScalarType:
            return toDType(value);
        case ParameterType::Other:
            if (parameter.name == "device") {
                checkDevice(value);
                return {};
            }
            return value.as<Constant>()->name;
        default:
            return scalar(value);
        }
    }

    OpValue scalar(const Value& value) {
        const Value number = toNumber(value);
        if (number.source() != 0 && number.source() != Value::kUnknown) {
            sources.emplace_back(number.source() - 1);
        }
        return numberOperand(number);
    }

    template <typename T>
    static std::vector<T> listOf(const Value& list, T (*convert)(const Value&)) {
        const Items& items = list.as<Sequence>()->items;
        std::vector<T> converted(items.size());
        std::transform(items.begin(), items.end(), converted.begin(), convert);
        return converted;
    }

    const std::vector<OpParameter>& parameters_;
    Leniency leniency_;
    bool numbersAsTensors_;
    absl::InlinedVector<const Value*, 8> given_;
    Value sizes_;
};

Value wrapResults(const OpDef& op, Tensors results) {
    if (results.size() <= 1 && !op.returnsList) {
        return wrap(results.empty() ? Tensor() : std::move(results[0]));
    }
    Value tuple = wrapAll(results);
    if (op.outputNames.size() == results.size() && !results.empty()) {
        std::vector<std::string>& names = tuple.as<Sequence>()->names;
        names = op.outputNames;
        names.insert(names.begin(), "torch.return_types." + op.schema.name);
    }
    return tuple;
}

/// Unbound if the overload does not take these arguments.
Value tryOverload(const OpDef& op, Matcher matcher, const Arguments& arguments, const Value& self) {
    if (!matcher.match(arguments, self)) {
        return {};
    }
    Tensors results = engine().call(op, matcher.operands());
    for (const TensorId source : matcher.sources) {
        if (!results.empty() && results[0]) {
            engine().useValue(source, results[0]);
        }
    }
    return wrapResults(op, std::move(results));
}

[[noreturn]] void noOverload(std::string_view name, const Arguments& arguments,
                             const std::vector<const OpDef*>& overloads) {
    std::string given;
    for (const Value& value : arguments.positional) {
        given += (given.empty() ? "" : ", ") + typeName(value);
    }
    for (const auto& [keyword, value] : arguments.keywords) {
        given += fmt::format("{}{}={}", given.empty() ? "" : ", ", keyword, typeName(value));
    }
    std::string accepted;
    for (const OpDef* op : overloads) {
        std::string names;
        for (const OpParameter& parameter : op->schema.parameters) {
            names += (names.empty() ? "" : ", ") + parameter.name;
        }
        if (accepted.find("(" + names + ")") == std::string::npos) {
            accepted += fmt::format("{}({})", accepted.empty() ? "" : " or ", names);
        }
    }
    raise("TypeError",
          fmt::format("{}() got an invalid combination of arguments ({}); it takes {}", name, given, accepted));
}

/// PyTorch has overloads of these that the engine lacks, so a call that fits none of ours may still be right.
bool mayFitUnknownOverload(std::string_view name, const Arguments& arguments) {
    static constexpr auto kNames =
        std::to_array<std::string_view>({"bitwise_and", "bitwise_or", "bitwise_xor", "copysign", "gru", "lstm",
                                         "randint_like", "random_", "remainder", "tensor_split", "xlogy", "xlogy_"});
    const bool reinterprets = name == "view" && !arguments.positional.empty() && dtypeOf(arguments.positional[0]);
    const bool reduces = std::any_of(arguments.keywords.begin(), arguments.keywords.end(),
                                     [](const auto& entry) { return entry.first == "reduce"; });
    return reinterprets || (reduces && name.starts_with("scatter")) ||
           std::find(kNames.begin(), kNames.end(), name) != kNames.end();
}

bool makesTensors(const std::vector<const OpDef*>& overloads) {
    const auto& parameters = overloads[0]->schema.parameters;
    return std::any_of(parameters.begin(), parameters.end(),
                       [](const OpParameter& parameter) { return parameter.name == "pin_memory"; });
}

/// `torch.name`, or `torch.ops.aten.name`, whose attributes are its overloads.
class OpFunction final : public Native {
public:
    explicit OpFunction(const std::string& name)
        : Native(name, [name](Arguments& arguments) { return callOp(name, arguments); }) {}

    Value attribute(const std::string& overload) override {
        const OpDef* op = Bridge::current().registry().find(overload == "default" ? name : name + "." + overload);
        if (op == nullptr && !overload.starts_with('_')) {
            refuse(fmt::format("the overload '{}.{}'", name, overload));
        }
        if (op == nullptr) {
            return Native::attribute(overload);
        }
        return make<Native>(op->schema.overload.str(), [op](Arguments& arguments) {
            Value result = tryOverload(*op, {op->schema, Leniency::TensorsAsNumbers, true}, arguments, {});
            if (!result.isBound()) {
                noOverload(op->schema.overload.str(), arguments, {op});
            }
            return result;
        });
    }
};

} // namespace

Value callOp(std::string_view name, Arguments& arguments, const Value& self) {
    const std::vector<const OpDef*>& overloads = Bridge::current().registry().overloadsOf(name);
    if (overloads.empty()) {
        refuse(fmt::format("the op '{}'", name));
    }
    bool requiresGrad = false;
    if (!arguments.keywords.empty()) {
        if (arguments.take("out").isGiven()) {
            refuse("the argument 'out='");
        }
        requiresGrad = makesTensors(overloads) && truth(arguments.take("requires_grad"));
    }
    const bool numbersAsTensors = takesNumbersAsTensors(name);
    for (const Leniency leniency : {Leniency::None, Leniency::LooseSizes, Leniency::TensorsAsNumbers}) {
        for (const OpDef* op : overloads) {
            if (numbersAsTensors && op->schema.parameters.size() > 1 &&
                op->schema.parameters[1].type == ParameterType::Scalar) {
                continue;
            }
            if (Value result = tryOverload(*op, {op->schema, leniency, numbersAsTensors}, arguments, self);
                result.isBound()) {
                if (requiresGrad) {
                    engine().setRequiresGrad(toTensor(result), true);
                }
                return result;
            }
        }
    }
    if (mayFitUnknownOverload(name, arguments)) {
        refuse(fmt::format("'{}' with these arguments", name));
    }
    noOverload(name, arguments, overloads);
}

Value callOp(std::string_view name, Items positional) {
    Arguments arguments{std::move(positional)};
    return callOp(name, arguments);
}

Value makeOpFunction(const std::string& name) {
    return Bridge::current().registry().overloadsOf(name).empty() ? Value() : make<OpFunction>(name);
}

std::vector<std::string> opNames(std::string_view prefix) {
    std::vector<std::string> names;
    for (const OpDef& op : Bridge::current().registry().all()) {
        if (op.schema.name.starts_with(prefix)) {
            names.push_back(op.schema.name.substr(prefix.size()));
        }
    }
    return names;
}

} // namespace retrograde::script
