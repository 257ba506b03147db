#include "views/graph/scene.h"

#include "core/layout/layouter.h"
#include "views/graph/metrics.h"

#include <QCoreApplication>

#include <algorithm>

namespace retrograde::graph {
namespace {

QRectF toQt(const layout::Rect& rect) {
    return {rect.x, rect.y, rect.width, rect.height};
}

layout::Graph measure(const Scene& scene) {
    const Metrics metrics;
    layout::Graph graph;
    graph.boxes.reserve(scene.boxes.size());
    for (const Box& box : scene.boxes) {
        const QSizeF size = metrics.sizeOf(box);
        graph.boxes.push_back({size.width(), size.height(), box.column, box.besidePrevious, box.startsRow});
    }
    graph.edges.reserve(scene.edges.size());
    for (const Edge& edge : scene.edges) {
        graph.edges.push_back({edge.from, edge.to, edge.kind == EdgeKind::Cause ? -1 : static_cast<int>(edge.kind)});
    }
    graph.groups.reserve(scene.frames.size());
    for (const GroupFrame& frame : scene.frames) {
        graph.groups.push_back({frame.first, frame.end, metrics.frameTitleWidth(frame.heading())});
    }
    return graph;
}

layout::Rect boundsOf(std::span<const layout::Point> points) {
    if (points.empty()) {
        return {};
    }
    const auto [left, right] =
        std::minmax_element(points.begin(), points.end(), [](auto a, auto b) { return a.x < b.x; });
    const auto [top, bottom] =
        std::minmax_element(points.begin(), points.end(), [](auto a, auto b) { return a.y < b.y; });
    return {left->x, top->y, right->x - left->x, bottom->y - top->y};
}

QString tr(const char* text) {
    return QCoreApplication::translate("graph", text);
}

} // namespace

QRectF Scene::bounds() const {
    return toQt(layout.bounds).adjusted(0, headings.isEmpty() ? 0 : -Metrics::kHeadingHeight, 0, 0);
}

QRectF Scene::boxRect(int box) const {
    return toQt(layout.boxes[box]);
}

QRectF Scene::frameRect(int frame) const {
    return toQt(layout.groups[frame]);
}

int Scene::boxAt(QPointF point) const {
    const std::vector<int> hits = boxIndex.query({point, QSizeF()});
    return hits.empty() ? -1 : hits.front();
}

int Scene::frameTitleAt(QPointF point) const {
    for (const int frame : frameIndex.query({point, QSizeF()})) {
        if (point.y() < layout.groups[frame].y + layout::kGroupTitleHeight) {
            return frame;
        }
    }
    return -1;
}

bool arrange(Scene& scene, layout::Layouter& layouter, const layout::Options& options) {
    std::optional<layout::Layout> result = layouter.layOut(measure(scene), options);
    if (!result) {
        return false;
    }
    scene.layout = std::move(*result);
    std::vector<layout::Rect> edgeBounds;
    edgeBounds.reserve(scene.edges.size());
    for (const layout::Route& route : scene.layout.routes) {
        edgeBounds.push_back(boundsOf(scene.layout.pointsOf(route)));
    }
    scene.boxIndex = GridIndex(scene.layout.boxes, scene.layout.bounds);
    scene.edgeIndex = GridIndex(std::move(edgeBounds), scene.layout.bounds);
    scene.frameIndex = GridIndex(scene.layout.groups, scene.layout.bounds);
    return true;
}

void arrange(Scene& scene) {
    layout::Layouter layouter;
    arrange(scene, layouter, {});
}

QString nameOf(NodeState state) {
    const std::string_view name = stateName(state);
    return QString::fromUtf8(name.data(), std::ssize(name));
}

QString nameOf(OpFamily family) {
    switch (family) {
    case OpFamily::View:
        return tr("view");
    case OpFamily::Pointwise:
        return tr("pointwise");
    case OpFamily::Reduction:
        return tr("reduction");
    case OpFamily::Product:
        return tr("product");
    case OpFamily::Other:
        break;
    }
    return {};
}

QString nameOf(EdgeKind kind) {
    switch (kind) {
    case EdgeKind::Gradient:
        return tr("gradient");
    case EdgeKind::Data:
        return tr("data");
    case EdgeKind::Saved:
        return tr("saved");
    case EdgeKind::View:
        return tr("view");
    case EdgeKind::Nested:
        return tr("nested call");
    case EdgeKind::Cause:
        return tr("cause");
    case EdgeKind::Cut:
        return tr("cut");
    }
    return {};
}

} // namespace retrograde::graph
