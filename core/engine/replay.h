#pragma once

#include "core/autograd/options.h"
#include "core/trace/trace.h"

namespace retrograde {

/// Runs a program, recorded or edited, on a fresh engine. The trace's instruction ids and registers
/// are those of `program`. Throws Refusal or Cancelled; a failure of the model is in the trace.
std::shared_ptr<Trace> replay(std::shared_ptr<const Program> program, const EngineOptions& options);

} // namespace retrograde
