#pragma once

// How a story tells of the birth of a NaN or an infinity.

#include "core/analysis/findings/story.h"
#include "core/analysis/warnings/non_finite/origin.h"

namespace retrograde {

/// "NaN", "infinite", or "not finite" where the recording does not say which.
const char* stateOf(const Trace& trace, const BirthFinder& finder, TensorId tensor, EventId event);

/// The line of a birth.
StackId stackOf(const Trace& trace, const Birth& birth);

/// Blames the birth, and returns it as a clause.
Message blameBirth(const Trace& trace, const BirthFinder& finder, const Birth& birth, Story& story);

/// Works out why the op fails, which is what the help depends on, and notes it.
evidence::NonFiniteBirth explainCause(const Trace& trace, const BirthFinder& finder, const Birth& birth, Story& story);

/// Notes the data that went into a birth, in a loop whose earlier iterations were sound.
void showBatch(const Trace& trace, const Birth& birth, Story& story);

} // namespace retrograde
