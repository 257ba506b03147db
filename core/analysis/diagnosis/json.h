#pragma once

#include "core/analysis/findings/finding.h"
#include "core/trace/trace.h"

#include <nlohmann/json_fwd.hpp>

namespace retrograde {

/// Null for no stack.
nlohmann::ordered_json locationJson(const Trace& trace, StackId stack);

/// The object that `check --json` prints. The JSON report adds to it.
nlohmann::ordered_json findingsJson(const Trace& trace, const std::vector<Finding>& findings);

/// The object that `dump` prints: the state in which the run ended or stopped.
nlohmann::ordered_json stateJson(const Trace& trace);

/// Indented, with a final newline. Bytes that are not UTF-8 are replaced.
std::string jsonText(const nlohmann::ordered_json& value);

// The same two as text, for callers that have no other use for the JSON library.
std::string findingsJsonText(const Trace& trace, const std::vector<Finding>& findings);
std::string stateJsonText(const Trace& trace);

} // namespace retrograde
