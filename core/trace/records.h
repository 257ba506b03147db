#pragma once

// The rows of a Trace. Time is an EventId: a counter that ticks at everything the engine records.
// A row holds the events of its own life, so its state at any time takes a comparison or two, and
// an event that never happened is "none", which compares as later than all.
//
// A long run has millions of rows, so each byte of one shows in the `scale` benchmark.

#include "core/program/program.h"
#include "core/tensor/array.h"

namespace retrograde {

using EventId = Id<struct EventTag>;
using StepId = Id<struct StepTag>;
using TensorId = Id<struct TensorTag>;
using StorageId = Id<struct StorageTag>;
/// A version counter. Views and `detach()` share one; `.data` shares the storage but not the counter.
using CounterId = Id<struct CounterTag>;
using LayoutId = Id<struct LayoutTag>;
using OpId = Id<struct OpTag>;
using NodeId = Id<struct NodeTag>;
using SlotId = Id<struct SlotTag>;
using WriteId = Id<struct WriteTag>;
/// One `backward` or `grad` call.
using CallId = Id<struct CallTag>;
/// One execution of a node.
using RunId = Id<struct RunTag>;
using ActionId = Id<struct ActionTag>;
using FunctionId = Id<struct FunctionTag>;
using FailureId = Id<struct FailureTag>;
using IterationId = Id<struct IterationTag>;

using Argument = BasicValue<TensorId>;

/// Consecutive entries of one of the trace's flat arrays.
struct Range {
    std::uint32_t first = 0;
    std::uint32_t count = 0;
};

/// Bits for the non-finite values that a tensor holds.
enum NonFinite : std::uint8_t { kFinite = 0, kHasNan = 1, kHasInf = 2 };

enum class Origin : std::uint8_t {
    Input,    ///< Came from outside: `torch.tensor`, a weight, a batch.
    Op,       ///< A fresh result.
    View,     ///< A view of `source`.
    Detach,   ///< `source.detach()`
    Data,     ///< `source.data`
    Unpacked, ///< What a saved slot gave back for `source`.
    Number,   ///< A Python number in a tensor's place.
};

struct TensorRecord {
    Origin origin = Origin::Op;
    /// As it was made; later writes have flags of their own.
    std::uint8_t nonFinite = kFinite;
    /// As it was made, or as `requires_grad_` last set it.
    bool requiresGrad : 1 = false;
    bool isParameter : 1 = false;
    bool isInference : 1 = false;
    /// As it was made; Trace::placementAt follows later changes.
    LayoutId layout;
    StorageId storage;
    CounterId counter;
    /// The tensor that it aliases directly.
    TensorId source;
    /// For a view, PyTorch's `_base`.
    TensorId base;
    OpId op;
    /// Its first `grad_fn`.
    NodeId gradFn;
    StackId stack;
    EventId born;
    EventId died;
    /// Its register in Trace::program, if the program ever held it.
    Register reg;
    std::uint32_t firstVersion = 0;
    /// The first variable or parameter name that it was given.
    Symbol name;
};

/// Where a tensor lies.
struct Placement {
    LayoutId layout;
    StorageId storage;
};

/// `.data = ...` and ops such as `transpose_` move a tensor.
struct MoveRecord {
    TensorId tensor;
    EventId event;
    Placement placement;
};

struct StorageRecord {
    /// As PyTorch counts them.
    std::int64_t bytes = 0;
    TensorId firstTensor;
    EventId born;
    EventId died;
    /// Empty for the CPU.
    Symbol device;
    /// The first contents, if they were kept.
    BufferPtr values;
};

enum class WriteKind : std::uint8_t {
    InPlace,   ///< An in-place op; bumps the counter of the tensor it goes through.
    Unchecked, ///< An op that bumps nothing: batch-norm statistics, fused optimizers.
    External,  ///< Through NumPy or the like.
    MarkDirty, ///< The extra bump of `mark_dirty`; changes no value.
    Metadata,  ///< `transpose_` and the like: a bump, but no value changes.
};

struct WriteRecord {
    WriteKind kind = WriteKind::InPlace;
    /// Of the elements written.
    std::uint8_t nonFinite = kFinite;
    TensorId through;
    StorageId storage;
    CounterId counter;
    /// The counter's value afterwards.
    std::uint32_t version = 0;
    OpId op;
    StackId stack;
    EventId event;
    /// The whole storage afterwards, if it was kept.
    BufferPtr values;
};

enum class Phase : std::uint8_t {
    Program,    ///< The user's code, custom backwards and hooks included.
    Internal,   ///< Autograd's own work in forward, such as the clone before `mul_`.
    Derivative, ///< A built-in derivative, or the engine seeding, summing and accumulating gradients.
};

struct OpRecord {
    /// The ATen overload, such as "add_.Tensor". Never a composite.
    Symbol name;
    /// In schema order, defaults filled in. Python numbers stay numbers.
    Range arguments;
    /// An in-place op lists the tensor that it wrote. Empty if the op failed.
    Range outputs;
    /// The node that it made. For a write through a view, the one that CopySlices wraps.
    NodeId node;
    /// The innermost node that was running, if any.
    RunId run;
    /// The innermost custom Function whose forward was running, if any.
    FunctionId function;
    InstructionId instruction;
    StackId stack;
    /// Just before the op: its inputs have their values at `start`, its outputs at `end`.
    EventId start;
    EventId end;
    Phase phase = Phase::Program;
    bool gradMode : 1 = true;
    bool inPlace : 1 = false;
    /// Part of a non-reentrant checkpoint's recomputation.
    bool recomputed : 1 = false;
    bool opaque : 1 = false;
};

enum class NodeKind : std::uint8_t { Op, AccumulateGrad, CopySlices, AsStrided, Function, Opaque };

/// A gradient goes to input `port` of `node`. An input that needs no gradient has no node.
struct EdgeRecord {
    NodeId node;
    std::uint32_t port = 0;

