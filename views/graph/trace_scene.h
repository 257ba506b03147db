#pragma once

// Finished scenes of a run, for reports. They are made on the calling thread, which may be any, and need a
// QGuiApplication (the offscreen platform will do) for fonts. Paint one with paintScene over `scene.bounds()`.

#include "views/graph/picture.h"
#include "views/graph/scene_painter.h"

namespace retrograde::graph {

struct SceneOptions {
    Mode mode = Mode::Backward;
    /// Its story is drawn as the causal path.
    const Finding* finding = nullptr;
    /// If none, the finding's step, or else the last.
    StepId step;
    /// Opens every module and loop iteration. Otherwise a large graph is open only along the story.
    bool expandAll = false;
};

/// The whole run, as the window first shows it.
Scene sceneOfTrace(const Trace& trace, const SceneOptions& options = {});

/// The finding's story, `node` if it is given, and the boxes nearest to those: about `count` in all.
Scene sceneAround(const Trace& trace, NodeId node, const SceneOptions& options = {}, int count = 14);

} // namespace retrograde::graph
