#include "views/graph/trace_scene.h"

namespace retrograde::graph {
namespace {

Scene finish(Picture picture, const SceneOptions& options) {
    const Trace& trace = picture.outline->trace;
    StepId step = options.step || options.finding == nullptr ? options.step : options.finding->step;
    if (!step && !trace.steps.empty()) {
        step = StepId(trace.steps.size() - 1);
    }
    for (int box = 0; box < std::ssize(picture.scene.boxes); ++box) {
        picture.scene.boxes[box].look = picture.lookAt(box, step);
    }
    arrange(picture.scene);
    return std::move(picture.scene);
}

} // namespace

Scene sceneOfTrace(const Trace& trace, const SceneOptions& options) {
    const Folding folding{.mode = options.mode, .allOpen = options.expandAll ? std::optional(true) : std::nullopt};
    return finish({std::make_shared<Outline>(trace, options.finding), folding}, options);
}

Scene sceneAround(const Trace& trace, NodeId node, const SceneOptions& options, int count) {
    const auto outline = std::make_shared<Outline>(trace, options.finding);
    std::vector<Place> seeds{outline->focus, outline->placeOf(node)};
    seeds.insert(seeds.end(), outline->story.begin(), outline->story.end());
    Picture picture(
        outline,
        {.mode = options.mode, .allOpen = true, .kept = neighbourhoodOf(*outline, seeds, options.mode, count)});
    if (picture.scene.focus < 0) {
        picture.scene.focus = picture.boxOf(outline->placeOf(node));
    }
    return finish(std::move(picture), options);
}

} // namespace retrograde::graph
