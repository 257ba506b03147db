#include "views/graph/scene_painter.h"

#include "views/graph/metrics.h"
#include "views/graph/symbols.h"

#include <QPainter>
#include <QPainterPath>

#include <algorithm>
#include <cmath>
#include <set>

namespace retrograde::graph {
namespace {

enum class Detail { Silhouette, Blocks, Shapes, Everything };

Detail detailAt(double zoom) {
    if (zoom < 0.06) {
        return Detail::Silhouette;
    }
    if (zoom < 0.32) {
        return Detail::Blocks;
    }
    return zoom < kSmallestTextZoom ? Detail::Shapes : Detail::Everything;
}

bool standsOut(const Look& look) {
    return look.state == NodeState::Running || look.state == NodeState::Failed;
}

QPointF unit(QPointF vector) {
    const double length = std::hypot(vector.x(), vector.y());
    return length > 0 ? vector / length : QPointF(0, 1);
}

/// Curves that pass each point vertically. The last stretch is straight, for the arrow head.
QPainterPath curveThrough(const QPolygonF& points) {
    constexpr double kStraightEnd = 6;
    QPainterPath path(points.front());
    for (qsizetype i = 1; i < points.size(); ++i) {
        const QPointF from = points[i - 1];
        QPointF to = points[i];
        if (from.x() != to.x()) {
            to.ry() -= i + 1 == points.size() ? std::copysign(kStraightEnd, to.y() - from.y()) : 0;
            const double middle = (from.y() + to.y()) / 2;
            path.cubicTo({from.x(), middle}, {to.x(), middle}, to);
        }
        path.lineTo(points[i]);
    }
    return path;
}

QPainterPath roundCorners(const QPolygonF& points) {
    constexpr double kRadius = 6;
    QPainterPath path(points.front());
    for (qsizetype i = 1; i + 1 < points.size(); ++i) {
        const auto towards = [&](QPointF other) {
            const QPointF way = other - points[i];
            return points[i] + unit(way) * std::min(kRadius, way.manhattanLength() / 2);
        };
        path.lineTo(towards(points[i - 1]));
        path.quadTo(points[i], towards(points[i + 1]));
    }
    path.lineTo(points.back());
    return path;
}

class ScenePainter {
public:
    ScenePainter(QPainter& painter, const Scene& scene, const PaintOptions& options)
        : painter_(painter), scene_(scene), options_(options), theme_(*options.theme), detail_(detailAt(options.zoom)),
          area_((options.exposed.isNull() ? scene.bounds() : options.exposed)
                    .adjusted(-kBleed, -kBleed, kBleed, kBleed)) {}

    void paint() {
        painter_.setRenderHint(QPainter::Antialiasing, detail_ == Detail::Everything);
        if (detail_ == Detail::Silhouette) {
            paintSilhouette();
            return;
        }
        const std::vector<int> frames = scene_.frameIndex.query(area_);
        const std::vector<int> edges = scene_.edgeIndex.query(area_);
        paintHeadings();
        for (const int frame : frames) {
            paintFrame(frame);
        }
        // The causal path and the selected box's edges go on top.
        for (const bool prominent : {false, true}) {
            for (const int edge : edges) {
                if (isProminent(edge) == prominent) {
                    paintEdge(edge);
                }
            }
        }
        for (const int box : scene_.boxIndex.query(area_)) {
            paintBox(box);
        }
        if (detail_ == Detail::Everything) {
            std::for_each(frames.begin(), frames.end(), [&](int frame) { paintFrameTitle(frame); });
            std::for_each(edges.begin(), edges.end(), [&](int edge) { paintEdgeLabel(edge); });
            std::for_each(edges.begin(), edges.end(), [&](int edge) { paintFoldedViews(edge); });
        }
    }

private:
    /// How far tags, labels and arrow heads reach beyond their items.
    static constexpr double kBleed = 64;
    static constexpr double kRadius = 4;

    bool touches(int edge, int box) const { return scene_.edges[edge].from == box || scene_.edges[edge].to == box; }
    bool isSelected(int edge) const { return edge == options_.selectedEdge || touches(edge, options_.selected); }
    bool isProminent(int edge) const { return scene_.edges[edge].kind == EdgeKind::Cause || isSelected(edge); }

