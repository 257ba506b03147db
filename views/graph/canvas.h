#pragma once

#include "views/graph/scene_painter.h"

#include <QAbstractScrollArea>

#include <memory>
#include <optional>

namespace retrograde::graph {

class Minimap;

/// Shows an arranged scene, with pan, zoom, a minimap and keyboard navigation. It knows nothing of traces.
class Canvas : public QAbstractScrollArea {
    Q_OBJECT

public:
    explicit Canvas(QWidget* parent = nullptr);

    /// Keeps the zoom and the position, and drops the selection and the look source.
    void setScene(std::shared_ptr<const Scene> scene);
    const Scene& scene() const { return *scene_; }
    void setLookSource(LookSource look);
    Look lookOf(int box) const;
    /// Supplies plain text for a box's tool tip.
    void setDescriber(std::function<QString(int box)> describer);
    /// Shown while the scene has no boxes.
    void setPlaceholder(const QString& text);

    int selected() const { return selected_; }
    void setSelected(int box);
    int selectedEdge() const { return selectedEdge_; }
    void setSelectedEdge(int edge);

    double zoom() const { return zoom_; }
    void setZoom(double zoom);
    void zoomIn();
    void zoomOut();
    void fitAll();
    /// The opening view: the whole scene if it can be read that way, else as much as can be read around `box`.
    /// It holds through resizes until the user moves the view.
    void present(int box);
    bool isPresenting() const { return presented_.has_value(); }
    void centerOn(QPointF point);
    /// Scrolls only if the box is not in full view.
    void reveal(int box);
    /// Brings the box to the middle, and zooms in if it cannot be read.
    void approach(int box);
    /// Scrolls so that a point of the scene lies at a position of the viewport.
    void pin(QPointF point, QPointF position);

    PaintOptions paintOptions() const;
    QRectF visibleArea() const;
    QPointF toViewport(QPointF point) const;
    QPointF toScene(QPointF position) const;

Q_SIGNALS:
    /// The user chose a box, with the mouse or the arrow keys.
    void boxPicked(int box);
    /// A double click, or Enter.
    void boxActivated(int box);
    void frameActivated(int frame);
    /// `box` is -1 on the background.
    void menuRequested(int box, QPoint globalPosition);
    void viewChanged();

protected:
    void paintEvent(QPaintEvent* event) override;
    void resizeEvent(QResizeEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;
    void mouseMoveEvent(QMouseEvent* event) override;
    void mouseReleaseEvent(QMouseEvent* event) override;
    void mouseDoubleClickEvent(QMouseEvent* event) override;
    void wheelEvent(QWheelEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;
    void contextMenuEvent(QContextMenuEvent* event) override;
    bool viewportEvent(QEvent* event) override;
    void scrollContentsBy(int dx, int dy) override;

private:
    void setView(QPointF center, double zoom);
    void zoomAround(QPointF position, double zoom);
    double zoomToFit(const QRectF& area) const;
    void syncScrollBars();
    void pick(int box);
    void moveSelection(QPointF direction);
    void setHovered(int box);
    QString describe(int box) const;

    std::shared_ptr<const Scene> scene_ = std::make_shared<Scene>();
    LookSource look_;
    std::function<QString(int)> describer_;
    QString placeholder_;
    Minimap* minimap_;
    QPointF center_;
    double zoom_ = 1;
    int selected_ = -1;
    int selectedEdge_ = -1;
    int hovered_ = -1;
    std::optional<int> presented_;
    QPointF pressPosition_;
    QPointF pressPoint_;
    bool dragging_ = false;
    bool syncing_ = false;
};

} // namespace retrograde::graph
