#include "core/analysis/errors/tellers.h"
#include "core/analysis/findings/queries.h"
#include "core/trace/fault_detail.h"

#include <algorithm>
#include <array>

namespace retrograde::stories {
namespace {

struct Use {
    FaultDetail detail;
    /// Completes "so ...".
    const char* consequence;
    const char* label;
    /// Whether the tensor was meant to collect gradients.
    bool wantsLeaf;
};

constexpr auto kUses = std::to_array<Use>({
    {FaultDetail::GradUsed, "its `.grad` stays `None`", "its `.grad` is used here", true},
    {FaultDetail::Optimized, "an optimizer cannot update it", "given to an optimizer here", true},
    {FaultDetail::AccumulationHooked, "no gradient is ever accumulated in it", "the hook is added here", true},
    {FaultDetail::DeepCopied, "it cannot be deep-copied", "copied here", false},
    {FaultDetail::TurnedIntoArray, "it cannot be turned into an array", "turned into an array here", false},
    {FaultDetail::FlagSet, "its `requires_grad` cannot be changed", "changed here", false},
    {FaultDetail::SentToProcess, "it cannot be sent to another process", "sent here", false},
});

/// The leaf from which a tensor comes by a few ops that each take one tensor with a graph, as `.to()` and `* 0.1` do.
TensorId leafBehind(const Trace& trace, TensorId tensor) {
    constexpr int kMostOps = 4;
    for (int ops = 0; ops < kMostOps && trace.tensors[tensor].op; ++ops) {
        std::vector<TensorId> tracked;
        forEachInput(trace, trace.tensors[tensor].op, [&](std::size_t, TensorId input) {
            if (trace.tensors[input].requiresGrad) {
                tracked.push_back(input);
            }
        });
        if (tracked.size() != 1) {
            break;
        }
        tensor = tracked.front();
        if (!trace.tensors[tensor].gradFn) {
            return tensor;
        }
    }
    return {};
}

} // namespace

Evidence nonLeafUse(const Trace& trace, const Failure& failure, Story& story) {
    const auto* use = std::ranges::find(kUses, failure.detail, &Use::detail);
    if (use == kUses.end() || !failure.tensor) {
        story.say("a tensor that has a graph is taken for a leaf, and I cannot tell which: {}", messageOf(failure));
        blameFailure(failure, story, "refused here");
        return evidence::NonLeafUse{};
    }
    const TensorRecord& tensor = trace.tensors[failure.tensor];
    const Message subject = describeTensor(trace, failure.tensor);
    if (!tensor.gradFn) {
        story.say("{} requires grad, so {}", subject, use->consequence);
        story.addBirth(Role::Made, "made here, and requires grad", failure.tensor);
        blameFailure(failure, story, use->label);
        return evidence::NonLeafUse{failure.tensor, use->wantsLeaf};
    }
    story.say("{} is not a leaf but the result of {} at {}, so {}", subject, makerName(trace, tensor.gradFn),
              describePlace(trace, tensor.stack), use->consequence);
    story.addBirth(Role::Cause, "made here by an op, so it has a graph and is not a leaf", failure.tensor);
    addFailure(failure, story, use->label);
    if (!use->wantsLeaf) {
        story.note("a tensor that an op makes with grad mode on keeps its whole graph, wherever it is stored");
        return evidence::NonLeafUse{failure.tensor, false};
    }
    if (const TensorId leaf = leafBehind(trace, failure.tensor)) {
        story.addBirth(Role::Made, "this is the leaf, which gets the gradient", leaf);
    }
    story.note("backward fills `.grad` only for leaves. Any op on a leaf that requires grad, even `to` or `view`, "
               "gives a new tensor that is not one");
    return evidence::NonLeafUse{failure.tensor, true};
}

} // namespace retrograde::stories
