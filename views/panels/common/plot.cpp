#include "views/panels/common/plot.h"

#include <QMouseEvent>
#include <QPainter>

#include <algorithm>
#include <cmath>

namespace retrograde {
namespace {

constexpr double kPadding = 8;

QPen penOf(const Plot::Series& series, const Theme& theme) {
    return {(theme.*series.tint).ink, 1.6, series.isDashed ? Qt::DashLine : Qt::SolidLine, Qt::FlatCap, Qt::RoundJoin};
}

} // namespace

Plot::Plot(const QString& title, Format formatX, Format formatY, QWidget* parent)
    : QWidget(parent), formatX_(std::move(formatX)), formatY_(std::move(formatY)) {
    setWindowTitle(title);
    setAccessibleName(title);
    setCursor(Qt::CrossCursor);
}

void Plot::setSeries(std::vector<Series> series) {
    series_ = std::move(series);
    std::optional<double> left;
    right_ = 0;
    top_ = 0;
    QStringList names;
    for (const Series& each : series_) {
        const auto cover = [&](QPointF point) {
            left = std::min(left.value_or(point.x()), point.x());
            right_ = std::max(right_, point.x());
            top_ = std::max(top_, point.y());
        };
        std::for_each(each.points.begin(), each.points.end(), cover);
        if (each.mark) {
            cover(*each.mark);
        }
        names << each.name;
    }
    left_ = left.value_or(0);
    setAccessibleDescription(names.join(QLatin1String("; ")));
    update();
}

void Plot::setCursorAt(std::optional<double> x) {
    cursor_ = x;
    update();
}

QRectF Plot::area() const {
    const double line = fontMetrics().height();
    const double labels =
        std::max(fontMetrics().horizontalAdvance(formatY_(top_)), fontMetrics().horizontalAdvance(formatY_(0)));
    return QRectF(rect()).adjusted(labels + 2 * kPadding, 2 * line + 2 * kPadding, -2 * kPadding, -line - kPadding);
}

QPointF Plot::positionOf(QPointF point) const {
    const QRectF room = area();
    const double across = right_ > left_ ? (point.x() - left_) / (right_ - left_) : 0.5;
    return {room.left() + across * room.width(), room.bottom() - (top_ > 0 ? point.y() / top_ : 0) * room.height()};
}

/// Of the points that fall on one column of pixels, the highest stands for all.
QPolygonF Plot::lineOf(const Series& series) const {
    const QPointF origin = positionOf({left_, 0});
    const QPointF extent = positionOf({right_, top_}) - origin;
    const QPointF scale(right_ > left_ ? extent.x() / (right_ - left_) : 0, top_ > 0 ? extent.y() / top_ : 0);
    QPolygonF line;
    double held = 0;
    for (const QPointF& point : series.points) {
        const QPointF at(std::round(origin.x() + (point.x() - left_) * scale.x()), origin.y() + point.y() * scale.y());
        if (series.hasDots || line.isEmpty()) {
            line << at;
        } else if (at.x() == line.back().x()) {
            line.back().setY(std::min(line.back().y(), at.y()));
        } else {
            const double left = line.back().x();
            line << QPointF(left, held) << QPointF(at.x(), held) << at;
        }
        held = at.y();
    }
    return line;
}

void Plot::paintAxes(QPainter& painter, const Theme& theme) const {
    const QRectF room = area();
    const double line = fontMetrics().height();
    for (const double value : {0.0, top_}) {
        const double y = std::round(positionOf({0, value}).y());
        painter.fillRect(QRectF(room.left(), y, room.width(), 1), theme.border);
        painter.setPen(theme.mutedText);
        painter.drawText(QRectF(0, y - line / 2, room.left() - kPadding, line), Qt::AlignRight, formatY_(value));
    }
    const QRectF below(room.left(), room.bottom() + kPadding / 2, room.width(), line);
    painter.drawText(below, right_ > left_ ? Qt::AlignLeft : Qt::AlignHCenter, formatX_(left_));
    if (right_ > left_) {
        painter.drawText(below, Qt::AlignRight, formatX_(right_));
    }
}

void Plot::paintKey(QPainter& painter, const Theme& theme) const {
    constexpr double kSample = 18;
    const double line = fontMetrics().height();
    double x = kPadding;
    for (const Series& each : series_) {
        const double y = kPadding / 2 + 1.5 * line;
        painter.setPen(penOf(each, theme));
        painter.drawLine(QPointF(x, y), QPointF(x + kSample, y));
        painter.setPen(theme.mutedText);
        painter.drawText(QRectF(x + kSample + 4, y - line / 2, width(), line), 0, each.name);
        x += kSample + 4 + fontMetrics().horizontalAdvance(each.name) + kPadding;
    }
}

void Plot::paintEvent(QPaintEvent* /*event*/) {
    const Theme& theme = Theme::of(palette());
    QPainter painter(this);
    painter.fillRect(rect(), theme.base);
    painter.setPen(theme.text);
    painter.drawText(QRectF(rect()).adjusted(kPadding, kPadding / 2, 0, 0), 0, windowTitle());
    if (series_.empty()) {
        return;
    }
    paintAxes(painter, theme);
    if (cursor_ && *cursor_ >= left_ && *cursor_ <= right_) {
        painter.fillRect(QRectF(positionOf({*cursor_, 0}).x(), area().top(), 1, area().height()), theme.accent);
    }
    painter.setRenderHint(QPainter::Antialiasing);
    paintKey(painter, theme);
    for (const Series& each : series_) {
        const QPolygonF line = lineOf(each);
        const QColor ink = (theme.*each.tint).ink;
        painter.setPen(penOf(each, theme));
        painter.drawPolyline(line);
        painter.setPen(QPen(ink, 1.6));
        painter.setBrush(ink);
        for (const QPointF& point : each.hasDots ? line : QPolygonF()) {
            painter.drawEllipse(point, 1.6, 1.6);
        }
        painter.setBrush(Qt::NoBrush);
        if (each.mark) {
            painter.drawEllipse(positionOf(*each.mark), 5.5, 5.5);
        }
    }
}

void Plot::mousePressEvent(QMouseEvent* event) {
    mouseMoveEvent(event);
}

void Plot::mouseMoveEvent(QMouseEvent* event) {
    if (series_.empty() || series_[0].points.empty()) {
        return;
    }
    const Series& first = series_[0];
    const QPointF origin = positionOf({0, 0});
    const QPointF scale = positionOf({1, 1}) - origin;
    const auto distance = [&](QPointF point) {
        const QPointF way = origin + QPointF(point.x() * scale.x(), point.y() * scale.y()) - event->position();
        return std::hypot(way.x(), first.hasDots ? way.y() : 0);
    };
    const auto nearest = std::min_element(first.points.begin(), first.points.end(),
                                          [&](QPointF a, QPointF b) { return distance(a) < distance(b); });
    Q_EMIT pointChosen(static_cast<int>(nearest - first.points.begin()));
}

} // namespace retrograde
