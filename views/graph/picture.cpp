#include "views/graph/picture.h"

#include "views/graph/folded_views.h"
#include "views/graph/labels.h"

#include <algorithm>

namespace retrograde::graph {
namespace {

/// A graph of up to this many rows starts open throughout.
constexpr int kSmallGraph = 60;
/// With no story to follow, the largest scopes open until there is this much to see.
constexpr int kFewestRows = 16;
/// A module this small is not worth a frame, unless that can name its class.
constexpr int kSmallModule = 6;

constexpr std::array kSides{Side::Forward, Side::Backward};

bool shows(Mode mode, Side side) {
    return mode == Mode::Both || (mode == Mode::Forward) == (side == Side::Forward);
}

class Folder {
public:
    Folder(Picture& picture, const Folding& folding)
        : picture_(picture), scene_(picture.scene), outline_(*picture.outline), scopes_(outline_.scopes),
          folding_(folding), guests_(outline_.units.size()) {
        picture.boxesOfUnit.assign(outline_.units.size(), {-1, -1});
    }

    void run() {
        inviteStory();
        for (std::size_t unit = 0; unit < guests_.size() && folding_.mode == Mode::Backward; ++unit) {
            guests_[unit] = guests_[unit] || outline_.units[unit].isCompiledBackward;
        }
        countRows();
        isSmall_ = rowsIn(0) <= kSmallGraph;
        if (!isSmall_ && !folding_.showsViews) {
            views_ = FoldedViews(outline_);
            countRows();
        }
        chooseOpenScopes();
        addBoxes();
        addEdges();
        tellStory();
        if (folding_.mode == Mode::Both) {
            scene_.headings = QStringList{QStringLiteral("Forward ↓"), QString(), QStringLiteral("↑ Backward")};
        }
    }

private:
    enum class Showing : std::uint8_t { Closed, Framed, Unframed };

    std::vector<Place> storyPlaces() const {
        std::vector<Place> places = outline_.story;
        places.push_back(outline_.focus);
        std::erase_if(places, [](Place place) { return !place; });
        return places;
    }

    /// A step of the story with no twin on the side that is drawn, such as an optimizer's write, is drawn all the same.
    void inviteStory() {
        for (const Place place : storyPlaces()) {
            const Side other = place.side == Side::Forward ? Side::Backward : Side::Forward;
            guests_[place.unit] = guests_[place.unit] || !outline_.units[place.unit].has(other);
        }
    }

    bool isDrawn(int unit, Side side) const {
        if (outline_.units[unit].isCompiledBackward && folding_.mode == Mode::Forward && !guests_[unit]) {
            return false;
        }
        return outline_.units[unit].has(side) && (shows(folding_.mode, side) || guests_[unit]) &&
               (folding_.kept.empty() || folding_.kept[unit]) && !views_.has(unit);
    }

    void countRows() {
        rowsBefore_.assign(1, 0);
        for (const int unit : outline_.order) {
            rowsBefore_.push_back(rowsBefore_.back() +
                                  (isDrawn(unit, Side::Forward) || isDrawn(unit, Side::Backward) ? 1 : 0));
        }
    }

    int rowsIn(int scope) const { return rowsBefore_[scopes_[scope].end] - rowsBefore_[scopes_[scope].first]; }

    Symbol classOf(int scope) const {
        const Scope& own = scopes_[scope];
        return own.kind == Scope::Kind::Module ? outline_.trace.sources().classOf(Symbol(own.title)) : Symbol();
    }

    /// A layer, an update or an evaluation reads best as one box.
    bool readsAsOne(int scope) const {
        const bool holdsScope = scope + 1 < std::ssize(scopes_) && scopes_[scope + 1].parent == scope;
        return scopes_[scope].kind == Scope::Kind::Phase || (!holdsScope && !classOf(scope).empty());
    }

    bool deservesFrame(int scope) const {
        const Scope& own = scopes_[scope];
        if (own.kind == Scope::Kind::Nested || own.kind == Scope::Kind::Region) {
            return true;
        }
        int least = 1;
        if (own.kind == Scope::Kind::Module) {
            least = classOf(scope).empty() ? kSmallModule : 0;
        }
        return scope > 0 && rowsIn(scope) > least && rowsIn(scope) < rowsIn(own.parent);
    }

