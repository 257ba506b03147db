#pragma once

// What a replay takes from a recording outside any instruction's own work.

#include "core/autograd/runtime.h"
#include "core/program/observation.h"

#include <unordered_map>

namespace retrograde {

class Corrections {
public:
    /// Applies the reloads that come before an instruction. One whose tensor is not `exists` is a rewind:
    /// PyTorch put the version counter back by `version` writes.
    void apply(Runtime& runtime, const Observation& observation, const std::vector<Tensor>& registers);

private:
    void reload(Runtime& runtime, const Tensor& tensor, const Array& values);

    std::unordered_map<StorageId, WriteId> lastWrites_;
    std::size_t writesSeen_ = 0;
};

/// Gives a kernel's result the strides that PyTorch's had, on which later views depend, and for a random
/// op its values too.
void conform(Array& result, const ObservedTensor& observed, bool takesValues, bool isFresh);

} // namespace retrograde
