#pragma once

#include "views/overview/overview.h"

#include <QPixmap>
#include <QWidget>

namespace retrograde {

struct Theme;

/// The loss with the run's incidents, above a heat map of gradient norms by layer. Both run over all iterations.
class CourseChart : public QWidget {
    Q_OBJECT

public:
    CourseChart();

    /// Null for nothing.
    void setOverview(std::shared_ptr<const Overview> overview);
    void setIteration(std::optional<std::int64_t> iteration);
    /// The middle of a cell of the heat map.
    QPoint positionOf(int layer, std::int64_t iteration) const;
    QString describe(QPoint position) const;

    QSize minimumSizeHint() const override { return {320, 170}; }

Q_SIGNALS:
    /// The path is empty for a click on the loss.
    void placeChosen(const QString& path, qint64 iteration);
    void findingChosen(int index);

private:
    bool event(QEvent* event) override;
    void paintEvent(QPaintEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;

    bool isEmpty() const { return !overview_ || overview_->course.stretches.empty(); }
    QRect lossArea() const;
    QRect mapArea() const;
    double middleOf(std::size_t stretch) const;
    std::size_t stretchAt(int x) const;
    /// Where a row of pixels holds several layers, it shows the one that is furthest from typical.
    int layerInRow(int row, int rows, int stretch) const;
    int layerAt(QPoint position) const;
    const stats::Incident* incidentAt(QPoint position) const;

    void paintLoss(QPainter& painter, const Theme& theme) const;
    void paintIncidents(QPainter& painter, const Theme& theme) const;
    void paintMap(QPainter& painter, const Theme& theme) const;
    void paintScale(QPainter& painter, const Theme& theme) const;
    void paintLayerNames(QPainter& painter, const Theme& theme) const;
    void paintIterations(QPainter& painter, const Theme& theme) const;

    std::shared_ptr<const Overview> overview_;
    std::optional<std::int64_t> iteration_;
    /// Everything but the mark of the iteration.
    QPixmap picture_;
};

} // namespace retrograde
