#include "core/autograd/tensor.h"

#include "core/autograd/dispatch.h"
#include "core/autograd/runtime.h"

#include <array>

namespace retrograde {
namespace {

[[noreturn, gnu::noinline]] void refuseNone() {
    throw OpError("expected a tensor, but got None", "TypeError");
}

Variable& defined(const Tensor& tensor) {
    if (!tensor) {
        refuseNone();
    }
    return *tensor.variable();
}

Tensors dispatchByName(std::string_view overload, Values& arguments) {
    Runtime& runtime = Runtime::current();
    const OpDef* op = runtime.registry.find(overload);
    if (op == nullptr) {
        throw Unsupported("the engine lacks the op " + std::string(overload));
    }
    return dispatch(runtime, *op, arguments);
}

/// A lower-ranking operand matters only if it is of a higher category: bool, integer, floating, complex.
std::optional<DType> combineRanks(std::optional<DType> higher, std::optional<DType> lower) {
    if (!higher || !lower) {
        return higher ? higher : lower;
    }
    if (isFloating(*higher) && isComplex(*lower)) {
        return promoteTypes(*higher, DType::Complex64);
    }
    const bool raises = *higher == DType::Bool || (isInteger(*higher) && isDifferentiable(*lower));
    return raises ? promoteTypes(*higher, *lower) : *higher;
}

} // namespace

Tensor::Tensor(Variable* variable) : variable_(variable) {}

TensorId Tensor::id() const {
    return variable_ ? variable()->id : TensorId();
}

const Layout& Tensor::layout() const {
    return *defined(*this).layout;
}

bool Tensor::hasValues() const {
    return defined(*this).storage->buffer != nullptr;
}

Array Tensor::array() const {
    return defined(*this).array();
}

const void* Tensor::data() const {
    const Variable& variable = defined(*this);
    return variable.storage->buffer->data() + variable.layout->offset * heldSize(variable.layout->dtype);
}

bool Tensor::requiresGrad() const {
    return variable_ && variable()->requiresGradient();
}

bool Tensor::isLeaf() const {
    return !defined(*this).gradFn.node;
}

bool Tensor::isView() const {
    return static_cast<bool>(defined(*this).base);
}

bool Tensor::isInference() const {
    return defined(*this).isInference;
}

bool Tensor::isWrappedNumber() const {
    return variable_ && variable()->isWrappedNumber;
}

bool Tensor::retainsGrad() const {
    return defined(*this).retainsGrad;
}

Tensor Tensor::base() const {
    return defined(*this).base;
}

std::int64_t Tensor::version() const {
    const Variable& variable = defined(*this);
    return variable.runtime.version(variable.counter);
}

bool Tensor::sharesStorageWith(const Tensor& other) const {
    return defined(*this).storage == defined(other).storage;
}

Tensors callAll(std::string_view overload, Values arguments) {
    return dispatchByName(overload, arguments);
}

Tensor call(std::string_view overload, Values arguments) {
    Tensors results = dispatchByName(overload, arguments);
    return results.empty() ? Tensor() : std::move(results.front());
}

Tensor constant(const Array& values) {
    return declareInput(Runtime::current(), values, false, {});
}

bool isGradEnabled() {
    return Runtime::current().context.gradMode;
}

DType resultType(std::initializer_list<Tensor> operands) {
    std::array<std::optional<DType>, 3> byRank;
    for (const Tensor& operand : operands) {
        if (!operand) {
            continue;
        }
        const bool isNumber = operand.isWrappedNumber();
        DType dtype = operand.dtype();
        if (isNumber && isDifferentiable(dtype)) {
            dtype = isComplex(dtype) ? DType::Complex64 : DType::Float32;
        }
        std::optional<DType>& rank = byRank[isNumber ? 2 : static_cast<std::size_t>(operand.dim() == 0)];
        rank = rank ? promoteTypes(*rank, dtype) : dtype;
    }
    return combineRanks(byRank[0], combineRanks(byRank[1], byRank[2])).value_or(DType::Float32);
}

} // namespace retrograde
