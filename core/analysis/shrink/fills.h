#pragma once

#include "core/trace/trace.h"

#include <map>

namespace retrograde::shrinking {

/// For each floating operand of an op that gave a NaN or an infinity, a number of the same sort as the element that
/// led to it: 0, 1, a negative one, a huge one. No digit of the element is kept. `bad` is the op's result or a gradient
/// that its node sent.
std::map<Register, double> fillsFor(const Trace& trace, OpId op, TensorId bad);

} // namespace retrograde::shrinking
