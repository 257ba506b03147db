#pragma once

#include "core/kernels/kernels.h"
#include "core/ops/support/definition.h"

#include <array>
#include <span>
#include <utility>

namespace retrograde::ops {

enum class Typing : std::uint8_t {
    Promote,  ///< The operands' common type.
    Floating, ///< The same, but integers and booleans become float32.
    Compare,  ///< Works in the common type and gives booleans.
    Select,   ///< The first operand is a condition, and the others decide the type.
};

/// Whose order of dimensions the result takes when the operands differ.
enum class Precedence : std::uint8_t { FirstOperand, LastOperand };

/// The common type of tensors and numbers, by PyTorch's ranks.
DType commonType(std::span<const Value* const> operands);
/// The dense layout that PyTorch gives a pointwise result: its dimensions lie in the operands' order.
Layout pointwiseLayout(std::span<const Layout* const> operands, DType dtype);

/// A pointwise op on up to three arguments, each a tensor or a number. Making one declares the output;
/// one of its methods then computes it, if there are values.
///
/// Only the innermost loop is a template, and booleans are computed as integers, so an op costs three
/// small instances at most.
class Elementwise {
public:
    static constexpr std::size_t kMaxOperands = 3;

    Elementwise(OpCall& op, std::initializer_list<std::string_view> operands, Typing typing = Typing::Promote,
                Precedence precedence = Precedence::FirstOperand);

    /// The type that the operands are converted to.
    DType dtype() const { return dtype_; }

    template <std::size_t N, class Function>
    void floats(const Function& function) {
        requireFloating(op_, dtype_);
        if (dtype_ == DType::Float64) {
            execute(&loop<double, N, Function>, &function);
        } else {
            execute(&loop<float, N, Function>, &function);
        }
    }

    template <std::size_t N, class Function>
    void integers(const Function& function) {
        if (isDifferentiable(dtype_)) {
            refuse("{} needs integers or booleans, but got {}", op_.schema().name, dtypeName(dtype_));
        }
        execute(&loop<std::int64_t, N, Function>, &function);
    }

    template <std::size_t N, class Function>
    void numbers(const Function& function) {
        if (isDifferentiable(dtype_)) {
            floats<N>(function);
        } else {
            integers<N>(function);
        }
    }

    /// These two use the vector kernels, on floating types only.
    void vectorized(RgUnary function);
    void vectorized(RgBinary function);

private:
    /// Consecutive elements of the result.
    struct Run {
        void* result;
        std::array<const void*, kMaxOperands> operands;
        std::array<std::int64_t, kMaxOperands> steps;
        std::int64_t count;
    };
    using Loop = void (*)(const void* function, const Run& run);

    template <class T, std::size_t N, class Function>
    static void loop(const void* erased, const Run& run) {
        const auto& function = *static_cast<const Function*>(erased);
        const auto operand = [run](std::size_t k, std::int64_t i) {
            return static_cast<const T*>(run.operands[k])[i * run.steps[k]];
        };
        const auto element = [&](std::int64_t i) {
            if constexpr (N == 1) {
                return function(operand(0, i));
            } else if constexpr (N == 2) {
                return function(operand(0, i), operand(1, i));
            } else {
                return function(operand(0, i), operand(1, i), operand(2, i));
            }
        };
        // A function returns bool exactly when its op has Typing::Compare.
        using Result = std::conditional_t<std::is_same_v<decltype(element(0)), bool>, bool, T>;
        auto* result = static_cast<Result*>(run.result);
        for (std::int64_t i = 0, count = run.count; i < count; ++i) {
            result[i] = static_cast<Result>(element(i));
        }
    }

    template <class T>
    static void unaryKernel(const void* function, const Run& run);
    template <class T>
    static void binaryKernel(const void* function, const Run& run);

    void execute(Loop inner, const void* function);
    void traverse(std::span<Array> inputs, const Array& result, Loop inner, const void* function) const;
    Array converted(const Value& operand) const;
    const Array& result() const { return *op_.outputs[output_]; } // NOLINT(bugprone-unchecked-optional-access)

    OpCall& op_;
    std::array<const Value*, kMaxOperands> operands_{};
    std::size_t count_ = 0;
    Typing typing_;
    DType dtype_;
    std::size_t output_;
    /// The operands are contiguous tensors of one shape and type, which spares nearly all the work.
    bool isUniform_ = true;
};

} // namespace retrograde::ops
