#pragma once

#include "core/engine/engine.h"
#include "core/engine/replay.h"
#include "core/engine/replay/comparison.h"
#include "core/engine/replay/corrections.h"
#include "core/engine/replay/opaque_ops.h"
#include "core/engine/replay/recorded_errors.h"

namespace retrograde {

/// One run of a program. Blocks and registers are in replayer.cpp, what each opcode does in instructions.cpp,
/// ops.cpp and regions.cpp, and how a recording is followed whatever the engine does in following.cpp.
class Replayer {
public:
    Replayer(const std::shared_ptr<const Program>& program, const EngineOptions& options);

    /// Makes it follow what PyTorch did. `distrusted` lists ops to run as opaque although the engine has them.
    void follow(const CheckOptions& options, const std::set<std::string>& distrusted);
    std::shared_ptr<Trace> run();
    /// The ops with which another run, distrusting them, may get closer to PyTorch's.
    std::set<std::string> suspects() const;
    bool hasRefusedDerivative() const { return !refused_.empty(); }

private:
    /// The replay has reached something that the program does not say.
    struct Unknown {
        std::string what;
    };
    using Callee = std::function<Returned(const Tensors&)>;

    Returned runBlock(BlockId id, const Tensors& arguments);
    /// `standIn` is called in the place of code that never ran, if the replay is to go on.
    Callee callback(CallbackId id, Callee standIn = {});
    /// Undefined for a tensor that this run has not made, if the replay is to go on.
    Tensor read(Register held);
    void bind(const Registers& targets, const Tensors& tensors);
    Tensors execute(const Instruction& instruction);
    Tensors performUnchecked(const Instruction& instruction, Values arguments);
    void publishVariables();

    Tensors perform(const Instruction& instruction, Values arguments);
    Tensor inputFrom(const ObservedTensor& observed, bool requiresGrad, const std::vector<Tensor>& copiedFrom = {});
    Tensor runInput(const Instruction& instruction, const Values& arguments);
    Tensors runFunction(const Instruction& instruction, const Values& arguments);
    Tensors runRegion(const Instruction& instruction, const Tensors& inputs);
    Returned runRegionBackward(BlockId block, const Tensors& gradients);
    Tensors runCheckpointed(const Instruction& instruction, const Values& arguments);
    Tensors runBackwardCall(const Instruction& instruction, const Values& arguments);
    void takeEdges(std::vector<Tensor>& tensors, const std::vector<ObservedEdge>& edges);
    bool isOnMeta(const Tensor& tensor) const;

    Tensors runOp(const Instruction& instruction, Values arguments);
    const OpDef* definitionOf(const Instruction& instruction) const;
    Tensors runDefined(const OpDef& op, const Instruction& instruction, Values arguments);
    std::optional<Tensors> tryDefined(const OpDef& op, const Instruction& instruction, const Values& arguments);
    Tensors runOpaque(const Instruction& instruction, const Values& arguments);

    /// Whether what PyTorch did is known, and so can stand in for what the engine cannot do.
    bool isFollowing() const;
    void loseTrack(const std::string& lacking);
    Tensors performFollowing(const Instruction& instruction, const Values& arguments, bool hasAllTensors);
    /// Nothing if the engine cannot do as PyTorch did.
    std::optional<Tensors> tryPerform(const Instruction& instruction, const Values& arguments, bool hasAllTensors);
    void failAsRecorded(const RecordedErrors::Attempt& attempt, bool hasAllTensors);
    void settleResults(const Instruction& instruction, const Tensors& outputs, const TraceMark& mark, bool wasFollowed);
    void settleOrder(const Instruction& instruction, const TraceMark& mark, bool isComparable);
    void completeOutputs(const Instruction& instruction, const Values& arguments, Tensors& outputs);
    void noteUnseenGraphs();

    const Program& program_;
    OpaqueOps opaque_;
    Engine engine_;
    Runtime& runtime_;
    Trace& trace_;
    RegisterFile registers_;
    /// What each register held last, for UseValue, whose source may be dead.
    Table<Register, TensorId> lastBound_;
    Table<CallbackId, std::size_t> callCounts_;
    Table<CallbackId, HookHandle> hooks_;
    Links links_;
    Corrections corrections_;
    RecordedErrors errors_;
    /// Set while it follows a recording.
    std::optional<ReplayComparison> comparison_;
    const CheckOptions* checkOptions_ = nullptr;
    const std::set<std::string>* distrusted_ = nullptr;
    /// Ops whose derivatives the engine refused.
    std::set<std::string> refused_;
    std::size_t timesLost_ = 0;
};

} // namespace retrograde
