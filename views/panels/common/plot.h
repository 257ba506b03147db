#pragma once

#include "views/document/theme.h"

#include <QWidget>

#include <functional>
#include <optional>

namespace retrograde {

/// A small line plot from zero upward. Its series differ in stroke as well as in colour.
class Plot : public QWidget {
    Q_OBJECT

public:
    using Format = std::function<QString(double)>;

    struct Series {
        QString name;
        std::vector<QPointF> points;
        Tint Theme::* tint = &Theme::violet;
        bool isDashed = false;
        /// Otherwise each value holds until the next point.
        bool hasDots = false;
        /// A point to ring.
        std::optional<QPointF> mark;
    };

    Plot(const QString& title, Format formatX, Format formatY, QWidget* parent = nullptr);

    void setSeries(std::vector<Series> series);
    const std::vector<Series>& series() const { return series_; }
    /// A vertical line.
    void setCursorAt(std::optional<double> x);
    QPointF positionOf(QPointF point) const;

    QSize minimumSizeHint() const override { return {200, 120}; }

Q_SIGNALS:
    /// The user clicked or dragged nearest to this point of the first series.
    void pointChosen(int index);

protected:
    void paintEvent(QPaintEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;
    void mouseMoveEvent(QMouseEvent* event) override;

private:
    QRectF area() const;
    QPolygonF lineOf(const Series& series) const;
    void paintAxes(QPainter& painter, const Theme& theme) const;
    void paintKey(QPainter& painter, const Theme& theme) const;

    Format formatX_;
    Format formatY_;
    std::vector<Series> series_;
    std::optional<double> cursor_;
    double left_ = 0;
    double right_ = 0;
    double top_ = 0;
};

} // namespace retrograde
