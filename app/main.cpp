#include "app/cli/command_line.h"
#include "app/cli/run_options.h"
#include "app/window/application.h"

int main(int argc, char** argv) {
    using namespace retrograde;
    return cli::runCommandLine(argc, argv, [&](const cli::Invocation& invocation) {
        if (!hasDisplay()) {
            throw cli::UsageError("there is no display for the window; 'retrograde check FILE' needs none");
        }
        return runWindow(argv[0], invocation.text("FILE"), cli::runOptionsFrom(invocation), cli::programVersion());
    });
}
