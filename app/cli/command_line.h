#pragma once

#include "app/cli/command.h"

namespace retrograde::cli {

/// Parses the arguments, runs the command that they name and returns the exit status. With no command
/// it calls `openWindow`, which may be given a "FILE" and the run options; without that, it prints the help.
int runCommandLine(int argc, const char* const* argv, const Action& openWindow);

/// "0.1.0"
const char* programVersion();

} // namespace retrograde::cli
