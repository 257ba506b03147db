#include "core/analysis/errors/tellers.h"
#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/write_steps.h"
#include "core/ops/ops.h"
#include "core/trace/fault_detail.h"

#include <algorithm>

namespace retrograde::stories {
namespace {

enum class Restriction : std::uint8_t { Unknown, ManyViews, NoGrad, FunctionResult, BackwardHook };

/// The view, at or above a tensor, that autograd cannot rebuild after a write, and why.
std::pair<TensorId, Restriction> findRestriction(const Trace& trace, TensorId view) {
    for (TensorId at = view; at && trace.tensors[at].base; at = trace.tensors[at].source) {
        const TensorRecord& record = trace.tensors[at];
        if (record.gradFn && trace.nodes[record.gradFn].function) {
            const bool isHook = trace.functions[trace.nodes[record.gradFn].function].name == "BackwardHookFunction";
            return {at, isHook ? Restriction::BackwardHook : Restriction::FunctionResult};
        }
        if (!record.op) {
            continue;
        }
        if (!trace.ops[record.op].gradMode) {
            return {at, Restriction::NoGrad};
        }
        if (factsOf(trace.ops[record.op].name).has(kMultiOutputView) || trace.outputsOf(record.op).size() > 1) {
            return {at, Restriction::ManyViews};
        }
    }
    return {view, Restriction::Unknown};
}

/// Notes why the view may not be written, and returns what it is, as a predicate.
Message explainRestriction(const Trace& trace, const Failure& failure, TensorId view, Restriction restriction,
                           Story& story) {
    const OpId maker = view ? trace.tensors[view].op : OpId();
    Message origin = "is a view that autograd cannot rebuild";
    switch (restriction) {
    case Restriction::ManyViews:
        origin = compose("is one of several views from `{}`", opName(trace.ops[maker].name));
        story.note("after a write, autograd rebuilds the node of each view. It cannot when one node stands for several "
                   "views, so neither they nor their base may be written. PyTorch says that the view comes from \"a "
                   "function that returns multiple views\"");
        break;
    case Restriction::NoGrad:
        origin = "is a view that was taken with grad mode off";
        story.note("the view was not recorded and the write would be, so it is unclear whether gradients should reach "
                   "the base. PyTorch says that the view \"was created in no_grad mode\" or in inference mode");
        break;
    case Restriction::FunctionResult:
        origin = compose("is a view that {} returned", makerName(trace, trace.tensors[view].gradFn));
        story.note(
            "after a write, autograd rebuilds a view's node from its base, which would skip the custom backward. "
            "An input that a Function returns as it is also counts as a view");
        break;
    case Restriction::BackwardHook:
        origin = "is the output of a module that has a full backward hook";
        story.note("`register_full_backward_hook` passes the module's inputs and outputs through a custom Function, "
                   "`BackwardHookFunction`, whose results are views that may not be written in place");
        break;
    case Restriction::Unknown:
        story.note("{}", messageOf(failure));
        break;
    }
    return origin;
}

/// The error may come later than the write, when the stale view is next used.
WriteId earlierWrite(const Trace& trace, const Failure& failure) {
    if (!failure.blame || failure.blame == failure.stack || !failure.tensor) {
        return {};
    }
    const TensorRecord& view = trace.tensors[failure.tensor];
    const auto writes = writesBetween(trace, trace.bumpsOf(view.counter), view.born, failure.event);
    const auto blamed = std::ranges::find(writes, failure.blame, [&](WriteId id) { return trace.writes[id].stack; });
    return blamed == writes.end() ? WriteId() : *blamed;
}

} // namespace

Evidence viewModified(const Trace& trace, const Failure& failure, Story& story) {
    if (failure.detail == FaultDetail::ViewDetached) {
        story.say("{} is a view, so it cannot be detached in place", describeTensor(trace, failure.tensor));
        story.addBirth(Role::Made, "the view is made here", failure.tensor);
        blameFailure(failure, story, "detached here");
        story.note("a view takes its history from its base. `detach()` gives a new tensor that has none");
        return evidence::ViewModified{{failure.tensor}};
    }
    const auto [view, restriction] = findRestriction(trace, failure.tensor);
    const Message subject = describeTensor(trace, view);
    const Message origin = explainRestriction(trace, failure, view, restriction, story);
    const bool isUnrecorded = restriction == Restriction::NoGrad;
    story.addBirth(Role::Made, isUnrecorded ? "the view is taken here, with grad mode off" : "the view is made here",
                   view);

    const WriteId write = earlierWrite(trace, failure);
    if (!write) {
        story.say("{} {}, so {} may not write to it in place", subject, origin,
                  codeOr(trace, failure.stack, failedOpName(trace, failure)));
        blameFailure(failure, story, "written here");
        story.finding.causedAt = failure.blame ? failure.blame : failure.stack;
        return evidence::ViewModified{{failure.tensor, failure.op, markDirtyOf(trace, failure)}};
    }
    story.finding.write = write;
    story.say("{} {}, and cannot be used after {} at {} has written to its memory", subject, origin,
              describeWriter(trace, write), describePlace(trace, trace.writes[write].stack));
    blameWrite(trace, write, view, story);
    addFailure(failure, story, "the stale view is used here");
    return evidence::ViewModified{{failure.tensor, trace.writes[write].op}};
}

} // namespace retrograde::stories
