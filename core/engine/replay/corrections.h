#pragma once

#include "core/engine/replay/links.h"

namespace retrograde {

/// Puts what PyTorch was seen to do into the engine's state. It reports nothing: that is for ReplayComparison, which
/// must look first.
class Corrections {
public:
    Corrections(Runtime& runtime, const RegisterFile& registers, Links& links)
        : runtime_(runtime), trace_(runtime.trace()), registers_(registers), links_(links) {}

    /// Applies the values that come before an instruction.
    void reload(const Observation& observation);
    /// Gives a tensor that has no values those that PyTorch's had.
    void fillIn(const Tensor& tensor, const ObservedTensor& seen);
    /// Records the writes to the operands that the engine has missed.
    void adoptVersions(const Observation& observation, const Values& arguments);
    /// Takes over the versions, devices, non-finite flags and node names of an instruction's results.
    void adoptResults(const Observation& observation, const Tensors& outputs, const Links::NodePairs& nodes);
    /// Flags the gradients in which PyTorch found a NaN or an infinity.
    void adoptNonFinite(const ObservedBackward& seen, const Links::Orders& orders, const TraceMark& mark);
    /// Gives the leaves PyTorch's gradients, where the engine has none that are as good.
    void adoptGradients(const ObservedBackward& seen, bool wasFollowed);
    /// Goes on from PyTorch's gradients, so that the next update does not add to the error.
    void endDrift(const Observation& observation, const Tensors& outputs);
    /// Takes the newest failure out of the trace again, because the program did not fail.
    void retract(FailureId failure);

private:
    void resume(const Tensor& tensor, const ObservedValues& reload);
    WriteId lastWriteTo(StorageId storage);
    void showInTrace(const Storage& storage);
    void adoptVersion(const Tensor& tensor, std::int64_t seen);
    void flagReceived(RunId run, std::uint8_t seen);
    void flagBirths(RunId run, const ObservedRun& seen);

    Runtime& runtime_;
    Trace& trace_;
    const RegisterFile& registers_;
    Links& links_;
    std::unordered_map<StorageId, WriteId> lastWrites_;
    WriteId writesSeen_{0};
};

/// Gives a kernel's result the strides that PyTorch's had, on which later views depend, and for a random
/// op its values too.
void conform(Array& result, const ObservedTensor& observed, bool takesValues, bool isFresh);

} // namespace retrograde
