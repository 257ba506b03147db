#include "views/graph/graph_panel.h"

#include "views/graph/canvas.h"
#include "views/graph/labels.h"
#include "views/graph/legend.h"
#include "views/graph/shared_layouter.h"

#include <QComboBox>
#include <QLabel>
#include <QLineEdit>
#include <QToolBar>
#include <QVBoxLayout>

#include <algorithm>

namespace retrograde {

using namespace graph;
using namespace std::chrono_literals;

namespace {

/// A first picture waits this long for Graphviz. If that was not enough, a second one follows.
constexpr auto kFirstPictureWait = 500ms;
constexpr auto kSlowJob = 250ms;

/// An outline refers to its trace, and a worker may hold it after the document has moved on.
std::shared_ptr<const Outline> outlineOwning(const TracePtr& trace, const std::optional<Finding>& finding,
                                             IterationId iteration) {
    struct Owner {
        Owner(const TracePtr& trace, const Finding* finding, IterationId iteration)
            : trace(trace), outline(*trace, finding, iteration) {}
        TracePtr trace;
        Outline outline;
    };
    const auto owner = std::make_shared<Owner>(trace, finding ? &*finding : nullptr, iteration);
    return {owner, &owner->outline};
}

/// What the user has opened in one iteration stays open in the next, if that has the same scopes.
bool haveSameScopes(const Outline& a, const Outline& b) {
    return std::ranges::equal(a.scopes, b.scopes, {}, &Scope::title, &Scope::title);
}

} // namespace

GraphPanel::GraphPanel(Document& document, QWidget* parent)
    : QWidget(parent), document_(document), canvas_(new Canvas(this)), legend_(new Legend(this)),
      layouter_(std::make_shared<SharedLayouter>()) {
    setAccessibleName(tr("Graph panel"));
    canvas_->setAccessibleName(tr("Graph"));
    setFocusProxy(canvas_);
    createActions();
    auto* column = new QVBoxLayout(this);
    column->setContentsMargins({});
    column->setSpacing(0);
    column->addWidget(createToolBar());
    column->addWidget(canvas_, 1);
    column->addWidget(legend_);
    slowJob_.setSingleShot(true);
    slowJob_.setInterval(kSlowJob);
    connectSignals();
    restart();
}

void GraphPanel::connectSignals() {
    connect(&document_, &Document::runChanged, this, &GraphPanel::restart);
    connect(&document_, &Document::findingChanged, this, &GraphPanel::showFinding);
    connect(&document_, &Document::selectionChanged, this, &GraphPanel::followSelection);
    connect(&document_, &Document::stepChanged, this, &GraphPanel::followStep);
    connect(&document_, &Document::graphRequested, this, &GraphPanel::approachSelection);
    connect(&document_, &Document::breakpointsChanged, canvas_->viewport(), qOverload<>(&QWidget::update));
    connect(canvas_, &Canvas::boxPicked, this, &GraphPanel::pick);
    connect(canvas_, &Canvas::boxActivated, this, &GraphPanel::activate);
    connect(canvas_, &Canvas::menuRequested, this, &GraphPanel::showMenu);
    connect(canvas_, &Canvas::frameActivated, this,
            [this](int frame) { setOpen(picture_->scopeOfFrame[frame], false, picture_->scene.frameRect(frame)); });
    connect(&slowJob_, &QTimer::timeout, this, &GraphPanel::showStatus);
    for (JobRunner* jobs : {&pictureJobs_, &heatJobs_}) {
        connect(jobs, &JobRunner::busyChanged, this, [this](bool busy) { busy ? slowJob_.start() : showStatus(); });
    }
    canvas_->setDescriber([this](int box) {
        const Box& shown = picture_->scene.boxes[box];
        if (shown.kind != BoxKind::Group) {
            return describe(*picture_->outline, picture_->subjects[box].place, document_.step());
        }
        return tr("%1: %2\n%3. Double-click or press Enter to open.")
            .arg(shown.title, nameOf(lookOf(box).state), shown.detail);
    });
}

void GraphPanel::setMode(Mode mode) {
    if (std::exchange(folding_.mode, mode) != mode) {
        modeBox_->setCurrentIndex(static_cast<int>(mode));
        rebuild({});
    }
}

void GraphPanel::setColouring(Colouring colouring) {
    if (std::exchange(colouring_, colouring) != colouring) {
        colourBox_->setCurrentIndex(static_cast<int>(colouring));
        measureHeat();
    }
}

void GraphPanel::setAllOpen(bool open) {
    folding_.allOpen = open;
    folding_.chosen.clear();
    folding_.followed = -1;
    rebuild({});
}

void GraphPanel::setShowsViews(bool shows) {
    folding_.showsViews = shows;
    rebuild({.kind = Aim::Kind::Reveal});
}

NodeId GraphPanel::highlightedNode() const {
    if (canvas_->selectedEdge() >= 0) {
        return picture_->outline->units[selectedPlace().unit].node;
    }
    const int box = canvas_->selected();
    if (box < 0 || picture_->subjects[box].scope >= 0) {
        return {};
    }
    return picture_->outline->units[picture_->subjects[box].place.unit].node;
}

void GraphPanel::showEvent(QShowEvent* /*event*/) {
    if (isStale_) {
        rebuild({.kind = picture_ ? Aim::Kind::Reveal : Aim::Kind::Present});
    }
}

/// Starts again from the document's run and finding, of which nothing that was known still holds.
void GraphPanel::restart() {
    pictureJobs_.cancel();
    heatJobs_.cancel();
    folding_ = {.mode = folding_.mode, .showsViews = folding_.showsViews};
    iteration_ = document_.iteration();
    listIterations();
    findingIndex_ = document_.findingIndex();
    ancestorsOf_ = -1;
    ancestorsAction_->setChecked(false);
    picked_ = {};
    matches_.clear();
    match_ = -1;
    heat_ = {};
    canvas_->setScene(nullptr);
    canvas_->setPlaceholder({});
    picture_.reset();
    outline_.reset();
    rebuild({});
}

void GraphPanel::rebuild(const Aim& aim, bool quickly) {
    isStale_ = document_.trace() && !isVisible();
    if (!document_.trace() || isStale_) {
        return;
    }
    const std::optional<Finding> finding =
        document_.finding() != nullptr ? std::optional(*document_.finding()) : std::nullopt;
    pictureJobs_.start(
        [trace = document_.trace(), finding, outline = outline_, folding = folding_, root = ancestorsOf_,
         iteration = iteration_, layouter = layouter_, quickly](const JobRunner::ProgressPtr& progress) mutable {
            if (!outline || outline->iteration != iteration) {
                const auto previous = std::exchange(outline, outlineOwning(trace, finding, iteration));
                if (!previous || !haveSameScopes(*previous, *outline)) {
                    folding.chosen.clear();
                }
                folding.followed = -1;
                root = -1;
            }
            folding.kept = root >= 0 ? ancestorsOf(*outline, root) : std::vector<bool>();
            auto picture = std::make_shared<Picture>(outline, folding);
            layout::Options options{.cancel = &progress->cancelled};
            options.timeLimit = quickly ? kFirstPictureWait : options.timeLimit;
            if (!layouter->arrange(picture->scene, options)) {
                throw Cancelled();
            }
            return picture;
        },
        [this, aim, quickly](std::shared_ptr<Picture> picture) {
            showPicture(std::move(picture), aim);
            if (quickly && picture_->scene.layout.statistics.byFallback > 0 && !pictureJobs_.isBusy()) {
                rebuild({.kind = Aim::Kind::Hold}, false);
            }
        },
        [this](const std::exception& error) {
            canvas_->setPlaceholder(tr("The graph cannot be drawn: %1").arg(QString::fromUtf8(error.what())));
        });
}

void GraphPanel::showPicture(std::shared_ptr<const Picture> picture, const Aim& aim) {
    Aim resolved = aim;
    if (aim.kind == Aim::Kind::Hold && !aim.place && aim.scope < 0) {
        resolved = holdView();
    }
    const bool isNewOutline = outline_ != picture->outline;
    if (isNewOutline) {
        if (!outline_ || !haveSameScopes(*outline_, *picture->outline)) {
            folding_.chosen.clear();
        }
        folding_.followed = -1;
        ancestorsOf_ = -1;
        ancestorsAction_->setChecked(false);
        picked_ = {};
        resolved = {.kind = aim.kind == Aim::Kind::Hold ? Aim::Kind::Reveal : aim.kind};
    }
    picture_ = std::move(picture);
    outline_ = picture_->outline;
    // Matches are places in an outline, on the sides that its picture shows.
    if (isNewOutline || aim.kind == Aim::Kind::Present) {
        matches_.clear();
        match_ = -1;
    }
    canvas_->setScene({picture_, &picture_->scene});
    canvas_->setLookSource([this](int box) { return lookOf(box); });
    canvas_->setPlaceholder(folding_.mode == Mode::Backward
                                ? tr("This run made no backward graph. Choose Forward to see its ops.")
                                : tr("This run has no ops."));
    markSelection();
    legend_->explain(picture_->scene);
    if (!picture_->scene.boxes.empty()) {
        takeAim(resolved);
    }
    measureHeat();
    Q_EMIT pictureChanged();
    // The selection may have moved on while the picture was made, and in a new outline it had no place to open.
    const bool follows = aim.kind == Aim::Kind::Reveal || aim.kind == Aim::Kind::Approach;
    if (follows && opensFor(selectedPlace()) && openPathTo(selectedPlace())) {
        rebuild(aim);
    }
}

void GraphPanel::takeAim(const Aim& aim) {
    const Scene& scene = picture_->scene;
    int box = picture_->boxOf(aim.place);
    if (aim.kind == Aim::Kind::Present) {
        const bool isAtFinding = scene.focus >= 0 && !picked_ && outline_->finding->step == document_.step();
        canvas_->present(selectedBox() < 0 || isAtFinding ? scene.focus : selectedBox());
    } else if (aim.kind != Aim::Kind::Hold) {
        if (const int selected = selectedBox(); selected >= 0) {
            aim.kind == Aim::Kind::Reveal ? canvas_->reveal(selected) : canvas_->approach(selected);
        }
    } else if (const auto frame = std::find(picture_->scopeOfFrame.begin(), picture_->scopeOfFrame.end(), aim.scope);
               frame != picture_->scopeOfFrame.end()) {
        const QRectF rect = scene.frameRect(static_cast<int>(frame - picture_->scopeOfFrame.begin()));
        canvas_->pin({rect.center().x(), rect.top()}, aim.position);
    } else {
        for (int i = 0; i < std::ssize(scene.boxes) && aim.scope >= 0 && box < 0; ++i) {
            box = picture_->subjects[i].scope == aim.scope ? i : -1;
        }
        if (box >= 0) {
            canvas_->pin({scene.boxRect(box).center().x(), scene.boxRect(box).top()}, aim.position);
        }
    }
}

GraphPanel::Aim GraphPanel::holdView() const {
    const std::vector<int> visible = canvas_->scene().boxIndex.query(canvas_->visibleArea());
    if (canvas_->isPresenting() || visible.empty()) {
        return {};
    }
    const bool holdsSelection = std::binary_search(visible.begin(), visible.end(), canvas_->selected());
    const int box = holdsSelection ? canvas_->selected() : visible[visible.size() / 2];
    const QRectF rect = picture_->scene.boxRect(box);
    return {Aim::Kind::Hold, picture_->subjects[box].place, -1, canvas_->toViewport({rect.center().x(), rect.top()})};
}

void GraphPanel::measureHeat() {
    heatJobs_.cancel();
    heat_ = {};
    legend_->setScale({}, {});
    canvas_->viewport()->update();
    if (!picture_ || colouring_ == Colouring::State) {
        return;
    }
    heatJobs_.start(
        [picture = picture_, colouring = colouring_](const JobRunner::ProgressPtr& progress) {
            return Heat(*picture, colouring, progress->cancelled);
        },
        [this](Heat heat) {
            heat_ = std::move(heat);
            if (!heat_.isEmpty()) {
                legend_->setScale(heat_.lowest(), heat_.highest(), heat_.isTwoSided());
            } else {
                legend_->setScale(colouring_ == Colouring::SavedBytes ? tr("Nothing is saved.")
                                                                      : tr("This run has no gradient values."),
                                  {});
            }
            canvas_->viewport()->update();
        });
}

void GraphPanel::showStatus() {
    QString text;
    if (isBusy()) {
        text = pictureJobs_.isBusy() ? tr("Laying out…") : tr("Measuring…");
        if (!picture_) {
            canvas_->setPlaceholder(text);
        }
    } else if (match_ >= 0) {
        text = matches_.empty() ? tr("No match") : tr("%1 of %2").arg(match_ + 1).arg(matches_.size());
    }
    status_->setText(text);
}

Look GraphPanel::lookOf(int box) const {
    Look look = picture_->lookAt(box, document_.step());
    heat_.apply(look, box, document_.moment());
    if (picture_->scene.boxes[box].kind == BoxKind::Node) {
        look.hasBreakpoint =
            document_.hasBreakpoint(Breakpoint::onNode(outline_->units[picture_->subjects[box].place.unit].node));
    }
    return look;
}

void GraphPanel::pick(int box) {
    select(picture_->subjects[box].place);
}

void GraphPanel::select(Place place) {
    const Unit& unit = outline_->units[place.unit];
    const Selection selection{.node = unit.node, .tensor = outline_->tensorAt(place), .stack = unit.stack};
    picked_ = place;
    pickedSelection_ = selection;
    document_.select(selection);
    pickedSelection_ = document_.selection();
    followSelection();
}

void GraphPanel::activate(int box) {
    const auto [place, scope] = picture_->subjects[box];
    if (scope >= 0) {
        setOpen(scope, true, picture_->scene.boxRect(box));
    } else if (const StepId step = outline_->stepAt(place, document_.step())) {
        document_.goTo(step, document_.selection());
    }
}

void GraphPanel::setOpen(int scope, bool open, const QRectF& from) {
    // What stepping has opened stays open, now that the user takes over.
    for (int each = folding_.followed < 0 ? 0 : outline_->units[folding_.followed].scope; each > 0;
         each = outline_->scopes[each].parent) {
        folding_.chosen[each] = true;
    }
    folding_.followed = -1;
    folding_.chosen[scope] = open;
    rebuild(
        {.kind = Aim::Kind::Hold, .scope = scope, .position = canvas_->toViewport({from.center().x(), from.top()})});
}

/// Returns whether the picture has to be made again.
bool GraphPanel::openPathTo(Place place) {
    const int box = picture_->boxOf(place);
    if (box < 0 || picture_->subjects[box].scope < 0) {
        return false;
    }
    return std::exchange(folding_.followed, place.unit) != place.unit;
}

void GraphPanel::collapseAround(int box) {
    const std::vector<GroupFrame>& frames = picture_->scene.frames;
    for (int frame = static_cast<int>(frames.size()) - 1; frame >= 0; --frame) {
        if (frames[frame].first <= box && box < frames[frame].end) {
            setOpen(picture_->scopeOfFrame[frame], false, picture_->scene.boxRect(box));
            return;
        }
    }
}

void GraphPanel::showOnlyAncestors(bool only) {
    const Place place = only && picture_ ? selectedPlace() : Place();
    ancestorsAction_->setChecked(static_cast<bool>(place));
    if (std::exchange(ancestorsOf_, place.unit) != place.unit) {
        rebuild({});
    }
}

void GraphPanel::findNext(int direction) {
    if (!picture_) {
        return;
    }
    if (matches_.empty()) {
        matches_ =
            search(*outline_, searchBox_->text(), folding_.mode != Mode::Backward, folding_.mode != Mode::Forward);
        std::erase_if(matches_, [&](Place place) { return picture_->boxOf(place) < 0 && picture_->edgeOf(place) < 0; });
        match_ = searchBox_->text().trimmed().isEmpty() ? -1 : 0;
    } else {
        match_ = (match_ + direction + static_cast<int>(matches_.size())) % static_cast<int>(matches_.size());
    }
    if (!matches_.empty()) {
        select(matches_[match_]);
        approachSelection();
    }
    showStatus();
}

} // namespace retrograde