    /// Qt draws one-pixel lines many times faster than any others.
    QPen thin(QPen pen) const {
        if (options_.zoom < 1 && pen.widthF() * options_.zoom <= 1.2) {
            pen.setWidth(1);
            pen.setCosmetic(true);
        }
        return pen;
    }

    void drawText(const Typeface& face, const QColor& color, QPointF leftMiddle, double room, const QString& text) {
        painter_.setFont(face.font());
        painter_.setPen(color);
        painter_.drawText(leftMiddle + QPointF(0, std::round(0.36 * face.font().pixelSize())), face.fit(text, room));
    }

    void paintSilhouette() {
        const double pixel = 1 / options_.zoom;
        for (const QRectF& block : scene_.boxIndex.silhouette(area_, 2 * pixel)) {
            painter_.fillRect(block.adjusted(-pixel, 0, pixel, 0), theme_.dataEdge);
        }
        for (const auto& [box, color] : {std::pair(scene_.focus, theme_.red.ink), {options_.selected, theme_.accent}}) {
            if (box >= 0) {
                painter_.fillRect(scene_.boxRect(box).adjusted(-5 * pixel, -2 * pixel, 5 * pixel, 2 * pixel), color);
            }
        }
    }

    void paintHeadings() {
        if (scene_.headings.size() != 3) {
            return;
        }
        const layout::Rect& gutter = scene_.layout.gutter;
        const double x = gutter.right() - 24;
        const double y = -Metrics::kHeadingHeight / 2 + 6;
        const QColor color = scene_.headings[1].isEmpty() ? theme_.border : mix(theme_.canvas, theme_.savedEdge, 0.6);
        const double top = std::max(area_.top(), y + 10);
        painter_.fillRect(QRectF(x - 1, top, 2, std::max(0.0, std::min(area_.bottom(), gutter.bottom()) - top)), color);
        if (detail_ >= Detail::Shapes) {
            const Typeface& face = metrics_.title;
            const double half = face.widthOf(scene_.headings[1]) / 2;
            const double room = Metrics::kWidestBox;
            drawText(face, theme_.mutedText, {x - half - 20 - face.widthOf(scene_.headings[0]), y}, room,
                     scene_.headings[0]);
            drawText(face, theme_.savedEdge, {x - half, y}, room, scene_.headings[1]);
            drawText(face, theme_.mutedText, {x + half + 20, y}, room, scene_.headings[2]);
        }
    }

    void paintFrame(int frame) {
        const QRectF rect = scene_.frameRect(frame);
        const QRectF title(rect.topLeft(), QSizeF(rect.width(), layout::kGroupTitleHeight - 6));
        painter_.setRenderHint(QPainter::Antialiasing, false);
        painter_.fillRect(title, titleBarColor());
        painter_.setPen(thin(QPen(mix(theme_.canvas, theme_.group.ink, 0.4), 1)));
        painter_.setBrush(Qt::NoBrush);
        painter_.drawRect(rect & area_);
        painter_.setRenderHint(QPainter::Antialiasing, detail_ == Detail::Everything);
    }

    QColor titleBarColor() const { return mix(theme_.canvas, theme_.group.ink, 0.14); }

    void paintFrameTitle(int frame) {
        const QRectF rect = scene_.frameRect(frame);
        if (rect.top() < area_.top()) {
            return;
        }
        const QString title = scene_.frames[frame].heading();
        const double width = metrics_.frameTitleWidth(title);
        const double middle = rect.top() + 10;
        // The title of a wide frame stays in view.
        const double left =
            std::max(rect.left(), std::min(std::round(area_.left() + kBleed), rect.right() - width - 4));
        painter_.fillRect(QRectF(left + 2, middle - 7, width, 15), titleBarColor());
        drawExpander(painter_, true, {left + 11.5, middle + 0.5}, theme_.mutedText);
        drawText(metrics_.detail, theme_.text, {left + 22, middle}, width - 22, title);
    }

    /// The points of a route, with a detour cut down to the exposed area. Empty if there is nothing new to draw.
    QPolygonF visiblePoints(int edge) {
        const layout::Route& route = scene_.layout.routes[edge];
        QPolygonF points;
        double laneX = 0;
        bool passesOnly = route.detour;
        for (const layout::Point& point : scene_.layout.pointsOf(route)) {
            const double y = route.detour ? std::clamp(point.y, area_.top(), area_.bottom()) : point.y;
            passesOnly = passesOnly && y != point.y;
            laneX = !points.isEmpty() && points.back().y() != y ? point.x : laneX;
            points.append({point.x, y});
        }
        if (passesOnly && !isProminent(edge) && !drawnLanes_.insert(laneX).second) {
            return {};
        }
        return points;
    }

