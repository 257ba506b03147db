#pragma once

#include "views/graph/scene.h"
#include "views/report/export.h"
#include "views/report/text.h"

#include <set>

class QPainter;

namespace retrograde::report {

/// An arranged scene on a sheet, between a heading, which may be empty, and a legend.
class Sheet {
public:
    /// Throws Cancelled.
    Sheet(graph::Scene scene, Text heading, const Options& options);

    /// Takes the states off the boxes, for a page that shows its own over them. The legend stays.
    void clearStates();

    QSizeF size() const { return size_; }
    /// In the sheet's coordinates.
    QRectF boxRect(int box) const { return scene_.boxRect(box).translated(offset_); }
    void paint(QPainter& painter) const;

    /// The <svg> element, with no XML declaration before it.
    QString svg() const;
    QByteArray png() const;

private:
    void paintLegend(QPainter& painter) const;

    graph::Scene scene_;
    Text heading_;
    std::set<graph::EdgeKind> edgeKinds_;
    std::set<NodeState> states_;
    QPointF offset_;
    QSizeF size_;
};

} // namespace retrograde::report
