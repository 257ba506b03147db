#pragma once

#include "views/document/document.h"
#include "views/document/job_runner.h"

#include <QAbstractSlider>
#include <QPixmap>

namespace retrograde {

/// The whole run from left to right: forward and backward as bands, the memory that saved tensors
/// hold as a curve, and the story and the breakpoints as marks. Drag to scrub.
class TimelineStrip : public QAbstractSlider {
    Q_OBJECT

public:
    explicit TimelineStrip(Document& document);

    QSize sizeHint() const override;
    /// Where a step's middle is drawn.
    double positionOf(StepId step) const;

private:
    bool event(QEvent* event) override;
    void paintEvent(QPaintEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;
    void mouseMoveEvent(QMouseEvent* event) override;

    void showRun();
    void dropPicture();
    QRect band() const;
    double edgeOf(std::size_t step) const;
    StepId stepAt(double x) const;
    QRectF badgeBox(int storyStep) const;
    int badgeAt(QPointF position) const;
    QString toolTipAt(QPointF position) const;
    void paintPhases(QPainter& painter) const;
    void paintSavedBytes(QPainter& painter) const;
    void paintMarks(QPainter& painter) const;

    Document& document_;
    /// For each step.
    std::vector<std::int64_t> savedBytes_;
    /// Everything but the handle.
    QPixmap picture_;
    JobRunner measurer_;
};

} // namespace retrograde
