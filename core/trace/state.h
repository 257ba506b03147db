#pragma once

// What things look like at a step. Every query is a few comparisons or a binary search on the
// trace, so the answer never depends on how the step was reached.

#include "core/trace/trace.h"

#include <string_view>

namespace retrograde {

enum class NodeState : std::uint8_t {
    NotYetMade,
    Idle,    ///< Made, and no backward call under way means to reach it.
    Waiting, ///< A call means to reach it, and some of its gradients have yet to arrive.
    Ready,
    Running,
    Done,
    Freed, ///< Its saved tensors were released, or the node itself is gone.
    Failed,
    NeverReached, ///< The run is over, or its call has failed, and it never ran.
};

enum class SlotState : std::uint8_t {
    NotYetSaved,
    Held,
    Overwritten, ///< Held, but the tensor's version has moved on.
    Unchecked,   ///< Given to a pack hook.
    Recomputed,  ///< Left to a checkpoint.
    Released,
};

/// In lower case, such as "never reached".
std::string_view stateName(NodeState state);
std::string_view stateName(SlotState state);

/// The node that a CopySlices wraps has the state of that CopySlices.
NodeState nodeStateAt(const Trace& trace, NodeId node, StepId step);
SlotState slotStateAt(const Trace& trace, SlotId slot, StepId step);
/// The present value of the counter that a slot is checked against.
std::int64_t slotVersionAt(const Trace& trace, SlotId slot, StepId step);

/// The node's latest run that has started by a step, if any.
RunId latestRunAt(const Trace& trace, NodeId node, StepId step);
/// The innermost node run under way, if any.
RunId runningAt(const Trace& trace, StepId step);
/// The backward call inside which a reentrant one was made; none for an outermost call.
CallId outerCallOf(const Trace& trace, CallId call);
/// The failure that a step stands for, if any. One that was not caught comes first.
FailureId failureAt(const Trace& trace, StepId step);

/// The node that runs at a step or that the step makes, and the tensor that it makes or acts on. Either may be none.
NodeId nodeOfStep(const Trace& trace, StepId step);
TensorId tensorOfStep(const Trace& trace, StepId step);
/// The step that shows an event of an op. A built-in derivative's ops show as their node's step.
StepId stepShowing(const Trace& trace, OpId op, EventId event);

/// A node that has received a gradient in a call and has not started.
struct QueuedNode {
    NodeId node;
    std::uint32_t arrived = 0;
    std::uint32_t dependencies = 0;
    bool ready = false;
};

/// The scheduler's queues at any step. Building takes O(n log n), and a query O(log n) for each node it returns.
class SchedulerIndex {
public:
    /// The trace must outlive the index.
    explicit SchedulerIndex(const Trace& trace);

    /// The ready nodes in the order in which they will run, then those that wait for more gradients.
    std::vector<QueuedNode> queueAt(CallId call, StepId step) const;
    /// How many of a call's nodes have started by a step.
    std::size_t startedAt(CallId call, StepId step) const;

private:
    /// The time from a planned node's first gradient to its start.
    struct Wait {
        const PlannedNode* planned;
        EventId from;
        EventId until;
        Range arrivals;
    };
    struct CallIndex {
        /// Sorted by `from`.
        std::vector<Wait> waits;
        /// A binary tree in heap order, whose leaves are the waits: the latest `until` below each entry.
        std::vector<EventId> latest;
        std::vector<EventId> arrivals;
    };

    CallIndex indexCall(CallId call) const;

    const Trace& trace_;
    GroupIndex<CallId, RunId> runsByCall_;
    Table<CallId, CallIndex> calls_;
};

} // namespace retrograde
