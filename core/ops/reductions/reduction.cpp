#include "core/ops/reductions/reduction.h"

#include "core/kernels/kernels.h"
#include "core/tensor/loop.h"

#include <algorithm>

namespace retrograde::ops {
namespace {

bool keepsDims(const Arguments& op) {
    const Value& keepdim = optionalArgument(op, "keepdim");
    return !keepdim.isNone() && keepdim.boolean();
}

double sumOf(const float* first, std::int64_t count) {
    return rg_sum_f32(first, count);
}

double sumOf(const double* first, std::int64_t count) {
    return rg_sum_f64(first, count);
}

} // namespace

Reduction::Reduction(const Layout& input, const Shape& wanted, bool keepdim) : keepdim_(keepdim) {
    const Shape wrapped = wrapDims(wanted, input.dim());
    for (std::int64_t d = 0; d < input.dim(); ++d) {
        const bool isReduced = wrapped.empty() || contains(wrapped, d);
        (isReduced ? dims : order_).push_back(d);
        (isReduced ? laneLength : laneCount) *= input.sizes[d];
        if (!isReduced || keepdim) {
            sizes.push_back(isReduced ? 1 : input.sizes[d]);
        }
    }
    order_.insert(order_.end(), dims.begin(), dims.end());
}

Reduction::Reduction(const Arguments& op)
    : Reduction(op.tensor("self").layout(), optionalArgument(op, "dim").shape(), keepsDims(op)) {}

Reduction::Reduction(const NodeCall& node, bool hasDims)
    : Reduction(node.layout("self"), hasDims ? node["dim"].shape() : Shape(), hasDims && node["keepdim"].boolean()) {
    // A result with no dimensions broadcasts as it is.
    keepdim_ = keepdim_ || !hasDims || node["dim"].shape().empty();
}

Array Reduction::lanesOf(const Array& input, DType dtype) const {
    return input.viewed(permuted(input, order_)).packed(dtype);
}

void Reduction::storeLanes(const Array& result, const Array& lanes) const {
    const Layout target = permuted(result, order_);
    copyInto(result.viewed(target), lanes.viewed(Layout::contiguous(target.sizes, lanes.dtype)));
}

Tensor Reduction::restored(const Tensor& reduced) const {
    Tensor result = reduced;
    for (std::size_t i = 0; !keepdim_ && i < dims.size(); ++i) {
        result = unsqueeze(result, dims[i]);
    }
    return result;
}

void Reduction::requireElements(const Arguments& op) const {
    if (laneLength == 0) {
        const bool hasDims = !optionalArgument(op, "dim").shape().empty();
        throw OpError(fmt::format("{} has no value over an empty dimension", op.schema().name),
                      hasDims ? "IndexError" : "RuntimeError");
    }
}

const Value& optionalArgument(const Arguments& op, std::string_view name) {
    static const Value kAbsent;
    const auto& parameters = op.schema().parameters;
    for (std::size_t i = 0; i < parameters.size(); ++i) {
        if (parameters[i].name == name) {
            return op.at(i);
        }
    }
    return kAbsent;
}

DType accumulationType(const Arguments& op) {
    const DType dtype = op.tensor("self").dtype();
    return dtypeOr(op, isDifferentiable(dtype) ? dtype : DType::Int64);
}

bool isFreeOfZeros(const Tensor& factors) {
    if (!factors.hasValues()) {
        return false;
    }
    const std::vector<double> values = factors.array().toDoubles();
    return std::find(values.begin(), values.end(), 0.0) == values.end();
}

std::vector<double> laneSums(const Array& input, const Reduction& reduction) {
    std::vector<double> sums(reduction.laneCount);
    Layout target = input;
    for (const std::int64_t dim : reduction.dims) {
        target.sizes[dim] = 1;
    }
    const Shape order = outermostFirst(input);
    const Layout source = permuted(input, order);
    target = permuted(Layout::contiguous(target.sizes, input.dtype).expanded(input.sizes), order);
    withFloating(input.dtype, [&]<class T>(T) {
        forEachRun<2>(source.sizes, {&target.strides, &source.strides}, [&](auto at, auto steps, std::int64_t count) {
            double* total = sums.data() + at[0];
            const T* terms = input.data<T>() + at[1];
            if (steps[0] == 0 && steps[1] == 1) {
                *total += sumOf(terms, count);
                return;
            }
            for (std::int64_t i = 0; i < count; ++i) {
                total[i * steps[0]] += terms[i * steps[1]];
            }
        });
    });
    return sums;
}

void outputDoubles(OpCall& op, const Shape& sizes, DType dtype, const std::function<std::vector<double>()>& compute) {
    if (op.hasValues()) {
        op.setOutput(Array::fromDoubles(sizes, dtype, compute()));
    } else {
        op.output(sizes, dtype);
    }
}

} // namespace retrograde::ops
