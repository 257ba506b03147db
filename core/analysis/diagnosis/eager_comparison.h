#pragma once

#include "core/analysis/findings/retelling.h"

namespace retrograde {

/// Improves the findings of a compiled run by those of its eager twin. A region hides what autograd would have made of
/// its ops, so some faults show only there. Of a fault that only one of the two has, it says why they differ.
void compareWithEager(const Trace& trace, std::vector<Finding>& findings, const TracePtr& twin,
                      std::vector<Finding> eager);

} // namespace retrograde
