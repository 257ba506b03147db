#include "app/cli/commands.h"
#include "app/cli/examination.h"
#include "app/cli/fix_command.h"
#include "app/cli/output.h"
#include "app/cli/run_options.h"
#include "core/analysis/diagnosis/diagnose.h"
#include "core/analysis/diagnosis/json.h"

namespace retrograde::cli {
namespace {

int check(const Invocation& invocation) {
    const auto [trace, findings] = examine(invocation.text("FILE"), invocation);
    write(stdout, invocation.has("--json")
                      ? findingsJsonText(*trace, findings)
                      : renderFindings(*trace, findings, styleFor(stdout)) + howToVerify(*trace, findings));
    return hasProblems(findings) ? kExitFound : kExitOk;
}

} // namespace

Command checkCommand() {
    return {
        .name = "check",
        .summary = "Run a file and print its findings",
        .details = "Exits with 1 if there is an error or a warning, and with 2 if the file cannot be used. The files "
                   "of a job's ranks give one verdict.",
        .positionals = {filePositional(), otherFilesPositional()},
        .options = {{"--json", "", "Print the findings as JSON"}, gradcheckOption(), ignoreOption()},
        .run = check,
    };
}

} // namespace retrograde::cli