    void paintEdge(int index) {
        const Edge& edge = scene_.edges[index];
        const layout::Route& route = scene_.layout.routes[index];
        QPolygonF points = visiblePoints(index);
        if (points.size() < 2) {
            return;
        }
        QPen pen = penOf(edge.kind, theme_);
        if (isSelected(index) && edge.kind != EdgeKind::Cause) {
            pen.setColor(pen.style() == Qt::SolidLine ? theme_.accent : pen.color());
            pen.setWidthF(std::max(pen.widthF(), 1.6));
        } else if (route.detour && pen.style() == Qt::SolidLine && edge.kind != EdgeKind::Cause) {
            pen.setColor(mix(pen.color(), theme_.canvas, 0.35));
        }
        painter_.setPen(thin(pen));
        if (detail_ == Detail::Blocks) {
            painter_.drawPolyline(points);
            return;
        }
        const QPointF tip = points.back();
        const QPointF direction(0, std::copysign(1.0, tip.y() - points[points.size() - 2].y()));
        painter_.setBrush(Qt::NoBrush);
        points.back() -= direction * (edge.kind == EdgeKind::Cause ? 4 : 0);
        painter_.drawPath(route.detour ? roundCorners(points) : curveThrough(points));
        if (route.touchesTo && detail_ == Detail::Everything) {
            drawArrowHead(painter_, edge.kind, tip, direction, pen.color(), theme_.canvas);
        }
    }

    void paintEdgeLabel(int index) {
        const Edge& edge = scene_.edges[index];
        if (edge.label.isEmpty()) {
            return;
        }
        const QRectF box = scene_.boxRect(edge.from);
        const QRectF label(box.right() - metrics_.chipWidth(edge.label) - 6, box.bottom() - 4,
                           metrics_.chipWidth(edge.label), 14);
        painter_.setPen(QPen(theme_.savedEdge, 1));
        painter_.setBrush(theme_.canvas);
        painter_.drawRoundedRect(label, 7, 7);
        drawText(metrics_.small, theme_.savedEdge, {label.left() + Metrics::kChipPadding, label.center().y()},
                 label.width(), edge.label);
    }

    /// On demand, since the names of all would hide the graph.
    void paintFoldedViews(int index) {
        const Edge& edge = scene_.edges[index];
        const auto points = scene_.layout.pointsOf(scene_.layout.routes[index]);
        const bool isCurrent = index == options_.selectedEdge;
        if (edge.through.isEmpty() || points.size() < 2 || (!isCurrent && !touches(index, options_.hovered))) {
            return;
        }
        const layout::Point& before = points[(points.size() - 1) / 2];
        const layout::Point& after = points[points.size() / 2];
        QRectF label(0, 0, metrics_.chipWidth(edge.through), 15);
        label.moveCenter({(before.x + after.x) / 2, (before.y + after.y) / 2});
        painter_.setPen(QPen(isCurrent ? theme_.accent : theme_.viewEdge, isCurrent ? 2 : 1));
        painter_.setBrush(theme_.teal.fill);
        painter_.drawRoundedRect(label, 7, 7);
        drawText(metrics_.small, theme_.teal.ink, {label.left() + Metrics::kChipPadding, label.center().y()},
                 label.width(), edge.through);
    }

    const Tint& tintOf(const Box& box, const Look& look) const {
        const bool isAtRest = look.state == NodeState::Idle || look.state == NodeState::Waiting;
        return box.accent && isAtRest ? theme_.tint(*box.accent) : theme_.tint(look.state);
    }

    QColor fillOf(const Box& box, const Look& look) const {
        if (look.heat >= 0) {
            return heatColor(look.heat, look.isTwoSided, theme_);
        }
        if (box.kind == BoxKind::Group && (look.state == NodeState::Idle || look.state == NodeState::Waiting)) {
            return theme_.group.fill;
        }
        return tintOf(box, look).fill;
    }

