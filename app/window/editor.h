#pragma once

#include <QString>

namespace retrograde {

/// A command for an editor that is on the PATH, with {file} and {line} in it. Empty if none is found.
QString suggestEditor();

/// Each placeholder is filled in within its own word, so that a file's name stays one argument. False if nothing
/// starts.
bool startEditor(const QString& command, const QString& path, int line);

} // namespace retrograde
