#pragma once

#include "views/graph/scene_painter.h"

namespace retrograde::graph {

/// A name at a size that can be read, over a part of a scene that is too far away for its own text.
struct Signpost {
    /// In the viewport.
    QRectF rect;
    QString text;
    /// -1 for the name of a frame.
    int box = -1;
};

/// As many as fit without overlapping, in time that follows the size of the viewport. The selection and the story come
/// first. Where boxes are too close together, the frames round them are named instead.
std::vector<Signpost> signpostsOf(const Scene& scene, const PaintOptions& options);

/// In the viewport's coordinates.
void paintSignposts(QPainter& painter, const Scene& scene, const PaintOptions& options);

} // namespace retrograde::graph
