#include "views/overview/course_chart.h"

#include "views/document/theme.h"
#include "views/panels/common/text.h"

#include <QHelpEvent>
#include <QPainter>
#include <QToolTip>

#include <algorithm>
#include <cmath>

namespace retrograde {
namespace {

using stats::Incident;

constexpr int kPadding = 8;
constexpr int kMarkSize = 5;

const Tint& tintOf(const Incident& incident, const Theme& theme) {
    return incident.kind == Incident::Kind::SkippedUpdate ? theme.grey : theme.red;
}

QString nameOf(const Incident& incident) {
    switch (incident.kind) {
    case Incident::Kind::SkippedUpdate:
        return CourseChart::tr("The scaler skipped the update");
    case Incident::Kind::NonFinite:
        return CourseChart::tr("A NaN or an Inf");
    case Incident::Kind::Finding:
        break;
    }
    return CourseChart::tr("Finding %1").arg(incident.finding + 1);
}

QColor colourOf(int level, const Theme& theme) {
    if (level == 0 || level == Overview::kNonFinite) {
        return level == 0 ? theme.border : theme.red.ink;
    }
    return theme.diverging(static_cast<double>(level - Overview::kTypical) / Overview::kReach);
}

} // namespace

CourseChart::CourseChart() {
    setAccessibleName(tr("Loss and gradient norms over the run"));
    setCursor(Qt::PointingHandCursor);
}

void CourseChart::setOverview(std::shared_ptr<const Overview> overview) {
    overview_ = std::move(overview);
    picture_ = {};
    update();
}

void CourseChart::setIteration(std::optional<std::int64_t> iteration) {
    if (std::exchange(iteration_, iteration) != iteration) {
        update();
    }
}

QRect CourseChart::lossArea() const {
    const int left = std::min(width() / 4, 26 * fontMetrics().averageCharWidth());
    const int top = fontMetrics().height() + kPadding;
    return {left, top, width() - left - 2 * kPadding, std::max(24, (height() - 3 * top) / 4)};
}

QRect CourseChart::mapArea() const {
    const int line = fontMetrics().height();
    QRect area = lossArea();
    area.moveTop(area.bottom() + line + 2 * kPadding);
    area.setBottom(std::max(area.top() + 8, height() - line - kPadding));
    return area;
}

double CourseChart::middleOf(std::size_t stretch) const {
    const QRect area = mapArea();
    return area.left() + area.width() * (static_cast<double>(stretch) + 0.5) /
                             static_cast<double>(overview_->course.stretches.size());
}

std::size_t CourseChart::stretchAt(int x) const {
    const auto count = std::ssize(overview_->course.stretches);
    return std::clamp<std::ptrdiff_t>((x - mapArea().left()) * count / mapArea().width(), 0, count - 1);
}

QPoint CourseChart::positionOf(int layer, std::int64_t iteration) const {
    const QRect area = mapArea();
    return {static_cast<int>(middleOf(overview_->course.stretchOf(iteration))),
            area.top() + static_cast<int>(area.height() * (layer + 0.5) / overview_->levels.height())};
}

int CourseChart::layerInRow(int row, int rows, int stretch) const {
    const QImage& levels = overview_->levels;
    const auto distance = [&](int layer) {
        const int level = levels.constScanLine(layer)[stretch];
        return level == 0 ? 0 : std::abs(level - Overview::kTypical);
    };
    const auto edge = [&](int at) { return static_cast<int>(std::int64_t{at} * levels.height() / rows); };
    int furthest = edge(row);
    for (int layer = furthest + 1, end = edge(row + 1); layer < end; ++layer) {
        furthest = distance(layer) > distance(furthest) ? layer : furthest;
    }
    return furthest;
}

int CourseChart::layerAt(QPoint position) const {
    const QRect area = mapArea();
    if (overview_->levels.isNull() || position.y() < area.top() || position.y() > area.bottom()) {
        return -1;
    }
    return layerInRow(position.y() - area.top(), area.height(), static_cast<int>(stretchAt(position.x())));
}

const Incident* CourseChart::incidentAt(QPoint position) const {
    const stats::Course& course = overview_->course;
    const auto found = std::find_if(course.incidents.rbegin(), course.incidents.rend(), [&](const Incident& each) {
        return std::abs(middleOf(course.stretchOf(each.iteration)) - position.x()) <= kMarkSize;
    });
    return found == course.incidents.rend() || position.y() > lossArea().bottom() ? nullptr : &*found;
}

QString CourseChart::describe(QPoint position) const {
    if (isEmpty()) {
        return {};
    }
    if (const Incident* incident = incidentAt(position)) {
        return tr("%1 in iteration %2").arg(nameOf(*incident), countText(incident->iteration));
    }
    const std::size_t index = stretchAt(position.x());
    const stats::Stretch& stretch = overview_->course.stretches[index];
    QString text = stretch.first == stretch.last
                       ? tr("Iteration %1").arg(countText(stretch.first))
                       : tr("Iterations %1 to %2").arg(countText(stretch.first), countText(stretch.last));
    if (stretch.meanLoss) {
        text += tr(", loss %1").arg(numberText(*stretch.meanLoss));
    }
    if (const int layer = layerAt(position); layer >= 0) {
        const std::optional<float>& norm = overview_->course.layers[layer].norms[index];
        text += u'\n' + toQString(overview_->course.layers[layer].path) +
                (norm ? tr(": gradient norm %1").arg(numberText(*norm, 3)) : tr(": no gradient was measured"));
    }
    return text;
}

bool CourseChart::event(QEvent* event) {
    if (event->type() == QEvent::PaletteChange || event->type() == QEvent::Resize) {
        picture_ = {};
    } else if (event->type() == QEvent::ToolTip) {
        const auto* help = static_cast<QHelpEvent*>(event);
        QToolTip::showText(help->globalPos(), plainToolTip(describe(help->pos())), this);
        return true;
    }
    return QWidget::event(event);
}

void CourseChart::mousePressEvent(QMouseEvent* event) {
    if (isEmpty() || event->button() != Qt::LeftButton) {
        return;
    }
    const Incident* incident = incidentAt(event->pos());
    if (incident != nullptr && incident->kind == Incident::Kind::Finding) {
        Q_EMIT findingChosen(incident->finding);
        return;
    }
    const int layer = layerAt(event->pos());
    Q_EMIT placeChosen(layer < 0 ? QString() : toQString(overview_->course.layers[layer].path),
                       incident != nullptr ? incident->iteration
                                           : overview_->course.stretches[stretchAt(event->pos().x())].first);
}

void CourseChart::paintLoss(QPainter& painter, const Theme& theme) const {
    const std::vector<stats::Stretch>& stretches = overview_->course.stretches;
    const QRect area = lossArea();
    double low = INFINITY;
    double high = -INFINITY;
    for (const stats::Stretch& stretch : stretches) {
        low = std::min(low, stretch.leastLoss.value_or(low));
        high = std::max(high, stretch.greatestLoss.value_or(high));
    }
    const bool isLogarithmic = low > 0 && high > 100 * low;
    painter.setPen(theme.text);
    painter.drawText(kPadding, area.top() - kPadding, isLogarithmic ? tr("Loss, on a log scale") : tr("Loss"));
    painter.fillRect(area.left(), area.bottom(), area.width(), 1, theme.border);
    painter.setPen(theme.mutedText);
    if (low > high) {
        painter.drawText(area, Qt::AlignCenter, tr("No finite loss was measured."));
        return;
    }
    const QRect labels(0, area.top(), area.left() - kPadding, area.height());
    painter.drawText(labels, Qt::AlignRight | Qt::AlignTop, numberText(high, 3));
    painter.drawText(labels, Qt::AlignRight | Qt::AlignBottom,
                     high > low && area.height() > 2 * fontMetrics().height() ? numberText(low, 3) : QString());
    const auto heightOf = [&](double loss) {
        const double share = isLogarithmic ? std::log(loss / low) / std::log(high / low) : (loss - low) / (high - low);
        return area.bottom() - 2 - (high > low ? share : 1) * (area.height() - 4);
    };
    const double pitch = static_cast<double>(area.width()) / static_cast<double>(stretches.size());
    painter.setRenderHint(QPainter::Antialiasing);
    painter.setPen(QPen(theme.accent, 1.5));
    painter.setBrush(theme.accent);
    std::optional<QPointF> previous;
    for (std::size_t i = 0; i < stretches.size(); ++i) {
        const stats::Stretch& stretch = stretches[i];
        if (!stretch.meanLoss) {
            previous.reset();
            continue;
        }
        const QPointF point(middleOf(i), heightOf(*stretch.meanLoss));
        const double top = heightOf(stretch.greatestLoss.value_or(high));
        painter.fillRect(QRectF(point.x() - pitch / 2, top, pitch, heightOf(stretch.leastLoss.value_or(low)) - top),
                         theme.blue.fill);
        if (previous) {
            painter.drawLine(*previous, point);
        }
        if (!previous || pitch > 2 * kPadding) {
            painter.drawEllipse(point, 1.5, 1.5);
        }
        previous = point;
    }
}

void CourseChart::paintIncidents(QPainter& painter, const Theme& theme) const {
    const QRect area = lossArea();
    painter.setPen(Qt::NoPen);
    for (const Incident& incident : overview_->course.incidents) {
        const QPointF tip(middleOf(overview_->course.stretchOf(incident.iteration)), area.top());
        painter.setBrush(tintOf(incident, theme).ink);
        painter.drawPolygon(
            QPolygonF({tip, tip + QPointF(-kMarkSize, -2 * kMarkSize), tip + QPointF(kMarkSize, -2 * kMarkSize)}));
        if (incident.kind == Incident::Kind::Finding) {
            painter.fillRect(QRectF(tip.x() - 0.5, tip.y(), 1, area.height()), theme.red.ink);
        }
    }
    painter.setRenderHint(QPainter::Antialiasing, false);
}

void CourseChart::paintMap(QPainter& painter, const Theme& theme) const {
    const QRect area = mapArea();
    const QImage& levels = overview_->levels;
    QImage image(levels.width(), std::min(levels.height(), area.height()), QImage::Format_Indexed8);
    image.setColorCount(Overview::kNonFinite + 1);
    for (int level = 0; level <= Overview::kNonFinite; ++level) {
        image.setColor(level, colourOf(level, theme).rgb());
    }
    for (int row = 0; row < image.height(); ++row) {
        uchar* line = image.scanLine(row);
        for (int stretch = 0; stretch < image.width(); ++stretch) {
            line[stretch] = levels.constScanLine(layerInRow(row, image.height(), stretch))[stretch];
        }
    }
    painter.drawImage(area, image);
    painter.setPen(theme.border);
    painter.setBrush(Qt::NoBrush);
    painter.drawRect(area.adjusted(-1, -1, 0, 0));
}

void CourseChart::paintScale(QPainter& painter, const Theme& theme) const {
    constexpr int kWidth = 90;
    const double typical = overview_->course.typicalNorm;
    const int baseline = mapArea().top() - 6;
    painter.setPen(theme.text);
    painter.drawText(kPadding, baseline, tr("Gradient norm by layer"));
    if (typical == 0) {
        return;
    }
    const QString low = numberText(typical / overview_->spread, 2);
    const QString high = numberText(typical * overview_->spread, 2);
    const int right = mapArea().right() - fontMetrics().horizontalAdvance(high) - 4;
    painter.setPen(theme.mutedText);
    painter.drawText(right + 4, baseline, high);
    painter.drawText(right - kWidth - 4 - fontMetrics().horizontalAdvance(low), baseline, low);
    for (int x = 0; x < kWidth; ++x) {
        painter.fillRect(right - kWidth + x, baseline - 9, 1, 9, theme.diverging(2.0 * x / kWidth - 1));
    }
}

/// The layers with the least and the greatest gradient come first, and then as many others as there is room for.
void CourseChart::paintLayerNames(QPainter& painter, const Theme& theme) const {
    const std::vector<stats::Layer>& layers = overview_->course.layers;
    const QRect area = mapArea();
    const int line = fontMetrics().height();
    std::vector<QRect> taken;
    const auto name = [&](int layer, const QColor& colour) {
        const int y = positionOf(layer, 0).y();
        const QRect room(kPadding,
                         std::clamp(y - line / 2, area.top() - 2, std::max(area.top(), area.bottom() - line / 2)),
                         area.left() - 2 * kPadding, line);
        if (std::ranges::any_of(taken,
                                [&](const QRect& other) { return other.adjusted(0, 1, 0, -1).intersects(room); })) {
            return;
        }
        taken.push_back(room);
        painter.setPen(colour);
        painter.drawText(room, Qt::AlignRight | Qt::AlignVCenter,
                         fontMetrics().elidedText(toQString(layers[layer].path), Qt::ElideLeft, room.width()));
        painter.fillRect(area.left() - 5, y, 4, 1, colour);
    };
    if (overview_->ranking.size() > 1) {
        name(overview_->ranking.front(), theme.blue.ink);
        name(overview_->ranking.back(), theme.amber.ink);
    }
    for (int layer = 0; layer < std::ssize(layers); ++layer) {
        name(layer, theme.mutedText);
    }
}

void CourseChart::paintIterations(QPainter& painter, const Theme& theme) const {
    const std::vector<stats::Stretch>& stretches = overview_->course.stretches;
    const QRect area = mapArea();
    const int baseline = area.bottom() + fontMetrics().ascent() + 3;
    painter.setPen(theme.mutedText);
    painter.drawText(area.left() - kPadding - fontMetrics().horizontalAdvance(tr("iteration")), baseline,
                     tr("iteration"));
    const int room = fontMetrics().horizontalAdvance(countText(stretches.back().last)) + 4 * kPadding;
    std::int64_t stride = 1;
    for (int i = 0;
         static_cast<double>(stretches.back().last - stretches.front().first) / static_cast<double>(stride) * room >
         area.width();
         ++i) {
        stride = i % 3 == 1 ? stride / 2 * 5 : stride * 2;
    }
    int written = 0;
    for (std::size_t i = 0; i < stretches.size(); ++i) {
        const std::int64_t number = stretches[i].last / stride * stride;
        const QString text = countText(number);
        const int width = fontMetrics().horizontalAdvance(text);
        const int left =
            std::clamp(qRound(middleOf(i)) - width / 2, area.left(), std::max(area.left(), this->width() - width - 2));
        if (number >= stretches[i].first && left > written) {
            painter.drawText(left, baseline, text);
            written = left + width + kPadding;
        }
    }
}

void CourseChart::paintEvent(QPaintEvent* /*event*/) {
    const Theme& theme = Theme::of(palette());
    if (picture_.isNull() || picture_.devicePixelRatio() != devicePixelRatio()) {
        picture_ = QPixmap(size() * devicePixelRatio());
        picture_.setDevicePixelRatio(devicePixelRatio());
        picture_.fill(theme.base);
        QPainter painter(&picture_);
        painter.setFont(font());
        if (!isEmpty()) {
            paintLoss(painter, theme);
            paintIncidents(painter, theme);
            paintIterations(painter, theme);
        }
        if (!isEmpty() && !overview_->levels.isNull()) {
            paintMap(painter, theme);
            paintScale(painter, theme);
            paintLayerNames(painter, theme);
        }
    }
    QPainter painter(this);
    painter.drawPixmap(0, 0, picture_);
    if (!isEmpty() && iteration_ && overview_->course.stretches.size() > 1) {
        const double pitch = std::max(3.0, static_cast<double>(mapArea().width()) /
                                               static_cast<double>(overview_->course.stretches.size()));
        const double middle = middleOf(overview_->course.stretchOf(*iteration_));
        painter.setPen(theme.mutedText);
        painter.drawRect(QRectF(middle - pitch / 2, mapArea().top() - 1, pitch, mapArea().height() + 1));
    }
}

} // namespace retrograde
