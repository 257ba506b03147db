#pragma once

#include "core/autograd/options.h"
#include "core/trace/trace.h"

namespace retrograde {

class Registry;

/// Runs a program, recorded or edited, on a fresh engine. The trace's instruction ids and registers
/// are those of `program`. Throws Refusal or Cancelled; a failure of the model is in the trace.
/// An op that the engine lacks becomes an opaque node, with the results and gradients that were recorded.
std::shared_ptr<Trace> replay(std::shared_ptr<const Program> program, const EngineOptions& options);

struct CheckOptions {
    /// What the trace lists as its variables.
    std::vector<std::pair<std::string, Register>> variables;
    /// Definitions to use in the place of the built-in ones, for testing the check itself.
    const Registry* overrides = nullptr;
};

/// Runs a recording as it was made, and fills in Trace::replay. Where the engine and PyTorch differ,
/// PyTorch wins and the first difference is reported. It runs to the end whatever the engine lacks, and lists that
/// among the trace's gaps.
std::shared_ptr<Trace> replayChecked(const std::shared_ptr<const Program>& program, const EngineOptions& options,
                                     const CheckOptions& check = {});

} // namespace retrograde
