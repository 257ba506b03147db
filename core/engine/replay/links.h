#pragma once

#include "core/autograd/runtime.h"
#include "core/program/number_map.h"
#include "core/program/observation.h"

#include <unordered_map>
#include <unordered_set>

namespace retrograde {

/// The tensors of a replay, by register.
using RegisterFile = Table<Register, Tensor>;

/// The sizes of the trace's tables as an instruction starts.
struct TraceMark {
    explicit TraceMark(const Trace& trace)
        : op(trace.ops.nextId()), slot(trace.slots.nextId()), run(trace.runs.nextId()),
          failure(trace.failures.nextId()), call(trace.calls.nextId()) {}

    OpId op;
    SlotId slot;
    RunId run;
    FailureId failure;
    CallId call;
};

/// Calls `visit(tensor, version)` for each operand whose version under PyTorch is known.
template <class Visit>
void forEachSeenVersion(const Observation& observation, const Values& arguments, Visit visit) {
    std::size_t position = 0;
    for (const Value& argument : arguments) {
        argument.forEachTensor([&](const Tensor& tensor) {
            if (position < observation.versions.size()) {
                visit(tensor, observation.versions[position++]);
            }
        });
    }
}

/// Which of the engine's nodes, runs and versions are which of the recording's. Comparing and correcting both go by it.
class Links {
public:
    struct NodePair {
        const ObservedNode* seen;
        /// None if the engine made none.
        NodeId ours;
    };
    using NodePairs = absl::InlinedVector<NodePair, 4>;

    /// The runs of a backward call that both sides can tell apart, each in its own order.
    struct Orders {
        std::vector<RunId> ours;
        std::vector<const ObservedRun*> theirs;
        /// How many at the start are the same.
        std::size_t agreeing = 0;
    };

    Links(const Trace& trace, const RegisterFile& registers) : trace_(trace), registers_(registers) {}

    void noteOperands(const Instruction& instruction, const Values& arguments);
    /// Returns the nodes that the instruction made.
    NodePairs noteResults(const Instruction& instruction, const Tensors& outputs);
    /// After a backward call.
    void noteCall(const TraceMark& mark);

    NodeId nodeOf(NodeKey key) const { return byKey_.find(key.index); }
    bool isKeyed(NodeId node) const { return node.index < isKeyed_.size() && isKeyed_[node.index]; }
    /// Whether a tensor was on a device with a thread of its own for backward.
    bool hasDeviceThreads() const { return hasDeviceThreads_; }
    /// From now on some nodes exist on one side only, and only those with keys can be compared.
    void noteUnseenNodes() { hasUnseenNodes_ = true; }
    bool hasUnseenNodes() const { return hasUnseenNodes_; }
    Orders ordersOf(const ObservedBackward& seen, const TraceMark& mark) const;

    /// How many more writes PyTorch has counted than the engine.
    std::int64_t missedWrites(const Tensor& tensor, std::int64_t seen) const;
    /// Takes the tensor's version here for the same as PyTorch's `seen`.
    void alignVersion(const Tensor& tensor, std::int64_t seen);
    /// Gradients come with versions that depend on whether memory was reused, which no error depends on.
    void ignoreVersionOf(const Tensor& tensor);
    /// Whether it was given to a collective, which may write to it at any time after it has returned.
    bool isFilledLater(const Tensor& tensor) const { return filledLater_.contains(tensor.variable()->counter); }

private:
    Tensor resultOf(NodeKey key, const Observation& observation, const Tensors& outputs) const;

    const Trace& trace_;
    const RegisterFile& registers_;
    NumberMap<NodeId> byKey_;
    std::vector<bool> isKeyed_;
    /// PyTorch's version less ours, where that is not zero.
    std::unordered_map<CounterId, std::int64_t> versionOffsets_;
    std::unordered_set<CounterId> ignoredCounters_;
    std::unordered_set<CounterId> filledLater_;
    /// Those of conjugate views and of views of another type, and the first write that was not yet looked at.
    std::unordered_set<CounterId> reinterpreted_;
    WriteId nextWrite_{0};
    bool hasUnseenNodes_ = false;
    bool hasDeviceThreads_ = false;
    /// The gradient from an opaque node is taken to depend on all that the node saved, which may be too much.
    bool hasGuessedEdges_ = false;
};

} // namespace retrograde
