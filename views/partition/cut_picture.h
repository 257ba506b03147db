#pragma once

#include "core/analysis/partition/partition.h"
#include "views/graph/scene.h"

#include <set>

namespace retrograde {

/// A partition as a scene: the forward graph runs down the left, the backward graph up the right, and what is saved
/// crosses between them. A recomputed node has a box on each side.
struct CutPicture {
    struct Subject {
        partition::JointId node;
        /// Where a box on the right comes in the backward graph's run: -1 for a seed, and for a gradient, its node's.
        int turn = -1;
        /// Set if the box stands for a whole module. `node` is then the largest that it saves, and `turn` its first.
        std::string module;
        int lastTurn = -1;
    };
    using Modules = std::set<std::string>;

    /// The scene is not arranged yet. A large graph is folded by module, except for those that are `opened`.
    explicit CutPicture(const partition::Partition& partition, const Modules& opened = {});

    /// The box on the left if there is one, else that on the right, else -1.
    int boxOf(partition::JointId node) const;
    /// `turn` is the position in Partition::backward of the op that is running, or -1 when not stepping.
    graph::Look lookAt(int box, int turn) const;

    graph::Scene scene;
    std::vector<Subject> subjects;
    Table<partition::JointId, int> forwardBoxes;
    Table<partition::JointId, int> backwardBoxes;
    /// The box of each of JointGraph::gradients.
    std::vector<int> gradientBoxes;
};

} // namespace retrograde
