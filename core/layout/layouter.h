#pragma once

#include "core/layout/dot_process.h"
#include "core/layout/geometry.h"

#include <map>

namespace retrograde::layout {

struct Options {
    /// How long one layout may wait for Graphviz. The pieces left after that get the fallback.
    std::chrono::milliseconds timeLimit{4000};
    const std::atomic<bool>* cancel = nullptr;
};

/// Lays out graphs of any size, top to bottom, in four phases:
///  1. Cut the boxes into pieces of about a hundred, and give each box a row.
///  2. Send the longest edges on a detour, and give the others a waypoint in each row that they pass.
///  3. Have Graphviz, in a child process, order and position each distinct piece.
///  4. Stack the pieces and route the edges.
/// A layouter remembers its pieces from one graph to the next. It serves one thread at a time.
class Layouter {
public:
    explicit Layouter(std::string program = findLayoutProgram());

    /// Nothing if cancelled. Throws std::invalid_argument if an edge or a group names a box that is not there.
    std::optional<Layout> layOut(const Graph& graph, const Options& options = {});

private:
    struct Job;

    const Placement& place(const Piece& piece, Job& job);

    std::string program_;
    std::map<Piece, Placement> cache_;
};

} // namespace retrograde::layout
