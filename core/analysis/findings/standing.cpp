#include "core/analysis/findings/finding.h"

namespace retrograde {

Message standingOf(const Fix& fix) {
    if (fix.verified) {
        return fix.tried == Tried::PyTorch ? "Verified by a run under PyTorch." : "Verified by a run.";
    }
    if (fix.tried == Tried::Replay && fix.worked) {
        return "It works on the replay, and is not verified.";
    }
    return "Not verified.";
}

} // namespace retrograde
