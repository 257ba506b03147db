#pragma once

#include "core/load/run_options.h"

#include <string>

namespace retrograde {

/// Without a display Qt would abort the process.
bool hasDisplay();

/// Opens the window on `path`, or on the welcome page if that is empty, and returns the exit status.
int runWindow(char* programName, const std::string& path, const RunOptions& options, const char* version);

} // namespace retrograde
