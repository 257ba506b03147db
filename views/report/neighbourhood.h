#pragma once

#include "core/analysis/findings/finding.h"
#include "views/graph/scene.h"
#include "views/report/quoter.h"

#include <functional>

namespace retrograde::report {

/// A part of the graph that is small enough to read whole. Its boxes look as they do when the finding arises.
struct Neighbourhood {
    graph::Scene scene;
    /// Says which part of the graph this is.
    QString caption;
    /// The look of a box at any other step. The trace must outlive it.
    std::function<graph::Look(int box, StepId step)> lookAt;
};

/// The steps of a finding's story and what lies nearest to them; with no finding, the end of the run. Not arranged.
Neighbourhood neighbourhoodOf(const Trace& trace, const Finding* finding, const Quoter& quoter, std::size_t boxes);

} // namespace retrograde::report
