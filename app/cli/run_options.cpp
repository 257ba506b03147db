#include "app/cli/run_options.h"

#include "app/cli/output.h"

#include <fmt/format.h>

#include <array>

namespace retrograde::cli {
namespace {

struct LimitOption {
    const char* name;
    std::int64_t Limits::* field;
    bool isSize;
    const char* what;
};

constexpr std::array kLimitOptions{
    LimitOption{"--max-file-size", &Limits::fileBytes, true, "the size of a model file"},
    LimitOption{"--max-nesting", &Limits::nesting, false, "the nesting of brackets, blocks and graphs"},
    LimitOption{"--max-recursion", &Limits::recursion, false, "the depth of calls, reentrant backward included"},
    LimitOption{"--max-steps", &Limits::steps, false, "the statements that a model file executes"},
    LimitOption{"--max-loop-nodes", &Limits::loopNodes, false, "the nodes by which a while loop grows the graph"},
    LimitOption{"--max-script-bytes", &Limits::scriptBytes, true, "the strings and lists of a model file"},
    LimitOption{"--max-ops", &Limits::ops, false, "the ops of a run, derivatives included"},
    LimitOption{"--max-trace", &Limits::traceBytes, true, "the record of a run, tensor values apart"},
    LimitOption{"--max-memory", &Limits::tensorBytes, true, "the tensor values alive at once"},
    LimitOption{"--max-unpacked", &Limits::unpackedBytes, true, "what an archive unpacks to"},
};

std::string sizeArgument(std::int64_t bytes) {
    return bytes % (1 << 30) == 0 ? fmt::format("{}GB", bytes >> 30) : fmt::format("{}MB", bytes >> 20);
}

std::map<std::string, std::int64_t> dynamicSizes(const Invocation& invocation) {
    std::map<std::string, std::int64_t> sizes;
    for (const std::string& given : invocation.all("--size")) {
        const std::size_t equals = given.rfind('=');
        if (equals == std::string::npos || equals == 0) {
            throw UsageError(fmt::format("--size takes NAME=N, such as batch=8, not '{}'", given));
        }
        Invocation size;
        size.set("--size", {given.substr(equals + 1)});
        sizes[given.substr(0, equals)] = *size.integer("--size");
    }
    return sizes;
}

} // namespace

const std::vector<Option>& runOptionTable() {
    static const std::vector<Option> table = [] {
        std::vector<Option> options{
            {"--seed", "N", "Start as after torch.manual_seed(N) (default 0)"},
            {"--shapes-only", "", "Run without values, for a model too large for this machine"},
            {"--keep-going", "", "Step over each autograd error, to find them all in one run"},
            {"--inputs", "FILE", "For a .pt2 or .onnx: arrays named after its inputs (.npz, .npy or safetensors)"},
            {.name = "--size",
             .value = "NAME=N",
             .help = "For a .pt2 or .onnx: the value of a dynamic size",
             .repeatable = true},
            {"--loss", "OUTPUT", "For a .pt2 or .onnx: the output to differentiate (default: the sum of all)"},
            {"--history", "SIZE",
             fmt::format("Memory for the old values of tensors (default {})",
                         sizeArgument(EngineOptions().historyBytes))},
        };
        for (const LimitOption& limit : kLimitOptions) {
            const std::int64_t usual = Limits().*limit.field;
            options.push_back({limit.name, limit.isSize ? "SIZE" : "N",
                               fmt::format("Limit on {} (default {})", limit.what,
                                           limit.isSize ? sizeArgument(usual) : std::to_string(usual))});
        }
        return options;
    }();
    return table;
}

RunOptions runOptionsFrom(const Invocation& invocation) {
    RunOptions options;
    options.seed = invocation.integer("--seed").value_or(0);
    options.shapesOnly = invocation.has("--shapes-only");
    options.keepGoing = invocation.has("--keep-going");
    options.inputsPath = invocation.text("--inputs");
    options.dynamicSizes = dynamicSizes(invocation);
    options.loss = invocation.text("--loss");
    options.otherFiles = invocation.all("MORE");
    if (const std::optional<std::int64_t> rank = invocation.integer("--rank")) {
        options.rank = static_cast<int>(std::min<std::int64_t>(*rank, INT_MAX));
    }
    options.historyBytes = invocation.bytes("--history").value_or(options.historyBytes);
    for (const LimitOption& limit : kLimitOptions) {
        if (const auto given = limit.isSize ? invocation.bytes(limit.name) : invocation.integer(limit.name, 1)) {
            options.limits.*limit.field = *given;
        }
    }
    options.print = [](std::string_view text) { write(stderr, text); };
    return options;
}

Positional otherFilesPositional() {
    return {.name = "MORE", .help = "The recordings of the job's other ranks", .required = false, .repeatable = true};
}

Option rankOption() {
    return {"--rank", "N", "Of a job, the rank whose run to show (default: the likeliest to be at fault)"};
}

Positional filePositional() {
    return {"FILE", "A model file (.py), a recording (.rgz), a .pt2 or an .onnx"};
}

} // namespace retrograde::cli
