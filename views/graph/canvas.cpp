#include "views/graph/canvas.h"

#include "views/graph/minimap.h"
#include "views/graph/signposts.h"

#include <QApplication>
#include <QKeyEvent>
#include <QPainter>
#include <QScopedValueRollback>
#include <QScrollBar>
#include <QToolTip>

#include <algorithm>
#include <cmath>
#include <limits>

namespace retrograde::graph {
namespace {

constexpr double kLargestZoom = 4;
constexpr double kSmallestReadableZoom = 0.72;
constexpr double kZoomStep = 1.25;
constexpr int kScrollStep = 40;

/// Keeps some of the scene in view: its edge may come as far as the middle of the viewport.
double clampCenter(double center, double from, double to) {
    return std::clamp(center, from, std::max(from, to));
}

/// The centre nearest to `center` at which no space is wasted beside the scene.
double snugCenter(double center, double from, double to, double visible) {
    return to - from <= visible ? (from + to) / 2 : std::clamp(center, from + visible / 2, to - visible / 2);
}

/// Names the open groups whose titles have scrolled off the top.
void paintTrail(QPainter& painter, const Scene& scene, const PaintOptions& options) {
    QStringList titles;
    for (const int frame : scene.frameIndex.query({options.exposed.topLeft(), QSizeF(options.exposed.width(), 0)})) {
        const QString& title = scene.frames[frame].title;
        // A module's path already holds its parent's.
        if (!titles.isEmpty() && title.startsWith(titles.last() + u'.')) {
            titles.removeLast();
        }
        titles << title;
    }
    if (titles.isEmpty()) {
        return;
    }
    const QFontMetrics metrics = painter.fontMetrics();
    const int room = qRound(0.7 * options.exposed.width() * options.zoom);
    const QString text = metrics.elidedText(titles.join(QStringLiteral(" › ")), Qt::ElideLeft, room);
    const QRect tag(-1, -1, metrics.horizontalAdvance(text) + 16, metrics.height() + 6);
    painter.setPen(options.theme->border);
    painter.setBrush(options.theme->group.fill);
    painter.drawRect(tag);
    painter.setPen(options.theme->mutedText);
    painter.drawText(tag, Qt::AlignCenter, text);
}

} // namespace

Canvas::Canvas(QWidget* parent) : QAbstractScrollArea(parent), minimap_(new Minimap(*this)) {
    setFrameShape(QFrame::NoFrame);
    setFocusPolicy(Qt::StrongFocus);
    // The minimap is the scroll bar. The hidden ones still serve the wheel, the page keys and screen readers.
    setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
    setVerticalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
    viewport()->setMouseTracking(true);
    viewport()->setAttribute(Qt::WA_OpaquePaintEvent);
    minimap_->hide();
}

void Canvas::setScene(std::shared_ptr<const Scene> scene) {
    scene_ = scene ? std::move(scene) : std::make_shared<Scene>();
    look_ = {};
    selected_ = -1;
    selectedEdge_ = -1;
    hovered_ = -1;
    minimap_->invalidate();
    setView(center_, zoom_);
}

void Canvas::setLookSource(LookSource look) {
    look_ = std::move(look);
    viewport()->update();
}

Look Canvas::lookOf(int box) const {
    return look_ ? look_(box) : scene_->boxes[box].look;
}

void Canvas::setDescriber(std::function<QString(int)> describer) {
    describer_ = std::move(describer);
}

void Canvas::setPlaceholder(const QString& text) {
    placeholder_ = text;
    viewport()->update();
}

void Canvas::setSelected(int box) {
    selected_ = box;
    setAccessibleDescription(box >= 0 ? describe(box) : QString());
    viewport()->update();
    minimap_->follow();
}

void Canvas::setSelectedEdge(int edge) {
    selectedEdge_ = edge;
    viewport()->update();
}

QString Canvas::describe(int box) const {
    if (describer_) {
        return describer_(box);
    }
    QStringList lines{scene_->boxes[box].title, scene_->boxes[box].detail, nameOf(lookOf(box).state)};
    for (const Note& note : scene_->boxes[box].notes) {
        lines << note.text;
    }
    lines.removeAll(QString());
    return lines.join(u'\n');
}

void Canvas::setZoom(double zoom) {
    const bool holdsSelection = selected_ >= 0 && visibleArea().contains(scene_->boxRect(selected_).center());
    zoomAround(toViewport(holdsSelection ? scene_->boxRect(selected_).center() : center_), zoom);
}

void Canvas::zoomIn() {
    setZoom(zoom_ * kZoomStep);
}

void Canvas::zoomOut() {
    setZoom(zoom_ / kZoomStep);
}

double Canvas::zoomToFit(const QRectF& area) const {
    return std::min(
        {1.0, viewport()->width() / std::max(area.width(), 1.0), viewport()->height() / std::max(area.height(), 1.0)});
}

void Canvas::fitAll() {
    setView(scene_->bounds().center(), zoomToFit(scene_->bounds()));
}

void Canvas::present(int box) {
    const QRectF all = scene_->bounds();
    if (zoomToFit(all) >= kSmallestReadableZoom) {
        fitAll();
    } else if (box < 0) {
        const double zoom = std::max(kSmallestReadableZoom, zoomToFit({0, 0, all.width(), 0}));
        const double x = scene_->headings.isEmpty() ? scene_->boxRect(0).center().x() : scene_->layout.gutter.centerX();
        setView({snugCenter(x, all.left(), all.right(), viewport()->width() / zoom),
                 snugCenter(all.top(), all.top(), all.bottom(), viewport()->height() / zoom)},
                zoom);
    } else {
        // The causal path is shown whole where that leaves it readable.
        QRectF story = scene_->boxRect(box);
        for (const Edge& edge : scene_->edges) {
            story |= edge.kind == EdgeKind::Cause ? scene_->boxRect(edge.from) | scene_->boxRect(edge.to) : QRectF();
        }
        story.adjust(-40, -30, 40, 30);
        const QPointF middle = scene_->boxRect(box).center();
        const QRectF aroundBox = story | story.translated(2 * (middle - story.center()));
        story = zoomToFit(aroundBox) >= kSmallestReadableZoom ? aroundBox : story;
        const bool fits = zoomToFit(story) >= kSmallestReadableZoom;
        const double zoom = fits ? zoomToFit(story) : 0.9;
        const QPointF center = fits ? story.center() : middle;
        setView({snugCenter(center.x(), all.left(), all.right(), viewport()->width() / zoom),
                 snugCenter(center.y(), all.top(), all.bottom(), viewport()->height() / zoom)},
                zoom);
    }
    presented_ = box;
}

void Canvas::centerOn(QPointF point) {
    setView(point, zoom_);
}

void Canvas::reveal(int box) {
    const QRectF wanted = scene_->boxRect(box).adjusted(-12, -16, 12, 16);
    const QRectF visible = visibleArea();
    if (visible.contains(wanted)) {
        return;
    }
    const bool besideIt = wanted.left() < visible.left() || wanted.right() > visible.right();
    const bool offIt = wanted.top() < visible.top() || wanted.bottom() > visible.bottom();
    const QRectF all = scene_->bounds();
    centerOn({besideIt ? snugCenter(wanted.center().x(), all.left(), all.right(), visible.width()) : center_.x(),
              offIt ? snugCenter(wanted.center().y(), all.top(), all.bottom(), visible.height()) : center_.y()});
}

void Canvas::approach(int box) {
    const QRectF all = scene_->bounds();
    const QPointF middle = scene_->boxRect(box).center();
    const double zoom = zoom_ < kSmallestTextZoom ? 1 : zoom_;
    setView({snugCenter(middle.x(), all.left(), all.right(), viewport()->width() / zoom),
             snugCenter(middle.y(), all.top(), all.bottom(), viewport()->height() / zoom)},
            zoom);
}

void Canvas::pin(QPointF point, QPointF position) {
    centerOn(center_ + point - toScene(position));
}

PaintOptions Canvas::paintOptions() const {
    return {&Theme::of(palette()), visibleArea(), zoom_, look_, selected_, hovered_, selectedEdge_};
}

QRectF Canvas::visibleArea() const {
    return {toScene({0, 0}), QSizeF(viewport()->size()) / zoom_};
}

QPointF Canvas::toViewport(QPointF point) const {
    return (point - center_) * zoom_ + QRectF(viewport()->rect()).center();
}

QPointF Canvas::toScene(QPointF position) const {
    return (position - QRectF(viewport()->rect()).center()) / zoom_ + center_;
}

void Canvas::setView(QPointF center, double zoom) {
    const QRectF all = scene_->bounds();
    presented_.reset();
    zoom_ = std::clamp(zoom, std::clamp(zoomToFit(all), 1e-6, 0.25), kLargestZoom);
    center_ = {clampCenter(center.x(), all.left(), all.right()), clampCenter(center.y(), all.top(), all.bottom())};
    syncScrollBars();
    minimap_->follow();
    viewport()->update();
    Q_EMIT viewChanged();
}

void Canvas::zoomAround(QPointF position, double zoom) {
    const QPointF held = toScene(position);
    setView(center_, zoom);
    pin(held, position);
}

void Canvas::syncScrollBars() {
    const QScopedValueRollback guard(syncing_, true);
    const auto sync = [&](QScrollBar* bar, double center, double from, double to, int page) {
        bar->setRange(qRound(from * zoom_), qRound(to * zoom_));
        bar->setValue(qRound(center * zoom_));
        bar->setPageStep(page);
        bar->setSingleStep(kScrollStep);
    };
    const QRectF all = scene_->bounds();
    sync(horizontalScrollBar(), center_.x(), all.left(), all.right(), viewport()->width());
    sync(verticalScrollBar(), center_.y(), all.top(), all.bottom(), viewport()->height());
}

void Canvas::scrollContentsBy(int dx, int dy) {
    if (!syncing_) {
        centerOn(center_ - QPointF(dx, dy) / zoom_);
    }
}

void Canvas::paintEvent(QPaintEvent* /*event*/) {
    QPainter painter(viewport());
    const PaintOptions options = paintOptions();
    painter.fillRect(viewport()->rect(), options.theme->canvas);
    if (scene_->boxes.empty()) {
        painter.setPen(options.theme->mutedText);
        painter.drawText(viewport()->rect().adjusted(24, 0, -24, 0), Qt::AlignCenter | Qt::TextWordWrap, placeholder_);
        return;
    }
    // Whole pixels keep borders sharp at full size.
    const QPointF origin = toViewport({0, 0});
    painter.translate(std::round(origin.x()), std::round(origin.y()));
    painter.scale(zoom_, zoom_);
    paintScene(painter, *scene_, options);
    painter.resetTransform();
    if (zoom_ < kSmallestTextZoom) {
        paintSignposts(painter, *scene_, options);
    } else {
        paintTrail(painter, *scene_, options);
    }
}

void Canvas::resizeEvent(QResizeEvent* /*event*/) {
    if (presented_ && !scene_->boxes.empty()) {
        present(*presented_);
    } else {
        setView(center_, zoom_);
    }
}

void Canvas::mousePressEvent(QMouseEvent* event) {
    pressPosition_ = event->position();
    pressPoint_ = toScene(pressPosition_);
    dragging_ = false;
}

void Canvas::mouseMoveEvent(QMouseEvent* event) {
    if (event->buttons().testAnyFlags(Qt::LeftButton | Qt::MiddleButton)) {
        dragging_ =
            dragging_ || (event->position() - pressPosition_).manhattanLength() >= QApplication::startDragDistance();
        if (dragging_) {
            viewport()->setCursor(Qt::ClosedHandCursor);
            pin(pressPoint_, event->position());
        }
        return;
    }
    const QPointF point = toScene(event->position());
    setHovered(scene_->boxAt(point));
    viewport()->setCursor(scene_->frameTitleAt(point) >= 0 ? Qt::PointingHandCursor : Qt::ArrowCursor);
}

void Canvas::mouseReleaseEvent(QMouseEvent* event) {
    viewport()->unsetCursor();
    if (std::exchange(dragging_, false) || event->button() != Qt::LeftButton) {
        return;
    }
    const QPointF point = toScene(event->position());
    if (const int box = scene_->boxAt(point); box >= 0) {
        pick(box);
    } else if (const int frame = scene_->frameTitleAt(point); frame >= 0) {
        Q_EMIT frameActivated(frame);
    }
}

void Canvas::mouseDoubleClickEvent(QMouseEvent* event) {
    mousePressEvent(event);
    // The release that follows must not count as a click on whatever the box has turned into.
    dragging_ = true;
    if (const int box = scene_->boxAt(pressPoint_); box >= 0 && box == selected_ && event->button() == Qt::LeftButton) {
        Q_EMIT boxActivated(box);
    }
}

void Canvas::wheelEvent(QWheelEvent* event) {
    if (event->modifiers().testFlag(Qt::ControlModifier)) {
        const double notches = event->angleDelta().y() / static_cast<double>(QWheelEvent::DefaultDeltasPerStep);
        zoomAround(event->position(), zoom_ * std::pow(kZoomStep, notches));
        return;
    }
    const QPoint delta = event->pixelDelta().isNull() ? event->angleDelta() : event->pixelDelta();
    centerOn(center_ - QPointF(event->modifiers().testFlag(Qt::ShiftModifier) ? delta.transposed() : delta) / zoom_);
}

void Canvas::keyPressEvent(QKeyEvent* event) {
    if (scene_->boxes.empty() || event->modifiers().testAnyFlags(Qt::ControlModifier | Qt::AltModifier)) {
        event->ignore();
        return;
    }
    if (event->modifiers() == Qt::ShiftModifier && event->key() >= Qt::Key_Left && event->key() <= Qt::Key_Down) {
        QAbstractScrollArea::keyPressEvent(event);
        return;
    }
    switch (event->key()) {
    case Qt::Key_Left:
        return moveSelection({-1, 0});
    case Qt::Key_Right:
        return moveSelection({1, 0});
    case Qt::Key_Up:
        return moveSelection({0, -1});
    case Qt::Key_Down:
        return moveSelection({0, 1});
    case Qt::Key_Plus:
    case Qt::Key_Equal:
        return zoomIn();
    case Qt::Key_Minus:
        return zoomOut();
    case Qt::Key_0:
        return fitAll();
    case Qt::Key_1:
        return setZoom(1);
    case Qt::Key_Return:
    case Qt::Key_Enter:
        if (selected_ >= 0) {
            Q_EMIT boxActivated(selected_);
        }
        return;
    default:
        QAbstractScrollArea::keyPressEvent(event);
    }
}

void Canvas::contextMenuEvent(QContextMenuEvent* event) {
    const bool byKey = event->reason() == QContextMenuEvent::Keyboard;
    const int box = byKey ? selected_ : scene_->boxAt(toScene(event->pos()));
    if (box >= 0 && box != selected_) {
        pick(box);
    }
    Q_EMIT menuRequested(box, event->globalPos());
}

bool Canvas::viewportEvent(QEvent* event) {
    if (event->type() == QEvent::Leave) {
        setHovered(-1);
    } else if (event->type() == QEvent::ToolTip) {
        const auto* help = static_cast<QHelpEvent*>(event);
        const int box = scene_->boxAt(toScene(help->pos()));
        // A tool tip guesses at rich text, and a user's names must stay text.
        const QString tip =
            box < 0 ? QString()
                    : QStringLiteral("<p style='white-space:pre'>%1</p>").arg(describe(box).toHtmlEscaped());
        QToolTip::showText(help->globalPos(), tip, viewport());
        return true;
    }
    return QAbstractScrollArea::viewportEvent(event);
}

void Canvas::pick(int box) {
    setSelected(box);
    Q_EMIT boxPicked(box);
}

/// Goes to the nearest box that way, counting a sideways offset as farther.
void Canvas::moveSelection(QPointF direction) {
    constexpr double kReach = 4000;
    const QRectF origin = selected_ >= 0 ? scene_->boxRect(selected_) : QRectF(center_, QSizeF());
    const double sidewaysCost = direction.x() == 0 ? 0.25 : 8;
    int nearest = -1;
    double least = std::numeric_limits<double>::infinity();
    for (const int box : scene_->boxIndex.query(origin.adjusted(-kReach, -kReach, kReach, kReach))) {
        const QPointF way = scene_->boxRect(box).center() - origin.center();
        const double ahead = QPointF::dotProduct(way, direction);
        const double cost = std::abs(ahead) + sidewaysCost * (way - direction * ahead).manhattanLength();
        if ((selected_ < 0 || ahead > 2) && cost < least) {
            least = cost;
            nearest = box;
        }
    }
    if (nearest >= 0) {
        reveal(nearest);
        pick(nearest);
    }
}

void Canvas::setHovered(int box) {
    if (std::exchange(hovered_, box) != box) {
        viewport()->update();
    }
}

} // namespace retrograde::graph
