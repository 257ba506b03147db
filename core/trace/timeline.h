#pragma once

#include "core/trace/trace.h"

namespace retrograde {

enum class Direction : std::uint8_t { Forward, Back };

struct Breakpoint {
    enum class Kind : std::uint8_t {
        Node,      ///< Where the node is made and wherever it runs.
        OpType,    ///< Every op or node called `name`: "mul", "mul.Tensor" or "MulBackward0".
        Line,      ///< The ops on a line of the file `name`, and the nodes that they made.
        NonFinite, ///< The first NaN or Inf that an op gives, and the first that a derivative gives.
        Write,     ///< Every write to a storage, through whichever alias: a watch.
    };

    static Breakpoint onNode(NodeId node) { return {.kind = Kind::Node, .node = node}; }
    static Breakpoint onOpType(std::string name) { return {.kind = Kind::OpType, .name = std::move(name)}; }
    static Breakpoint onLine(std::string path, int line) {
        return {.kind = Kind::Line, .name = std::move(path), .line = line};
    }
    static Breakpoint onNonFinite() { return {.kind = Kind::NonFinite}; }
    static Breakpoint onWrite(StorageId storage) { return {.kind = Kind::Write, .storage = storage}; }

    /// Ids mean nothing in another run; names and lines do.
    bool outlivesRun() const { return kind != Kind::Node && kind != Kind::Write; }
    bool operator==(const Breakpoint&) const = default;

    Kind kind = Kind::Node;
    NodeId node;
    StorageId storage;
    std::string name;
    int line = 0;
};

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
    /// Past whatever runs inside the present node or Function.
    void stepOver(Direction direction);
    /// Out of the enclosing node or Function; with none, to the start or end of the backward call.
    void stepOut(Direction direction);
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

    TracePtr trace_;
    StepId step_;
    std::vector<Breakpoint> breakpoints_;
    std::vector<std::vector<StepId>> hits_;
};

} // namespace retrograde
