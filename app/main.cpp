#include "app/cli/command_line.h"
#include "app/cli/run_options.h"
#include "app/window/application.h"

#ifdef RETROGRADE_MIMALLOC
#include <mimalloc.h>
#endif

int main(int argc, char** argv) {
#ifdef RETROGRADE_MIMALLOC
    // A long run otherwise spends up to half of its time in page faults.
    mi_option_enable(mi_option_large_os_pages);
#endif
    using namespace retrograde;
    return cli::runCommandLine(argc, argv, [&](const cli::Invocation& invocation) {
        if (!hasDisplay()) {
            throw cli::UsageError("there is no display for the window; 'retrograde check FILE' needs none");
        }
        return runWindow(argv[0], invocation.text("FILE"), cli::runOptionsFrom(invocation), cli::programVersion());
    });
}
