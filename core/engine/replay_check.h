#pragma once

#include "core/autograd/runtime.h"
#include "core/program/number_map.h"
#include "core/program/observation.h"

#include <set>
#include <unordered_map>
#include <unordered_set>

namespace retrograde {

/// Which of the engine's nodes is which of the recording's.
class NodeLinks {
public:
    void link(NodeKey key, NodeId node) {
        byKey_[key.index] = node;
        isKeyed_.resize(std::max<std::size_t>(isKeyed_.size(), node.index + 1));
        isKeyed_[node.index] = true;
    }
    NodeId find(NodeKey key) const { return byKey_.find(key.index); }
    bool isKeyed(NodeId node) const { return node.index < isKeyed_.size() && isKeyed_[node.index]; }

private:
    NumberMap<NodeId> byKey_;
    std::vector<bool> isKeyed_;
};

/// Compares a replay with what PyTorch was seen to do, instruction by instruction, and corrects the
/// engine's state where a difference would spoil the verdict.
class SelfCheck {
public:
    /// The sizes of the trace's tables as an instruction starts.
    struct Mark {
        std::size_t slots = 0;
        std::size_t runs = 0;
        std::size_t failures = 0;
        CallId call;
    };

    SelfCheck(Runtime& runtime, const std::vector<Tensor>& registers) : runtime_(runtime), registers_(registers) {}

    Mark before(const Instruction& instruction, const Values& operands);
    /// Raises the recorded error if the engine has not.
    void after(const Instruction& instruction, const Tensors& outputs, const Mark& mark);
    /// Whether PyTorch failed here too, so that the error should go on its way.
    bool confirms(const Instruction& instruction, const ModelError& error, const Mark& mark);
    /// Whether the results of one of the engine's own ops can be used.
    bool accepts(const Instruction& instruction, const Tensors& outputs);
    /// Gradients come with versions that depend on whether memory was reused, which no error depends on.
    void ignoreVersionOf(const Tensor& tensor);
    void noteOpaque(const Instruction& instruction);
    void differ(StackId stack, std::string what);

    /// Ops whose saved tensors differed, if the errors did too: running those as opaque may put it right.
    std::set<std::string> suspects() const { return errorDiffers_ ? suspects_ : std::set<std::string>(); }
    ReplayCheck result() const;

private:
    void checkVersion(const Tensor& tensor, std::int64_t seen, const Instruction& instruction);
    void checkOutputs(const Instruction& instruction, const Tensors& outputs);
    void markNonFinite(const Tensor& tensor, bool written);
    void checkNodes(const Instruction& instruction, const Tensors& outputs, const Mark& mark);
    void checkEdges(const Instruction& instruction, const ObservedNode& seen, NodeId node);
    void checkSlots(const Instruction& instruction, const ObservedNode& seen, NodeId node, const Mark& mark);
    void prepareBackward(const Instruction& instruction, const Values& operands);
    void checkOrder(const Instruction& instruction, const Mark& mark);
    void markGradients(RunId run);
    void checkGradients(const Instruction& instruction, const Tensors& outputs);
    [[noreturn]] void raiseRecorded(const Instruction& instruction, bool isExpected);

    Runtime& runtime_;
    const std::vector<Tensor>& registers_;
    ReplayCheck result_;
    std::optional<double> gradCallError_;
    std::set<std::string> opaqueOps_;
    std::set<std::string> suspects_;
    NodeLinks nodes_;
    /// PyTorch's version less ours, where a fresh tensor did not start at zero.
    std::unordered_map<CounterId, std::int64_t> versionOffsets_;
    std::unordered_set<CounterId> ignoredCounters_;
    /// Given to a collective, which may write to them at any time after it has returned.
    std::unordered_set<CounterId> filledLater_;
    /// Some nodes were made where the recorder does not look, and only the others can be compared.
    bool hasUnseenNodes_ = false;
    bool errorDiffers_ = false;
    /// The failure that was raised on PyTorch's word alone.
    FailureId adopted_;
};

} // namespace retrograde
