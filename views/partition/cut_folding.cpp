#include "views/partition/cut_folding.h"

#include "core/analysis/findings/wording.h"
#include "views/graph/labels.h"

#include <algorithm>
#include <map>

namespace retrograde {
namespace {

constexpr std::size_t kMostUnfoldedBoxes = 150;

class ModuleFolder {
public:
    ModuleFolder(CutPicture& picture, const partition::Partition& partition, const CutPicture::Modules& opened)
        : picture_(picture), partition_(partition), graph_(*partition.graph), opened_(opened),
          boxes_(std::exchange(picture.scene.boxes, {})), subjects_(std::exchange(picture.subjects, {})) {}

    void run() {
        findLargeModules();
        for (std::size_t box = 0; box < boxes_.size(); ++box) {
            moved_.push_back(place(box));
        }
        describeGroups();
        joinEdges();
        const auto move = [&](int& box) { box = box < 0 ? box : moved_[box]; };
        std::ranges::for_each(picture_.forwardBoxes, move);
        std::ranges::for_each(picture_.backwardBoxes, move);
        std::ranges::for_each(picture_.gradientBoxes, move);
        move(picture_.scene.focus);
    }

private:
    struct Tally {
        std::size_t ops = 0;
        std::size_t recomputed = 0;
        std::set<partition::JointId> savedOwners;
        std::int64_t bytes = 0;
        std::int64_t donated = 0;
        std::int64_t largest = -1;
    };

    /// The model itself and its list of layers would each be nearly the whole picture.
    void findLargeModules() {
        std::map<std::string, std::size_t> sizes;
        for (const CutPicture::Subject& subject : subjects_) {
            const std::string& module = moduleOf(graph_, subject.node);
            for (std::size_t end = 0; end < module.size();) {
                end = std::min(module.find('.', end + 1), module.size());
                ++sizes[module.substr(0, end)];
            }
        }
        for (const auto& [module, size] : sizes) {
            if (4 * size > subjects_.size()) {
                large_.insert(module);
            }
        }
    }

    /// The outermost closed module round a node, or empty.
    std::string closedModuleOf(partition::JointId node) const {
        const std::string& module = moduleOf(graph_, node);
        for (std::size_t end = 0; end < module.size();) {
            end = std::min(module.find('.', end + 1), module.size());
            if (std::string outer = module.substr(0, end);
                !opened_.contains(outer) && (!large_.contains(outer) || end == module.size())) {
                return outer;
            }
        }
        return {};
    }

    int place(std::size_t old) {
        const graph::Box& box = boxes_[old];
        const CutPicture::Subject& subject = subjects_[old];
        const bool staysOut = box.look.state == NodeState::Failed || partition_.options.pins.contains(subject.node) ||
                              graph_.nodes[subject.node].kind == partition::JointKind::Seed;
        const std::string module = staysOut ? "" : closedModuleOf(subject.node);
        const int next = static_cast<int>(picture_.subjects.size());
        if (module.empty()) {
            picture_.scene.boxes.push_back(box);
            picture_.subjects.push_back(subject);
            return next;
        }
        const int group = groups_.try_emplace({module, box.column}, next).first->second;
        if (group == next) {
            picture_.scene.boxes.push_back(
                {.kind = graph::BoxKind::Group, .title = QString::fromStdString(module), .column = box.column});
            picture_.subjects.push_back({subject.node, subject.turn, module, subject.turn});
        }
        if (box.kind == graph::BoxKind::Op) {
            count(group, subject, box.column);
        }
        return group;
    }

