#pragma once

#include <cstdint>

namespace retrograde {

/// For an op whose number of results is up to its arguments, before it lists them. Each counts as an op against
/// --max-ops, so this throws LimitExceeded.
void requireRoomForOutputs(std::int64_t count);

} // namespace retrograde
