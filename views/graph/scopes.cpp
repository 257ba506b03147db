// A trace knows of no loop but the training loop, and of modules only each frame's dotted path. This file recovers the
// nesting:
//  1. Units that follow each other within one iteration, update or module form its scope.
//  2. A call stack that comes back within a scope can only be a loop, so each return starts a round.
//  3. Long runs of sibling scopes are gathered by tens.
//  4. A nested backward call moves next to its outer node, and a floating unit next to its first user.

#include "views/graph/outline.h"

#include "core/analysis/findings/regions.h"
#include "core/analysis/inspection/modules.h"
#include "core/trace/iterations.h"
#include "views/document/document.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

namespace retrograde::graph {
namespace {

constexpr size_t kMostSiblings = 24;
constexpr size_t kRangeSize = 10;
constexpr size_t kMostLooseLeaves = 8;

/// Sorts the members of a scope: by time, and then by how far ahead of that time's unit they go.
struct Key {
    EventId time;
    int lead = 0;

    bool operator<(const Key& other) const { return std::pair(time, other.lead) < std::pair(other.time, lead); }
};

struct Member {
    bool isScope = false;
    int index = 0;
};

struct Draft {
    Scope::Kind kind = Scope::Kind::Root;
    std::string title;
    /// What a range that starts or ends with it calls it.
    std::string shortTitle;
    int parent = -1;
    Key key;
    StackId site;
    std::vector<Member> members;
};

class ScopeFinder {
public:
    explicit ScopeFinder(Outline& outline)
        : outline_(outline), trace_(outline.trace), units_(outline.units), keys_(units_.size()), drafts_(1) {}

    void run() {
        std::vector<int> byTime(units_.size());
        std::iota(byTime.begin(), byTime.end(), 0);
        std::stable_sort(byTime.begin(), byTime.end(), [&](int a, int b) { return units_[a].time < units_[b].time; });
        anchorRepeatedOps();
        openNestedScopes();
        const bool hasSeveral = spansIterations();
        for (const int unit : byTime) {
            keys_[unit].time = units_[unit].time;
            if (!units_[unit].floats) {
                enterStage(unit, hasSeveral);
                addToModule(unit);
            }
        }
        for (int scope = 0; scope < std::ssize(drafts_); ++scope) {
            if (drafts_[scope].kind != Scope::Kind::Range && drafts_[scope].kind != Scope::Kind::Derivative) {
                // A compiled graph visits a line in no order that would tell of a loop.
                if (std::ranges::none_of(drafts_[scope].members, [&](Member member) {
                        return !member.isScope &&
                               (units_[member.index].region || units_[member.index].isCompiledBackward);
                    })) {
                    findLoops(scope);
                }
                gatherSiblings(scope);
            }
        }
        attachNestedScopes();
        placeFloatingUnits(byTime);
        flatten();
    }

private:
    int addDraft(Draft draft) {
        drafts_.push_back(std::move(draft));
        return static_cast<int>(drafts_.size()) - 1;
    }

    void adopt(int scope, Member member) {
        drafts_[scope].members.push_back(member);
        (member.isScope ? drafts_[member.index].parent : units_[member.index].scope) = scope;
    }

    Key keyOf(Member member) const { return member.isScope ? drafts_[member.index].key : keys_[member.index]; }
    StackId siteOf(Member member) const {
        return member.isScope ? drafts_[member.index].site : units_[member.index].stack;
    }

    /// A new scope round some members, which the caller is to put in their place.
    Member wrap(Scope::Kind kind, std::string title, std::string shortTitle, std::span<const Member> members) {
        const int scope =
            addDraft({kind, std::move(title), std::move(shortTitle), -1, keyOf(members[0]), siteOf(members[0])});
        for (const Member member : members) {
            adopt(scope, member);
        }
        return {true, scope};
    }

    /// The ops that prepare a loop's first operands look like set-up, but they belong to its first round.
    void anchorRepeatedOps() {
        std::unordered_set<StackId> anchored;
        for (const Unit& unit : units_) {
            if (unit.kind == Unit::Kind::Op && !unit.floats && unit.stack) {
                anchored.insert(unit.stack);
            }
        }
        for (Unit& unit : units_) {
            if (unit.kind == Unit::Kind::Op && !unit.node && anchored.contains(unit.stack)) {
                unit.floats = false;
            }
        }
    }