    QPen borderOf(int index, const Look& look) const {
        const Tint& tint = tintOf(scene_.boxes[index], look);
        if (standsOut(look)) {
            return {tint.ink, 2};
        }
        QPen pen(index == options_.hovered ? theme_.accent : mix(tint.fill, tint.ink, 0.6), 1);
        if (look.state == NodeState::NotYetMade || look.state == NodeState::NeverReached) {
            pen.setStyle(look.state == NodeState::NotYetMade ? Qt::DotLine : Qt::DashLine);
        }
        return pen;
    }

    void paintGlyph(const Box& box, const Look& look, QPointF center) {
        const QColor ink = theme_.tint(look.state).ink;
        if (box.kind == BoxKind::Op && look.state == NodeState::Idle) {
            painter_.fillRect(QRectF(center - QPointF(2, 2), QSizeF(5, 5)), mix(theme_.plain.fill, ink, 0.6));
            return;
        }
        const QString text = glyph(look.state);
        drawText(metrics_.symbol, ink, center - QPointF(5, 0), Metrics::kWidestBox, text);
    }

    void paintBox(int index) {
        const Box& box = scene_.boxes[index];
        const Look look = options_.look ? options_.look(index) : box.look;
        const QRectF rect = scene_.boxRect(index);
        if (detail_ == Detail::Blocks) {
            const Tint& tint = graph::tintOf(box.family, theme_);
            const QColor color = look.heat >= 0 ? fillOf(box, look) : mix(tint.fill, tint.ink, 0.5);
            painter_.fillRect(rect, standsOut(look) ? theme_.tint(look.state).ink : color);
        } else {
            paintShape(index, rect.adjusted(0.5, 0.5, -0.5, -0.5), look);
            paintFamily(box, rect, look);
        }
        if (detail_ == Detail::Everything) {
            paintContents(box, rect, look);
        }
        if (index == options_.selected) {
            const double gap = std::max(4.0, 3 / options_.zoom);
            painter_.setPen(QPen(theme_.accent, gap / 2));
            painter_.setBrush(Qt::NoBrush);
            painter_.drawRoundedRect(rect.adjusted(-gap, -gap, gap, gap), kRadius + gap, kRadius + gap);
        }
        if (detail_ == Detail::Everything) {
            paintTag(rect, look);
        }
        if (look.hasBreakpoint) {
            painter_.setPen(QPen(theme_.canvas, 1.5));
            painter_.setBrush(theme_.red.ink);
            painter_.drawEllipse(rect.topLeft() + QPointF(1, 1), 6, 6);
        }
    }

    void paintShape(int index, const QRectF& rect, const Look& look) {
        const Box& box = scene_.boxes[index];
        painter_.setPen(thin(borderOf(index, look)));
        painter_.setBrush(fillOf(box, look));
        if (detail_ < Detail::Everything || box.kind == BoxKind::Call) {
            painter_.drawRect(rect);
            return;
        }
        if (box.kind == BoxKind::Group) {
            painter_.drawRoundedRect(rect.translated(3, 3), kRadius, kRadius);
        }
        const double radius = box.kind == BoxKind::Op ? 3 * kRadius : kRadius;
        painter_.drawRoundedRect(rect, radius, radius);
    }

    /// A bar at the left edge, since the fill belongs to the state.
    void paintFamily(const Box& box, const QRectF& rect, const Look& look) {
        if (box.family != OpFamily::Other) {
            const QColor ink = graph::tintOf(box.family, theme_).ink;
            painter_.fillRect(QRectF(rect.left() + 3, rect.top() + 8, 3, rect.height() - 16),
                              look.state == NodeState::NotYetMade ? mix(ink, theme_.canvas, 0.6) : ink);
        }
    }

