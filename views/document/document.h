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

/// The iteration that holds an event; outside the loop, the last one before it.
IterationId iterationNear(const Trace& trace, EventId event);

/// The node on which a finding opens: the one that fails, or else that of the finding's step.
NodeId openingNode(const Trace& trace, const Finding& finding);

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
    /// The one that holds the step; outside the loop, the last one before it. None if nothing is open.
    IterationId iteration() const;
    NodeState stateOf(NodeId node) const { return nodeStateAt(*run_.trace, node, step()); }

    // Each move selects the node and tensor of the step that it arrives at.
    void setStep(StepId step);
    void stepInto(Direction direction);
    void stepOver(Direction direction);
    void stepOut(Direction direction);
    void stepBy(Stride stride, Direction direction);
    void resume(Direction direction);
    /// False if the run never comes there.
    bool runTo(const Breakpoint& place);
    /// To the same place in another iteration.
    void enter(IterationId iteration);
    /// As setStep, but what the user has selected stays so.
    void scrubTo(StepId step);
    /// To a module or a parameter in the kept iteration nearest to one of the run. False if it is in no op of that.
    bool showModule(std::string_view path, std::int64_t iteration);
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

    /// Back and forward through the places that were left by a selection or a jump. Stepping leaves no such place.
    bool canRetrace(Direction direction) const { return !placesTowards(direction).empty(); }
    void retrace(Direction direction);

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
    /// A place was asked for that only the graph can show.
    void graphRequested();

private:
    struct Place {
        StepId step;
        Selection selection;
    };

    const std::vector<Place>& placesTowards(Direction direction) const {
        return direction == Direction::Back ? earlier_ : later_;
    }
    template <class Move>
    void move(Move moveTimeline);
    void jump(StepId step, const Selection& selection);
    Selection completed(Selection selection) const;
    Selection selectionAt(StepId step) const;
    Selection selectionOfStep() const { return selectionAt(step()); }
    Selection selectionOf(const Finding& finding) const;
    void announce(StepId before, const Selection& selection);

    Run run_;
    Timeline timeline_;
    Selection selection_;
    /// Whether the user chose the selection, as opposed to its following from the step.
    bool isChosen_ = false;
    int findingIndex_ = -1;
    std::vector<Place> earlier_;
    std::vector<Place> later_;
};

} // namespace retrograde
