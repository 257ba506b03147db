// Between Python's values and the engine's.

#include "core/load/script/torch/bindings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace retrograde::script {
namespace {

constexpr size_t kMaxDimensions = 64;

void requireReal(DType dtype) {
    if (isComplex(dtype)) {
        refuse("a complex number outside a tensor");
    }
}

Value elementOf(const Array& values, int64_t position, const Tensor& source) {
    requireReal(values.dtype);
    const Value number = isFloating(values.dtype)      ? Value(values.at(position))
                         : values.dtype == DType::Bool ? Value(values.integerAt(position) != 0)
                                                       : Value(values.integerAt(position));
    return Value(number).from(source.id().index + 1);
}

Value nest(const Array& values, size_t dimension, int64_t& position, const Tensor& source) {
    if (dimension == values.sizes.size()) {
        return elementOf(values, position++, source);
    }
    checkStack();
    Budget::ensureRoom(values.sizes[dimension], sizeof(Value));
    Items items(values.sizes[dimension]);
    for (Value& item : items) {
        item = nest(values, dimension + 1, position, source);
    }
    return makeList(std::move(items));
}

/// Flattens nested lists, and works out their shape and type.
class Literal {
public:
    explicit Literal(const Value& data) { read(data, 0); }

    Tensor build(std::optional<DType> wanted, bool requiresGrad) const {
        const DType dtype = wanted.value_or(dtype_.value_or(DType::Float32));
        Tensor tensor = engine().input(toArray(dtype), requiresGrad, copiedFrom_);
        uint32_t previous = 0;
        for (const Value& number : numbers_) {
            if (number.source() != 0 && number.source() != Value::kUnknown &&
                std::exchange(previous, number.source()) != number.source()) {
                engine().useValue(TensorId(number.source() - 1), tensor);
            }
        }
        return tensor;
    }

private:
    Array toArray(DType dtype) const {
        if (std::any_of(numbers_.begin(), numbers_.end(),
                        [](const Value& number) { return number.source() == Value::kUnknown; })) {
            return Array::shapeOnly(Layout::contiguous(sizes_, dtype));
        }
        if (isInteger(dtype)) {
            std::vector<int64_t> integers(numbers_.size());
            std::transform(numbers_.begin(), numbers_.end(), integers.begin(), [](const Value& number) {
                return number.isInt() ? number.integer() : truncate(number.real());
            });
            return Array::fromIntegers(sizes_, dtype, integers);
        }
        std::vector<double> reals(numbers_.size());
        std::transform(numbers_.begin(), numbers_.end(), reals.begin(),
                       [](const Value& number) { return number.real(); });
        return Array::fromDoubles(sizes_, isComplex(dtype) ? DType::Float64 : dtype, reals).packed(dtype);
    }

    void read(const Value& data, size_t depth) {
        Budget::spend();
        if (data.as<Sequence>() == nullptr && data.as<Range>() == nullptr) {
            readElement(data, depth);
            return;
        }
        const Items items = collect(data);
        if (depth == sizes_.size() && numbers_.empty() && depth < kMaxDimensions) {
            sizes_.push_back(std::ssize(items));
        }
        if (depth >= sizes_.size() || sizes_[depth] != std::ssize(items)) {
            ragged(depth);
        }
        for (const Value& item : items) {
            read(item, depth + 1);
        }
    }

    void readElement(const Value& data, size_t depth) {
        if (depth != sizes_.size()) {
            ragged(depth);
        }
        DType dtype = data.isBool() ? DType::Bool : data.isInt() ? DType::Int64 : DType::Float32;
        if (const Tensor tensor = tensorOf(data)) {
            if (tensor.numel() != 1) {
                raise("ValueError", "only one element tensors can be converted to Python scalars");
            }
            dtype = tensor.dtype();
            requireReal(dtype);
            copiedFrom_.push_back(tensor);
            numbers_.push_back(!tensor.hasValues() ? Value(NAN).from(Value::kUnknown)
                               : isFloating(dtype) ? Value(tensor.array().at(0))
                                                   : Value(tensor.array().integerAt(0)));
        } else if (data.isNumber()) {
            numbers_.push_back(data);
        } else {
            raise(data.as<String>() != nullptr ? "TypeError" : "RuntimeError",
                  fmt::format("a tensor cannot be made of a '{}'", typeName(data)));
        }
        dtype_ = dtype_ ? promoteTypes(*dtype_, dtype) : dtype;
    }

    [[noreturn]] static void ragged(size_t depth) {
        raise("ValueError", fmt::format("the nested lists differ in length or depth at dimension {}", depth));
    }

