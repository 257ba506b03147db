#pragma once

#include "core/trace/trace.h"

namespace retrograde::fixes {

/// The dimension along which `split` or `unbind` cut its tensor. Nothing for an opaque op, whose arguments may mean
/// anything.
inline std::optional<std::int64_t> splitDimension(const Trace& trace, OpId op) {
    if (!op || trace.ops[op].opaque) {
        return std::nullopt;
    }
    const auto arguments = trace.argumentsOf(op);
    if (arguments.empty() || !arguments.front().isTensor() || !arguments.back().is<std::int64_t>()) {
        return std::nullopt;
    }
    const std::int64_t rank = trace.layoutOf(arguments.front().tensor()).dim();
    const std::int64_t dim = arguments.back().integer();
    return dim >= -rank && dim < rank ? std::optional(wrapDim(dim, rank)) : std::nullopt;
}

} // namespace retrograde::fixes
