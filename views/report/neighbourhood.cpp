#include "views/report/neighbourhood.h"

#include "core/analysis/findings/wording.h"
#include "core/trace/iterations.h"
#include "views/graph/picture.h"
#include "views/report/evidence.h"

#include <algorithm>

namespace retrograde::report {
namespace {

using graph::Mode;
using graph::Outline;
using graph::Place;

/// Labels are quoted before the scene wraps them, since a path that is split over two lines would be missed.
std::shared_ptr<Outline> outlineOf(const Trace& trace, const Finding* finding, const Quoter& quoter) {
    if (finding == nullptr) {
        return std::make_shared<Outline>(trace, nullptr);
    }
    Finding quoted = *finding;
    for (StoryStep& step : quoted.story) {
        step.label = quoter.scrubbed(step.label);
    }
    return std::make_shared<Outline>(trace, &quoted);
}

/// With no story to follow, the last backward call, or else the last thing that the run made.
std::vector<Place> placesOfInterest(const Outline& outline, Mode mode) {
    std::vector<Place> places = outline.story;
    places.push_back(outline.focus);
    std::erase_if(places, [](Place place) { return !place; });
    if (places.empty() && !outline.trace.calls.empty()) {
        places.push_back(outline.placeOf(CallId(outline.trace.calls.size() - 1)));
    } else if (places.empty() && !outline.order.empty()) {
        places.push_back({outline.order.back(), mode == Mode::Forward ? graph::Side::Forward : graph::Side::Backward});
    }
    return places;
}

void quote(graph::Scene& scene, const Quoter& quoter) {
    const auto quoteText = [&](QString& text) { text = quoter.verbatim(text.toStdString()); };
    for (graph::Box& box : scene.boxes) {
        quoteText(box.title);
        quoteText(box.detail);
        std::for_each(box.chips.begin(), box.chips.end(), quoteText);
        for (graph::Note& note : box.notes) {
            quoteText(note.text);
        }
    }
    for (auto& frame : scene.frames) {
        quoteText(frame.title);
        quoteText(frame.kind);
    }
}

QString captionOf(const graph::Picture& picture, Mode mode, bool isFolded) {
    const auto& units = picture.outline->units;
    const graph::Side side = mode == Mode::Forward ? graph::Side::Forward : graph::Side::Backward;
    std::size_t all = 0;
    std::size_t shown = 0;
    for (int unit = 0; unit < std::ssize(units); ++unit) {
        if (mode == Mode::Forward ? units[unit].has(side) : static_cast<bool>(units[unit].node)) {
            ++all;
            shown += picture.exactBoxOf({unit, side}) >= 0 ? 1 : 0;
        }
    }
    const Outline& outline = *picture.outline;
    std::string graph = mode == Mode::Forward ? "forward graph" : "autograd graph";
    if (iterationCount(outline.trace) > 1 && outline.iterations.size() == 1) {
        graph += " of iteration " + std::to_string(outline.trace.iterations[outline.iteration].number);
    }
    const std::string size = counted(all, mode == Mode::Forward ? "value" : "node");
    const std::string where = picture.outline->focus ? "the story" : "the end of the run";
    if (isFolded) {
        return QString::fromStdString("The " + graph + ", folded by module and loop: " + size + ".");
    }
    return QString::fromStdString(shown == all ? "The whole " + graph + ": " + size + "."
                                               : "The " + graph + " near " + where + ": " + std::to_string(shown) +
                                                     " of " + size + ".");
}

} // namespace

Neighbourhood neighbourhoodOf(const Trace& trace, const Finding* finding, const Quoter& quoter, std::size_t boxes) {
    const std::shared_ptr<Outline> outline = outlineOf(trace, finding, quoter);
    const Mode mode = trace.nodes.empty() ? Mode::Forward : Mode::Backward;
    // With no story to follow, the model as the window first shows it says more than any one corner of it.
    auto picture =
        outline->focus ? nullptr : std::make_shared<const graph::Picture>(outline, graph::Folding{.mode = mode});
    const bool isFolded = picture && outline->units.size() > boxes && picture->scene.boxes.size() <= 3 * boxes &&
                          !picture->runsInside.empty();
    if (!isFolded) {
        graph::Folding folding{.mode = mode, .allOpen = true, .showsViews = true};
        if (outline->units.size() > boxes) {
            folding.kept =
                graph::neighbourhoodOf(*outline, placesOfInterest(*outline, mode), mode, static_cast<int>(boxes));
        }
        picture = std::make_shared<const graph::Picture>(outline, folding);
    }

    Neighbourhood part{picture->scene, captionOf(*picture, mode, isFolded),
                       [picture](int box, StepId step) { return picture->lookAt(box, step); }};
    const StepId step = closingStep(trace, finding);
    for (int box = 0; box < std::ssize(part.scene.boxes); ++box) {
        part.scene.boxes[box].look = part.lookAt(box, step);
    }
    quote(part.scene, quoter);
    return part;
}

} // namespace retrograde::report
