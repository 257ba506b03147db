#include "views/panels/common/badge.h"

#include <QApplication>
#include <QPainter>

namespace retrograde {

void paintBadge(QPainter& painter, const QRectF& box, int number, Role role, const Theme& theme) {
    QFont font = QApplication::font();
    font.setBold(true);
    font.setPixelSize(std::max(1, qRound(box.height() * (number < 10 ? 0.72 : 0.58))));

    painter.save();
    painter.setRenderHint(QPainter::Antialiasing);
    painter.setPen(Qt::NoPen);
    painter.setBrush(theme.tint(role).ink);
    painter.drawEllipse(box);
    painter.setFont(font);
    painter.setPen(theme.base);
    painter.drawText(box, Qt::AlignCenter, QString::number(number));
    painter.restore();
}

} // namespace retrograde
