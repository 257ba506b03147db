#include "views/graph/minimap.h"

#include "views/graph/canvas.h"
#include "views/graph/symbols.h"

#include <QMouseEvent>
#include <QPainter>

#include <algorithm>

namespace retrograde::graph {
namespace {

constexpr int kMargin = 8;
constexpr double kInset = 4;
constexpr size_t kMostBoxesDrawn = 3000;

QRectF atLeast(const QRectF& rect, double width, double height) {
    QRectF grown({}, rect.size().expandedTo({width, height}));
    grown.moveCenter(rect.center());
    return grown;
}

} // namespace

Minimap::Minimap(Canvas& canvas) : QWidget(&canvas), canvas_(canvas) {
    setAccessibleName(tr("Minimap"));
    setAttribute(Qt::WA_Hover);
    setAttribute(Qt::WA_NoMousePropagation);
    setCursor(Qt::PointingHandCursor);
}

void Minimap::invalidate() {
    picture_ = {};
    update();
}

void Minimap::follow() {
    const QRectF all = canvas_.scene().bounds();
    const QRect room = canvas_.viewport()->geometry();
    const double slack = 16 / canvas_.zoom();
    const bool needed = !canvas_.scene().boxes.empty() && room.width() > 240 &&
                        !canvas_.visibleArea().adjusted(-slack, -slack, slack, slack).contains(all);
    setVisible(needed);
    if (!needed) {
        return;
    }
    const QSizeF most(std::min(120, room.width() / 7), std::min(260, room.height() / 2));
    const QSize size = all.size().scaled(most, Qt::KeepAspectRatio).expandedTo({44, 44}).toSize();
    QRect place(room.topRight() + QPoint(-kMargin - size.width(), kMargin), size);
    if (const int box = canvas_.selected(); box >= 0 && !underMouse()) {
        const QRectF selected = canvas_.scene().boxRect(box);
        if (QRectF(canvas_.toViewport(selected.topLeft()), selected.size() * canvas_.zoom()).intersects(place)) {
            place.moveBottomLeft(room.bottomLeft() + QPoint(kMargin, -kMargin));
        }
    }
    setGeometry(underMouse() ? geometry() : place);
    update();
}

QTransform Minimap::fromScene() const {
    const QRectF all = canvas_.scene().bounds();
    return QTransform::fromTranslate(kInset, kInset)
        .scale((width() - 2 * kInset) / all.width(), (height() - 2 * kInset) / all.height())
        .translate(-all.left(), -all.top());
}

void Minimap::renderScene() {
    const Scene& scene = canvas_.scene();
    const Theme& theme = Theme::of(palette());
    const QTransform transform = fromScene();
    picture_ = QPixmap(size() * devicePixelRatio());
    picture_.setDevicePixelRatio(devicePixelRatio());
    picture_.fill(theme.base);
    QPainter painter(&picture_);
    if (scene.boxes.size() > kMostBoxesDrawn) {
        for (const QRectF& block : scene.boxIndex.silhouette(scene.bounds(), 1 / transform.m22())) {
            painter.fillRect(transform.mapRect(block), theme.faded.ink);
        }
    }
    for (int box = 0; box < std::ssize(scene.boxes); ++box) {
        if (!scene.boxes[box].notes.empty() && scene.boxes[box].notes.front().number > 0) {
            painter.fillRect(atLeast(transform.mapRect(scene.boxRect(box)), 6, 3),
                             penOf(EdgeKind::Cause, theme).color());
        } else if (scene.boxes.size() <= kMostBoxesDrawn) {
            painter.fillRect(atLeast(transform.mapRect(scene.boxRect(box)), 1, 1), theme.faded.ink);
        }
    }
    painter.setPen(theme.border);
    painter.drawRect(rect().adjusted(0, 0, -1, -1));
}

void Minimap::paintEvent(QPaintEvent* /*event*/) {
    if (picture_.size() != size() * devicePixelRatio()) {
        renderScene();
    }
    const Scene& scene = canvas_.scene();
    const Theme& theme = Theme::of(palette());
    const QTransform transform = fromScene();
    QPainter painter(this);
    painter.setOpacity(underMouse() ? 1 : 0.55);
    painter.drawPixmap(0, 0, picture_);
    painter.setOpacity(1);
    for (const auto& [box, color] : {std::pair(canvas_.selected(), theme.accent), {scene.focus, theme.red.ink}}) {
        if (box >= 0) {
            painter.fillRect(atLeast(transform.mapRect(scene.boxRect(box)), 8, 3), color);
        }
    }
    QColor wash = theme.accent;
    wash.setAlpha(28);
    painter.setPen(theme.accent);
    painter.setBrush(wash);
    painter.drawRect(atLeast(transform.mapRect(canvas_.visibleArea()), 6, 6) & QRectF(rect().adjusted(0, 0, -1, -1)));
}

void Minimap::mousePressEvent(QMouseEvent* event) {
    mouseMoveEvent(event);
}

void Minimap::mouseMoveEvent(QMouseEvent* event) {
    canvas_.centerOn(fromScene().inverted().map(event->position()));
}

void Minimap::changeEvent(QEvent* event) {
    if (event->type() == QEvent::PaletteChange) {
        invalidate();
    }
}

} // namespace retrograde::graph
