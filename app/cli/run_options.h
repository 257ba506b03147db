#pragma once

#include "app/cli/command.h"
#include "core/load/run_options.h"

namespace retrograde::cli {

/// The options of every command that runs a file.
const std::vector<Option>& runOptionTable();

/// Reads those options. What a model prints goes to standard error.
RunOptions runOptionsFrom(const Invocation& invocation);

/// The FILE of a command that runs one.
Positional filePositional();
/// For the commands that take a whole job. runOptionsFrom() reads both.
Positional otherFilesPositional();
Option rankOption();

} // namespace retrograde::cli
