#include "views/partition/cut_picture.h"

#include "core/analysis/findings/wording.h"
#include "views/graph/labels.h"
#include "views/partition/cut_folding.h"

#include <algorithm>

namespace retrograde {

using namespace graph;
using namespace partition;

namespace {

QString detailOf(const JointNode& node) {
    if (node.kind == JointKind::Tuple) {
        return QStringLiteral("several results");
    }
    const std::string shape = node.layout.sizes.empty() ? "scalar" : shapeText(node.layout.sizes);
    return QString::fromStdString(node.isComputed() ? shape : node.op + ' ' + shape);
}

class Drawer {
public:
    Drawer(CutPicture& picture, const Partition& partition)
        : picture_(picture), scene_(picture.scene), partition_(partition), graph_(*partition.graph) {
        picture.forwardBoxes.assign(graph_.nodes.size(), -1);
        picture.backwardBoxes.assign(graph_.nodes.size(), -1);
        picture.gradientBoxes.assign(graph_.gradients.size(), -1);
        for (size_t i = 0; i < graph_.gradients.size(); ++i) {
            gradientsOf_.emplace(graph_.gradients[i].node, i);
        }
    }

    void run() {
        listLeftSide();
        addBoxes();
        addEdges();
        markFault();
        scene_.headings = QStringList{QStringLiteral("Forward ↓"), QStringLiteral("cut"), QStringLiteral("↑ Backward")};
    }

private:
    Fate fateOf(JointId node) const { return partition_.decisions[node].fate; }
    bool crosses(JointId node) const { return fateOf(node) == Fate::Saved || fateOf(node) == Fate::Missing; }

    /// The forward graph, with each input just before its first use.
    void listLeftSide() {
        leftPosition_.assign(graph_.nodes.size(), -1);
        const auto list = [&](JointId node) {
            if (leftPosition_[node] < 0) {
                leftPosition_[node] = static_cast<int>(left_.size());
                left_.push_back(node);
            }
        };
        for (const JointId node : partition_.forward) {
            std::for_each(graph_.nodes[node].inputs.begin(), graph_.nodes[node].inputs.end(), list);
            list(node);
        }
        for (size_t i = 0; i < graph_.nodes.size(); ++i) {
            if (crosses(JointId(i))) {
                list(JointId(i));
            }
        }
        hoistDerivativeOps();
    }

    /// Pieces of derivatives that the cut moved into forward come last there. They are drawn next to their inputs.
    void hoistDerivativeOps() {
        for (const JointId id : left_) {
            const JointNode& node = graph_.nodes[id];
            if (node.madeInBackward && !node.inputs.empty()) {
                leftPosition_[id] = 0;
                for (const JointId input : node.inputs) {
                    leftPosition_[id] = std::max(leftPosition_[id], leftPosition_[input]);
                }
            }
        }
        std::stable_sort(left_.begin(), left_.end(),
                         [&](JointId a, JointId b) { return leftPosition_[a] < leftPosition_[b]; });
        for (int position = 0; position < std::ssize(left_); ++position) {
            leftPosition_[left_[position]] = position;
        }
    }

    /// The right side is drawn in reverse, and the left keeps pace, so that a saved value is level with its readers.
    void addBoxes() {
        for (const auto& [node, gradient] : gradientsOf_) {
            if (crosses(node)) {
                addLeftUpTo(leftPosition_[node]);
                addGradient(gradient, -1);
            }
        }
        for (int turn = static_cast<int>(partition_.backward.size()) - 1; turn >= 0; --turn) {
            const JointId node = partition_.backward[turn];
            for (const JointId input : graph_.nodes[node].inputs) {
                addLeftUpTo(crosses(input) ? leftPosition_[input] : -1);
            }
            addRight(node, turn);
        }
        addLeftUpTo(static_cast<int>(left_.size()) - 1);
        for (const JointId seed : graph_.seeds) {
            addRight(seed, -1);
        }
    }

    int add(Box box, CutPicture::Subject subject) {
        scene_.boxes.push_back(std::move(box));
        picture_.subjects.push_back(subject);
        return static_cast<int>(scene_.boxes.size()) - 1;
    }

    Box boxFor(JointId id, int column) const {
        const JointNode& node = graph_.nodes[id];
        Box box{.kind = BoxKind::Op,
                .title = QString::fromStdString(node.name),
                .detail = detailOf(node),
                .family = node.source ? familyOf(*graph_.trace, node.source) : OpFamily::Other,
                .column = column};
        if (const Symbol module = graph_.trace->sources().moduleOf(node.stack); !module.empty()) {
            box.detail += QString::fromStdString(" · " + module.str());
        }
        const std::string pinned = partition_.options.pins.contains(id) ? " (pinned)" : "";
        if (fateOf(id) == Fate::Saved) {
            box.accent = Role::Saved;
            const bool isDonated = node.wasDonated && partition_.options.method == Method::Compiled;
            addNote(box, 0, Role::Saved, (isDonated ? "saved and donated" : "saved") + pinned);
        } else if (fateOf(id) == Fate::Recomputed && column == 1) {
            box.accent = Role::Cause;
            addNote(box, 0, Role::Cause, "recomputed" + pinned);
        } else if (fateOf(id) == Fate::Missing) {
            box.accent = Role::Failed;
            addNote(box, 0, Role::Failed, "not available to backward" + pinned);
        } else if (!pinned.empty()) {
            addNote(box, 0, Role::Context, "pinned");
        }
        if (graph_.isCompiled && partition_.options.method != Method::Compiled && column == 0 &&
            node.wasSaved != (fateOf(id) == Fate::Saved)) {
            addNote(box, 0, Role::Context, node.wasSaved ? "PyTorch saves it" : "PyTorch does not");
        }
        return box;
    }

