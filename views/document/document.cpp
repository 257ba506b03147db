#include "views/document/document.h"

#include "core/analysis/inspection/modules.h"

#include <algorithm>

namespace retrograde {
namespace {

/// There the graph is whole and everything is still saved. None if backward was never called.
StepId startOfLastCall(const Trace& trace) {
    const auto last =
        std::find_if(trace.calls.rbegin(), trace.calls.rend(), [](const CallRecord& call) { return !call.outer; });
    return last == trace.calls.rend() ? StepId() : trace.stepOf(last->start);
}

} // namespace

IterationId iterationNear(const Trace& trace, EventId event) {
    const auto next = std::ranges::upper_bound(trace.iterations, event, {}, &IterationRecord::first);
    return trace.iterations.empty() ? IterationId()
                                    : IterationId(std::max<std::ptrdiff_t>(next - trace.iterations.begin() - 1, 0));
}

NodeId openingNode(const Trace& trace, const Finding& finding) {
    if (!finding.step || (finding.node && finding.severity == Severity::Error)) {
        return finding.node;
    }
    const NodeId current = nodeOfStep(trace, finding.step);
    return current ? current : finding.node;
}

Run::Run(TracePtr finished, std::vector<Finding> found)
    : trace(std::move(finished)), findings(std::move(found)), coverage(coverageOf(*trace)),
      scheduler(std::make_shared<SchedulerIndex>(*trace)) {}

Document::Document(QObject* parent) : QObject(parent) {}

void Document::setRun(Run run) {
    // Panels may look at the old run until they have heard of the new one.
    const Run old = std::exchange(run_, std::move(run));
    const Timeline oldTimeline = std::exchange(timeline_, Timeline(run_.trace));
    for (const Breakpoint& breakpoint : oldTimeline.breakpoints()) {
        if (breakpoint.outlivesRun()) {
            timeline_.toggle(breakpoint);
        }
    }
    findingIndex_ = run_.findings.empty() ? -1 : 0;
    isChosen_ = false;
    earlier_.clear();
    later_.clear();
    timeline_.seek(run_.trace ? startOfLastCall(*run_.trace) : StepId());
    if (const Finding* first = finding()) {
        timeline_.seek(first->step);
        selection_ = completed(selectionOf(*first));
    } else {
        selection_ = selectionOfStep();
    }
    Q_EMIT runChanged();
}

void Document::updateFindings(std::vector<Finding> findings) {
    if (findings.size() == run_.findings.size()) {
        std::move(findings.begin(), findings.end(), run_.findings.begin());
        Q_EMIT findingsUpdated();
    }
}

const Finding* Document::finding() const {
    return findingIndex_ < 0 ? nullptr : &run_.findings[findingIndex_];
}

void Document::showFinding(int index) {
    if (index < 0 || index >= std::ssize(run_.findings)) {
        return;
    }
    findingIndex_ = index;
    goTo(finding()->step, selectionOf(*finding()));
    Q_EMIT findingChanged();
}

void Document::showStoryStep(int index) {
    const Finding* current = finding();
    if (current == nullptr || index < 0 || index >= std::ssize(current->story)) {
        return;
    }
    const StoryStep& told = current->story[index];
    const bool isAboutSlot = current->slot && (told.role == Role::Saved || told.role == Role::Failed);
    goTo(told.step, {told.node, told.tensor, isAboutSlot ? current->slot : SlotId(), told.stack});
}

EventId Document::moment() const {
    if (!run_.trace) {
        return {};
    }
    return step() ? run_.trace->steps[step()].event : run_.trace->lastEvent;
}

IterationId Document::iteration() const {
    return run_.trace ? iterationNear(*run_.trace, moment()) : IterationId();
}

template <class Move>
void Document::move(Move moveTimeline) {
    const StepId before = step();
    moveTimeline();
    isChosen_ = false;
    announce(before, selectionOfStep());
}

void Document::setStep(StepId step) {
    move([&] { timeline_.seek(step); });
}

void Document::stepInto(Direction direction) {
    move([&] { timeline_.stepInto(direction); });
}

void Document::stepOver(Direction direction) {
    move([&] { timeline_.stepOver(direction); });
}

void Document::stepOut(Direction direction) {
    move([&] { timeline_.stepOut(direction); });
}

void Document::stepBy(Stride stride, Direction direction) {
    move([&] { timeline_.stepBy(stride, direction); });
}

void Document::resume(Direction direction) {
    move([&] { timeline_.resume(direction); });
}

bool Document::runTo(const Breakpoint& place) {
    bool arrives = false;
    move([&] { arrives = timeline_.runTo(place); });
    return arrives;
}

void Document::enter(IterationId iteration) {
    if (step()) {
        move([&] { timeline_.enter(iteration); });
    }
}

void Document::scrubTo(StepId step) {
    const StepId before = this->step();
    timeline_.seek(step);
    announce(before, isChosen_ ? selection_ : selectionOfStep());
}

bool Document::showModule(std::string_view path, std::int64_t iteration) {
    const IterationId kept = run_.trace ? nearestKeptIteration(*run_.trace, iteration) : IterationId();
    const StepId found = kept ? stepShowing(*run_.trace, kept, path) : StepId();
    if (!found) {
        return false;
    }
    goTo(found, selectionAt(found));
    Q_EMIT graphRequested();
    return true;
}

void Document::goTo(StepId step, const Selection& selection) {
    jump(step, selection);
    isChosen_ = false;
}

void Document::jump(StepId step, const Selection& selection) {
    constexpr std::size_t kMostPlaces = 200;
    const Place left{this->step(), selection_};
    const Selection wanted = completed(selection);
    timeline_.seek(step);
    if (this->step() != left.step || wanted != left.selection) {
        earlier_.erase(earlier_.begin(), earlier_.begin() + (earlier_.size() < kMostPlaces ? 0 : 1));
        earlier_.push_back(left);
        later_.clear();
    }
    announce(left.step, wanted);
}

void Document::retrace(Direction direction) {
    if (!canRetrace(direction)) {
        return;
    }
    std::vector<Place>& from = direction == Direction::Back ? earlier_ : later_;
    std::vector<Place>& to = direction == Direction::Back ? later_ : earlier_;
    const Place place = from.back();
    const StepId before = step();
    from.pop_back();
    to.push_back({before, selection_});
    timeline_.seek(place.step);
    announce(before, place.selection);
}

bool Document::runBackToWrite() {
    const StepId before = step();
    if (!timeline_.runBackToWrite(selectedStorage())) {
        return false;
    }
    const Selection here = selectionOfStep();
    announce(before, {here.node, selection_.tensor, selection_.slot, here.stack});
    return true;
}

StorageId Document::selectedStorage() const {
    return selection_.tensor ? run_.trace->placementAt(selection_.tensor, moment()).storage : StorageId();
}

void Document::select(const Selection& selection) {
    isChosen_ = true;
    jump(step(), selection);
}

void Document::selectTensor(TensorId tensor) {
    if (run_.trace && tensor) {
        const TensorRecord& record = run_.trace->tensors[tensor];
        select({.node = record.gradFn, .tensor = tensor, .stack = record.stack});
    }
}

void Document::toggleBreakpoint(const Breakpoint& breakpoint) {
    timeline_.toggle(breakpoint);
    Q_EMIT breakpointsChanged();
}

void Document::clearBreakpoints() {
    timeline_.clearBreakpoints();
    Q_EMIT breakpointsChanged();
}

Selection Document::completed(Selection selection) const {
    if (!run_.trace) {
        return {};
    }
    const Trace& trace = *run_.trace;
    if (selection.slot) {
        selection.node = selection.node ? selection.node : trace.slots[selection.slot].node;
        selection.tensor = selection.tensor ? selection.tensor : trace.slots[selection.slot].tensor;
    }
    if (selection.node) {
        const NodeRecord& node = trace.nodes[selection.node];
        selection.node = node.wrapper ? node.wrapper : selection.node;
        selection.tensor = selection.tensor ? selection.tensor : node.tensor;
        selection.stack = selection.stack ? selection.stack : node.stack;
    }
    if (selection.tensor && !selection.stack) {
        selection.stack = trace.tensors[selection.tensor].stack;
    }
    return selection;
}

Selection Document::selectionAt(StepId step) const {
    if (!step) {
        return {};
    }
    const Trace& trace = *run_.trace;
    const Step& at = trace.steps[step];
    if (at.kind == StepKind::CallStart && !trace.calls[CallId(at.subject)].rootEdges.empty()) {
        return completed({.node = trace.calls[CallId(at.subject)].rootEdges.front().node,
                          .tensor = tensorOfStep(trace, step),
                          .stack = at.stack});
    }
    const FailureId failure = failureAt(trace, step);
    const SlotId slot = failure ? trace.failures[failure].slot : SlotId();
    return completed({nodeOfStep(trace, step), slot ? TensorId() : tensorOfStep(trace, step), slot, at.stack});
}

/// The source opens on the line to blame, which is what the user came for.
Selection Document::selectionOf(const Finding& finding) const {
    return {openingNode(*run_.trace, finding), finding.tensor, finding.slot,
            finding.causedAt ? finding.causedAt : finding.raisedAt};
}

void Document::announce(StepId before, const Selection& selection) {
    const bool selectionMoved = std::exchange(selection_, selection) != selection;
    if (step() != before) {
        Q_EMIT stepChanged();
    }
    if (selectionMoved) {
        Q_EMIT selectionChanged();
    }
}

} // namespace retrograde
