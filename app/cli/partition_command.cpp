#include "app/cli/commands.h"
#include "app/cli/examination.h"
#include "app/cli/output.h"
#include "app/cli/run_options.h"
#include "core/analysis/diagnosis/json.h"
#include "core/analysis/findings/wording.h"
#include "core/analysis/partition/execution.h"
#include "core/analysis/partition/summary.h"
#include "core/load/load.h"

#include <nlohmann/json.hpp>

namespace retrograde::cli {
namespace {

using namespace partition;

Options methodFrom(const Invocation& invocation) {
    Options options{.budget = invocation.real("--budget").value_or(1)};
    if (!(options.budget >= 0 && options.budget <= 1)) {
        throw UsageError("--budget must be from 0 to 1, but is " + invocation.text("--budget"));
    }
    const std::string method = invocation.text("--method", "min-cut");
    if (method != "min-cut" && method != "default" && method != "compiled") {
        throw UsageError("--method must be min-cut, default or compiled, but is " + method);
    }
    if (method != "min-cut" && invocation.has("--budget")) {
        throw UsageError("--budget applies to --method min-cut only");
    }
    if (method != "min-cut") {
        options.method = method == "default" ? Method::Default : Method::Compiled;
    }
    return options;
}

/// `ordinal` counts from 1. None stands for the last call.
CallId callNumbered(const Trace& trace, std::optional<std::int64_t> ordinal) {
    const std::vector<CallId> calls = outermostCalls(trace);
    if (ordinal && *ordinal > std::ssize(calls)) {
        throw UsageError("--backward is " + std::to_string(*ordinal) + ", but the run makes " +
                         counted(calls.size(), "backward call"));
    }
    return ordinal ? calls[*ordinal - 1] : CallId();
}

std::map<JointId, Pin> pinsFrom(const Invocation& invocation, const JointGraph& graph) {
    std::map<JointId, Pin> pins;
    for (const auto& [flag, pin] :
         {std::pair("--save", Pin::Saved), {"--recompute", Pin::Recomputed}, {"--drop", Pin::Dropped}}) {
        for (const std::string& name : invocation.all(flag)) {
            const JointId node = graph.find(name);
            if (!node) {
                throw UsageError(std::string(flag) + ": the joint graph has no node " + asCode(name).text() +
                                 "; --all lists the names");
            }
            if (pins.try_emplace(node, pin).first->second != pin) {
                throw UsageError(asCode(name).text() + " is pinned in two ways");
            }
        }
    }
    return pins;
}

int printPartition(const Invocation& invocation) {
    Options options = methodFrom(invocation);
    const std::optional<std::int64_t> ordinal = invocation.integer("--backward", 1);
    const RunOptions run = runOptionsFrom(invocation);
    const TracePtr trace = runFile(invocation.text("FILE"), run);
    try {
        const JointGraphPtr graph = buildJointGraph(trace, callNumbered(*trace, ordinal));
        options.pins = pinsFrom(invocation, *graph);
        if (graph->isCompiled && !invocation.has("--method") && !invocation.has("--budget") && options.pins.empty()) {
            options.method = Method::Compiled;
        }
        if (options.method == Method::Compiled && !graph->isCompiled) {
            throw UsageError("--method is compiled, but this backward call goes through no recorded region");
        }
        const Partition result = cut(graph, options);
        const std::optional<bool> match = result.fault ? std::nullopt : gradientsMatch(result, run);
        if (invocation.has("--json")) {
            write(stdout, jsonText(summaryJson(result, match)));
        } else {
            write(stdout, summaryText(result, match, invocation.has("--all")));
            write(stdout, result.fault ? "\n" + renderFinding(*trace, result.fault->finding, styleFor(stdout)) : "");
        }
        return result.fault ? kExitFound : kExitOk;
    } catch (const Refusal& refusal) {
        throw InputError(invocation.text("FILE"), refusal.what());
    }
}

} // namespace

Command partitionCommand() {
    return {
        .name = "partition",
        .summary = "Show what a min-cut partition saves and recomputes",
        .details = "Splits one backward call and the forward ops that feed it as torch.compile would, runs the two "
                   "graphs, and compares their gradients with the eager run. For a compiled run it shows the cut that "
                   "PyTorch made; a budget or a pin asks for ours. Exits with 1 if the pins leave no cut "
                   "that works.",
        .positionals = {filePositional()},
        .options = {{"--json", "", "Print the partition as JSON"},
                    {"--all", "", "List every node"},
                    {"--budget", "X", "The share of activation memory to keep, from 0 to 1 (default: 1)"},
                    {"--method", "NAME",
                     "min-cut; default, which recomputes nothing; or compiled, PyTorch's own (default: compiled if "
                     "there is one)"},
                    {"--backward", "N", "The Nth outermost backward call, counting from 1 (default: the last)"},
                    {.name = "--save", .value = "NODE", .help = "Pin a node as saved", .repeatable = true},
                    {.name = "--recompute", .value = "NODE", .help = "Pin a node as recomputed", .repeatable = true},
                    {.name = "--drop",
                     .value = "NODE",
                     .help = "Pin a node as neither saved nor recomputed",
                     .repeatable = true}},
        .run = printPartition,
    };
}

} // namespace retrograde::cli
