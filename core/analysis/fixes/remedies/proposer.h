#pragma once

#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/story.h"
#include "core/analysis/fixes/remedy.h"

namespace retrograde::fixes {

/// Collects the remedies for one finding. Nothing that is proposed is certain to work: the trials decide.
class Proposer {
public:
    Proposer(const Trace& run, const Finding& found) : trace(run), finding(found) {}

    Remedy& add(Message summary, std::vector<Edit> edits = {}, Message caveat = {});
    /// Adds a remedy after which the error is gone, but its cause stays.
    void addHiding(Message summary, std::vector<Edit> edits, Message caveat);
    /// Adds a remedy that rearranges the code at a stack.
    Remedy& addRewrite(Message summary, EditKind kind, StackId stack, StackId other = {}, Message caveat = {});
    void outOfPlace(OpId write, Message caveat = {});
    /// For a write by a layer such as `nn.ReLU(inplace=True)`.
    void dropInplaceFlag(OpId write);
    /// The edit of the line that switches to a mode, in which `inside` runs, and that line's place.
    std::pair<Edit, Message> onMode(EditKind kind, ActionId mode, StackId inside) const;
    /// One frame for each of the user's files that a stack goes through.
    std::vector<StackId> frameInEachFile(StackId stack) const;
    void cloneResult(TensorId tensor);
    /// For the region that is called at a stack.
    void uncompile(StackId region);

    /// "line 12" in a model file, else "train.py:12".
    Message place(StackId stack) const;
    Message describe(TensorId tensor) const { return describeTensor(trace, tensor); }
    bool isInLibrary(StackId stack) const { return trace.sources().userFrame(stack) != stack; }
    /// As `weight.data.clamp_()` does. A copy in the leaf's place would collect no gradient.
    bool writesToLeaf(OpId write) const;

    Edit onOp(EditKind kind, OpId op, TensorId tensor = {}) const;
    Edit onFunction(EditKind kind, FunctionId id, TensorId tensor = {}) const;
    Edit onCall(EditKind kind, CallId call, TensorId tensor = {}) const;
    Edit onAction(EditKind kind, ActionId action, TensorId tensor = {}) const;
    /// An edit of the op or Function call that made a node.
    std::optional<Edit> onMaker(EditKind kind, NodeId id, TensorId tensor) const;

    const Trace& trace;
    const Finding& finding;
    std::vector<Remedy> remedies;
};

// One rule for each kind of evidence. remediesFor() does not compile without it.

// saved_remedies.cpp
void propose(Proposer& out, const evidence::SavedTensorModified& found);
void propose(Proposer& out, const evidence::SilentMutation& found);
void propose(Proposer& out, const evidence::GraphFreed& found);
void propose(Proposer& out, const evidence::SavedTensorDetached& found);

// write_remedies.cpp
void propose(Proposer& out, const evidence::MarkDirtyMisuse& found);
void propose(Proposer& out, const evidence::LeafModified& found);
void propose(Proposer& out, const evidence::ViewModified& found);
void propose(Proposer& out, const evidence::OverlappingWrite& found);
void propose(Proposer& out, const evidence::InferenceTensor& found);

// call_remedies.cpp
void propose(Proposer& out, const evidence::NonScalarRoot& found);
void propose(Proposer& out, const evidence::SeedShapeMismatch& found);
void propose(Proposer& out, const evidence::DtypeMismatch& found);
void propose(Proposer& out, const evidence::NonLeafUse& found);

// cut_remedies.cpp
void propose(Proposer& out, const evidence::NoGradPath& found);
void propose(Proposer& out, const evidence::UnusedInput& found);
void propose(Proposer& out, const evidence::DisconnectedParameter& found);
void propose(Proposer& out, const evidence::DeadLossTerm& found);

// node_remedies.cpp
void propose(Proposer& out, const evidence::InvalidGradient& found);
void propose(Proposer& out, const evidence::NotDifferentiable& found);
void propose(Proposer& out, const evidence::GraphLeak& found);
void propose(Proposer& out, const evidence::CheckpointMismatch& found);
void propose(Proposer& out, const evidence::WrongGradient& found);
void propose(Proposer& out, const evidence::BackwardRaised& found);

// non_finite_remedies.cpp
void propose(Proposer& out, const evidence::NonFiniteGradient& found);
void propose(Proposer& out, const evidence::NonFiniteLoss& found);
void propose(Proposer& out, const evidence::ZeroGradient& found);

// forward_remedies.cpp
void propose(Proposer& out, const evidence::OutOfMemory& found);
void propose(Proposer& out, const evidence::StaleWeights& found);
void propose(Proposer& out, const evidence::AccidentalBroadcast& found);

// training_remedies.cpp
void propose(Proposer& out, const evidence::UnsteppedParameter& found);
void propose(Proposer& out, const evidence::DiscardedGradient& found);
void propose(Proposer& out, const evidence::StaleGradient& found);
void propose(Proposer& out, const evidence::MissingBackward& found);
void propose(Proposer& out, const evidence::MisplacedClip& found);
void propose(Proposer& out, const evidence::LostUpdate& found);
void propose(Proposer& out, const evidence::Divergence& found);
void propose(Proposer& out, const evidence::NonFiniteUpdate& found);

// compiled_remedies.cpp
void propose(Proposer& out, const evidence::DonatedBuffer& found);
void propose(Proposer& out, const evidence::CompileMismatch& found);

// rank_remedies.cpp
void propose(Proposer& out, const evidence::ReductionUnfinished& found);
void propose(Proposer& out, const evidence::ReducedTwice& found);
void propose(Proposer& out, const evidence::CollectiveMismatch& found);
void propose(Proposer& out, const evidence::ReplicaDrift& found);

// These say all that there is to say in their stories.
inline void propose(Proposer&, const evidence::ForwardRaised&) {}
inline void propose(Proposer&, const evidence::InvalidPartition&) {}
inline void propose(Proposer&, const evidence::GradientUnchecked&) {}

} // namespace retrograde::fixes