    void count(int group, const CutPicture::Subject& subject, int column) {
        const partition::JointNode& node = graph_.nodes[subject.node];
        const partition::Fate fate = partition_.decisions[subject.node].fate;
        CutPicture::Subject& whole = picture_.subjects[group];
        Tally& tally = tallies_[group];
        whole.turn = std::min(whole.turn, subject.turn);
        whole.lastTurn = std::max(whole.lastTurn, subject.turn);
        tally.ops += node.isComputed() ? 1 : 0;
        tally.recomputed += fate == partition::Fate::Recomputed && column == 1 ? 1 : 0;
        if (fate == partition::Fate::Saved && !graph_.liesInInput(subject.node) &&
            tally.savedOwners.insert(node.owner).second) {
            const std::int64_t bytes = graph_.nodes[node.owner].storageBytes();
            tally.bytes += bytes;
            tally.donated += node.wasDonated && partition_.options.method == partition::Method::Compiled ? bytes : 0;
            if (bytes > tally.largest) {
                tally.largest = bytes;
                whole.node = subject.node;
            }
        }
    }

    void describeGroups() {
        for (const auto& [group, tally] : tallies_) {
            graph::Box& box = picture_.scene.boxes[group];
            const Symbol kind = graph_.trace->sources().classOf(Symbol(picture_.subjects[group].module));
            box.detail = QString::fromStdString(
                (kind.empty() ? "" : kind.str() + " · ") +
                counted(tally.ops, large_.contains(picture_.subjects[group].module) ? "own op" : "op"));
            if (tally.bytes > 0) {
                box.accent = Role::Saved;
                graph::addNote(box, 0, Role::Saved,
                               "saves " + bytesText(tally.bytes) + " in " +
                                   counted(tally.savedOwners.size(), "tensor"));
            }
            if (tally.donated > 0) {
                graph::addNote(box, 0, Role::Context, bytesText(tally.donated) + " donated");
            }
            if (tally.recomputed > 0) {
                box.accent = Role::Cause;
                graph::addNote(box, 0, Role::Cause, "recomputes " + counted(tally.recomputed, "op"));
            }
        }
    }

    void joinEdges() {
        std::map<std::tuple<int, int, bool>, std::pair<std::size_t, std::set<int>>> joined;
        std::vector<graph::Edge> edges;
        for (const graph::Edge& edge : picture_.scene.edges) {
            const bool isCut = edge.kind == graph::EdgeKind::Cut;
            if (edge.from < 0 || edge.to < 0 || moved_[edge.from] == moved_[edge.to]) {
                continue;
            }
            const auto [entry, isNew] =
                joined.try_emplace({moved_[edge.from], moved_[edge.to], isCut}, edges.size(), std::set<int>());
            if (isNew) {
                edges.push_back({moved_[edge.from], moved_[edge.to], edge.kind, edge.label});
            }
            entry->second.second.insert(edge.from);
        }
        for (const auto& [ends, parts] : joined) {
            std::int64_t bytes = 0;
            for (const int box : parts.second) {
                bytes += graph_.nodes[subjects_[box].node].bytes;
            }
            edges[parts.first].label = std::get<bool>(ends) ? QString::fromStdString(bytesText(bytes)) : QString();
        }
        picture_.scene.edges = std::move(edges);
    }

    CutPicture& picture_;
    const partition::Partition& partition_;
    const partition::JointGraph& graph_;
    const CutPicture::Modules& opened_;
    /// Their modules show, and their own ops stay folded.
    CutPicture::Modules large_;
    const std::vector<graph::Box> boxes_;
    const std::vector<CutPicture::Subject> subjects_;
    /// The new box of each old one.
    std::vector<int> moved_;
    std::map<std::pair<std::string, int>, int> groups_;
    std::map<int, Tally> tallies_;
};

} // namespace

const std::string& moduleOf(const partition::JointGraph& graph, partition::JointId node) {
    const partition::JointNode& own = graph.nodes[node];
    const bool isInput = own.kind == partition::JointKind::Input && !own.users.empty();
    return graph.trace->sources().moduleOf((isInput ? graph.nodes[own.users.front()] : own).stack).str();
}

void foldByModule(CutPicture& picture, const partition::Partition& partition, const CutPicture::Modules& opened) {
    if (picture.scene.boxes.size() > kMostUnfoldedBoxes) {
        ModuleFolder(picture, partition, opened).run();
    }
}

} // namespace retrograde
