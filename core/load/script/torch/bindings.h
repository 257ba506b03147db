#pragma once

// What the files of the torch bindings share.

#include "core/load/script/runtime/operations.h"
#include "core/load/script/torch/bridge.h"

namespace retrograde::script {

using OpValue = retrograde::Value;

/// A Python reference to a tensor. Several may stand for one tensor; `is` cannot tell them apart.
class TensorObject final : public Object {
public:
    static constexpr Kind kKind = Kind::Tensor;

    explicit TensorObject(Tensor tensor) : Object(kKind), tensor(std::move(tensor)) {}

    std::string typeName() const override { return "torch.Tensor"; }
    std::string repr() override;
    std::string format(std::string_view spec) override;
    bool truth() override;
    uintptr_t identity() const override { return tensor.id().index; }
    Value number() override;
    std::optional<int64_t> index() override;
    Value attribute(const std::string& name) override;
    void setAttribute(const std::string& name, const Value& value) override;
    int64_t length() override;
    Value item(const Value& key) override;
    void setItem(const Value& key, const Value& value) override;
    bool contains(const Value& wanted) override;
    Next iterate() override;
    Value unary(Operator op) override;
    Value binary(Operator op, const Value& other, bool reflected) override;
    Value inPlace(Operator op, const Value& other) override;

    const Tensor tensor;
    bool isNamed = false;
};

/// A dtype, device, layout or memory format, which the engine knows by its name.
class Constant final : public Object {
public:
    Constant(std::string type, std::string name) : type(std::move(type)), name(std::move(name)) {}

    std::string typeName() const override { return type; }
    std::string repr() override { return type == "torch.device" ? "device(type='" + name + "')" : str(); }
    std::string str() override { return type == "torch.device" ? name : "torch." + name; }
    uintptr_t identity() const override { return std::hash<std::string>()(name); }
    Value attribute(const std::string& attribute) override;

    const std::string type;
    const std::string name;
};

// conversions.cpp

/// None for an undefined tensor.
Value wrap(Tensor tensor);
Value wrapAll(const Tensors& tensors);
/// Undefined for anything but a tensor.
Tensor tensorOf(const Value& value);
Tensor toTensor(const Value& value);
Tensor toOptionalTensor(const Value& value);
/// From a tensor or an iterable of tensors and Nones.
std::vector<Tensor> toTensors(const Value& value);
Value wrapSize(const Shape& sizes);
Value wrapDType(DType dtype);
std::optional<DType> dtypeOf(const Value& value);
DType toDType(const Value& value);
/// Refuses every device but the CPU.
void checkDevice(const Value& device);
/// `item()` and its like. The number remembers the tensor.
Value readNumber(const Tensor& tensor, std::string_view how);
Value readNested(const Tensor& tensor);
/// `torch.tensor(data)`, from a number, nested lists or a tensor.
Tensor tensorFromData(const Value& data, std::optional<DType> dtype, bool requiresGrad = false);
/// The first result of an overload.
Tensor runOp(std::string_view overload, Values arguments);
/// The tensor itself if there is nothing to change.
Tensor convert(const Tensor& tensor, DType dtype, bool copy = false);

// overloads.cpp

/// Calls whichever overload of the op takes these arguments. For a method, `self` is bound.
Value callOp(std::string_view name, Arguments& arguments, const Value& self = {});
Value callOp(std::string_view name, Items positional);
/// Unbound if the engine has no op by that name.
Value makeOpFunction(const std::string& name);
/// The names of the ops that start with the prefix, without it.
std::vector<std::string> opNames(std::string_view prefix = {});

// tensor_methods.cpp

/// Unbound if tensors have no such method.
Value tensorMethod(const Value& self, const std::string& name);
std::vector<std::string> tensorMethodNames();

// autograd.cpp

void defineAutograd(Namespace& torch, Namespace& autograd);
Value wrapGradFn(const Tensor& tensor);
Value registerHook(const Tensor& tensor, HookKind kind, const Value& hook);
Value backward(Arguments& arguments);

// functions.cpp

Value makeFunctionBase();
Value defineFunctionClass(const std::string& name, const Value& base, const std::function<Members()>& runBody);
Value checkpoint(Arguments& arguments);

// modules.cpp

Value makeTorchModule();

// libraries.cpp: what is Python in PyTorch is Python here too.

const Module& torchLibrary();
const Module& tensorLibrary();
const Module& functionalLibrary();

} // namespace retrograde::script
