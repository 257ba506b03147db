#pragma once

#include "core/autograd/tensor.h"

namespace retrograde::exported::pt2 {

/// Python's arithmetic, which an exported graph applies to dynamic sizes and to the results of `item()`.
struct NumberOp {
    std::string_view target;
    std::size_t arity;
    /// Throws OpError where Python would raise.
    Value (*apply)(const Values&);
};

/// Null for any other target.
const NumberOp* findNumberOp(std::string_view target);

} // namespace retrograde::exported::pt2
