#pragma once

// How a story tells of a save, and of a write to what was saved.

#include "core/analysis/findings/story.h"

namespace retrograde {

/// Adds the line at which a node saved a slot.
void addSave(const Trace& trace, SlotId slot, Story& story, bool withVersion);
/// "`optimizer.step()`", else the op.
Message describeWriter(const Trace& trace, WriteId write);
/// Blames a write to the memory of `owner`: "overwritten here, through `row`, a view of it".
void blameWrite(const Trace& trace, WriteId write, TensorId owner, Story& story);

} // namespace retrograde
