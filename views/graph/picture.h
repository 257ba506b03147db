#pragma once

#include "views/graph/outline.h"

#include <array>
#include <map>

namespace retrograde::graph {

enum class Mode : std::uint8_t { Backward, Forward, Both };

/// Which part of an outline to draw.
struct Folding {
    Mode mode = Mode::Backward;
    /// Whether a scope is open, where the user has chosen. The rest follow `allOpen`, if it is set. Otherwise a small
    /// graph is open throughout, and a large one only along the paths to the story.
    std::map<int, bool> chosen;
    std::optional<bool> allOpen;
    /// The scopes round this unit are open, whatever else holds. -1 for none.
    int followed = -1;
    /// Gives each view a box in a large graph too, where it is otherwise part of an edge.
    bool showsViews = false;
    /// If not empty, the units to draw.
    std::vector<bool> kept;
};

/// A scene of a run, and what its boxes stand for.
struct Picture {
    struct Subject {
        /// For a collapsed scope, its first unit on that side.
        Place place;
        /// The collapsed scope, or -1.
        int scope = -1;
    };

    /// The scene is not arranged yet. Linear in the size of the run.
    Picture(std::shared_ptr<const Outline> outline, const Folding& folding);

    /// The box that shows a place, which may be its twin on the other side or a collapsed scope. -1 if there is none.
    int boxOf(Place place) const;
    /// The box that is the place itself, or its collapsed scope.
    int exactBoxOf(Place place) const { return boxesOfUnit[place.unit][static_cast<int>(place.side)]; }
    /// The edge into which a place is folded, on its own side if that is drawn. -1 if there is none.
    int edgeOf(Place place) const;
    Look lookAt(int box, StepId step) const;

    std::shared_ptr<const Outline> outline;
    Scene scene;
    std::vector<Subject> subjects;
    std::vector<int> scopeOfFrame;
    std::vector<std::array<int, 2>> boxesOfUnit;
    std::map<std::pair<int, Side>, int> edgesOfViews;
    /// For each collapsed box, the runs of its nodes in order.
    std::map<int, std::vector<RunId>> runsInside;
};

/// A unit and all that it was computed from.
std::vector<bool> ancestorsOf(const Outline& outline, int unit);
/// The `count` units nearest to some places that have a box in a mode, and those places themselves.
std::vector<bool> neighbourhoodOf(const Outline& outline, const std::vector<Place>& places, Mode mode, int count);

} // namespace retrograde::graph
