#pragma once

#include "core/trace/trace.h"

namespace retrograde {

struct Breakpoint {
    enum class Kind : std::uint8_t {
        Node,      ///< Where the node is made and wherever it runs.
        OpType,    ///< Every op, node, module class or call of that `name`: "mul", "MulBackward0" or "linear".
        Line,      ///< The ops on a line of the file `name`, and the nodes that they made.
        NonFinite, ///< Where a NaN or an Inf is first born, in forward and in backward.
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

/// The steps at which it stops, in order.
std::vector<StepId> hitsOf(const Trace& trace, const Breakpoint& breakpoint);

} // namespace retrograde
