#pragma once

#include "core/analysis/findings/finding.h"
#include "core/autograd/options.h"
#include "core/trace/trace.h"

#include <stdexcept>

namespace retrograde {

struct ShrinkOptions {
    /// For its limits and cancel flag.
    EngineOptions engine;
    /// Leave out the names of the user's files, variables and classes too.
    bool anonymous = false;
};

/// A script that goes wrong as a run did, with none of its values.
struct Repro {
    std::string script;
    /// Whether it has an error or a warning.
    Severity severity = Severity::Error;
    /// Python statements, nested ones included.
    int statements = 0;
    /// Ops that the engine lacks. If there are any, the script runs only under PyTorch, and we could check it only
    /// with stand-ins for them. Its shapes are then made smaller only if their shape rules are known.
    std::vector<std::string> opaqueOps;
};

/// The run has no error or warning, or no script could be found that has the same one.
class CannotShrink : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// Cuts a run down to a short script with the same first error. Without an error it takes the first non-finite
/// gradient or silent mutation. Throws CannotShrink or Cancelled.
Repro shrink(const Trace& trace, const ShrinkOptions& options = {});

} // namespace retrograde
