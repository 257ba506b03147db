#pragma once

#include "core/engine/replay/links.h"

namespace retrograde {

/// Compares the gradients of a replay's backward calls with PyTorch's, and tells rounding from a real difference.
class GradientComparison {
public:
    explicit GradientComparison(const RegisterFile& registers) : registers_(registers) {}

    /// Returns whether the replay has drifted: this call's error is far above that of the best call so far. An
    /// optimizer feeds rounding errors back, and some, such as L-BFGS, amplify them.
    bool check(const Instruction& instruction, const Tensors& outputs);
    void report(ReplayCheck& result) const;

private:
    /// Norms, over all gradients of a call taken as one vector.
    struct Error {
        double difference = 0;
        double reference = 0;

        double relative() const { return difference / reference; }
    };
    struct Calls {
        std::vector<Error> errors;
        double best = INFINITY;
    };

    const RegisterFile& registers_;
    Calls backwardCalls_;
    Calls gradCalls_;
};

} // namespace retrograde
