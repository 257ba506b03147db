#pragma once

#include "views/document/theme.h"

class QPainter;
class QRectF;

namespace retrograde {

/// The numbered disc that stands for a step of the story, in the verdict, the source and the timeline alike.
void paintBadge(QPainter& painter, const QRectF& box, int number, Role role, const Theme& theme);

} // namespace retrograde