    void openNestedScopes() {
        for (const CallRecord& call : trace_.calls) {
            if (call.outer && !open_.contains(call.outer)) {
                const std::string& name = trace_.nodes[trace_.runs[call.outer].node].name.str();
                nested_.emplace_back(call.outer, addDraft({Scope::Kind::Nested, "inside " + name}));
                open_[call.outer] = {nested_.back().second};
            }
        }
        for (const Unit& unit : units_) {
            if (unit.isCompiledBackward && !open_.contains(unit.run)) {
                nested_.emplace_back(
                    unit.run,
                    addDraft({Scope::Kind::Nested,
                              "backward of " + regionTitle(trace_.nodes[trace_.runs[unit.run].node].function)}));
                open_[unit.run] = {nested_.back().second};
            }
        }
        open_[RunId()] = {0};
    }

    std::string regionTitle(FunctionId function) const {
        const Region* region = regionOf(trace_, function);
        return region != nullptr && !region->name.empty() ? "compiled " + region->name.str() : "compiled region";
    }

    /// The scopes that are open within a region, whose own is opened where its Function is.
    std::vector<int>& pathInRegion(int unit, int parent) {
        const FunctionId function = units_[unit].region;
        const auto [entry, isNew] = regions_.try_emplace(function);
        if (isNew) {
            entry->second = {addDraft({Scope::Kind::Region, regionTitle(function), regionTitle(function), -1,
                                       keys_[unit], units_[unit].stack})};
            adopt(parent, {true, entry->second.front()});
        }
        return entry->second;
    }

    bool spansIterations() const {
        return std::ranges::any_of(units_, [&](const Unit& unit) {
            return !unit.floats && iterationOf(unit) && iterationOf(unit) != outline_.iteration;
        });
    }

    /// None for what comes before the loop.
    IterationId iterationOf(const Unit& unit) const {
        return phaseAt(trace_, unit.time) == IterationPhase::SetUp ? IterationId() : iterationNear(trace_, unit.time);
    }

    /// Empty for a unit that is part of no update or evaluation.
    std::string phaseTitleOf(const Unit& unit) const {
        if (trace_.inputKind != InputKind::Recording || unit.node || unit.call) {
            return {};
        }
        const std::optional<IterationPhase> phase = phaseAt(trace_, unit.time);
        const bool isApart = phase == IterationPhase::Update || phase == IterationPhase::Evaluation;
        return isApart ? std::string(phaseName(*phase)) : std::string();
    }

    /// Opens the scopes of the iteration and of the phase, within which the top level's modules lie.
    void enterStage(int unit, bool hasIterations) {
        const IterationId iteration = iterationOf(units_[unit]);
        const auto open = [&](Scope::Kind kind, const std::string& title, const std::string& shortTitle, int parent) {
            const int scope = addDraft({kind, title, shortTitle, -1, keys_[unit]});
            adopt(parent, {true, scope});
            open_[RunId()] = {scope};
            return scope;
        };
        if (hasIterations && iteration && std::exchange(iteration_, iteration) != iteration) {
            const std::string number = std::to_string(trace_.iterations[iteration].number);
            iterationScope_ = open(Scope::Kind::Iteration, "iteration " + number, number, 0);
            phase_.clear();
        }
        const std::string phase = phaseTitleOf(units_[unit]);
        if (std::exchange(phase_, phase) == phase) {
            return;
        }
        if (phase.empty()) {
            open_[RunId()] = {iterationScope_};
        } else {
            open(Scope::Kind::Phase, phase, phase, iterationScope_);
        }
    }

    void addToModule(int unit) {
        const RunId run = units_[unit].run;
        const auto context = open_.find(run);
        std::vector<int>& outer = context == open_.end() ? open_[RunId()] : context->second;
        const bool isDerivative = context == open_.end() && units_[unit].node;
        const FunctionId region = units_[unit].region;
        std::vector<int>& path = regions_.contains(region) ? regions_[region] : outer;
        const std::string_view module =
            isDerivative ? "made by backward" : std::string_view(trace_.sources().moduleOf(units_[unit].stack).str());
        while (path.size() > 1 && !isWithin(module, drafts_[path.back()].title)) {
            path.pop_back();
        }
        for (size_t known = path.size() > 1 ? drafts_[path.back()].title.size() : 0; known < module.size();) {
            const size_t start = known == 0 ? 0 : known + 1;
            known = std::min(module.find('.', known + 1), module.size());
            const int scope = addDraft(
                {isDerivative ? Scope::Kind::Derivative : Scope::Kind::Module, std::string(module.substr(0, known)),
                 std::string(module.substr(start, known - start)), -1, keys_[unit], units_[unit].stack});
            adopt(path.back(), {true, scope});
            path.push_back(scope);
        }
        adopt(region ? pathInRegion(unit, path.back()).back() : path.back(), {false, unit});
    }

