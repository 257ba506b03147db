#include "views/panels/gradients_panel.h"

#include "core/analysis/findings/wording.h"
#include "core/trace/iterations.h"
#include "views/panels/common/text.h"
#include "views/panels/tensor/statistics.h"

#include <algorithm>
#include <cmath>

namespace retrograde {
namespace {

QString nodeLabel(const Trace& trace, NodeId id) {
    const NodeRecord& node = trace.nodes[id];
    const std::string tensor = node.tensor ? tensorName(trace, node.tensor) : std::string();
    return toQString(tensor.empty() ? node.name.str() : tensor + " · " + node.name.str());
}

} // namespace

GradientsPanel::GradientsPanel(Document& document)
    : TablePanel(document, tr("Gradients"),
                 {{QString(), tr("Whether the node received the gradient or passed it on"), 5},
                  {tr("Of"), tr("The forward tensor that it is the gradient of. Double-click to follow it.")},
                  {tr("Type"), {}},
                  {tr("Norm"), tr("The L2 norm"), 10, true}}) {}

void GradientsPanel::reset() {
    TablePanel::reset();
    measurer_.cancel();
    node_ = {};
    run_ = {};
    entries_.clear();
}

void GradientsPanel::refresh() {
    const NodeId node = document().selection().node;
    if (!node) {
        reset();
        setHeading({});
        setEmpty(document().trace() ? tr("Select a node to see the gradients that pass through it.") : QString());
        return;
    }
    RunId run = document().step() ? latestRunAt(trace(), node, document().step()) : RunId();
    // An accumulator runs in every iteration, and what it got in the last one says nothing of this.
    const auto isInThisIteration = [&](RunId each) {
        return iterationNear(trace(), trace().runs[each].start) == document().iteration();
    };
    if (run && !isInThisIteration(run) && std::ranges::any_of(trace().runsOf(node), isInThisIteration)) {
        run = {};
    }
    if (node != node_ || run != run_) {
        node_ = node;
        run_ = run;
        listEntries();
        measure();
    }
    const NodeState state = document().stateOf(node);
    const QString heading = tr("%1: %2").arg(toQString(trace().nodes[node].name.str()), toQString(stateName(state)));
    const std::optional<std::int64_t> iteration = run ? iterationAt(trace(), trace().runs[run].start) : std::nullopt;
    setHeading(iteration ? tr("%1. Gradients of iteration %2").arg(heading, countText(*iteration)) : heading);
    showEntries();
}

void GradientsPanel::listEntries() {
    entries_.clear();
    const NodeRecord& node = trace().nodes[node_];
    const RunRecord run = run_ ? trace().runs[run_] : RunRecord();
    const QString output = node.tensor ? toQString(tensorLabel(trace(), node.tensor)) : tr("output");
    const auto incoming = run_ ? trace().incomingOf(run_) : std::span<const TensorId>();
    const auto outgoing = run_ ? trace().outgoingOf(run_) : std::span<const TensorId>();
    const EventId finished = run.end ? run.end : trace().lastEvent;
    const QString notYet = trace().runsOf(node_).empty() ? tr("never computed") : tr("not yet computed");

    for (std::size_t port = 0; port < std::max<std::size_t>(incoming.size(), 1); ++port) {
        entries_.push_back({tr("↓ in"), incoming.size() > 1 ? tr("output %1").arg(port) : output, NodeId(),
                            port < incoming.size() ? incoming[port] : TensorId(), run.start,
                            run_ ? tr("None") : notYet});
    }
    const auto edges = trace().edgesOf(node_);
    for (std::size_t i = 0; i < edges.size(); ++i) {
        if (edges[i].node) {
            const QString absence = run.end ? tr("None") : tr("the node failed");
            entries_.push_back({tr("↳ out"), nodeLabel(trace(), edges[i].node), edges[i].node,
                                i < outgoing.size() ? outgoing[i] : TensorId(), finished, run_ ? absence : notYet});
        }
    }
    if (run.accumulated) {
        entries_.push_back({tr("Σ sum"), tr("%1.grad").arg(output), NodeId(), run.accumulated, finished});
    }
}

void GradientsPanel::measure() {
    std::vector<Array> values;
    values.reserve(entries_.size());
    std::int64_t elements = 0;
    for (const Entry& entry : entries_) {
        values.push_back(entry.gradient ? trace().valueAt(entry.gradient, entry.event) : Array());
        elements += values.back().hasValues() ? values.back().numel() : 0;
    }
    const auto work = [values = std::move(values)](const JobRunner::ProgressPtr& progress) {
        std::vector<std::optional<double>> norms;
        norms.reserve(values.size());
        for (const Array& array : values) {
            norms.push_back(array.hasValues() ? std::optional(statisticsOf(array, progress.get()).norm) : std::nullopt);
        }
        return norms;
    };
    const auto keep = [this](const std::vector<std::optional<double>>& norms) {
        for (std::size_t i = 0; i < norms.size(); ++i) {
            entries_[i].norm = norms[i];
        }
    };
    if (elements <= kQuickToMeasure) {
        measurer_.cancel();
        keep(work(nullptr));
    } else {
        measurer_.start(work, [this, keep](const std::vector<std::optional<double>>& norms) {
            keep(norms);
            invalidate();
        });
    }
}

void GradientsPanel::showEntries() {
    const TensorId selected = document().selection().tensor;
    const auto isSelected = [&](const Entry& entry) { return selected && entry.gradient == selected; };
    // One tensor is often both the incoming and an outgoing gradient, so the row that the user chose stays.
    const int chosen = currentRow();
    const bool keepChosen = chosen >= 0 && chosen < std::ssize(entries_) && isSelected(entries_[chosen]);
    const auto first = std::find_if(entries_.begin(), entries_.end(), isSelected) - entries_.begin();
    setRows(
        static_cast<int>(entries_.size()), [this](int row) { return rowOf(entries_[row]); },
        keepChosen ? chosen : static_cast<int>(first));
}

Row GradientsPanel::rowOf(const Entry& entry) const {
    if (!entry.gradient) {
        return {.cells = {entry.direction, entry.peer, entry.absence}, .isMuted = true};
    }
    const std::uint8_t flags = trace().tensors[entry.gradient].nonFinite;
    Cell norm = entry.norm ? numberText(*entry.norm) : QString();
    if (entry.norm ? !std::isfinite(*entry.norm) : flags != kFinite) {
        const bool isNan = entry.norm ? std::isnan(*entry.norm) : (flags & kHasNan) != 0;
        norm = {isNan ? tr("▲ nan") : tr("▲ inf"), Theme::of(palette()).red.ink};
    }
    return {.cells = {entry.direction, entry.peer, toQString(typeText(trace().layoutOf(entry.gradient))), norm}};
}

void GradientsPanel::choose(int row) {
    if (const TensorId gradient = entries_[row].gradient) {
        document().select({.node = node_, .tensor = gradient});
    }
}

void GradientsPanel::activate(int row) {
    if (const NodeId target = entries_[row].target) {
        document().selectNode(target);
    }
}

} // namespace retrograde