    void chooseOpenScopes() {
        showing_.reserve(scopes_.size());
        for (int scope = 0; scope < std::ssize(scopes_); ++scope) {
            showing_.push_back(deservesFrame(scope) ? Showing::Closed : Showing::Unframed);
            // Opened, an update would be larger than the model.
            const bool staysShut = scopes_[scope].kind == Scope::Kind::Phase && folding_.kept.empty();
            setOpen(scope, !staysShut && folding_.allOpen.value_or(isSmall_ && !readsAsOne(scope)));
        }
        for (const Place place : folding_.allOpen.value_or(true) ? storyPlaces() : std::vector<Place>()) {
            openAround(place.unit);
        }
        while (!folding_.allOpen && !outline_.focus && openLargestIfSparse()) {
        }
        for (const auto& [scope, open] : folding_.chosen) {
            setOpen(scope, open);
        }
        if (folding_.followed >= 0) {
            openAround(folding_.followed);
        }
    }

    void openAround(int unit) {
        for (int scope = outline_.units[unit].scope; scope > 0; scope = scopes_[scope].parent) {
            setOpen(scope, true);
        }
    }

    void setOpen(int scope, bool open) {
        if (showing_[scope] != Showing::Unframed) {
            showing_[scope] = open ? Showing::Framed : Showing::Closed;
        }
    }

    bool openLargestIfSparse() {
        int rows = rowsIn(0);
        int largest = -1;
        for (int scope = 0, hiddenUntil = 0; scope < std::ssize(scopes_); ++scope) {
            if (showing_[scope] == Showing::Closed && scopes_[scope].first >= hiddenUntil && rowsIn(scope) > 0) {
                hiddenUntil = scopes_[scope].end;
                rows -= rowsIn(scope) - 1;
                if (!readsAsOne(scope) && (largest < 0 || rowsIn(scope) >= rowsIn(largest))) {
                    largest = scope;
                }
            }
        }
        if (rows >= kFewestRows || largest < 0) {
            return false;
        }
        showing_[largest] = Showing::Framed;
        return true;
    }

    void addBoxes() {
        std::vector<int> openFrames;
        int scope = 0;
        for (int position = 0; position < std::ssize(outline_.order);) {
            int closed = -1;
            for (; scope < std::ssize(scopes_) && scopes_[scope].first <= position && closed < 0; ++scope) {
                if (scopes_[scope].first < position || rowsIn(scope) == 0) {
                    continue;
                }
                if (showing_[scope] == Showing::Framed) {
                    openFrames.push_back(static_cast<int>(scene_.frames.size()));
                    scene_.frames.push_back({boxCount(), 0, QString::fromStdString(scopes_[scope].title),
                                             QString::fromStdString(classOf(scope).str())});
                    picture_.scopeOfFrame.push_back(scope);
                }
                closed = showing_[scope] == Showing::Closed ? scope : -1;
            }
            if (closed >= 0) {
                addClosedScope(closed);
            } else {
                addUnit(outline_.order[position]);
            }
            position = closed >= 0 ? scopes_[closed].end : position + 1;
            for (; !openFrames.empty() && scopes_[picture_.scopeOfFrame[openFrames.back()]].end <= position;
                 openFrames.pop_back()) {
                scene_.frames[openFrames.back()].end = boxCount();
            }
        }
    }

    int boxCount() const { return static_cast<int>(scene_.boxes.size()); }

    void addBox(Box box, Picture::Subject subject, bool hasTwin) {
        const bool isBackward =
            subject.place.side == Side::Backward || outline_.units[subject.place.unit].isCompiledBackward;
        box.column = folding_.mode == Mode::Both && isBackward ? 1 : 0;
        box.besidePrevious = hasTwin;
        scene_.boxes.push_back(std::move(box));
        picture_.subjects.push_back(subject);
    }

    void addUnit(int unit) {
        const int first = boxCount();
        for (const Side side : kSides) {
            if (isDrawn(unit, side)) {
                picture_.boxesOfUnit[unit][static_cast<int>(side)] = boxCount();
                Box box = boxFor(outline_, {unit, side});
                box.startsRow = box.kind == BoxKind::Call;
                addBox(std::move(box), {{unit, side}}, boxCount() > first);
            }
        }
    }

    void addClosedScope(int scope) {
        const int first = boxCount();
        const auto members =
            std::span(outline_.order).subspan(scopes_[scope].first, scopes_[scope].end - scopes_[scope].first);
        for (const Side side : kSides) {
            if (!shows(folding_.mode, side)) {
                continue;
            }
            std::vector<Place> places;
            for (const int unit : members) {
                for (const Side drawn : kSides) {
                    const bool isInside =
                        isDrawn(unit, drawn) || (views_.has(unit) && drawn == side && outline_.units[unit].has(side));
                    if (isInside && (drawn == side || folding_.mode != Mode::Both)) {
                        picture_.boxesOfUnit[unit][static_cast<int>(drawn)] = boxCount();
                        places.push_back({unit, drawn});
                    }
                }
            }
            if (!places.empty()) {
                addGroup(scope, side, places, boxCount() > first);
            }
        }
    }