    void findLoops(int scope) {
        const std::vector<Member> members = std::exchange(drafts_[scope].members, {});
        // What is there only for the story counts as part of the statement before it.
        std::vector<StackId> sites(members.size());
        for (size_t i = 0; i < members.size(); ++i) {
            const Unit::Kind kind = members[i].isScope ? Unit::Kind::None : units_[members[i].index].kind;
            const bool isExtra = i > 0 && (kind == Unit::Kind::Action || kind == Unit::Kind::Failure);
            sites[i] = isExtra ? sites[i - 1] : siteOf(members[i]);
        }
        // For each statement, where its stack next comes back, or zero.
        std::vector<size_t> next(members.size());
        std::unordered_map<StackId, size_t> latest;
        for (size_t i = members.size(); i-- > 0;) {
            if (sites[i] && (i == 0 || sites[i] != sites[i - 1])) {
                next[i] = std::exchange(latest[sites[i]], i);
            }
        }
        for (size_t i = 0; i < members.size();) {
            if (next[i] == 0) {
                adopt(scope, members[i++]);
                continue;
            }
            std::vector<size_t> starts{i};
            while (next[starts.back()] != 0) {
                starts.push_back(next[starts.back()]);
            }
            std::unordered_set<StackId> body;
            for (; i < starts.back(); ++i) {
                body.insert(sites[i]);
            }
            // The last round ends with the last statement that the others had, unless that is far off.
            for (size_t rest = i; rest < members.size() && rest < i + body.size() + 1; ++rest) {
                i = body.contains(sites[rest]) ? rest + 1 : i;
            }
            starts.push_back(i);
            for (size_t k = 1; k < starts.size(); ++k) {
                adopt(scope, wrap(Scope::Kind::Round, fmt::format("round {}", k), std::to_string(k),
                                  std::span(members).subspan(starts[k - 1], starts[k] - starts[k - 1])));
            }
        }
    }

    void gatherSiblings(int scope) {
        const std::vector<Member> members = std::exchange(drafts_[scope].members, {});
        for (auto first = members.begin(); first != members.end();) {
            const auto last = std::find_if(first + 1, members.end(), [&](Member member) {
                return !first->isScope || !member.isScope || drafts_[member.index].kind != drafts_[first->index].kind;
            });
            const std::span<const Member> siblings(first, last);
            std::vector<Member> level(first, last);
            for (size_t covered = kRangeSize; level.size() > kMostSiblings; covered *= kRangeSize) {
                std::vector<Member> ranges;
                for (size_t i = 0; i < level.size(); i += kRangeSize) {
                    const size_t from = i / kRangeSize * covered;
                    const size_t to = std::min(from + covered, siblings.size()) - 1;
                    std::string title = fmt::format("{} to {}", drafts_[siblings[from].index].title,
                                                    drafts_[siblings[to].index].shortTitle);
                    ranges.push_back(wrap(Scope::Kind::Range, std::move(title), {},
                                          std::span(level).subspan(i, std::min(kRangeSize, level.size() - i))));
                }
                level = std::move(ranges);
            }
            for (const Member member : level) {
                adopt(scope, member);
            }
            first = last;
        }
    }

    void attachNestedScopes() {
        for (const auto& [run, scope] : nested_) {
            const Place outer = outline_.placeOf(trace_.runs[run].node);
            // An accumulator floats and has no place yet. What its hook calls stays in the order of time.
            const bool isPlaced = outer && !units_[outer.unit].floats;
            drafts_[scope].key = isPlaced ? Key{keys_[outer.unit].time, 1} : Key{trace_.runs[run].start};
            adopt(isPlaced ? units_[outer.unit].scope : 0, {true, scope});
        }
    }

    int depthOf(int scope) const {
        int depth = 0;
        for (; scope > 0; scope = drafts_[scope].parent) {
            ++depth;
        }
        return depth;
    }

    /// Where a floating unit goes: in the innermost scope that holds all its users, ahead of the first.
    struct Berth {
        int scope = 0;
        Key key;
    };

    Berth berthFor(std::span<const int> users) const {
        const int first =
            *std::min_element(users.begin(), users.end(), [&](int a, int b) { return keys_[a] < keys_[b]; });
        Berth berth{units_[first].scope, keys_[first]};
        for (const int user : users) {
            int other = units_[user].scope;
            for (int excess = depthOf(other) - depthOf(berth.scope); other != berth.scope;) {
                if (excess > 0) {
                    other = drafts_[other].parent;
                    --excess;
                } else {
                    berth = {drafts_[berth.scope].parent, drafts_[berth.scope].key};
                    ++excess;
                }
            }
        }
        berth.key.lead = std::max(berth.key.lead, 1) + 1;
        return berth;
    }

