#pragma once

// How a story tells of a cut.

#include "core/analysis/findings/story.h"

namespace retrograde {

/// A clause: "`argmax` turns `logits` into integers".
Message describeCut(const Trace& trace, const Cut& cut);
/// Blames a cut, and notes why no gradient crosses it.
void blameCut(const Trace& trace, const Cut& cut, Story& story);

} // namespace retrograde
