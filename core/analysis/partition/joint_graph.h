#pragma once

// One backward call and the forward ops that feed it, as a single graph of values with no mutation.

#include "core/trace/trace.h"

namespace retrograde::partition {

using JointId = Id<struct JointTag>;
using JointArgument = BasicValue<JointId>;
using JointIds = absl::InlinedVector<JointId, 2>;

enum class JointKind : std::uint8_t {
    Input,   ///< A leaf, or a tensor that depends on none.
    Seed,    ///< The gradient with which backward starts.
    Op,      ///< An op with one result.
    Tuple,   ///< An op with several; only its elements can be saved.
    Element, ///< One result of its tuple, which is its only input.
};

enum class Side : std::uint8_t {
    Forward,  ///< A root needs it.
    Free,     ///< Only gradients need it, but it does not depend on a seed, so it may run on either side.
    Backward, ///< It depends on a seed.
};

/// What the partitioner knows of an op.
struct OpClass {
    bool isView : 1 = false;
    /// On PyTorch's list of ops that are cheap to recompute.
    bool isCheap : 1 = false;
    /// A matrix product, a convolution or fused attention.
    bool isHeavy : 1 = false;
    bool isRandom : 1 = false;
    /// Whatever makes its inputs is fused into it.
    bool fusesInputs : 1 = false;
    /// The engine lacks it, and has only its recorded results.
    bool isOpaque : 1 = false;
};

struct JointNode {
    /// Unique in the graph: "add_2", "native_layer_norm.1", or an input's own name.
    std::string name;
    /// "add", "native_layer_norm[1]", "input" or "seed".
    std::string op;
    JointKind kind = JointKind::Op;
    Side side = Side::Free;
    OpClass traits;
    /// The eager run made it during the backward call.
    bool madeInBackward = false;
    /// Part of a checkpoint's recomputation, which tags it must-recompute.
    bool checkpointed = false;
    /// In a compiled run: PyTorch kept it for backward, and let backward overwrite it.
    bool wasSaved = false;
    bool wasDonated = false;

    Symbol overload;
    std::vector<JointArgument> arguments;
    /// For an element, its position in the tuple.
    std::uint32_t element = 0;
    /// Each without repeats.
    JointIds inputs;
    JointIds users;

    /// Meaningless for a tuple.
    Layout layout;
    /// Of its own elements; for a tuple, of all its results.
    std::int64_t bytes = 0;
    /// The node that made the storage that it lies in: itself, unless it aliases its input.
    JointId owner;
    /// Floating-point operations for a heavy op, 0 for a view, and otherwise the elements it touches.
    double cost = 0;

    // Its place in the eager run. Any of these may be none.
    StackId stack;
    OpId source;
    TensorId tensor;
    /// When `tensor` held this value.
    EventId event;

    bool isComputed() const { return kind != JointKind::Input && kind != JointKind::Seed; }
    std::int64_t storageBytes() const {
        return kind == JointKind::Tuple ? 0 : layout.extent() * itemSize(layout.dtype);
    }
};

/// A result of the backward graph.
struct GradientOutput {
    /// "x.grad"
    std::string name;
    JointId node;
    /// The tensor that it is the gradient of.
    TensorId leaf;
    /// The gradient in the eager run, and when it was delivered.
    TensorId eager;
    EventId event;
};

struct JointGraph {
    TracePtr trace;
    CallId call;
    /// Each node comes after its inputs. None is dead, and no two compute the same thing.
    Table<JointId, JointNode> nodes;
    /// The roots, which are the results of the forward graph, and a seed for each.
    std::vector<JointId> roots;
    std::vector<JointId> seeds;
    std::vector<GradientOutput> gradients;

    /// The storages that the eager run kept for this backward call, inputs left out.
    std::vector<StorageId> eagerSaved;
    std::int64_t eagerActivationBytes = 0;
    /// The storages, other than those of inputs, that the eager run made for this forward and backward.
    std::vector<StorageId> eagerStorages;
    /// The call goes through a compiled region. The "eager run" is then the compiled one.
    bool isCompiled = false;
    /// What the same call keeps without torch.compile. None if the source ops were not recorded.
    std::optional<std::int64_t> uncompiledBytes;

    /// What eager mode keeps, if that is known.
    std::optional<std::int64_t> eagerModeBytes() const { return isCompiled ? uncompiledBytes : eagerActivationBytes; }

    /// None if no node has that name.
    JointId find(std::string_view name) const;
    /// Whether it is an input or a view of one.
    bool liesInInput(JointId node) const { return nodes[nodes[node].owner].kind == JointKind::Input; }
};

using JointGraphPtr = std::shared_ptr<const JointGraph>;

/// The backward and grad calls that are inside no other, in order.
std::vector<CallId> outermostCalls(const Trace& trace);

/// For one of the outermost calls; by default the last. Throws Unsupported, with a sentence for the user,
/// if the run has no such call or the call failed.
JointGraphPtr buildJointGraph(const TracePtr& trace, CallId call = {});

} // namespace retrograde::partition
