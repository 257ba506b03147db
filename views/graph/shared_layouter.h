#pragma once

#include "core/layout/layouter.h"
#include "views/graph/scene.h"

#include <mutex>

namespace retrograde::graph {

/// One layouter, and so one cache, for a view's successive jobs. A cancelled job lets go of it within moments.
class SharedLayouter {
public:
    bool arrange(Scene& scene, const layout::Options& options) {
        const std::scoped_lock lock(mutex_);
        return graph::arrange(scene, layouter_, options);
    }

private:
    std::mutex mutex_;
    layout::Layouter layouter_;
};

} // namespace retrograde::graph