    void addGroup(int scope, Side side, const std::vector<Place>& places, bool hasTwin) {
        std::vector<RunId>& runs = picture_.runsInside[boxCount()];
        for (const Place place : places) {
            if (const NodeId node = outline_.units[place.unit].node; node && place.side == Side::Backward) {
                runs.insert(runs.end(), outline_.trace.runsOf(node).begin(), outline_.trace.runsOf(node).end());
            }
        }
        std::sort(runs.begin(), runs.end());
        addBox(groupFor(outline_, scope, side, places.size()), {places.front(), scope}, hasTwin);
    }

    void addEdges() {
        std::map<std::tuple<int, int, EdgeKind>, int> betweenGroups;
        for (Link link : outline_.links) {
            const FoldedViews::Chain chain = views_.chainOf(link);
            if (chain.maker < 0 || (link.kind == EdgeKind::Saved && folding_.mode != Mode::Both)) {
                continue;
            }
            (link.isBackward() ? link.to : link.from) = chain.maker;
            link.kind = link.kind == EdgeKind::Data && !chain.views.empty() ? EdgeKind::View : link.kind;
            const int from = picture_.exactBoxOf(link.source());
            const int to = picture_.exactBoxOf(link.target());
            if (from < 0 || to < 0 || from == to || views_.has(link.user())) {
                continue;
            }
            const int fromScope = picture_.subjects[from].scope;
            const int toScope = picture_.subjects[to].scope;
            const bool touchesGroup = fromScope >= 0 || toScope >= 0;
            // What a collapsed scope saves for itself says nothing.
            if (touchesGroup && fromScope == toScope) {
                continue;
            }
            const int next = static_cast<int>(scene_.edges.size());
            const int edge = touchesGroup ? betweenGroups.try_emplace({from, to, link.kind}, next).first->second : next;
            if (edge == next) {
                scene_.edges.push_back({from, to, link.kind, {}, viewNames(outline_, chain.views)});
            }
            for (const int view : link.kind == EdgeKind::Saved ? std::vector<int>() : chain.views) {
                picture_.edgesOfViews.try_emplace({view, link.source().side}, edge);
            }
        }
    }

    void tellStory() {
        int previous = -1;
        for (size_t i = 0; i < outline_.story.size(); ++i) {
            const int box = picture_.boxOf(outline_.story[i]);
            if (box < 0) {
                continue;
            }
            addNote(scene_.boxes[box], static_cast<int>(i) + 1, outline_.trace, outline_.finding->story[i]);
            // A write that has no node would otherwise drift up beside its tensor, out of the order of time.
            const Unit& unit = outline_.units[outline_.story[i].unit];
            scene_.boxes[box].startsRow = scene_.boxes[box].startsRow || (!unit.node && !unit.floats);
            if (outline_.finding->story[i].role == Role::Context) {
                continue;
            }
            if (previous >= 0 && previous != box) {
                scene_.edges.push_back({previous, box, EdgeKind::Cause});
            }
            previous = box;
        }
        scene_.focus = picture_.boxOf(outline_.focus);
    }

