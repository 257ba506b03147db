#include "core/analysis/findings/kinds.h"

#include "core/analysis/findings/evidence.h"

#include <algorithm>
#include <array>

namespace retrograde {
namespace {

using enum FindingKind;
using enum Severity;

constexpr auto kKinds = std::to_array<KindInfo>({
    {SavedTensorModified, "saved-tensor-modified", Error,
     "A tensor was written in place after a node saved it. Views and `detach()` share one version counter, even where "
     "their elements do not overlap.",
     "The first write after the save, through whichever alias",
     "Make the write out of place, or move it after the backward call.", "modified by an inplace operation"},
    {GraphFreed, "graph-freed", Error,
     "Backward, or a read of `grad_fn._saved_*`, reached a node whose saved tensors an earlier call had freed.",
     "The earlier call. Where one call meets its own earlier graph, as in a loop, the line that made or carries the "
     "old tensor",
     "Detach what a loop carries over, or compute it again in each pass. Two calls that share a graph need "
     "`retain_graph=True` on the first.",
     "through the graph a second time"},
    {SavedTensorDetached, "saved-tensor-detached", Error,
     "A saved input was detached in place. This bumps no version, and is reported before the version check.",
     "The `detach_`", "Use `detach()`, and go on with its result.", "detached in-place"},
    {MarkDirtyMisuse, "mark-dirty-misuse", Error,
     "A Function marked a tensor that is not one of its inputs, or did not return it.", "The `mark_dirty`",
     "Mark only the inputs that forward writes to, and return each of them.", "mark_dirty"},
    {NonScalarRoot, "non-scalar-root", Error, "Backward started from several elements with no seed.", "The call",
     "Reduce the root to one element, or pass a seed of its shape.", "only for scalar outputs"},
    {SeedShapeMismatch, "seed-shape-mismatch", Error, "The seed and the root differ in shape.", "The call",
     "Give the seed exactly the shape of its root.", "mismatch in shape"},
    {NoGradPath, "no-grad-path", Error, "The root, or an input of `grad`, does not require grad.",
     "The cut, or where the input was made; else the call",
     "Remove the cut, or set `requires_grad` before the forward pass.", "does not require grad"},
    {UnusedInput, "unused-input", Error,
     "The outputs of `grad` do not depend on one of its inputs, often a fresh slice or copy.",
     "The cut, or where the input was made; else the call",
     "Ask for the gradient of the very tensor that the forward pass was given.", "used in the graph"},
    {LeafModified, "leaf-modified", Error,
     "A leaf that requires grad, or a view of one, was written with grad mode on.", "The write",
     "Do an update or an initialisation under `torch.no_grad()`, and anything else out of place.",
     "a leaf Variable that requires grad"},
    {ViewModified, "view-modified", Error,
     "A view that autograd cannot rebuild was written, or its base was: one of several from `chunk`, `split` or "
     "`unbind`, one taken under `no_grad`, or one that a Function or a full backward hook returned.",
     "The write", "Make the write out of place, or clone the view first.", "is a view and is being modified inplace"},
    {OverlappingWrite, "overlapping-write", Error,
     "The target of a write repeats elements, as after `expand`, or overlaps an operand.", "The write",
     "Clone the tensor that overlaps, or make the write out of place.", "a single memory location"},
    {InvalidGradient, "invalid-gradient", Error,
     "A custom backward or a hook returned the wrong number or shape of gradients.", "The `return`",
     "Return one gradient for each argument of forward, with that argument's shape.",
     "invalid gradient, incorrect number of gradients"},
    {DtypeMismatch, "dtype-mismatch", Error, "Backward refuses a type: two precisions in one op, or a complex root.",
     "The op that mixes them, or that leaves the root complex",
     "Convert the operands to one type, and make the loss real.", "Found dtype, real scalar outputs"},
    {NonLeafUse, "non-leaf-use", Error,
     "A non-leaf was taken for a leaf: its `.grad` was used, or it was deep-copied, given to an optimizer, frozen or "
     "turned into an array.",
     "The op that made it, or the line that keeps it",
     "Call `requires_grad_()` after the ops that prepare the tensor, or `detach()` it where only its value is wanted.",
     "non-leaf, graph leaves"},
    {NotDifferentiable, "not-differentiable", Error,
     "A gradient reached an op that has no derivative, or no second derivative.", "The op",
     "Detach its operands, or write it in ops that have the derivative.", "is not implemented"},
    {CheckpointMismatch, "checkpoint-mismatch", Error,
     "A checkpoint's recomputation differs from its forward, or a reentrant one is used where it cannot be.",
     "The first op that differs, or the checkpoint",
     "Pass in, as arguments, whatever changes between forward and backward.", "CheckpointError"},
    {InferenceTensor, "inference-tensor", Error,
     "A tensor made in inference mode was saved for backward, or written outside that mode.", "Where it was made",
     "Make it under `torch.no_grad()`, or use a clone of it.", "inference tensors"},
    {InvalidPartition, "invalid-partition", Error,
     "A pinned partition leaves backward without a value. Only from `partition`.", "The op whose value is needed",
     "Let that value be saved or recomputed."},
    {OutOfMemory, "out-of-memory", Error, "An allocation failed.", "The line whose live tensors hold the most",
     "Checkpoint or shrink what that line makes, or let go of it sooner.", "out of memory"},
    {DonatedBuffer, "donated-buffer", Error,
     "`retain_graph` or `create_graph` met a region that was compiled to reuse the memory of what it saved.",
     "That call", "Go through the region once, or set `torch._functorch.config.donated_buffer = False`.",
     "donated buffers"},
    {ReductionUnfinished, "reduction-unfinished", Error,
     "`DistributedDataParallel` waits for a parameter that got no gradient.", "The call that leaves it out",
     "Pass `find_unused_parameters=True`, or use every parameter on every rank.", "finished reduction"},
    {ReducedTwice, "reduced-twice", Error,
     "`DistributedDataParallel` saw a parameter's gradient arrive twice in one backward call.",
     "The second use, such as a reentrant checkpoint", "Pass `use_reentrant=False` to the checkpoint.",
     "ready only once"},
    {CollectiveMismatch, "collective-mismatch", Error,
     "Ranks issue different collectives, or the same in another order. A warning if nothing failed or hung.",
     "The first collective that differs, or the forward op whose derivative issued it",
     "Make every rank issue the same collectives in the same order, in backward too."},
    {BackwardRaised, "backward-raised", Error,
     "A custom backward, a hook or a derivative raised an exception in which autograd has no part.",
     "The line that raised", "Try that code alone, on a gradient with the shape of forward's result."},
    {ForwardRaised, "forward-raised", Error, "Any other exception, such as a shape mismatch or a `NameError`.",
     "The line that raised", "The exception's own text says what is wrong."},

    {NonFiniteGradient, "non-finite-gradient", Warning,
     "A NaN or an infinity reached a leaf's gradient, or a result of `grad`.", "The op at which it is born",
     "Keep the op's inputs where its value and its derivative are finite."},
    {SilentMutation, "silent-mutation", Warning,
     "A value changed between forward and the derivative that read it, and no version check saw the change.",
     "The write", "Move the write after the backward call, or let forward work on a clone."},
    {DisconnectedParameter, "disconnected-parameter", Warning,
     "An optimizer stepped over a parameter that never got a gradient, although its value reaches a loss.",
     "The cut, or the call whose `inputs` leave it out",
     "Remove the cut, or leave the parameter out of the optimizer."},
    {GraphLeak, "graph-leak", Warning, "The graphs of a loop's backward calls pile up.",
     "The op that joins them, or the line that stores a tensor of each",
     "Keep only the value, with `detach()` or `item()`."},
    {WrongGradient, "wrong-gradient", Warning,
     "A custom backward is not the derivative of its forward. Only with `--gradcheck`.", "The `return`",
     "Return the incoming gradient times the derivative of forward."},

    {ZeroGradient, "zero-gradient", Warning, "A trained parameter's gradient is exactly zero in every iteration.",
     "The op at which it becomes zero",
     "Pass the gradient around an op that is flat, start only one factor from zero, or scale a float16 loss."},
    {DeadLossTerm, "dead-loss-term", Warning,
     "A term of the loss depends on parameters and gives them no gradient, by a cut that is not an explicit `detach` "
     "or `no_grad`.",
     "The cut", "Keep the term in the graph, or `detach()` it if it is meant to be a constant."},
    {StaleWeights, "stale-weights", Warning,
     "Forward uses autocast's cached copy of a weight that has since been updated.", "The use",
     "Put only the forward pass inside the autocast block."},
    {AccidentalBroadcast, "accidental-broadcast", Warning,
     "Predictions `[N, 1]` meet targets `[N]`, or the reverse, on the way to the loss.", "That op",
     "Give both the same shape."},
    {NonFiniteLoss, "non-finite-loss", Warning, "The loss is NaN or infinite, and no gradient is.",
     "The op at which it is born", "Keep the op's inputs where its value is finite, or skip the batch."},
    {CompileMismatch, "compile-mismatch", Warning,
     "A compiled region's results or gradients differ from those of its source ops, beyond rounding.",
     "The first source line that differs; the region, if only its generated code does",
     "Leave that code uncompiled, and report the fault to whoever wrote the compiler's rule."},
    {ReplicaDrift, "replica-drift", Warning, "Replicas that should be equal on all ranks are not.",
     "The first write or call after which they differ",
     "Reduce the gradients before each update, and change them and the weights alike on every rank."},
    {UnsteppedParameter, "unstepped-parameter", Warning,
     "A leaf that was meant to train gets gradients and is never updated: it is in a plain list, it was replaced or "
     "copied after the optimizer was built, or its optimizer never steps.",
     "Where it was made, or the optimizer",
     "Register it with its module, build the optimizer after the last change to the model, and call `step()`."},
    {DiscardedGradient, "discarded-gradient", Warning,
     "Again and again, gradients that an optimizer should get are cleared, and nothing that their backward gave was "
     "used or read.",
     "The clearing", "Clear gradients once for each update, just after it."},
    {StaleGradient, "stale-gradient", Warning,
     "Backward adds to gradients that an update has already used, and the next update uses them again.",
     "That backward", "Clear the gradients between an update and the next backward call."},
    {MissingBackward, "missing-backward", Warning,
     "An optimizer steps, again and again, with no gradient, and no backward has run.", "The step",
     "Call `backward()` on the loss before the step."},
    {MisplacedClip, "misplaced-clip", Warning,
     "Clipping comes before there is a gradient, after the update, or before unscaling with a threshold that is not "
     "scaled too.",
     "The clip", "Clip after backward and `unscale_`, and before the step."},
    {LostUpdate, "lost-update", Warning, "Updates round away in the parameter's type.", "The step",
     "Keep the parameters in float32, and let autocast choose the type of each op."},
    {Divergence, "divergence", Warning, "Gradients grow steadily until they overflow.", "The step",
     "Lower the learning rate, warm it up, or clip the gradients."},
    {NonFiniteUpdate, "non-finite-update", Warning, "An update makes a parameter non-finite from finite gradients.",
     "The step", "Keep the parameters and the optimizer's state in float32, or raise its `eps`."},

    {GradientUnchecked, "gradient-unchecked", Note,
     "`--gradcheck` could not check a Function: it computes through NumPy or Python numbers, uses an op that the "
     "engine lacks, or has no values.",
     "Where the Function is applied", "Check it with `torch.autograd.gradcheck`."},
});

template <class... Facts>
constexpr bool rowsFollow(std::type_identity<std::variant<Facts...>>) {
    constexpr std::array kOfEvidence{Facts::kKind...};
    std::size_t position = 0;
    return std::ranges::equal(kKinds, kOfEvidence, {}, &KindInfo::kind) &&
           std::ranges::all_of(kKinds, [&](const KindInfo& row) { return row.kind == FindingKind(position++); });
}
static_assert(rowsFollow(std::type_identity<evidence::AnyKind>()),
              "a kind needs a row and a type of evidence, in order");

} // namespace

std::span<const KindInfo> findingKinds() {
    return kKinds;
}

const KindInfo& kindInfo(FindingKind kind) {
    return kKinds.at(static_cast<std::size_t>(kind));
}

std::string_view kindId(FindingKind kind) {
    return kindInfo(kind).id;
}

} // namespace retrograde
