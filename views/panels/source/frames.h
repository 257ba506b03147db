#pragma once

#include "core/trace/trace.h"

#include <QString>

namespace retrograde {

/// "train.py:12 in forward"
QString frameText(const Sources& sources, StackId id);

/// The line in an installed package if its source is at hand, and else the user's own.
StackId frameToShow(const Trace& trace, StackId stack);

/// The path of a run's file, if that is a Python source on this disk. A recording may name any path, so nothing else
/// is ever read or handed to an editor.
QString sourceOnDisk(const SourceFile& file);

} // namespace retrograde
