#include "core/ops/support/elementwise.h"

#include "core/kernels/parallel.h"
#include "core/ops/support/strides.h"
#include "core/tensor/loop.h"

#include <algorithm>

namespace retrograde::ops {
namespace {

int categoryOf(DType dtype) {
    if (isDifferentiable(dtype)) {
        return isComplex(dtype) ? 3 : 2;
    }
    return dtype == DType::Bool ? 0 : 1;
}

DType numberType(const Value& number) {
    if (number.isTensor()) {
        return isFloating(number.tensor().dtype()) ? DType::Float32 : number.tensor().dtype();
    }
    if (!number.isNumber()) {
        throw OpError("expected a tensor or a number", "TypeError");
    }
    if (number.is<bool>()) {
        return DType::Bool;
    }
    return number.is<double>() ? DType::Float32 : DType::Int64;
}

/// The widest type whose elements are held as those of `dtype` are; booleans count as integers.
DType workingType(DType dtype) {
    if (!isFloating(dtype)) {
        return DType::Int64;
    }
    return dtype == DType::Float64 ? DType::Float64 : DType::Float32;
}

/// Strided operands pass through a buffer of this many elements on their way to a vector kernel.
constexpr std::int64_t kChunk = 256;

template <class T>
const T* gathered(const void* operand, std::int64_t step, std::int64_t start, std::int64_t count, T* buffer) {
    const T* first = static_cast<const T*>(operand) + start * step;
    for (std::int64_t i = 0; i < count; ++i) {
        buffer[i] = first[i * step];
    }
    return buffer;
}

} // namespace

DType commonType(std::span<const Value* const> operands) {
    // By rank: tensors with dimensions, those without, numbers.
    std::array<std::optional<DType>, 3> ranks;
    for (const Value* operand : operands) {
        const bool isNumber = !operand->isTensor() || operand->tensor().isWrappedNumber();
        const DType dtype = isNumber ? numberType(*operand) : operand->tensor().dtype();
        auto& rank = ranks[isNumber ? 2 : static_cast<int>(operand->tensor().dim() == 0)];
        rank = rank && *rank != dtype ? promoteTypes(*rank, dtype) : dtype;
    }
    std::optional<DType> result;
    for (const auto& rank : ranks) {
        if (rank && (!result || categoryOf(*rank) > categoryOf(*result))) {
            result = result ? promoteTypes(*result, *rank) : *rank;
        }
    }
    return *result;
}

Layout pointwiseLayout(std::span<const Layout* const> operands, DType dtype) {
    Shape sizes = operands.front()->sizes;
    bool sameShape = true;
    bool allContiguous = true;
    for (const Layout* operand : operands) {
        if (operand->sizes != sizes) {
            sameShape = false;
            sizes = broadcastShapes(sizes, operand->sizes);
        }
        allContiguous = allContiguous && operand->isContiguous();
    }
    if (sizes.size() < 2 || (sameShape && allContiguous)) {
        return Layout::contiguous(sizes, dtype);
    }
    const auto all = [&](auto predicate) { return std::all_of(operands.begin(), operands.end(), predicate); };
    if (sameShape && all([](const Layout* operand) { return operand->dim() == 4 && isChannelsLast(*operand); })) {
        return channelsLast(sizes, dtype);
    }
    const Shape& first = operands.front()->strides;
    if (sameShape && all([&](const Layout* operand) { return operand->strides == first && operand->isDense(); })) {
        return {sizes, first, 0, dtype};
    }
    absl::InlinedVector<Shape, Elementwise::kMaxOperands> strides;
    for (const Layout* operand : operands) {
        strides.push_back(operand->expanded(sizes).strides);
    }
    return denseInOrderOf(sizes, {strides.data(), strides.size()}, dtype);
}

Elementwise::Elementwise(OpCall& op, std::initializer_list<std::string_view> operands, Typing typing,
                         Precedence precedence)
    : op_(op), typing_(typing), output_(op.outputs.size()) {
    static const Layout kNumber;
    std::array<const Layout*, kMaxOperands> layouts{};
    for (const std::string_view name : operands) {
        const Value& operand = op[name];
        layouts[count_] = operand.isTensor() ? &operand.tensor().layout() : &kNumber;
        // Equal layouts of tensors have one address.
        isUniform_ =
            isUniform_ && operand.isTensor() && layouts[count_] == layouts[0] && !operand.tensor().isWrappedNumber();
        operands_[count_++] = &operand;
    }
    isUniform_ = isUniform_ && layouts[0]->isContiguous();
    dtype_ = isUniform_ ? layouts[0]->dtype
                        : commonType(std::span(operands_).first(count_).subspan(typing == Typing::Select ? 1 : 0));
    if (typing == Typing::Floating && !isDifferentiable(dtype_)) {
        dtype_ = DType::Float32;
        isUniform_ = false;
    }
    if (precedence == Precedence::LastOperand) {
        std::reverse(layouts.begin(), layouts.begin() + count_);
    }
    const DType resultType = typing == Typing::Compare ? DType::Bool : dtype_;
    Array& result = *op.outputs.emplace_back(Array{isUniform_ ? Layout::contiguous(layouts[0]->sizes, resultType)
                                                              : pointwiseLayout({layouts.data(), count_}, resultType)});
    if (op.hasValues()) {
        result.buffer = Array::bufferFor(result);
    }
}

Array Elementwise::converted(const Value& operand) const {
    const DType working = workingType(dtype_);
    if (operand.is<double>() && typing_ != Typing::Compare) {
        return Array::full({}, working, operand.real());
    }
    Array array = operand.isTensor() ? operand.tensor().array() : numberArray(operand);
    // A comparison sees 0.1 as the nearest half-precision number; arithmetic keeps its precision.
    if (typing_ == Typing::Compare && isFloating(dtype_) && array.dtype != dtype_) {
        return array.packed(dtype_);
    }
    return elementOf(array.dtype) == elementOf(working) ? array : array.packed(working);
}

void Elementwise::execute(Loop inner, const void* function) {
    const Array& result = this->result();
    if (!op_.hasValues() || !result.hasValues()) {
        return;
    }
    if (const std::int64_t count = result.numel(); isUniform_ && dtype_ != DType::Bool && count < kParallelGrain) {
        Run run{result.buffer->data(), {}, {1, 1, 1}, count};
        for (std::size_t k = 0; k < count_; ++k) {
            run.operands[k] = operands_[k]->tensor().data();
        }
        inner(function, run);
        return;
    }
    absl::InlinedVector<Array, kMaxOperands> inputs;
    for (std::size_t k = 0; k < count_; ++k) {
        inputs.push_back(converted(*operands_[k]));
    }
    if (dtype_ == DType::Bool && typing_ != Typing::Compare) {
        const Array integers = Array::empty({result.sizes, result.strides, 0, DType::Int64});
        traverse({inputs.data(), count_}, integers, inner, function);
        copyInto(result, integers);
    } else {
        traverse({inputs.data(), count_}, result, inner, function);
    }
}

void Elementwise::traverse(std::span<Array> inputs, const Array& result, Loop inner, const void* function) const {
    const std::int64_t inputSize = heldSize(workingType(dtype_));
    const std::int64_t resultSize = heldSize(result.dtype);
    const auto runFrom = [&](const auto& offsets, const auto& steps, std::int64_t count) {
        parallelFor(count, kParallelGrain, [&](std::int64_t begin, std::int64_t end) {
            Run run{result.buffer->data() + (offsets[kMaxOperands] + begin) * resultSize, {}, {}, end - begin};
            for (std::size_t k = 0; k < inputs.size(); ++k) {
                const std::int64_t first = inputs[k].offset + offsets[k] + begin * steps[k];
                run.operands[k] = inputs[k].buffer->data() + first * inputSize;
                run.steps[k] = steps[k];
            }
            inner(function, run);
        });
    };

    using Offsets = std::array<std::int64_t, kMaxOperands + 1>;
    Offsets flatSteps{};
    bool isFlat = true;
    for (std::size_t k = 0; k < inputs.size(); ++k) {
        flatSteps[k] = inputs[k].dim() == 0 ? 0 : 1;
        isFlat =
            isFlat && (flatSteps[k] == 0 || (inputs[k].strides == result.strides && inputs[k].sizes == result.sizes));
    }
    if (isFlat) {
        runFrom(Offsets{}, flatSteps, result.numel());
        return;
    }
    // Walking in the result's own order makes each of its runs contiguous.
    const Shape order = outermostFirst(result);
    const Layout walked = permuted(result, order);
    std::array<Shape, kMaxOperands> strides;
    for (std::size_t k = 0; k < kMaxOperands; ++k) {
        strides[k] = k < inputs.size() ? permuted(inputs[k].expanded(result.sizes), order).strides : walked.strides;
    }
    forEachRun<kMaxOperands + 1>(walked.sizes, {&strides[0], &strides[1], &strides[2], &walked.strides}, runFrom);
}

template <class T>
void Elementwise::unaryKernel(const void* function, const Run& run) {
    auto* result = static_cast<T*>(run.result);
    const auto* operand = static_cast<const T*>(run.operands[0]);
    if (run.steps[0] != 1) {
        operand = gathered(operand, run.steps[0], 0, run.count, result);
    }
    if constexpr (std::is_same_v<T, float>) {
        rg_unary_f32(*static_cast<const RgUnary*>(function), operand, result, run.count);
    } else {
        rg_unary_f64(*static_cast<const RgUnary*>(function), operand, result, run.count);
    }
}

template <class T>
void Elementwise::binaryKernel(const void* function, const Run& run) {
    const RgBinary which = *static_cast<const RgBinary*>(function);
    const auto kernel = [which](const T* a, std::int64_t aStep, const T* b, std::int64_t bStep, T* y, std::int64_t n) {
        if constexpr (std::is_same_v<T, float>) {
            rg_binary_f32(which, a, static_cast<int>(aStep), b, static_cast<int>(bStep), y, n);
        } else {
            rg_binary_f64(which, a, static_cast<int>(aStep), b, static_cast<int>(bStep), y, n);
        }
    };
    auto* result = static_cast<T*>(run.result);
    if (run.steps[0] <= 1 && run.steps[1] <= 1) {
        kernel(static_cast<const T*>(run.operands[0]), run.steps[0], static_cast<const T*>(run.operands[1]),
               run.steps[1], result, run.count);
        return;
    }
    T a[kChunk];
    T b[kChunk];
    for (std::int64_t start = 0; start < run.count; start += kChunk) {
        const std::int64_t count = std::min(kChunk, run.count - start);
        kernel(gathered(run.operands[0], run.steps[0], start, count, a), 1,
               gathered(run.operands[1], run.steps[1], start, count, b), 1, result + start, count);
    }
}

void Elementwise::vectorized(RgUnary function) {
    requireFloating(op_, dtype_);
    execute(dtype_ == DType::Float64 ? &unaryKernel<double> : &unaryKernel<float>, &function);
}

void Elementwise::vectorized(RgBinary function) {
    requireFloating(op_, dtype_);
    execute(dtype_ == DType::Float64 ? &binaryKernel<double> : &binaryKernel<float>, &function);
}

} // namespace retrograde::ops