    Shape sizes_;
    Items numbers_;
    std::optional<DType> dtype_;
    std::vector<Tensor> copiedFrom_;
};

} // namespace

Value Constant::attribute(const std::string& attribute) {
    if (const auto dtype = dtypeOf(self())) {
        return attribute == "is_floating_point" ? Value(isFloating(*dtype))
               : attribute == "is_complex"      ? Value(isComplex(*dtype))
               : attribute == "itemsize"        ? Value(itemSize(*dtype))
                                                : Value();
    }
    return attribute == "type"    ? makeString(name.substr(0, name.find(':')))
           : attribute == "index" ? Value(nullptr)
                                  : Value();
}

Value wrap(Tensor tensor) {
    return tensor ? make<TensorObject>(std::move(tensor)) : Value(nullptr);
}

Value wrapAll(const Tensors& tensors) {
    Items items(tensors.size());
    std::transform(tensors.begin(), tensors.end(), items.begin(), wrap);
    return makeTuple(std::move(items));
}

Tensor tensorOf(const Value& value) {
    const auto* object = value.as<TensorObject>();
    return object != nullptr ? object->tensor : Tensor();
}

Tensor toTensor(const Value& value) {
    Tensor tensor = tensorOf(value);
    if (!tensor) {
        raise("TypeError", fmt::format("expected a tensor, not '{}'", typeName(value)));
    }
    return tensor;
}

Tensor toOptionalTensor(const Value& value) {
    return value.isGiven() ? toTensor(value) : Tensor();
}

std::vector<Tensor> toTensors(const Value& value) {
    const Items items = value.as<TensorObject>() != nullptr ? Items{value} : collect(value);
    std::vector<Tensor> tensors(items.size());
    std::transform(items.begin(), items.end(), tensors.begin(), toOptionalTensor);
    return tensors;
}

Value wrapSize(const Shape& sizes) {
    return make<Sequence>(Sequence::Flavor::Size, Items(sizes.begin(), sizes.end()));
}

Value wrapDType(DType dtype) {
    return make<Constant>("torch.dtype", std::string(dtypeName(dtype)));
}

std::optional<DType> dtypeOf(const Value& value) {
    if (const auto* constant = value.as<Constant>()) {
        return dtypeNamed(constant->name);
    }
    const auto* type = value.as<Type>();
    if (type == nullptr || (type->name != "float" && type->name != "int" && type->name != "bool")) {
        return std::nullopt;
    }
    return type->name == "float" ? DType::Float64 : type->name == "int" ? DType::Int64 : DType::Bool;
}

DType toDType(const Value& value) {
    const auto dtype = dtypeOf(value);
    if (!dtype) {
        raise("TypeError", fmt::format("expected a dtype, not '{}'", typeName(value)));
    }
    return *dtype;
}

void checkDevice(const Value& device) {
    if (device.isGiven() && str(device) != "cpu" && str(device) != "cpu:0") {
        throw Rejection(Rejection::Reason::OutsideSubset, {},
                        fmt::format("a model file runs on the CPU, not on the device '{}'", str(device)));
    }
}

Value readNumber(const Tensor& tensor, std::string_view how) {
    if (tensor.numel() != 1) {
        raise(how == "item" ? "RuntimeError" : "ValueError",
              fmt::format("a tensor with {} elements cannot be converted to a number", tensor.numel()));
    }
    if (!tensor.hasValues() && isFloating(tensor.dtype())) {
        return Value(NAN).from(Value::kUnknown);
    }
    return elementOf(engine().readValue(tensor, Symbol(how)), 0, tensor);
}

Value readNested(const Tensor& tensor) {
    int64_t position = 0;
    return nest(engine().readValue(tensor, Symbol("tolist")), 0, position, tensor);
}

Tensor tensorFromData(const Value& data, std::optional<DType> dtype, bool requiresGrad) {
    const Tensor source = tensorOf(data);
    if (!source) {
        return Literal(data).build(dtype, requiresGrad);
    }
    Tensor copy = convert(engine().detach(source), dtype.value_or(source.dtype()), true);
    if (requiresGrad) {
        engine().setRequiresGrad(copy, true);
    }
    return copy;
}

Tensor runOp(std::string_view overload, Values arguments) {
    return engine().call(overload, std::move(arguments))[0];
}

Tensor convert(const Tensor& tensor, DType dtype, bool copy) {
    return tensor.dtype() == dtype && !copy ? tensor : runOp("_to_copy", {tensor, dtype});
}

} // namespace retrograde::script
