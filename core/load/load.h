#pragma once

#include "core/load/input_error.h"
#include "core/load/run_options.h"
#include "core/trace/trace.h"

namespace retrograde {

/// Runs a model file, a recording or an exported model. A model that fails still gives a trace;
/// unusable input throws InputError, and a cancelled run throws Cancelled. Never runs outside code.
TracePtr runFile(const std::string& path, const RunOptions& options = {});

/// Runs `text` as if it were the model file at `path`.
TracePtr runSource(const std::string& path, const std::string& text, const RunOptions& options = {});

} // namespace retrograde
