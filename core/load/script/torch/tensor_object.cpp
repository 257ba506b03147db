// A tensor's operators and properties.

#include "core/load/script/runtime/format.h"
#include "core/load/script/torch/bindings.h"

#include <fmt/format.h>

#include <numeric>

namespace retrograde::script {
namespace {

struct OperatorOps {
    std::string_view plain;
    /// Empty where Python falls back on the plain one.
    std::string_view inPlace;
};

OperatorOps opsOf(Operator op) {
    static constexpr auto kOps = std::to_array<OperatorOps>({{"add", "add_"},
                                                             {"sub", "sub_"},
                                                             {"mul", "mul_"},
                                                             {"div", "div_"},
                                                             {"floor_divide", "floor_divide_"},
                                                             {"remainder", "remainder_"},
                                                             {"pow", "pow_"},
                                                             {"matmul", ""},
                                                             {"bitwise_and", "bitwise_and_"},
                                                             {"bitwise_or", "bitwise_or_"},
                                                             {"bitwise_xor", "bitwise_xor_"},
                                                             {"__lshift__", "__ilshift__"},
                                                             {"__rshift__", "__irshift__"},
                                                             {"eq", ""},
                                                             {"ne", ""},
                                                             {"lt", ""},
                                                             {"le", ""},
                                                             {"gt", ""},
                                                             {"ge", ""}});
    static_assert(kOps.size() == static_cast<size_t>(Operator::GreaterEqual) + 1);
    return kOps[static_cast<size_t>(op)];
}

bool isOperand(const Value& value) {
    return value.isNumber() || value.as<TensorObject>() != nullptr;
}

/// `number op tensor`.
Value reflect(Operator op, const Value& tensor, const Value& number) {
    switch (op) {
    case Operator::Subtract:
        return callOp("rsub", {tensor, number});
    case Operator::Divide:
        return callOp("mul", {callOp("reciprocal", {tensor}), number});
    case Operator::Less:
        return callOp("gt", {tensor, number});
    case Operator::LessEqual:
        return callOp("ge", {tensor, number});
    case Operator::Greater:
        return callOp("lt", {tensor, number});
    case Operator::GreaterEqual:
        return callOp("le", {tensor, number});
    case Operator::FloorDivide:
    case Operator::Modulo:
    case Operator::Power:
    case Operator::MatMul:
    case Operator::ShiftLeft:
    case Operator::ShiftRight:
        return callOp(opsOf(op).plain, {number, tensor});
    default:
        return callOp(opsOf(op).plain, {tensor, number});
    }
}

Value reverseDimensions(const Tensor& tensor) {
    Shape order(tensor.dim());
    std::iota(order.rbegin(), order.rend(), 0);
    return wrap(runOp("permute", {tensor, order}));
}

Value swapLastDimensions(const Tensor& tensor) {
    return wrap(tensor.dim() == 0 ? tensor : runOp("transpose.int", {tensor, -2, -1}));
}

Value adjoint(const Tensor& tensor) {
    return callOp("conj", {swapLastDimensions(tensor)});
}

using Property = Value (*)(const Tensor&);

const std::unordered_map<std::string_view, Property>& properties() {
    static const std::unordered_map<std::string_view, Property> kProperties{
        {"shape", [](const Tensor& t) { return wrapSize(t.sizes()); }},
        {"ndim", [](const Tensor& t) { return Value(t.dim()); }},
        {"dtype", [](const Tensor& t) { return wrapDType(t.dtype()); }},
        {"itemsize", [](const Tensor& t) { return Value(itemSize(t.dtype())); }},
        {"nbytes", [](const Tensor& t) { return Value(t.layout().bytes()); }},
        {"device", [](const Tensor&) { return make<Constant>("torch.device", "cpu"); }},
        {"layout", [](const Tensor&) { return make<Constant>("torch.layout", "strided"); }},
        {"is_cpu", [](const Tensor&) { return Value(true); }},
        {"is_cuda", [](const Tensor&) { return Value(false); }},
        {"is_meta", [](const Tensor&) { return Value(false); }},
        {"is_sparse", [](const Tensor&) { return Value(false); }},
        {"requires_grad", [](const Tensor& t) { return Value(t.requiresGrad()); }},
        {"is_leaf", [](const Tensor& t) { return Value(t.isLeaf()); }},
        {"retains_grad", [](const Tensor& t) { return Value(t.retainsGrad()); }},
        {"grad", [](const Tensor& t) { return wrap(engine().gradOf(t)); }},
        {"grad_fn", wrapGradFn},
        {"data", [](const Tensor& t) { return wrap(engine().data(t)); }},
        {"_version", [](const Tensor& t) { return Value(t.version()); }},
        {"_base", [](const Tensor& t) { return wrap(t.base()); }},
        {"real", [](const Tensor& t) { return wrap(runOp("real", {t})); }},
        {"imag", [](const Tensor& t) { return wrap(runOp("imag", {t})); }},
        {"T", reverseDimensions},
        {"H", adjoint},
        {"mT", swapLastDimensions},
        {"mH", adjoint},
    };
    return kProperties;
}

} // namespace

std::string TensorObject::format(std::string_view spec) {
    return tensor.dim() == 0 && (tensor.hasValues() || isFloating(tensor.dtype()))
               ? formatValue(readNumber(tensor, "format"), spec)
               : Object::format(spec);
}

bool TensorObject::truth() {
    if (tensor.numel() != 1) {
        raise("RuntimeError",
              fmt::format("the Boolean value of a tensor with {} elements is ambiguous", tensor.numel()));
    }
    return script::truth(readNumber(tensor, "bool"));
}

Value TensorObject::number() {
    return readNumber(tensor, isFloating(tensor.dtype()) ? "float" : "int");
}

std::optional<int64_t> TensorObject::index() {
    return tensor.numel() == 1 && !isDifferentiable(tensor.dtype()) ? std::optional(number().integer()) : std::nullopt;
}

Value TensorObject::attribute(const std::string& name) {
    if (const auto found = properties().find(name); found != properties().end()) {
        return found->second(tensor);
    }
    Bridge& bridge = Bridge::current();
    if (bridge.hasAttributes(tensor) && bridge.attributesOf(tensor)[name].isBound()) {
        return bridge.attributesOf(tensor)[name];
    }
    if (Value method = tensorMethod(self(), name); method.isBound()) {
        return method;
    }
    std::vector<std::string> known = tensorMethodNames();
    for (const auto& entry : properties()) {
        known.emplace_back(entry.first);
    }
    throw Rejection(Rejection::Reason::OutsideSubset, {},
                    fmt::format("'Tensor.{}' is not available in a model file{}", name, spellingAdvice(name, known)));
}

void TensorObject::setAttribute(const std::string& name, const Value& value) {
    if (name == "grad") {
        engine().setGrad(tensor, toOptionalTensor(value));
    } else if (name == "data") {
        engine().setData(tensor, toTensor(value));
    } else if (name == "requires_grad") {
        if (!value.isBool()) {
            raise("RuntimeError", "requires_grad must be a bool");
        }
        if (!tensor.isLeaf()) {
            raise("RuntimeError", "only a leaf's requires_grad flag can be changed");
        }
        engine().setRequiresGrad(tensor, script::truth(value));
    } else if (properties().contains(name)) {
        Object::setAttribute(name, value);
    } else {
        Bridge::current().attributesOf(tensor)[name] = value;
    }
}

int64_t TensorObject::length() {
    if (tensor.dim() == 0) {
        raise("TypeError", "len() of a 0-d tensor");
    }
    return tensor.size(0);
}

bool TensorObject::contains(const Value& wanted) {
    return script::truth(callOp("any", {callOp("eq", {self(), wanted})}));
}

Next TensorObject::iterate() {
    if (tensor.dim() == 0) {
        raise("TypeError", "iteration over a 0-d tensor");
    }
    Budget::ensureRoom(tensor.size(0), sizeof(TensorObject));
    return script::iterate(callOp("unbind", {self(), 0}));
}

Value TensorObject::unary(Operator op) {
    return op == Operator::Plus ? self()
                                : callOp(op == Operator::Negate   ? "neg"
                                         : op == Operator::Invert ? "bitwise_not"
                                                                  : "abs",
                                         {self()});
}

Value TensorObject::binary(Operator op, const Value& other, bool reflected) {
    if (!isOperand(other)) {
        return {};
    }
    return reflected ? reflect(op, self(), other) : callOp(opsOf(op).plain, {self(), other});
}

Value TensorObject::inPlace(Operator op, const Value& other) {
    if (!isOperand(other) || opsOf(op).inPlace.empty()) {
        return {};
    }
    callOp(opsOf(op).inPlace, {self(), other});
    return self();
}

} // namespace retrograde::script
