#include "app/cli/commands.h"

#include "app/cli/run_options.h"

namespace retrograde::cli {

const std::vector<Command>& commands() {
    static const std::vector<Command> table = [] {
        std::vector<Command> all;
        all.push_back(checkCommand());
        all.push_back(recordCommand());
        all.push_back(fixCommand());
        all.push_back(statsCommand());
        all.push_back(dumpCommand());
        all.push_back(reportCommand());
        all.push_back(shrinkCommand());
        all.push_back(compareCommand());
        all.push_back(partitionCommand());
        return all;
    }();
    return table;
}

Command openCommand() {
    return {
        .summary = "A debugger for PyTorch's autograd graphs",
        .details = "With no command, opens FILE in the window, or offers the bundled examples. "
                   "The commands need no display; 'retrograde COMMAND --help' describes each one.",
        .positionals = {{"FILE", "A model file (.py), a recording (.rgz), a .pt2 or an .onnx", false},
                        otherFilesPositional()},
        .options = {rankOption()},
    };
}

} // namespace retrograde::cli
