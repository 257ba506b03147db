#pragma once

#include "views/document/document.h"
#include "views/document/job_runner.h"

#include <QAbstractSlider>
#include <QPixmap>

namespace retrograde {

/// The run from left to right: its iterations, their phases as bands, the memory that saved tensors hold as a curve,
/// and the story and the breakpoints as marks. Drag to scrub, and turn the wheel to zoom.
class TimelineStrip : public QAbstractSlider {
    Q_OBJECT

public:
    explicit TimelineStrip(Document& document);

    QSize sizeHint() const override;
    /// Where a step's middle is drawn.
    double positionOf(StepId step) const;
    /// Holds the step that is drawn at `x` in its place.
    void zoomAround(double x, double factor);
    void zoomToIteration();

private:
    bool event(QEvent* event) override;
    void paintEvent(QPaintEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;
    void mouseMoveEvent(QMouseEvent* event) override;
    void mouseDoubleClickEvent(QMouseEvent* event) override;
    void wheelEvent(QWheelEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;

    void showRun();
    void showStep();
    void setView(double first, double count);
    bool isZoomed() const { return count_ < maximum() + 1; }
    void dropPicture();
    QRect band() const;
    double edgeOf(std::size_t step) const;
    StepId stepAt(double x) const;
    QRectF badgeBox(int storyStep) const;
    int badgeAt(QPointF position) const;
    bool hasBadgeOver(int left, int width) const;
    QString toolTipAt(QPointF position) const;
    void paintIterations(QPainter& painter) const;
    void paintPhases(QPainter& painter) const;
    void paintSavedBytes(QPainter& painter) const;
    void paintMarks(QPainter& painter) const;

    Document& document_;
    /// The steps in view.
    double first_ = 0;
    double count_ = 1;
    /// For each step.
    std::vector<std::int64_t> savedBytes_;
    /// Everything but the handle.
    QPixmap picture_;
    JobRunner measurer_;
};

} // namespace retrograde
