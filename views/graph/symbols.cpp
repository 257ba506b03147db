#include "views/graph/symbols.h"

#include <QPainter>

#include <array>

namespace retrograde::graph {
namespace {

QColor colorOf(EdgeKind kind, const Theme& theme) {
    switch (kind) {
    case EdgeKind::Data:
        return theme.dataEdge;
    case EdgeKind::Saved:
    case EdgeKind::Cut:
        return theme.savedEdge;
    case EdgeKind::View:
        return theme.viewEdge;
    case EdgeKind::Nested:
        return theme.accent;
    case EdgeKind::Cause:
        return mix(theme.amber.ink, QColor(0xf59e0b), 0.6);
    case EdgeKind::Gradient:
        break;
    }
    return theme.gradientEdge;
}

} // namespace

QColor mix(const QColor& from, const QColor& to, double share) {
    const auto channel = [&](int a, int b) { return qRound(a + (b - a) * share); };
    return {channel(from.red(), to.red()), channel(from.green(), to.green()), channel(from.blue(), to.blue())};
}

const Tint& tintOf(OpFamily family, const Theme& theme) {
    const std::array tints{&theme.grey, &theme.teal, &theme.green, &theme.amber, &theme.blue};
    return *tints.at(static_cast<std::size_t>(family));
}

QColor heatColor(double heat, bool isTwoSided, const Theme& theme) {
    // Short of the ends of each scale, so that text stays readable and the lowest is not blank.
    return isTwoSided ? theme.diverging(0.65 * (2 * heat - 1)) : theme.heat(0.1 + 0.9 * heat);
}

void drawExpander(QPainter& painter, bool open, QPointF center, const QColor& color) {
    painter.setPen(QPen(color, 1));
    painter.setBrush(Qt::NoBrush);
    painter.drawRect(QRectF(center - QPointF(5, 5), QSizeF(10, 10)));
    painter.drawLine(center - QPointF(2.5, 0), center + QPointF(2.5, 0));
    if (!open) {
        painter.drawLine(center - QPointF(0, 2.5), center + QPointF(0, 2.5));
    }
}

QPen penOf(EdgeKind kind, const Theme& theme) {
    QPen pen(colorOf(kind, theme), 1, Qt::SolidLine, Qt::FlatCap, Qt::RoundJoin);
    switch (kind) {
    case EdgeKind::Saved:
        pen.setDashPattern({5, 3});
        break;
    case EdgeKind::View:
        pen.setWidthF(1.6);
        pen.setDashPattern({1, 1.6});
        break;
    case EdgeKind::Nested:
        pen.setWidthF(1.6);
        pen.setDashPattern({5, 2, 1, 2});
        break;
    case EdgeKind::Cause:
        pen.setWidthF(3);
        break;
    case EdgeKind::Cut:
        pen.setWidthF(1.8);
        pen.setDashPattern({4, 1.5});
        break;
    case EdgeKind::Gradient:
    case EdgeKind::Data:
        break;
    }
    return pen;
}

void drawArrowHead(QPainter& painter, EdgeKind kind, QPointF tip, QPointF direction, const QColor& color,
                   const QColor& background) {
    const double length = kind == EdgeKind::Cause ? 11 : 7.5;
    const QPointF base = tip - direction * length;
    const QPointF side = QPointF(-direction.y(), direction.x()) * length * (kind == EdgeKind::Cause ? 0.55 : 0.45);
    const bool hollow = kind == EdgeKind::Data || kind == EdgeKind::View;
    painter.setPen(hollow ? QPen(color, 1) : QPen(Qt::NoPen));
    painter.setBrush(hollow ? background : color);
    if (kind == EdgeKind::Saved || kind == EdgeKind::Cut) {
        painter.drawEllipse(tip - direction * 3, 3, 3);
        return;
    }
    const std::array points{tip, base + side, base - side};
    painter.drawConvexPolygon(points.data(), points.size());
}

} // namespace retrograde::graph
