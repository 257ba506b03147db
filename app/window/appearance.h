#pragma once

#include "app/window/settings.h"

#include <QIcon>

namespace retrograde {

/// Sets the style and palette of the whole application.
void applyTheme(ThemeChoice choice);

/// One of resources/icons, drawn in the text colour of whichever theme is current, at any scale.
QIcon themedIcon(const char* name, bool mirrored = false);

} // namespace retrograde
