#pragma once

#include "core/trace/trace.h"

namespace retrograde {

/// What kind of work an op does, from the least telling to the most.
enum class OpFamily : std::uint8_t { Other, View, Pointwise, Reduction, Product };

/// A `clone` that only makes a view contiguous counts as a view.
OpFamily familyOf(const Trace& trace, OpId op);

/// Its arguments other than tensors, as "stride=[2, 2]", without those that are None. Of an op that the engine lacks,
/// the values alone.
std::vector<std::string> attributesOf(const Trace& trace, OpId op);

} // namespace retrograde