    void addLeftUpTo(int position) {
        for (; nextLeft_ <= position; ++nextLeft_) {
            picture_.forwardBoxes[left_[nextLeft_]] = add(boxFor(left_[nextLeft_], 0), {left_[nextLeft_]});
        }
    }

    void addRight(JointId node, int turn) {
        for (auto [entry, end] = gradientsOf_.equal_range(node); entry != end; ++entry) {
            addGradient(entry->second, turn);
        }
        picture_.backwardBoxes[node] = add(boxFor(node, 1), {node, turn});
    }

    void addGradient(size_t index, int turn) {
        const GradientOutput& gradient = graph_.gradients[index];
        picture_.gradientBoxes[index] = add({.kind = BoxKind::Call,
                                             .title = QString::fromStdString(gradient.name),
                                             .detail = QStringLiteral("backward output"),
                                             .column = 1},
                                            {gradient.node, turn});
    }

    void feedBackward(JointId source, int reader) {
        const int from = crosses(source) ? picture_.forwardBoxes[source] : picture_.backwardBoxes[source];
        if (from < 0 || reader < 0) {
            return;
        }
        if (fateOf(source) == Fate::Saved) {
            scene_.edges.push_back(
                {from, reader, EdgeKind::Cut, QString::fromStdString(bytesText(graph_.nodes[source].bytes))});
        } else {
            scene_.edges.push_back({from, reader, crosses(source) ? EdgeKind::Cause : EdgeKind::Data});
        }
    }

    void addEdges() {
        for (const JointId id : partition_.forward) {
            const JointNode& node = graph_.nodes[id];
            for (const JointId input : node.inputs) {
                scene_.edges.push_back({picture_.forwardBoxes[input], picture_.forwardBoxes[id],
                                        node.traits.isView ? EdgeKind::View : EdgeKind::Data});
            }
        }
        for (const JointId id : partition_.backward) {
            for (const JointId input : graph_.nodes[id].inputs) {
                feedBackward(input, picture_.backwardBoxes[id]);
            }
        }
        for (size_t i = 0; i < graph_.gradients.size(); ++i) {
            feedBackward(graph_.gradients[i].node, picture_.gradientBoxes[i]);
        }
    }

    void markFault() {
        if (!partition_.fault) {
            return;
        }
        const Fault& fault = *partition_.fault;
        const int output = fault.gradient ? picture_.gradientBoxes[*fault.gradient] : -1;
        scene_.focus = fault.reader  ? picture_.backwardBoxes[fault.reader]
                       : output >= 0 ? output
                                     : picture_.boxOf(fault.node);
        Box& box = scene_.boxes[scene_.focus];
        box.look.state = NodeState::Failed;
        if (scene_.focus != picture_.forwardBoxes[fault.node]) {
            addNote(box, 0, Role::Failed, "has lost its source, " + graph_.nodes[fault.node].name);
        }
    }

    CutPicture& picture_;
    Scene& scene_;
    const Partition& partition_;
    const JointGraph& graph_;
    std::multimap<JointId, size_t> gradientsOf_;
    std::vector<JointId> left_;
    Table<JointId, int> leftPosition_;
    int nextLeft_ = 0;
};

} // namespace

CutPicture::CutPicture(const Partition& partition, const Modules& opened) {
    Drawer(*this, partition).run();
    foldByModule(*this, partition, opened);
}

int CutPicture::boxOf(JointId node) const {
    if (node.index >= forwardBoxes.size()) {
        return -1;
    }
    return forwardBoxes[node] >= 0 ? forwardBoxes[node] : backwardBoxes[node];
}

Look CutPicture::lookAt(int box, int turn) const {
    Look look = scene.boxes[box].look;
    if (turn >= 0 && scene.boxes[box].column == 1 && look.state != NodeState::Failed) {
        const int own = subjects[box].turn;
        const bool isRunning =
            own <= turn && turn <= std::max(own, subjects[box].lastTurn) && scene.boxes[box].kind != BoxKind::Call;
        look.state = isRunning ? NodeState::Running : own < turn ? NodeState::Done : NodeState::Waiting;
    }
    return look;
}

} // namespace retrograde
