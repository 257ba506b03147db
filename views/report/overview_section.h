#pragma once

#include "views/report/contents.h"

namespace retrograde::report {

/// The window's overview: the loss, the peak of memory, and the figures of the outer modules and of what stands out.
/// None for a run of one iteration without modules.
std::optional<Section> overviewSection(const Trace& trace, const Quoter& quoter, bool withValues,
                                       std::size_t mostLines);

} // namespace retrograde::report
