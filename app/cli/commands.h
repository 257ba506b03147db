#pragma once

#include "app/cli/command.h"

namespace retrograde::cli {

/// Every subcommand, in the order of `--help`.
const std::vector<Command>& commands();

/// `retrograde [FILE]`. It has no action of its own: the program supplies the window.
Command openCommand();

Command checkCommand();
Command compareCommand();
Command dumpCommand();
Command shrinkCommand();
Command statsCommand();
Command partitionCommand();
Command reportCommand();
Command recordCommand();
Command fixCommand();

} // namespace retrograde::cli