    bool operator==(const EdgeRecord&) const = default;
};

/// Ids follow creation order, and edges lead to older nodes, except that a node's id comes before
/// those of AccumulateGrad and rebuilt view nodes made for its own edges.
struct NodeRecord {
    /// As `type(node).__name__`.
    Symbol name;
    NodeKind kind = NodeKind::Op;
    Range edges;
    /// The first tensor that it produced; for AccumulateGrad, the leaf.
    TensorId tensor;
    OpId op;
    FunctionId function;
    /// CopySlices runs the in-place op's own node inside itself. That one holds the slots and never runs alone.
    NodeId wrapped;
    NodeId wrapper;
    StackId stack;
    EventId born;
    EventId died;
};

enum class Keeping : std::uint8_t {
    Checked,      ///< Held, and checked against its version on unpacking.
    Hooked,       ///< Given to the user's pack hook; no check.
    Checkpointed, ///< Not held; recomputed on unpacking.
};

struct SlotRecord {
    NodeId node;
    /// "self", "result", "indices[0]", "saved_tensors[1]"...
    Symbol name;
    TensorId tensor;
    StorageId storage;
    CounterId counter;
    std::uint32_t version = 0;
    bool isOutput = false;
    Keeping keeping = Keeping::Checked;
    StackId stack;
    EventId saved;
    /// By backward. A slot also ends with its node.
    EventId released;
    CallId releasedBy;
};

struct UnpackRecord {
    SlotId slot;
    RunId run;
    /// What the derivative was given; none if unpacking failed.
    TensorId result;
    EventId event;
    /// Whether the derivative went on to read it.
    bool used = false;
};

/// A node that a backward call means to reach.
struct PlannedNode {
    NodeId node;
    /// How many gradients it waits for.
    std::uint32_t dependencies = 0;
    EventId ready;
    /// None if it never started, or if `grad` only collects the gradient that reaches it.
    RunId run;
};

struct CallRecord {
    bool isGrad = false;
    bool retainGraph = false;
    bool createGraph = false;
    /// The node inside which it was made, for a reentrant call.
    RunId outer;
    std::vector<TensorId> roots;
    std::vector<EdgeRecord> rootEdges;
    /// Those given, and the implicit ones.
    std::vector<TensorId> seeds;
    std::vector<TensorId> inputs;
    /// What `grad` returned.
    std::vector<TensorId> results;
    /// Sorted by node. Empty if the call failed on its arguments.
    std::vector<PlannedNode> plan;
    InstructionId instruction;
    StackId stack;
    EventId start;
    /// None if the call failed.
    EventId end;
};

struct RunRecord {
    NodeId node;
    CallId call;
    /// One for each port, after hooks; none where no gradient came.
    Range incoming;
    /// One for each edge, fitted to the shape and type that it expects; empty if the node failed.
    Range outgoing;
    /// The `return` of a custom backward.
    StackId returnedAt;
    /// For AccumulateGrad, the leaf's `.grad` afterwards.
    TensorId accumulated;
    StepId step;
    EventId start;
    /// None if the node failed.
    EventId end;
};

/// An instruction other than an op, a backward call or a Function call; see Opcode for its tensors.
struct ActionRecord {
    Opcode opcode = Opcode::Raise;
    Symbol name;
    /// Its tensor operands, then its outputs.
    Range tensors;
    /// Its flag, where it has one.
    bool flag = false;
    RunId run;
    FunctionId function;
    InstructionId instruction;
    StackId stack;
    EventId event;
};

/// A call of a custom autograd Function.
struct FunctionRecord {
    Symbol name;
    /// None if no input needed a gradient.
    NodeId node;
    /// One for each argument and result; none where it is not a tensor.
    std::vector<TensorId> inputs;
    std::vector<TensorId> outputs;
    FunctionId outer;
    InstructionId instruction;
    StackId stack;
    EventId start;
    EventId end;
};

enum class FaultKind : std::uint8_t {
    SavedTensorModified, ///< `slot`, `tensor`
    GraphFreed,          ///< `slot`, or none if `node` is a CopySlices, which is freed whole.
    SavedTensorDetached, ///< `slot`, `tensor`
    MarkDirtyMisuse,     ///< `tensor`; `blame` is the `mark_dirty`.
    NonScalarRoot,       ///< `tensor`
    SeedShapeMismatch,   ///< `tensor` is the root, `other` the seed.
    NoGradPath,          ///< `tensor` is the root or input that needs no gradient.
    UnusedInput,         ///< `tensor`
    LeafModified,        ///< `tensor` is the leaf or its view.
    ViewModified,        ///< `tensor` is the view; `blame` is the write, which may be an earlier one.
    OverlappingWrite,    ///< `tensor`, and `other` if an operand overlaps it.
    InvalidGradient,     ///< `other` is the gradient, if one is wrong; `blame` is the `return`.
    BackwardRaised,
    NotDifferentiable,
    CheckpointMismatch, ///< `slot`; `other` is the recomputed tensor and `blame` where it was saved.
    InferenceTensor,    ///< `tensor`
    ForwardRaised,
    DtypeMismatch, ///< See FaultDetail.
    NonLeafUse,    ///< `tensor`
};

/// In fault_detail.h.
enum class FaultDetail : std::uint8_t;

enum class Outcome : std::uint8_t {
    Caught,  ///< The program handled it.
    Fatal,   ///< It ended the run, or one of its threads.
    Skipped, ///< It would have, but the run was told to keep going.
};

struct Failure {
    FaultKind kind = FaultKind::ForwardRaised;
    FaultDetail detail{};
    Outcome outcome = Outcome::Caught;
    /// A handler caught it, and then ended the run.
    bool wasHandled = false;
    /// The thread that it ended, unless that is the main one.
    Symbol thread;
    /// The Python exception class.
    Symbol exception;
    /// What went wrong, with the numbers, as a clause with no full stop. It is for people: nothing branches on it.
    std::string message;
    /// The message is not ours: it is the text of the user's `raise`, or of PyTorch's error.
    bool isQuoted = false;
    TensorId tensor;
    TensorId other;
    SlotId slot;
    /// The line to blame, where the engine knows it outright.
    StackId blame;
    /// Where PyTorch's traceback would end.
    StackId stack;
    /// The op, node run, backward call and Function forward that were innermost, where there were any.
    OpId op;
    NodeId node;
    RunId run;
    CallId call;
    FunctionId function;
    InstructionId instruction;
    StepId step;
    EventId event;
};

enum class StepKind : std::uint8_t {
    Op,        ///< An op of the user's code; `subject` is an OpId.
    Action,    ///< An ActionId.
    Function,  ///< A FunctionId: the call is about to run its forward.
    CallStart, ///< A CallId: the roots are ready.
    Node,      ///< A RunId: the node is running, and has not yet released or delivered anything.
    CallEnd,   ///< A CallId.
    Failure,   ///< A FailureId that no other step stands for, such as a `raise`.
};

/// A place where the user can stop. "At step N" means just after `steps[N].event`.
struct Step {
    StepKind kind = StepKind::Op;
    /// How many Function forwards and running nodes enclose it.
    std::uint16_t depth = 0;
    std::uint32_t subject = 0;
    /// The innermost backward call under way.
    CallId call;
    /// For a node, the forward line that made it.
    StackId stack;
    EventId event;
};

enum class IterationPhase : std::uint8_t { SetUp, Forward, Backward, Update, Evaluation };

/// A stretch of an iteration, from `first` to `last` inclusive.
struct PhaseRecord {
    IterationPhase phase = IterationPhase::Forward;
    EventId first;
    EventId last;
};

/// A pass of the training loop whose ops were kept.
struct IterationRecord {
    /// In the whole run, from 0.
    std::int64_t number = 0;
    EventId first;
    EventId last;
    /// In order. A phase may come several times.
    std::vector<PhaseRecord> phases;
};

/// A top-level variable, parameter or output as the run left it.
struct NamedTensor {
    std::string name;
    TensorId tensor;
    Array values;
    /// Meaningful if `grad` is set.
    Array gradValues;
    TensorId grad;
    Symbol gradFn;
    std::int64_t version = 0;
    bool requiresGrad = false;
    bool isView = false;
};

} // namespace retrograde
