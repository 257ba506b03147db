#include "app/cli/commands.h"
#include "app/cli/output.h"
#include "app/cli/run_options.h"
#include "core/analysis/diagnosis/terminal.h"
#include "core/analysis/findings/wording.h"
#include "core/analysis/shrink/shrink.h"
#include "core/load/formats/output_file.h"
#include "core/load/load.h"

namespace retrograde::cli {
namespace {

int shrinkFile(const Invocation& invocation) {
    const std::string path = invocation.text("FILE");
    RunOptions options = runOptionsFrom(invocation);
    options.keepGoing = false;
    const OutputFile output(invocation.text("--output"), FileType::Python, {path, options.inputsPath});
    const TracePtr trace = runFile(path, options);
    Repro repro;
    try {
        repro = shrink(*trace, {.engine = options, .anonymous = invocation.has("--redact")});
    } catch (const CannotShrink& error) {
        throw InputError(path, error.what());
    }
    output.write(*trace, repro.script);
    std::string summary = "Wrote " + output.path() + ": " + counted(repro.statements, "statement") + " with the same " +
                          std::string(severityName(repro.severity)) + ".";
    if (!repro.opaqueOps.empty()) {
        summary += " It needs " + listText(repro.opaqueOps) + ", which only PyTorch has, so run it with Python.";
    }
    write(stderr, printable(summary) + "\n");
    return kExitOk;
}

} // namespace

Command shrinkCommand() {
    return {
        .name = "shrink",
        .summary = "Write a minimal script with the same first error or warning",
        .details = "The script has small shapes and none of the run's values. It keeps the op that saves and the "
                   "culprit, fails under PyTorch at the same kind of node, and opens as a model file. A run with no "
                   "error is shrunk to its first non-finite gradient or silent mutation.",
        .positionals = {filePositional()},
        .options = {{.name = "--output",
                     .value = "OUT.py",
                     .help = "The script to write",
                     .shortName = "-o",
                     .required = true},
                    {"--redact", "", "Also leave out the names of files, variables and classes"}},
        .run = shrinkFile,
    };
}

} // namespace retrograde::cli
