#pragma once

#include "core/analysis/findings/finding.h"
#include "core/trace/trace.h"

namespace retrograde::cli {

/// A line that gives the `fix` command for a recording. Empty if there is no patch to try.
std::string howToVerify(const Trace& trace, const std::vector<Finding>& findings, const std::string& python = {});

} // namespace retrograde::cli