    Picture& picture_;
    Scene& scene_;
    const Outline& outline_;
    const std::vector<Scope>& scopes_;
    const Folding& folding_;
    std::vector<bool> guests_;
    bool isSmall_ = false;
    FoldedViews views_;
    std::vector<int> rowsBefore_;
    std::vector<Showing> showing_;
};

NodeState stateOfCall(const Trace& trace, CallId call, StepId step) {
    const CallRecord& record = trace.calls[call];
    const EventId now = trace.steps[step].event;
    if (now < record.start) {
        return NodeState::NotYetMade;
    }
    for (CallId current = trace.steps[step].call; current; current = outerCallOf(trace, current)) {
        if (current == call && now < record.end) {
            const FailureId failure = failureAt(trace, step);
            const bool failsItself = failure && trace.failures[failure].call == call && record.plan.empty();
            return failsItself ? NodeState::Failed : NodeState::Waiting;
        }
    }
    return record.end ? NodeState::Done : NodeState::Failed;
}

/// A collapsed scope is running from the start of its first node in a call to the end of its last.
std::optional<NodeState> stateOfRuns(const Trace& trace, const std::vector<RunId>& runs, StepId step) {
    const auto next =
        std::partition_point(runs.begin(), runs.end(), [&](RunId run) { return trace.runs[run].step <= step; });
    const bool moreToCome = next != runs.end() && trace.calls[trace.runs[*next].call].start <= trace.steps[step].event;
    if (next != runs.begin()) {
        const RunRecord& latest = trace.runs[*std::prev(next)];
        const NodeState state = nodeStateAt(trace, latest.node, step);
        if (!moreToCome || state == NodeState::Failed) {
            return state;
        }
        if (trace.calls[trace.runs[*next].call].start < latest.start) {
            return NodeState::Running;
        }
    }
    return moreToCome ? std::optional(nodeStateAt(trace, trace.runs[*next].node, step)) : std::nullopt;
}

/// For each unit, the units at the other end of its links.
std::vector<std::vector<int>> adjacency(const Outline& outline, bool bothWays) {
    std::vector<std::vector<int>> next(outline.units.size());
    for (const Link& link : outline.links) {
        next[link.user()].push_back(link.maker());
        if (bothWays) {
            next[link.maker()].push_back(link.user());
        }
    }
    return next;
}

} // namespace

Picture::Picture(std::shared_ptr<const Outline> outline, const Folding& folding) : outline(std::move(outline)) {
    Folder(*this, folding).run();
}

int Picture::boxOf(Place place) const {
    if (!place) {
        return -1;
    }
    const auto [forward, backward] = boxesOfUnit[place.unit];
    return exactBoxOf(place) >= 0 ? exactBoxOf(place) : std::max(forward, backward);
}

int Picture::edgeOf(Place place) const {
    auto found = edgesOfViews.find({place.unit, place.side});
    if (found == edgesOfViews.end()) {
        found = edgesOfViews.lower_bound({place.unit, Side::Forward});
    }
    return found != edgesOfViews.end() && found->first.first == place.unit ? found->second : -1;
}

Look Picture::lookAt(int box, StepId step) const {
    const Trace& trace = outline->trace;
    const auto [place, scope] = subjects[box];
    const Unit& unit = outline->units[place.unit];
    Look look;
    if (!step) {
        return look;
    }
    if (const auto state = scope >= 0 ? stateOfRuns(trace, runsInside.at(box), step) : std::nullopt) {
        look.state = *state;
    } else if (place.side == Side::Backward) {
        look.state = unit.node ? nodeStateAt(trace, unit.node, step) : stateOfCall(trace, unit.call, step);
    } else if (unit.time > trace.steps[step].event) {
        look.state = NodeState::NotYetMade;
    }
    // A forward box lights up at its own step, and at its node's step where that has no box. So does a node whose op
    // fails.
    const Place current = outline->placeOf(step);
    if (current && boxOf(current) == box && (place.side == Side::Forward || current.side == Side::Forward)) {
        if (failureAt(trace, step)) {
            look.state = NodeState::Failed;
        } else if (place.side == Side::Forward) {
            look.state = NodeState::Running;
        }
    }
    if (scene.boxes[box].kind == BoxKind::Node) {
        const std::vector<SlotId> slots = chipSlots(trace, unit.node);
        for (size_t i = 0; i < slots.size(); ++i) {
            const SlotState state = slotStateAt(trace, slots[i], step);
            const int bit = 1 << std::min<qsizetype>(static_cast<qsizetype>(i), scene.boxes[box].chips.size() - 1);
            look.released |= state == SlotState::Released ? bit : 0;
            look.overwritten |= state == SlotState::Overwritten ? bit : 0;
        }
    }
    return look;
}

std::vector<bool> ancestorsOf(const Outline& outline, int unit) {
    const auto next = adjacency(outline, false);
    std::vector<bool> kept(outline.units.size());
    kept[unit] = true;
    for (std::vector<int> pending{unit}; !pending.empty();) {
        const int user = pending.back();
        pending.pop_back();
        for (const int maker : next[user]) {
            if (!kept[maker]) {
                kept[maker] = true;
                pending.push_back(maker);
            }
        }
    }
    return kept;
}

std::vector<bool> neighbourhoodOf(const Outline& outline, const std::vector<Place>& places, Mode mode, int count) {
    const auto next = adjacency(outline, true);
    std::vector<bool> kept(outline.units.size());
    std::vector<int> found;
    for (const Place place : places) {
        if (place && !kept[place.unit]) {
            kept[place.unit] = true;
            found.push_back(place.unit);
        }
    }
    for (size_t i = 0; i < found.size(); ++i) {
        for (const int unit : next[found[i]]) {
            const bool hasBox = std::any_of(kSides.begin(), kSides.end(), [&](Side side) {
                return shows(mode, side) && outline.units[unit].has(side);
            });
            if (hasBox && !kept[unit] && std::ssize(found) < count) {
                kept[unit] = true;
                found.push_back(unit);
            }
        }
    }
    return kept;
}

} // namespace retrograde::graph
