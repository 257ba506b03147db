#include "core/ops/creation/options.h"
#include "core/ops/families.h"
#include "core/ops/support/definition.h"
#include "core/ops/support/strides.h"

#include <algorithm>
#include <cmath>

namespace retrograde::ops {
namespace {

DType typeOfNumber(const Value& number) {
    if (number.is<bool>()) {
        return DType::Bool;
    }
    return number.is<double>() ? DType::Float32 : DType::Int64;
}

void outputFilled(OpCall& op, const Layout& layout, const Value& number) {
    requireFits(number, layout.dtype);
    copiedOutput(op, layout, numberArray(number));
}

/// The tags of NAME_like and new_NAME, of which the partitioner finds only some cheap.
struct Relatives {
    std::uint32_t likeTags = 0;
    std::uint32_t newTags = 0;
};

/// Defines NAME, NAME_like and new_NAME, which fill with `fixed` or else with their `fill_value`.
void defineFilled(Registry& registry, const std::string& name, const Value& fixed, Relatives relatives) {
    const char* parameter = fixed.isNone() ? "Scalar fill_value, *, " : "*, ";
    const std::string value = fixed.isNone() ? ", 7" : "";
    const auto valueOf = [fixed](const OpCall& op) { return fixed.isNone() ? op["fill_value"] : fixed; };
    const bool isEmpty = name == "empty";
    registry
        .op(withOptions(fmt::format("{}(SymInt[] size, {}", isEmpty ? "empty.memory_format" : name, parameter),
                        isEmpty ? kAndMemoryFormat : ")"))
        .forward([valueOf, isEmpty](OpCall& op) {
            const Layout layout = Layout::contiguous(op["size"].shape(), dtypeOr(op, typeOfNumber(valueOf(op))));
            outputFilled(op, isEmpty ? formatted(layout, op["memory_format"], layout.dtype) : layout, valueOf(op));
        })
        .tag(kFactory | kCheap)
        .sample(arguments("[2, 3]" + value));
    registry.op(withOptions(fmt::format("{}_like(Tensor self, {}", name, parameter), kAndMemoryFormat))
        .forward([valueOf](OpCall& op) {
            const Layout& self = op.tensor("self").layout();
            outputFilled(op, formatted(self, op["memory_format"], dtypeOr(op, self.dtype)), valueOf(op));
        })
        .tag(kFactory | relatives.likeTags)
        .sample(arguments("real(2,3)" + value));
    registry.op(withOptions(fmt::format("new_{}(Tensor self, SymInt[] size, {}", name, parameter)))
        .forward([valueOf](OpCall& op) {
            outputFilled(op, Layout::contiguous(op["size"].shape(), dtypeOr(op, op.tensor("self").dtype())),
                         valueOf(op));
        })
        .tag(kFactory | relatives.newTags)
        .sample(arguments("real(2), [3, 1]" + value));
}

void outputStrided(OpCall& op, DType fallback) {
    const Layout layout{op["size"].shape(), op["stride"].shape(), 0, dtypeOr(op, fallback)};
    requireValidStrides(layout);
    const Array result = op.output(layout);
    if (op.hasValues()) {
        fill(result.viewed(Layout::contiguous({layout.extent()}, layout.dtype)), 0);
    }
}

/// A vector of `element(i)`, where T is double or int64.
template <class T, class Element>
void outputSequence(OpCall& op, std::int64_t count, DType dtype, const Element& element) {
    const Array result = op.output({count}, dtype);
    if (op.hasValues()) {
        const Array exact = Array::empty({count}, std::is_integral_v<T> ? DType::Int64 : DType::Float64);
        for (std::int64_t i = 0; i < count; ++i) {
            exact.mutableData<T>()[i] = element(i);
        }
        copyInto(result, exact);
    }
}

void range(OpCall& op, const Value& start, const Value& end, const Value& step) {
    const bool isWhole = !start.is<double>() && !end.is<double>() && !step.is<double>();
    const double steps = std::ceil((end.real() - start.real()) / step.real());
    if (step.real() == 0 || (end.real() - start.real()) * step.real() < 0 || !(steps < 0x1p62)) {
        refuse("arange cannot go from {} to {} in steps of {}", start.real(), end.real(), step.real());
    }
    const auto count = static_cast<std::int64_t>(steps);
    const DType dtype = dtypeOr(op, isWhole ? DType::Int64 : DType::Float32);
    if (isDifferentiable(dtype)) {
        outputSequence<double>(op, count, dtype, [first = start.real(), by = step.real()](std::int64_t i) {
            return first + by * static_cast<double>(i);
        });
    } else {
        outputSequence<std::int64_t>(op, count, dtype, [first = start.integer(), by = step.integer()](std::int64_t i) {
            return first + by * i;
        });
    }
}

/// Measures from the nearer end, so that both ends are exact. The step is rounded as PyTorch rounds it,
/// which decides whether the middle of a symmetric range is exactly 0.
template <class T>
double spacedAt(T start, T end, std::int64_t count, std::int64_t i) {
    if (count == 1) {
        return start;
    }
    const T step = (end - start) / static_cast<T>(count - 1);
    return i < count / 2 ? std::fma(step, static_cast<T>(i), start)
                         : std::fma(-step, static_cast<T>(count - 1 - i), end);
}

void spaced(OpCall& op) {
    const double start = op["start"].real();
    const double end = op["end"].real();
    const std::int64_t count = op["steps"].integer();
    const DType dtype = dtypeOr(op, DType::Float32);
    const bool isLogarithmic = op.schema().name == "logspace";
    const double base = isLogarithmic ? op["base"].real() : 0;
    outputSequence<double>(op, count, dtype, [&](std::int64_t i) {
        if (isLogarithmic) {
            return std::pow(base, spacedAt(start, end, count, i));
        }
        return dtype == DType::Float32 ? spacedAt<float>(start, end, count, i) : spacedAt(start, end, count, i);
    });
}

void identity(OpCall& op, std::int64_t columns) {
    const Array result =
        zeroedOutput(op, Layout::contiguous({op["n"].integer(), columns}, dtypeOr(op, DType::Float32)));
    if (op.hasValues()) {
        fill(result.viewed(diagonalOf(result, 0, 0, 1)), 1);
    }
}

void defineFactory(Registry& registry, std::string_view start, Forward forward, const char* sample,
                   std::uint32_t tags = 0) {
    registry.op(withOptions(start)).forward(forward).tag(kFactory | tags).sample(arguments(sample));
}

} // namespace

void defineFactoryOps(Registry& registry) {
    // Uninitialised memory would make a run unrepeatable, so `empty` gives zeros.
    defineFilled(registry, "empty", 0.0, {.likeTags = kCheap});
    defineFilled(registry, "zeros", 0.0, {.likeTags = kCheap, .newTags = kCheap});
    defineFilled(registry, "ones", 1.0, {});
    defineFilled(registry, "full", {}, {.likeTags = kCheap});
    defineFactory(
        registry, "empty_strided(SymInt[] size, SymInt[] stride, *, ",
        [](OpCall& op) { outputStrided(op, DType::Float32); }, "[2, 3], [1, 2]");
    defineFactory(
        registry, "new_empty_strided(Tensor self, SymInt[] size, SymInt[] stride, *, ",
        [](OpCall& op) { outputStrided(op, op.tensor("self").dtype()); }, "real(1), [2, 3], [1, 2]");
    defineFactory(
        registry, "scalar_tensor(Scalar s, *, ",
        [](OpCall& op) { outputFilled(op, Layout::contiguous({}, dtypeOr(op, DType::Float32)), op["s"]); }, "3",
        kCheap);
    defineFactory(registry, "arange(Scalar end, *, ", [](OpCall& op) { range(op, 0, op["end"], 1); }, "4", kCheap);
    defineFactory(
        registry, "arange.start(Scalar start, Scalar end, *, ",
        [](OpCall& op) { range(op, op["start"], op["end"], 1); }, "1.5, 4", kCheap);
    defineFactory(
        registry, "arange.start_step(Scalar start, Scalar end, Scalar step=1, *, ",
        [](OpCall& op) { range(op, op["start"], op["end"], op["step"]); }, "5, -2, -3", kCheap);
    defineFactory(registry, "linspace(Scalar start, Scalar end, int steps, *, ", spaced, "-1, 1, 7");
    defineFactory(registry, "logspace(Scalar start, Scalar end, int steps, float base=10.0, *, ", spaced, "-1, 1, 4");
    defineFactory(registry, "eye(SymInt n, *, ", [](OpCall& op) { identity(op, op["n"].integer()); }, "3");
    defineFactory(
        registry, "eye.m(SymInt n, SymInt m, *, ", [](OpCall& op) { identity(op, op["m"].integer()); }, "2, 3");
}

} // namespace retrograde::ops
