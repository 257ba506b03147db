#pragma once

#include "core/program/ids.h"
#include "core/program/symbol.h"
#include "core/tensor/array.h"

#include <vector>

namespace retrograde {

struct ObservedTensor {
    /// The layout, with the values where they were kept.
    Array array;
    std::int64_t version = 0;
    bool requiresGrad = false;
};

/// What an instruction gave when it first ran, for whatever a replay cannot work out itself:
/// inputs, random numbers and ops that the engine lacks.
struct Observation {
    std::vector<ObservedTensor> outputs;
};

} // namespace retrograde
