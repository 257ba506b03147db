#pragma once

#include "views/document/theme.h"
#include "views/graph/scene.h"

class QPainter;
class QPen;

namespace retrograde::graph {

/// `from`, moved by `share` of the way towards `to`.
QColor mix(const QColor& from, const QColor& to, double share);

void drawExpander(QPainter& painter, bool open, QPointF center, const QColor& color);

/// Grey for OpFamily::Other.
const Tint& tintOf(OpFamily family, const Theme& theme);
/// What Look::heat stands for.
QColor heatColor(double heat, bool isTwoSided, const Theme& theme);

// Each kind of edge has its own stroke or head, so that none is told by colour alone.
QPen penOf(EdgeKind kind, const Theme& theme);
/// `direction` is a unit vector towards the tip.
void drawArrowHead(QPainter& painter, EdgeKind kind, QPointF tip, QPointF direction, const QColor& color,
                   const QColor& background);

} // namespace retrograde::graph
