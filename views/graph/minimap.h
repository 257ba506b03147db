#pragma once

#include <QPixmap>
#include <QWidget>

namespace retrograde::graph {

class Canvas;

/// The whole scene in a corner of the canvas. A long scene is squeezed to fit, as in an editor's minimap.
class Minimap : public QWidget {
    Q_OBJECT

public:
    explicit Minimap(Canvas& canvas);

    /// Call when the scene has changed.
    void invalidate();
    /// Call when the view has changed. The minimap hides while the whole scene is in view, and gives way to the
    /// selection.
    void follow();

protected:
    void paintEvent(QPaintEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;
    void mouseMoveEvent(QMouseEvent* event) override;
    void changeEvent(QEvent* event) override;

private:
    QTransform fromScene() const;
    void renderScene();

    Canvas& canvas_;
    QPixmap picture_;
};

} // namespace retrograde::graph
