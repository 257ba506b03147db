#pragma once

#include "views/document/theme.h"
#include "views/graph/scene.h"

class QPainter;
class QPen;

namespace retrograde::graph {

/// `from`, moved by `share` of the way towards `to`.
QColor mix(const QColor& from, const QColor& to, double share);

void drawExpander(QPainter& painter, bool open, QPointF center, const QColor& color);

// Each kind of edge has its own stroke or head, so that none is told by colour alone.
QPen penOf(EdgeKind kind, const Theme& theme);
/// `direction` is a unit vector towards the tip.
void drawArrowHead(QPainter& painter, EdgeKind kind, QPointF tip, QPointF direction, const QColor& color,
                   const QColor& background);

} // namespace retrograde::graph
