#pragma once

#include "core/load/run_options.h"
#include "core/trace/trace.h"

namespace retrograde {

/// Runs `text` as the model file at `path`, with our own interpreter: the script reaches no file and no process.
/// A script that fails still gives a trace. Throws InputError or Cancelled.
std::shared_ptr<Trace> runModelFile(const std::string& path, const std::string& text, const RunOptions& options = {});

} // namespace retrograde
