#include "views/graph/folded_views.h"

namespace retrograde::graph {
namespace {

/// A longer chain keeps some boxes, so that no edge takes long to follow.
constexpr int kLongestChain = 16;

std::size_t sideOf(const Link& link) {
    return static_cast<std::size_t>(link.isBackward() ? Side::Backward : Side::Forward);
}

} // namespace

FoldedViews::FoldedViews(const Outline& outline) : operands_(outline.units.size(), {-1, -1}) {
    isFolded_.reserve(outline.units.size());
    for (const Unit& unit : outline.units) {
        isFolded_.push_back(unit.family == OpFamily::View && !unit.isLibraryUpdate);
    }
    for (const Link& link : outline.links) {
        if (link.kind != EdgeKind::Saved && std::exchange(operands_[link.user()][sideOf(link)], link.maker()) >= 0) {
            isFolded_[link.user()] = false;
        }
    }
    std::vector<Place> told = outline.story;
    told.push_back(outline.focus);
    for (const Place place : told) {
        if (place) {
            isFolded_[place.unit] = false;
        }
    }
    std::vector<int> lengths(outline.units.size());
    for (int unit = 0; unit < std::ssize(lengths); ++unit) {
        const int operand = operands_[unit][static_cast<std::size_t>(Side::Forward)];
        isFolded_[unit] = isFolded_[unit] && operand >= 0 && lengths[operand] < kLongestChain;
        lengths[unit] = isFolded_[unit] ? lengths[operand] + 1 : 0;
    }
}

FoldedViews::Chain FoldedViews::chainOf(const Link& link) const {
    Chain chain{link.maker()};
    while (chain.maker >= 0 && has(chain.maker) && std::ssize(chain.views) <= kLongestChain) {
        chain.views.push_back(chain.maker);
        chain.maker = operands_[chain.maker][sideOf(link)];
    }
    return chain;
}

} // namespace retrograde::graph
