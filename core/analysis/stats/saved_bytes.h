#pragma once

// What saved tensors hold. A storage counts once, however many slots hold it, and parameters would be alive anyway.

#include "core/trace/trace.h"

#include <map>

namespace retrograde::stats {

/// One figure for each step.
std::vector<std::int64_t> savedBytesByStep(const Trace& trace);

/// By module, with the modules inside it, at the start of the last backward call.
std::map<std::string, std::int64_t> savedBytesByModule(const Trace& trace);

} // namespace retrograde::stats
