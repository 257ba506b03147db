#pragma once

#include "core/trace/ledger.h"

namespace retrograde {

/// The ledger of a run that came without one. It has a row for each of Trace::iterations, and numbers wherever the
/// trace has values.
Ledger deriveLedger(const Trace& trace);

} // namespace retrograde
