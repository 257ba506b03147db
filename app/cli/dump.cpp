#include "app/cli/commands.h"
#include "app/cli/output.h"
#include "app/cli/run_options.h"
#include "core/analysis/diagnosis/json.h"
#include "core/analysis/findings/wording.h"
#include "core/load/formats/output_file.h"
#include "core/load/formats/safetensors.h"
#include "core/load/load.h"

namespace retrograde::cli {
namespace {

void writeTensors(const Trace& trace, const OutputFile& output) {
    NamedArrays arrays;
    std::vector<std::string> missing;
    const auto add = [&](const std::string& name, const Array& values) {
        if (values.hasValues()) {
            arrays.emplace_back(name, values);
        } else {
            missing.push_back(name);
        }
    };
    for (const NamedTensor& variable : trace.variables) {
        add(variable.name, variable.values);
        if (variable.grad) {
            add(variable.name + ".grad", variable.gradValues);
        }
    }
    if (arrays.empty() && !missing.empty()) {
        throw InputError(trace.path, "the run has shapes alone, so --tensors has no values to write");
    }
    output.write(trace, encodeSafetensors(arrays));
    if (!missing.empty()) {
        write(stderr, printable(output.path() + ": left out for want of values: " + listText(missing)) + "\n");
    }
}

int dump(const Invocation& invocation) {
    const std::string path = invocation.text("FILE");
    const RunOptions options = runOptionsFrom(invocation);
    std::optional<OutputFile> tensors;
    if (invocation.has("--tensors")) {
        tensors = OutputFile(invocation.text("--tensors"), FileType::Safetensors, {path, options.inputsPath});
    }
    const TracePtr trace = runFile(path, options);
    if (tensors) {
        writeTensors(*trace, *tensors);
    }
    write(stdout, stateJsonText(*trace));
    return kExitOk;
}

} // namespace

Command dumpCommand() {
    return {
        .name = "dump",
        .summary = "Print, as JSON, the state in which a run ended or stopped",
        .details = "Lists the nodes in the order in which backward ran them, and each variable with its version, "
                   "grad_fn and, up to 256 elements, its values and gradient.",
        .positionals = {filePositional()},
        .options = {{"--tensors", "FILE", "Also write whole values and gradients (x, x.grad) as safetensors"}},
        .run = dump,
    };
}

} // namespace retrograde::cli
