#pragma once

#include "core/ops/support/definition.h"
#include "core/ops/support/strides.h"

namespace retrograde::ops {

/// Which elements of a tensor are combined. A lane is the elements that give one result.
class Reduction {
public:
    /// No dimensions means all of them.
    Reduction(const Layout& input, const Shape& wanted, bool keepdim);
    /// From the op's `self`, and its `dim` and `keepdim` if it has them.
    explicit Reduction(const Arguments& op);
    /// From the op's node.
    explicit Reduction(const NodeCall& node, bool hasDims);

    /// The input with its lanes one after another.
    Array lanesOf(const Array& input, DType dtype) const;
    /// Stores lanes, of any length, in a result that has the input's rank.
    void storeLanes(const Array& result, const Array& lanes) const;
    /// A result or its gradient, made to broadcast against the input.
    Tensor restored(const Tensor& reduced) const;
    /// For reductions that have no value on an empty lane.
    void requireElements(const Arguments& op) const;

    /// In rising order.
    Shape dims;
    /// Of the result.
    Shape sizes;
    std::int64_t laneCount = 1;
    std::int64_t laneLength = 1;

private:
    Shape order_;
    bool keepdim_;
};

/// An argument that not every overload has; None if this one lacks it.
const Value& optionalArgument(const Arguments& op, std::string_view name);
/// Sums and products of integers and booleans are int64, unless the `dtype` argument says otherwise.
DType accumulationType(const Arguments& op);
/// Whether a product's gradient may divide by the factors. False if they have no values.
bool isFreeOfZeros(const Tensor& factors);
/// The sum of each lane in double precision, for a floating input.
std::vector<double> laneSums(const Array& input, const Reduction& reduction);
/// Declares the next output and, if there are values, stores `compute()` in it.
void outputDoubles(OpCall& op, const Shape& sizes, DType dtype, const std::function<std::vector<double>()>& compute);

} // namespace retrograde::ops
