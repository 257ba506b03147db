#pragma once

#include "core/trace/breakpoint.h"

namespace retrograde {

enum class Direction : std::uint8_t { Forward, Back };

/// How far Timeline::stepBy goes.
enum class Stride : std::uint8_t { Line, Module, Iteration };

/// Owns the position in a trace, the breakpoints, and every way of moving. A move past either end stops there.
class Timeline {
public:
    Timeline() = default;
    /// Starts at the last step.
    explicit Timeline(TracePtr trace);

    /// None if there are no steps.
    StepId step() const { return step_; }
    void seek(StepId step);
    bool canMove(Direction direction) const;

    /// To the very next step, inside a custom Function or a reentrant backward too.
    void stepInto(Direction direction);
    /// Past whatever runs inside the present node or Function, or inside a library's call that updates the weights.
    void stepOver(Direction direction);
    /// Out of the enclosing node or Function; with none, to the start or end of the backward call.
    void stepOut(Direction direction);
    /// To the next source line or module, or to the same place in the next iteration that was kept.
    void stepBy(Stride stride, Direction direction);
    /// To the same place in another iteration. False if that has no steps.
    bool enter(IterationId iteration);
    /// To the next stop of a breakpoint that is not set, or failing that to its last one before. False if it has none.
    bool runTo(const Breakpoint& place);
    /// To the nearest breakpoint or uncaught failure.
    void resume(Direction direction);
    /// Back to the latest earlier write to a storage, or to where it was made. False if there is neither.
    bool runBackToWrite(StorageId storage);

    const std::vector<Breakpoint>& breakpoints() const { return breakpoints_; }
    bool has(const Breakpoint& breakpoint) const;
    void toggle(const Breakpoint& breakpoint);
    void clearBreakpoints();
    /// The steps at which the breakpoint at a position in breakpoints() stops, in order.
    const std::vector<StepId>& hitsOf(std::size_t position) const { return hits_[position]; }

private:
    template <class Stop>
    void moveUntil(Direction direction, Stop stop);
    void stepByIteration(Direction direction);

    TracePtr trace_;
    StepId step_;
    std::vector<Breakpoint> breakpoints_;
    std::vector<std::vector<StepId>> hits_;
};

} // namespace retrograde
