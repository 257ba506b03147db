// How the graph panel follows the document's step, selection and finding.

#include "views/graph/canvas.h"
#include "views/graph/graph_panel.h"

#include <QAction>
#include <QComboBox>

namespace retrograde {

using namespace graph;

namespace {

/// When what is selected was made. None for a leaf, which has a place in every iteration.
EventId birthOf(const Trace& trace, const Selection& selection) {
    if (selection.node && trace.nodes[selection.node].kind != NodeKind::AccumulateGrad) {
        return trace.nodes[selection.node].born;
    }
    return {};
}

} // namespace

Place GraphPanel::selectedPlace() const {
    const Selection& selection = document_.selection();
    if (isPicked()) {
        return picked_;
    }
    if (selection == Selection()) {
        return {};
    }
    const StepId step = document_.step();
    if (const auto& finding = outline_->finding; finding && finding->step == step && selection.node &&
                                                 selection.node == openingNode(outline_->trace, *finding)) {
        return outline_->focus;
    }
    const Place current = outline_->placeOf(step);
    if (current && selection.stack == outline_->trace.steps[step].stack &&
        selection.node == nodeOfStep(outline_->trace, step)) {
        return current;
    }
    if (const Place node = outline_->placeOf(selection.node)) {
        return node;
    }
    for (size_t i = 0; i < outline_->story.size(); ++i) {
        if (outline_->finding->story[i].step == step && outline_->story[i]) {
            return outline_->story[i];
        }
    }
    return outline_->placeOf(selection.tensor);
}

bool GraphPanel::isPicked() const {
    return picked_ && document_.selection() == pickedSelection_;
}

/// For a view that is folded into an edge, a box at its end.
int GraphPanel::selectedBox() const {
    const int edge = canvas_->selectedEdge();
    return edge >= 0 ? picture_->scene.edges[edge].to : canvas_->selected();
}

void GraphPanel::markSelection() {
    const Place place = selectedPlace();
    const int box = picture_->boxOf(place);
    canvas_->setSelected(box);
    canvas_->setSelectedEdge(place && box < 0 ? picture_->edgeOf(place) : -1);
}

void GraphPanel::followStep() {
    if (findingIndex_ != document_.findingIndex()) {
        return;
    }
    const bool isInView = outline_ && outline_->iteration == iteration_ &&
                          (outline_->covers(document_.moment()) || outline_->placeOf(document_.step()));
    if (!isInView) {
        showIteration(document_.iteration());
    }
    if (picture_) {
        followPlace();
    }
}

void GraphPanel::followSelection() {
    if (!picture_ || findingIndex_ != document_.findingIndex()) {
        return;
    }
    const EventId born = birthOf(outline_->trace, document_.selection());
    if (born && outline_->iteration == iteration_ && !selectedPlace()) {
        showIteration(iterationNear(outline_->trace, born));
    }
    followPlace();
}

/// A click on a closed group only selects it, and the many ops of an optimizer are seldom what the user is after.
bool GraphPanel::opensFor(Place place) const {
    return place && !isPicked() && !outline_->units[place.unit].isLibraryUpdate;
}

void GraphPanel::followPlace() {
    const int before = selectedBox();
    markSelection();
    const Place place = selectedPlace();
    if (opensFor(place) && outline_->iteration == iteration_ && openPathTo(place)) {
        rebuild({.kind = Aim::Kind::Reveal});
    } else if (selectedBox() >= 0 && selectedBox() != before) {
        canvas_->reveal(selectedBox());
    }
}

void GraphPanel::approachSelection() {
    if (!picture_ || isStale_ || outline_->iteration != iteration_ || openPathTo(selectedPlace()) ||
        pictureJobs_.isBusy()) {
        rebuild({.kind = Aim::Kind::Approach});
    } else if (selectedBox() >= 0) {
        canvas_->approach(selectedBox());
    }
}

void GraphPanel::showIteration(IterationId iteration) {
    if (std::exchange(iteration_, iteration) != iteration) {
        iterationBox_->setCurrentIndex(static_cast<int>(iteration.index));
        rebuild({.kind = picture_ ? Aim::Kind::Reveal : Aim::Kind::Present});
    }
}

void GraphPanel::showFinding() {
    if (findingIndex_ != document_.findingIndex() || !outline_ || outline_->iteration != document_.iteration() ||
        iteration_ != outline_->iteration) {
        restart();
    } else if (picture_) {
        picked_ = {};
        const bool wasFiltered = std::exchange(ancestorsOf_, -1) >= 0;
        ancestorsAction_->setChecked(false);
        if (openPathTo(outline_->focus) || wasFiltered) {
            rebuild({});
        } else if (!picture_->scene.boxes.empty()) {
            canvas_->present(picture_->scene.focus);
        }
    }
}

} // namespace retrograde
