#pragma once

#include "core/analysis/findings/coverage.h"
#include "core/analysis/findings/finding.h"
#include "core/trace/state.h"
#include "core/trace/timeline.h"

#include <QObject>

namespace retrograde {

/// A finished run with all that the window needs. Made on a worker thread.
struct Run {
    Run() = default;
    explicit Run(TracePtr finished, std::vector<Finding> found = {});

    TracePtr trace;
    std::vector<Finding> findings;
    Coverage coverage;
    std::shared_ptr<const SchedulerIndex> scheduler;
};

/// Any part may be none. The Document fills in what follows from the parts that are given.
struct Selection {
    NodeId node;
    TensorId tensor;
    SlotId slot;
    /// The source location to show.
    StackId stack;

    bool operator==(const Selection&) const = default;
};

/// The one run, step and selection that drive every panel. Panels listen to it and never call each other.
/// Whatever a signal announces is already in place when the first of several is emitted.
class Document : public QObject {
    Q_OBJECT

public:
    explicit Document(QObject* parent = nullptr);

    /// Opens on the first finding, or at the last backward call if there is none. An empty Run closes the
    /// document. Breakpoints on names and lines are kept.
    void setRun(Run run);
    /// Null when nothing is open.
    const TracePtr& trace() const { return run_.trace; }
    const SchedulerIndex* scheduler() const { return run_.scheduler.get(); }

    const std::vector<Finding>& findings() const { return run_.findings; }
    const Coverage& coverage() const { return run_.coverage; }
    /// The same findings, now with their fixes.
    void updateFindings(std::vector<Finding> findings);
    /// Null and -1 if there are no findings.
    const Finding* finding() const;
    int findingIndex() const { return findingIndex_; }
    /// Makes a finding the current one, and goes to its step and node.
    void showFinding(int index);
    /// Goes to one step of the current finding's story.
    void showStoryStep(int index);

    const Timeline& timeline() const { return timeline_; }
    /// None if nothing is open or the run has no steps.
    StepId step() const { return timeline_.step(); }
    /// The time at which values and versions are shown.
    EventId moment() const;
    NodeState stateOf(NodeId node) const { return nodeStateAt(*run_.trace, node, step()); }

    // Each move selects the node and tensor of the step that it arrives at.
    void setStep(StepId step);
    void stepInto(Direction direction);
    void stepOver(Direction direction);
    void stepOut(Direction direction);
    void resume(Direction direction);
    /// Moves and selects in one go.
    void goTo(StepId step, const Selection& selection);
    /// Back to the last write to the selected tensor's storage, which stays selected. False if there is none.
    bool runBackToWrite();

    const Selection& selection() const { return selection_; }
    /// The storage of the selected tensor at this step, if there is one.
    StorageId selectedStorage() const;
    void select(const Selection& selection);
    void selectNode(NodeId node) { select({.node = node}); }
    /// Also selects the node that made it.
    void selectTensor(TensorId tensor);

    bool hasBreakpoint(const Breakpoint& breakpoint) const { return timeline_.has(breakpoint); }
    void toggleBreakpoint(const Breakpoint& breakpoint);
    void clearBreakpoints();

Q_SIGNALS:
    /// Everything changed, and no other signal follows. Ids from before mean nothing now.
    void runChanged();
    /// The findings gained fixes.
    void findingsUpdated();
    /// A finding was asked for, perhaps the current one again: bring its node into view.
    void findingChanged();
    void stepChanged();
    void selectionChanged();
    void breakpointsChanged();

private:
    Selection completed(Selection selection) const;
    Selection selectionOfStep() const;
    Selection selectionOf(const Finding& finding) const;
    void announce(StepId before, const Selection& selection);

    Run run_;
    Timeline timeline_;
    Selection selection_;
    int findingIndex_ = -1;
};

} // namespace retrograde
