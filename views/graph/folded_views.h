#pragma once

#include "views/graph/outline.h"

#include <array>

namespace retrograde::graph {

/// The views that a picture draws as part of an edge. A view is folded if it has one operand, and is not in the story.
class FoldedViews {
public:
    /// Folds nothing.
    FoldedViews() = default;
    explicit FoldedViews(const Outline& outline);

    bool has(int unit) const { return !isFolded_.empty() && isFolded_[unit]; }

    struct Chain {
        /// The unit at which the edge ends, or -1.
        int maker = -1;
        /// From the user's end.
        std::vector<int> views;
    };
    /// Follows a link's maker through the folded views.
    Chain chainOf(const Link& link) const;

private:
    std::vector<bool> isFolded_;
    /// For each unit and side, the maker of its first operand.
    std::vector<std::array<int, 2>> operands_;
};

} // namespace retrograde::graph
