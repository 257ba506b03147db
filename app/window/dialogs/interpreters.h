#pragma once

#include <QStringList>

namespace retrograde {

/// The Pythons of the active environment, of the virtual environments in or above a folder, and of conda's
/// environments. Those that have PyTorch come first. None of them is run.
QStringList findInterpreters(const QString& folder);

} // namespace retrograde
