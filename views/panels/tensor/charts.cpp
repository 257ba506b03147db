#include "views/panels/tensor/charts.h"

#include "views/document/theme.h"
#include "views/panels/common/text.h"

#include <QHelpEvent>
#include <QPainter>
#include <QToolTip>

#include <algorithm>
#include <cmath>

namespace retrograde {
namespace {

constexpr int kMargin = 8;
constexpr double kLargestCell = 40;

/// Which of `count` equal parts of a range a coordinate falls in.
std::int64_t partAt(double at, double from, double length, std::int64_t count) {
    const auto part = static_cast<std::int64_t>((at - from) / length * static_cast<double>(count));
    return std::clamp<std::int64_t>(part, 0, count - 1);
}

} // namespace

HeatMap::HeatMap() {
    setAccessibleName(tr("Heat map"));
}

void HeatMap::setMatrix(const Array& matrix, Thumbnail thumbnail) {
    matrix_ = matrix;
    thumbnail_ = std::move(thumbnail);
    largest_ = 0;
    for (const double value : thumbnail_.cells) {
        largest_ = std::isfinite(value) ? std::max(largest_, std::abs(value)) : largest_;
    }
    image_ = {};
    update();
}

QRectF HeatMap::pictureBox() const {
    const QRectF room = rect().adjusted(kMargin, kMargin, -kMargin, -2 * kMargin - fontMetrics().height());
    QRectF box(0, 0, std::min(room.width(), thumbnail_.columns * kLargestCell),
               std::min(room.height(), thumbnail_.rows * kLargestCell));
    box.moveCenter(room.center());
    return box;
}

bool HeatMap::event(QEvent* event) {
    if (event->type() == QEvent::PaletteChange) {
        image_ = {};
    } else if (event->type() == QEvent::ToolTip && !thumbnail_.cells.empty()) {
        const auto* help = static_cast<QHelpEvent*>(event);
        if (const QRectF box = pictureBox(); box.contains(help->pos())) {
            const std::int64_t row = partAt(help->y(), box.top(), box.height(), matrix_.sizes[0]);
            const std::int64_t column = partAt(help->x(), box.left(), box.width(), matrix_.sizes[1]);
            const double value = matrix_.at(row * matrix_.sizes[1] + column);
            QToolTip::showText(help->globalPos(), tr("[%1, %2] = %3").arg(row).arg(column).arg(numberText(value, 7)),
                               this);
            return true;
        }
    }
    return QWidget::event(event);
}

void HeatMap::paintEvent(QPaintEvent* /*event*/) {
    const Theme& theme = Theme::of(palette());
    QPainter painter(this);
    painter.fillRect(rect(), theme.base);
    if (thumbnail_.cells.empty()) {
        return;
    }
    if (image_.isNull()) {
        image_ = QImage(thumbnail_.columns, thumbnail_.rows, QImage::Format_RGB32);
        for (int i = 0; i < std::ssize(thumbnail_.cells); ++i) {
            const double value = thumbnail_.cells[i];
            const QColor colour =
                std::isfinite(value) ? theme.diverging(largest_ > 0 ? value / largest_ : 0) : theme.red.ink;
            image_.setPixel(i % thumbnail_.columns, i / thumbnail_.columns, colour.rgb());
        }
    }
    painter.drawImage(pictureBox(), image_);
    painter.setPen(theme.border);
    painter.drawRect(pictureBox());
    crossOutNonFinite(painter);
    paintLegend(painter);
}

void HeatMap::crossOutNonFinite(QPainter& painter) const {
    const QRectF box = pictureBox();
    const QSizeF cell(box.width() / thumbnail_.columns, box.height() / thumbnail_.rows);
    const double arm = std::min(cell.width(), cell.height()) / 4;
    if (arm < 1) {
        return;
    }
    painter.setPen(QPen(Theme::of(palette()).base, 1.5));
    for (int i = 0; i < std::ssize(thumbnail_.cells); ++i) {
        if (!std::isfinite(thumbnail_.cells[i])) {
            const int row = i / thumbnail_.columns;
            const QPointF centre(box.left() + (i % thumbnail_.columns + 0.5) * cell.width(),
                                 box.top() + (row + 0.5) * cell.height());
            painter.drawLine(centre - QPointF(arm, arm), centre + QPointF(arm, arm));
            painter.drawLine(centre - QPointF(arm, -arm), centre + QPointF(arm, -arm));
        }
    }
}

void HeatMap::paintLegend(QPainter& painter) const {
    const Theme& theme = Theme::of(palette());
    const int line = fontMetrics().height();
    const QRectF legend(kMargin, height() - kMargin - line, width() - 2 * kMargin, line);
    const QString lowest = numberText(largest_ > 0 ? -largest_ : 0);
    const int label = fontMetrics().horizontalAdvance(lowest) + kMargin;
    const QRectF bar = legend.adjusted(label, 4, -label, -4);
    QLinearGradient scale(bar.topLeft(), bar.topRight());
    scale.setStops({{0, theme.diverging(-1)}, {0.5, theme.diverging(0)}, {1, theme.diverging(1)}});
    painter.fillRect(bar, scale);
    painter.setPen(theme.mutedText);
    painter.drawText(legend, Qt::AlignLeft, lowest);
    painter.drawText(legend, Qt::AlignRight, numberText(largest_));
}

Histogram::Histogram() {
    setAccessibleName(tr("Histogram"));
}

void Histogram::setCounts(std::vector<std::int64_t> counts, double min, double max) {
    counts_ = std::move(counts);
    min_ = min;
    max_ = max;
    update();
}

QRectF Histogram::plotBox() const {
    const int line = fontMetrics().height();
    return rect().adjusted(kMargin, kMargin + line, -kMargin, -kMargin - line);
}

bool Histogram::event(QEvent* event) {
    if (event->type() != QEvent::ToolTip || counts_.empty()) {
        return QWidget::event(event);
    }
    const auto* help = static_cast<QHelpEvent*>(event);
    const std::int64_t bin = partAt(help->x(), plotBox().left(), plotBox().width(), std::ssize(counts_));
    const auto edge = [&](std::int64_t i) {
        return numberText(std::lerp(min_, max_, static_cast<double>(i) / static_cast<double>(counts_.size())));
    };
    QToolTip::showText(help->globalPos(), tr("%1 to %2: %3").arg(edge(bin), edge(bin + 1), countText(counts_[bin])),
                       this);
    return true;
}

void Histogram::paintEvent(QPaintEvent* /*event*/) {
    const Theme& theme = Theme::of(palette());
    QPainter painter(this);
    painter.fillRect(rect(), theme.base);
    painter.setPen(theme.mutedText);
    const std::int64_t tallest = counts_.empty() ? 0 : *std::max_element(counts_.begin(), counts_.end());
    if (tallest == 0) {
        painter.drawText(rect(), Qt::AlignCenter, counts_.empty() ? QString() : tr("No finite elements"));
        return;
    }
    const QRectF box = plotBox();
    const double barWidth = box.width() / static_cast<double>(counts_.size());
    for (int bin = 0; bin < std::ssize(counts_); ++bin) {
        // A lone outlier is often what the user is looking for, so no bar is too low to see.
        const double exact = box.height() * static_cast<double>(counts_[bin]) / static_cast<double>(tallest);
        const double bar = counts_[bin] > 0 ? std::max(exact, 2.0) : 0;
        painter.fillRect(QRectF(box.left() + bin * barWidth, box.bottom() - bar, barWidth - 1, bar), theme.accent);
    }
    const QRect labels = rect().adjusted(kMargin, kMargin / 2, -kMargin, -kMargin / 2);
    painter.drawText(labels, Qt::AlignLeft | Qt::AlignTop, tr("Tallest bar: %1").arg(countText(tallest)));
    if (min_ == max_) {
        painter.drawText(labels, Qt::AlignHCenter | Qt::AlignBottom, numberText(min_));
    } else {
        painter.drawText(labels, Qt::AlignLeft | Qt::AlignBottom, numberText(min_));
        painter.drawText(labels, Qt::AlignRight | Qt::AlignBottom, numberText(max_));
    }
    painter.setPen(theme.border);
    painter.drawLine(box.bottomLeft(), box.bottomRight());
}

} // namespace retrograde
