#include "core/analysis/errors/tellers.h"
#include "core/analysis/findings/cut_steps.h"
#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/value_flow.h"

namespace retrograde::stories {
namespace {

bool isReadBefore(const Trace& trace, TensorId tensor, EventId event) {
    bool isRead = false;
    for (OpId op(firstOpFrom(trace, trace.tensors[tensor].born)); op.index < firstOpFrom(trace, event); ++op.index) {
        forEachInput(trace, op, [&](std::size_t position, TensorId input) {
            isRead = isRead || (input == tensor && readsValuesOf(trace, op, position));
        });
    }
    return isRead;
}

/// Where no cut stands between the input and the outputs.
void explainUnrelatedInput(const Trace& trace, const Failure& failure, const Message& outputs, Story& story) {
    const Message subject = describeTensor(trace, failure.tensor);
    const TensorRecord& input = trace.tensors[failure.tensor];
    const std::vector<TensorId>& roots = trace.calls[failure.call].roots;
    const EventId computed = roots.empty() || !roots.front() ? EventId() : trace.tensors[roots.front()].born;
    if (input.gradFn || (input.source && !isFreshParameter(trace, failure.tensor))) {
        story.say("the gradient of {} is asked for, but {} was not computed from it", subject, outputs);
        story.addBirth(Role::Cause, "made here, as a new tensor that the output does not use", failure.tensor);
        story.note("slicing, reshaping, converting or copying a tensor makes a new one, after it in the graph. Ask for "
                   "the gradient of the tensor that the forward pass was given, and slice that gradient");
        return;
    }
    if (input.born > computed) {
        story.say("the gradient of {} is asked for, but it was made only after {} was computed", subject, outputs);
        story.addBirth(Role::Cause, "made here, as a new tensor that the output does not use", failure.tensor);
        return;
    }
    // The flag came too late only if forward did use the tensor.
    const ActionId flagged = lastAction(trace, Opcode::SetRequiresGrad, failure.tensor, failure.event);
    if (flagged && trace.actions[flagged].event > computed && isReadBefore(trace, failure.tensor, computed)) {
        const ActionRecord& action = trace.actions[flagged];
        story.say("{} began to require grad only after {} was computed", subject, outputs);
        story.blame("too late: the forward pass has already run", action.stack, action.event, action.instruction,
                    failure.tensor);
        return;
    }
    story.say("the gradient of {} is asked for, but {} does not depend on it", subject, outputs);
    story.addBirth(Role::Made, "made here", failure.tensor);
}

Cut explainInput(const Trace& trace, const Failure& failure, Story& story) {
    const std::vector<TensorId>& roots = trace.calls[failure.call].roots;
    const Message outputs = roots.size() == 1 ? describeTensor(trace, roots.front()) : "the output";
    const ValueFlow flow(trace);
    const Cut cut = flow.routesTo({failure.call}).cutFrom(failure.tensor).value_or(Cut());
    if (cut.kind == CutKind::None) {
        explainUnrelatedInput(trace, failure, outputs, story);
    } else {
        story.say("no gradient reaches {} from {}, because at {} {}", describeTensor(trace, failure.tensor), outputs,
                  describePlace(trace, cut.stack), describeCut(trace, cut));
        blameCut(trace, cut, story);
    }
    if (!roots.empty() && roots.front() && !onSameLine(trace, trace.tensors[roots.front()].stack, failure.stack)) {
        story.addBirth(Role::Context, "the output is made here", roots.front());
    }
    return cut;
}

} // namespace

Evidence unusedInput(const Trace& trace, const Failure& failure, Story& story) {
    evidence::UnusedInput found{failure.call, failure.tensor};
    if (failure.tensor && failure.call) {
        found.cut = explainInput(trace, failure, story);
    } else {
        story.say("{}", messageOf(failure));
    }
    addFailure(failure, story, "its gradient is asked for here");
    story.note("PyTorch says that the tensor was not \"used in the graph\". `allow_unused=True` would only turn its "
               "gradient into `None`");
    addReentry(trace, failure, story);
    return found;
}

} // namespace retrograde::stories
