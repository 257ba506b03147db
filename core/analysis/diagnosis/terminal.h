#pragma once

#include "core/analysis/findings/finding.h"
#include "core/trace/trace.h"

namespace retrograde {

struct TerminalStyle {
    bool colour = false;
    /// The column at which prose wraps. Source lines never do.
    int width = 100;
};

/// A finding as a compiler would print it: the verdict, labelled excerpts, notes, and fixes as help lines.
std::string renderFinding(const Trace& trace, const Finding& finding, const TerminalStyle& style = {});

/// Every finding, then a line that sums up the run.
std::string renderFindings(const Trace& trace, const std::vector<Finding>& findings, const TerminalStyle& style = {});

} // namespace retrograde
