#pragma once

#include "views/document/theme.h"
#include "views/graph/scene.h"

#include <functional>

class QPainter;

namespace retrograde::graph {

/// The look of a box at the current step. It is asked only for boxes on screen, so a step costs no more than a frame.
using LookSource = std::function<Look(int box)>;

struct PaintOptions {
    const Theme* theme = &Theme::light();
    /// The part of the scene to paint. All of it if null.
    QRectF exposed;
    /// Decides the level of detail only. The painter's transform does the scaling.
    double zoom = 1;
    /// If empty, each box's own look is painted.
    LookSource look;
    int selected = -1;
    int hovered = -1;
    /// It holds the selected view.
    int selectedEdge = -1;
};

/// Below this zoom the text in a box cannot be read, and paintScene leaves it out.
inline constexpr double kSmallestTextZoom = 0.6;

/// Paints an arranged scene in scene coordinates, without a background. The window and every export use it.
void paintScene(QPainter& painter, const Scene& scene, const PaintOptions& options = {});

} // namespace retrograde::graph
