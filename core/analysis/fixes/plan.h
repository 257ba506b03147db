#pragma once

#include "core/analysis/findings/finding.h"

namespace retrograde {

/// What is left to try of a fix for a recording.
struct FixPlan {
    /// The ways to write it, the likeliest first. Where the run does not say which piece of a line is meant there are
    /// several, and none is shown until a trial has picked one.
    std::vector<std::vector<FileChange>> ways;
    /// Its caveat, without what the replay showed.
    Message caveat;
    /// It is worth no run of the user's program, and is never applied for them.
    bool hides = false;
};

} // namespace retrograde