    void placeFloatingUnits(std::vector<int> byTime) {
        std::unordered_map<int, std::vector<int>> usersOf;
        for (const Link& link : outline_.links) {
            const Unit& maker = units_[link.maker()];
            if (maker.floats && link.kind != EdgeKind::Saved && link.isBackward() == static_cast<bool>(maker.node)) {
                usersOf[link.maker()].push_back(link.user());
            }
        }
        // Users are placed before what they use: rebuilt views, then leaves, then what the leaves were made from.
        std::erase_if(byTime, [&](int unit) { return !units_[unit].floats; });
        std::reverse(byTime.begin(), byTime.end());
        std::stable_partition(byTime.begin(), byTime.end(), [&](int unit) { return isRebuiltView(unit); });
        for (const int unit : byTime) {
            std::span<const int> users = usersOf[unit];
            const bool isShared = units_[unit].node && !isRebuiltView(unit);
            const auto owner = std::ranges::find_if(users, [&](int user) { return owns(user, unit); });
            if (owner != users.end()) {
                users = {owner, 1};
            }
            const Berth berth = users.empty() ? Berth{0, keys_[unit]} : berthFor(isShared ? users : users.first(1));
            keys_[unit] = berth.key;
            adopt(berth.scope, {false, unit});
        }
    }

    /// Whether a unit runs in the module that holds a parameter.
    bool owns(int user, int parameter) const {
        const Side side = units_[parameter].has(Side::Forward) ? Side::Forward : Side::Backward;
        const TensorId tensor = outline_.tensorAt({parameter, side});
        const std::string& module = trace_.sources().moduleOf(units_[user].stack).str();
        return tensor && !module.empty() && isWithin(trace_.tensors[tensor].name.str(), module);
    }

    bool isRebuiltView(int unit) const {
        return units_[unit].node && trace_.nodes[units_[unit].node].kind != NodeKind::AccumulateGrad;
    }

    /// Sorts a scope's members, and gathers the leaves that several of its scopes share.
    void finish(int scope) {
        std::vector<Member> members = std::exchange(drafts_[scope].members, {});
        std::sort(members.begin(), members.end(), [&](Member a, Member b) {
            return std::tuple(keyOf(a), a.isScope, a.index) < std::tuple(keyOf(b), b.isScope, b.index);
        });
        const auto isAnchored = [&](Member member) { return member.isScope || !units_[member.index].floats; };
        for (auto first = members.begin(); first != members.end();) {
            const auto last = std::find_if(first, members.end(), isAnchored);
            if (static_cast<size_t>(last - first) > kMostLooseLeaves && drafts_[scope].kind != Scope::Kind::Leaves) {
                adopt(scope, wrap(Scope::Kind::Leaves, "leaves and inputs", {}, {first, last}));
                first = last;
            } else {
                adopt(scope, *first++);
            }
        }
    }

    void flatten() {
        struct Visit {
            int draft;
            int scope;
            size_t next = 0;
        };
        std::vector<Visit> path;
        const auto enter = [&](int draft) {
            finish(draft);
            const int position = static_cast<int>(outline_.order.size());
            outline_.scopes.push_back(
                {drafts_[draft].kind, path.empty() ? -1 : path.back().scope, drafts_[draft].title, position});
            path.push_back({draft, static_cast<int>(outline_.scopes.size()) - 1});
        };
        for (enter(0); !path.empty();) {
            Visit& visit = path.back();
            if (visit.next == drafts_[visit.draft].members.size()) {
                outline_.scopes[visit.scope].end = static_cast<int>(outline_.order.size());
                path.pop_back();
            } else if (const Member member = drafts_[visit.draft].members[visit.next++]; member.isScope) {
                enter(member.index);
            } else {
                units_[member.index].scope = visit.scope;
                outline_.order.push_back(member.index);
            }
        }
    }

    Outline& outline_;
    const Trace& trace_;
    std::vector<Unit>& units_;
    std::vector<Key> keys_;
    std::vector<Draft> drafts_;
    /// For the top level and for each node that makes a nested call, the scopes that are open, outermost first.
    std::unordered_map<RunId, std::vector<int>> open_;
    std::unordered_map<FunctionId, std::vector<int>> regions_;
    std::vector<std::pair<RunId, int>> nested_;
    IterationId iteration_;
    int iterationScope_ = 0;
    std::string phase_;
};

} // namespace

void findScopes(Outline& outline) {
    ScopeFinder(outline).run();
}

} // namespace retrograde::graph
