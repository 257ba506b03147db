#include "app/cli/commands.h"
#include "app/cli/output.h"
#include "app/cli/run_options.h"
#include "core/analysis/stats/render.h"
#include "core/load/load.h"

namespace retrograde::cli {
namespace {

int printStats(const Invocation& invocation) {
    const TracePtr trace = runFile(invocation.text("FILE"), runOptionsFrom(invocation));
    const stats::Stats stats = stats::statsOf(*trace);
    if (invocation.has("--json")) {
        stats::writeStatsJson(stats, [](std::string_view text) { write(stdout, text); });
    } else {
        write(stdout, stats::statsText(*trace, stats, invocation.has("--all")));
    }
    return kExitOk;
}

} // namespace

Command statsCommand() {
    return {
        .name = "stats",
        .summary = "Show the loss, the gradients and the memory over a run",
        .details = "Lists the gradients by module and parameter, marks the smallest, the largest, those that are zero "
                   "and those that grow, and says what holds the memory at its peak. For a recording it covers "
                   "every iteration, also those whose ops were not kept.",
        .positionals = {filePositional(), otherFilesPositional()},
        .options = {{"--json", "", "Print the numbers of every iteration as JSON"},
                    {"--all", "", "List every module and parameter"},
                    rankOption()},
        .run = printStats,
    };
}

} // namespace retrograde::cli
