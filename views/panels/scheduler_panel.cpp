#include "views/panels/scheduler_panel.h"

#include "core/analysis/findings/wording.h"
#include "views/panels/common/text.h"

#include <algorithm>

namespace retrograde {
namespace {

QString indentation(int levels) {
    constexpr int kDeepestShown = 12;
    return QString(3 * std::min(levels, kDeepestShown), u' ');
}

} // namespace

SchedulerPanel::SchedulerPanel(Document& document)
    : TablePanel(document, tr("Scheduler"),
                 {{tr("Call or node"), tr("Ready nodes are in the order in which they will run")},
                  {tr("State"), {}, 11},
                  {tr("Inputs"), tr("Gradients that have arrived, of those that the node waits for"), 7, true},
                  {tr("Line"), tr("The backward call, or the forward line that made the node"), 6, true}}) {}

void SchedulerPanel::listEntries() {
    const StepId step = document().step();
    std::vector<std::pair<CallId, RunId>> nest;
    RunId run = runningAt(trace(), step);
    for (CallId call = trace().steps[step].call; call; call = outerCallOf(trace(), call)) {
        nest.emplace_back(call, run && trace().runs[run].call == call ? run : RunId());
        run = trace().calls[call].outer;
    }
    std::reverse(nest.begin(), nest.end());

    // A nested call is listed under the node that made it, and so before the rest of the outer queue.
    for (int depth = 0; depth < std::ssize(nest); ++depth) {
        const auto [call, running] = nest[depth];
        entries_.push_back({call, depth});
        if (running) {
            entries_.push_back({call, depth, {trace().runs[running].node}, true});
        }
    }
    for (auto depth = static_cast<int>(nest.size()); depth-- > 0;) {
        const auto [call, running] = nest[depth];
        for (const QueuedNode& queued : document().scheduler()->queueAt(call, step)) {
            if (!running || queued.node != trace().runs[running].node) {
                entries_.push_back({call, depth, queued});
            }
        }
    }
}

void SchedulerPanel::refresh() {
    entries_.clear();
    if (document().step()) {
        listEntries();
    }
    if (entries_.empty()) {
        setHeading({});
        setEmpty(document().trace() ? tr("No backward call is under way at this step.") : QString());
        return;
    }
    const CallId innermost = trace().steps[document().step()].call;
    setHeading(
        tr("%1 of %2 started")
            .arg(countText(static_cast<std::int64_t>(document().scheduler()->startedAt(innermost, document().step()))),
                 toQString(counted(trace().calls[innermost].plan.size(), "node"))));
    const NodeId selected = document().selection().node;
    const auto current = std::find_if(entries_.begin(), entries_.end(),
                                      [&](const Entry& entry) { return selected && entry.queued.node == selected; });
    setRows(
        static_cast<int>(entries_.size()),
        [this](int row) { return entries_[row].queued.node ? nodeRow(entries_[row]) : callRow(entries_[row]); },
        static_cast<int>(current - entries_.begin()));
}

Row SchedulerPanel::callRow(const Entry& entry) const {
    const CallRecord& call = trace().calls[entry.call];
    const QString name = plainText(describeCall(trace(), entry.call));
    const Location location = locateCode(trace(), call.stack);
    return {.cells = {indentation(2 * entry.depth) + name, entry.depth > 0 ? tr("nested call") : tr("call"), QString(),
                      location ? QString::number(location.span.line) : QString()},
            .isBold = true,
            .toolTip = tr("%1 at %2\nretain_graph=%3, create_graph=%4")
                           .arg(name, placeText(trace(), call.stack), call.retainGraph ? u"True" : u"False",
                                call.createGraph ? u"True" : u"False")};
}

Row SchedulerPanel::nodeRow(const Entry& entry) const {
    const QueuedNode& queued = entry.queued;
    const NodeRecord& node = trace().nodes[queued.node];
    const NodeState inQueue = queued.ready ? NodeState::Ready : NodeState::Waiting;
    const NodeState state = entry.isRunning ? document().stateOf(queued.node) : inQueue;
    const std::string tensor = node.tensor ? tensorName(trace(), node.tensor) : std::string();
    const QString name = toQString(tensor.empty() ? node.name.str() : node.name.str() + " · " + tensor);
    const Location location = locateCode(trace(), node.stack);
    return {.cells = {indentation(2 * entry.depth + 1) + name,
                      {glyph(state) + u' ' + toQString(stateName(state)), Theme::of(palette()).tint(state).ink},
                      queued.dependencies == 0
                          ? QString()
                          : tr("%1 of %2").arg(countText(queued.arrived), countText(queued.dependencies)),
                      location ? QString::number(location.span.line) : QString()},
            .toolTip =
                tr("%1, made at %2\nDouble-click to go to where it runs.").arg(name, placeText(trace(), node.stack))};
}

void SchedulerPanel::choose(int row) {
    const Entry entry = entries_[row];
    if (entry.queued.node) {
        document().selectNode(entry.queued.node);
    } else {
        document().select({.stack = trace().calls[entry.call].stack});
    }
}

void SchedulerPanel::activate(int row) {
    const Entry entry = entries_[row];
    if (!entry.queued.node) {
        document().setStep(trace().stepOf(trace().calls[entry.call].start));
    } else if (const PlannedNode* planned = trace().planned(entry.call, entry.queued.node); planned && planned->run) {
        document().setStep(trace().runs[planned->run].step);
    }
}

} // namespace retrograde
