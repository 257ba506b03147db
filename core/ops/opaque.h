#pragma once

#include "core/program/symbol.h"
#include "core/tensor/layout.h"

#include <optional>
#include <vector>

namespace retrograde {

/// The sizes in one call of an op that the engine lacks.
struct OpaqueCall {
    /// Of its tensor arguments, in order.
    std::vector<Shape> tensors;
    /// The arguments at OpaqueShapeRule::sizeArguments.
    std::vector<std::int64_t> sizes;
    /// Empty for a result that is not known.
    std::vector<std::optional<Shape>> results;
};

/// Says which sizes go together in an op that the engine cannot run, so that a call of it can be resized.
struct OpaqueShapeRule {
    /// The positions of the integers that are sizes.
    std::vector<std::size_t> sizeArguments;
    bool (*fits)(const OpaqueCall& call);
};

/// Null if the op's rule is not known.
const OpaqueShapeRule* opaqueShapeRule(Symbol overload);

} // namespace retrograde
