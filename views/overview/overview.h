#pragma once

#include "core/analysis/stats/course.h"

#include <QImage>

namespace retrograde {

/// All that the overview shows of a run. Made on a worker thread.
struct Overview {
    /// In `levels`: 0 is no gradient, and the rest lie evenly on a logarithmic scale round the typical norm.
    static constexpr int kNonFinite = 255;
    static constexpr int kTypical = 127;
    static constexpr int kReach = 126;

    Overview(TracePtr run, const std::vector<Finding>& findings);

    TracePtr trace;
    stats::Stats stats;
    stats::Course course;
    std::map<std::string, std::int64_t> savedBytes;
    /// A pixel for each stretch and layer.
    QImage levels;
    /// The factor between the typical norm and either end of the scale.
    double spread = 0;
    /// The layers by their usual norm, least first. One that never has a gradient is left out.
    std::vector<int> ranking;
};

} // namespace retrograde
