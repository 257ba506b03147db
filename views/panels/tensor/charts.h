#pragma once

#include "views/panels/tensor/statistics.h"

#include <QImage>
#include <QWidget>

namespace retrograde {

/// A matrix as colours on a scale that is symmetric about zero, with NaN and Inf crossed out.
class HeatMap : public QWidget {
public:
    static constexpr int kLongestSide = 192;

    HeatMap();

    void setMatrix(const Array& matrix, Thumbnail thumbnail);

private:
    bool event(QEvent* event) override;
    void paintEvent(QPaintEvent* event) override;

    QRectF pictureBox() const;
    void paintLegend(QPainter& painter) const;
    void crossOutNonFinite(QPainter& painter) const;

    Array matrix_;
    Thumbnail thumbnail_;
    double largest_ = 0;
    QImage image_;
};

class Histogram : public QWidget {
public:
    static constexpr int kBins = 40;

    Histogram();

    void setCounts(std::vector<std::int64_t> counts, double min, double max);

private:
    bool event(QEvent* event) override;
    void paintEvent(QPaintEvent* event) override;

    QRectF plotBox() const;

    std::vector<std::int64_t> counts_;
    double min_ = 0;
    double max_ = 0;
};

} // namespace retrograde
