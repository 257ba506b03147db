#pragma once

#include "core/trace/trace.h"

#include <optional>
#include <unordered_map>
#include <variant>

namespace retrograde {

/// Where a NaN or an infinity that reaches a gradient was born.
struct Birth {
    /// Born in this node's derivative, from finite values...
    RunId run;
    /// ...or in this op...
    OpId op;
    /// ...or it came from outside, in this tensor.
    TensorId input;
    /// The write from outside PyTorch that put it into `input`, if it was not there from the start.
    WriteId write;
    /// The first value that was not finite, and when.
    TensorId value;
    EventId event;
    /// An infinity that the user wrote, such as a mask, from which the op made the NaN.
    TensorId mask;
    /// The first node that gave a non-finite gradient for a finite one, and that gradient.
    RunId entry;
    TensorId entryGradient;
    /// If the run does not say where it was born: the nodes that sent `entry` the gradients whose sum was not finite.
    std::vector<NodeId> suspects;
};

/// Follows non-finite values back to their births. Walks share what they have seen, so all of them
/// together visit each node, op and write once.
class BirthFinder {
public:
    explicit BirthFinder(const Trace& trace);

    /// NonFinite bits of a tensor just after an event.
    std::uint8_t flagsAt(TensorId tensor, EventId event) const;

    /// The same, but a view without values has the flags of what it views, since the recorder looks at no view.
    /// That may be too many, so it serves to explain a bad result and not to find one.
    std::uint8_t possibleFlagsAt(TensorId tensor, EventId event) const;

    /// For a gradient that arrives at a node in a call. Returns a position in births().
    std::size_t follow(TensorId gradient, CallId call, NodeId node, EventId event);
    /// The same, for any value.
    std::size_t follow(TensorId value, EventId event);
    /// For a node that is known to have given a NaN, although it failed before it delivered it.
    Birth behindFailedRun(RunId run, EventId event);
    const std::vector<Birth>& births() const { return births_; }

private:
    struct Value {
        TensorId tensor;
        EventId event;
    };
    /// Where a walk goes next; nothing once it has found the birth.
    using Next = std::variant<std::monostate, RunId, Value>;

    void findWrappedValues();
    /// What it views, wraps or was taken out of.
    TensorId sourceOf(TensorId tensor) const;
    std::size_t follow(Next start);
    std::vector<NodeId> sendersTo(RunId run) const;
    WriteId lastBadWrite(TensorId tensor, EventId event) const;
    Next senderOf(TensorId gradient, CallId call, NodeId node, EventId event) const;
    Next stepFrom(RunId run, Birth& birth) const;
    Next stepFrom(Value value, Birth& birth) const;
    Next stepFrom(OpId op, Value result, Birth& birth) const;
    std::optional<Value> worstOf(const std::vector<Value>& candidates, std::uint8_t wanted) const;
    bool isWrittenInfinity(Value value) const;

    const Trace& trace_;
    /// By write: the latest non-finite write on its storage that nothing has wholly replaced since,
    /// and the latest write that replaced the whole storage.
    std::vector<WriteId> lastBad_;
    std::vector<WriteId> lastWhole_;
    /// The run that sent each non-finite gradient, and the first to send one to a node in a call.
    std::unordered_map<TensorId, RunId> madeBy_;
    std::unordered_map<std::uint64_t, RunId> sentTo_;
    std::unordered_map<std::uint64_t, RunId> mayHaveSentTo_;
    std::unordered_map<RunId, std::vector<Value>> savedFor_;
    std::unordered_map<std::uint64_t, std::size_t> seen_;
    std::unordered_map<TensorId, TensorId> wrapped_;
    std::vector<Birth> births_;
};

} // namespace retrograde
