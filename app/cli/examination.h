#pragma once

#include "app/cli/command.h"
#include "core/analysis/diagnosis/diagnose.h"
#include "core/analysis/diagnosis/terminal.h"

#include <cstdio>

namespace retrograde::cli {

struct Examination {
    TracePtr trace;
    std::vector<Finding> findings;
};

// For the commands that call examine().
Option gradcheckOption();
Option ignoreOption();

/// Reads those two and the run options. Throws UsageError.
AnalysisOptions analysisOptionsFrom(const Invocation& invocation);

/// Runs a file under the invocation's run options, diagnoses it and tries fixes.
Examination examine(const std::string& path, const Invocation& invocation,
                    const std::shared_ptr<Progress>& progress = {}, const std::vector<std::string>& otherFiles = {});

/// Colour and width as suit a stream.
TerminalStyle styleFor(std::FILE* stream);

} // namespace retrograde::cli