    void paintContents(const Box& box, const QRectF& rect, const Look& look) {
        const bool isFuture = look.state == NodeState::NotYetMade;
        const QColor ink = isFuture ? theme_.faded.ink : theme_.text;
        const double glyphX = rect.left() + Metrics::kPadding + 7;
        const double left = rect.left() + Metrics::kPadding + Metrics::kGlyphWidth;
        const double room = rect.right() - left - Metrics::kPadding;
        double y = rect.top() + Metrics::kVerticalPadding;
        paintGlyph(box, look, {glyphX, y + Metrics::kTitleHeight / 2});
        drawText(metrics_.title, ink, {left, y + Metrics::kTitleHeight / 2}, room, box.title);
        y += Metrics::kTitleHeight;
        if (!box.detail.isEmpty()) {
            const QColor color = look.heat >= 0 || isFuture ? ink : theme_.mutedText;
            drawText(metrics_.detail, color, {left, y + Metrics::kDetailHeight / 2}, room, box.detail);
            if (box.kind == BoxKind::Group) {
                drawExpander(painter_, false, {glyphX + 0.5, y + Metrics::kDetailHeight / 2}, theme_.mutedText);
            }
            y += Metrics::kDetailHeight;
        }
        if (!box.chips.isEmpty()) {
            paintChips(box.chips, {left, y + 3, room, Metrics::kChipsHeight - 4}, look);
            y += Metrics::kChipsHeight;
        }
        for (const Note& note : box.notes) {
            const double middle = y + Metrics::heightOf(note) - 8;
            paintBadge(note, {glyphX, middle});
            drawText(metrics_.detail, theme_.tint(note.role).ink, {left, middle}, room, note.text);
            y += Metrics::heightOf(note);
        }
    }

    /// A held slot is tinted, a released one is struck through, and an overwritten one is solid.
    void paintChips(const QStringList& chips, QRectF room, const Look& look) {
        for (int i = 0; i < chips.size(); ++i) {
            const bool overwritten = (look.overwritten >> i & 1) != 0;
            const bool released = (look.released >> i & 1) != 0;
            const bool isFaint = released || look.state == NodeState::NotYetMade;
            const QRectF chip(room.topLeft(), QSizeF(metrics_.chipWidth(chips[i]), room.height()));
            if (chip.width() > room.width() + 1) {
                return;
            }
            const QColor ink = overwritten ? theme_.plain.fill : isFaint ? theme_.mutedText : theme_.savedEdge;
            painter_.fillRect(chip, overwritten ? theme_.red.ink : mix(theme_.plain.fill, ink, isFaint ? 0.08 : 0.15));
            drawText(metrics_.small, ink, {chip.left() + Metrics::kChipPadding, chip.center().y()}, chip.width(),
                     chips[i]);
            if (released) {
                painter_.fillRect(QRectF(chip.left() + 2, chip.center().y() + 0.5, chip.width() - 4, 1), ink);
            }
            room.setLeft(chip.right() + Metrics::kChipGap);
        }
    }

    void paintBadge(const Note& note, QPointF center) {
        if (note.number == 0) {
            return;
        }
        const QString number = QString::number(note.number);
        painter_.setPen(Qt::NoPen);
        painter_.setBrush(theme_.tint(note.role).ink);
        painter_.drawEllipse(center, 7.5, 7.5);
        drawText(metrics_.badge, theme_.plain.fill, center - QPointF(metrics_.badge.widthOf(number) / 2, 0), 16,
                 number);
    }

    /// A word on the top edge of a box: its state if that calls for attention, else the figure behind its colour.
    void paintTag(const QRectF& rect, const Look& look) {
        const bool stands = standsOut(look);
        const QString text = !look.figure.isEmpty() ? look.figure : stands ? nameOf(look.state) : QString();
        if (text.isEmpty()) {
            return;
        }
        const double width = metrics_.badge.widthOf(text) + 2 * Metrics::kChipPadding;
        const QRectF tag(rect.right() - width - 4, rect.top() - 9, width, 14);
        painter_.setPen(Qt::NoPen);
        painter_.setBrush(stands ? theme_.tint(look.state).ink : theme_.mutedText);
        painter_.drawRoundedRect(tag, 3, 3);
        drawText(metrics_.badge, theme_.plain.fill, {tag.left() + Metrics::kChipPadding, tag.center().y()}, width,
                 text);
    }

    QPainter& painter_;
    const Scene& scene_;
    const PaintOptions& options_;
    const Theme& theme_;
    Detail detail_;
    QRectF area_;
    Metrics metrics_;
    /// Thousands of detours may pass the screen along the same few lanes.
    std::set<double> drawnLanes_;
};

} // namespace

void paintScene(QPainter& painter, const Scene& scene, const PaintOptions& options) {
    painter.save();
    ScenePainter(painter, scene, options).paint();
    painter.restore();
}

} // namespace retrograde::graph
