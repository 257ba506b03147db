#include "core/analysis/errors/tellers.h"
#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/source_text.h"
#include "core/trace/fault_detail.h"

namespace retrograde::stories {
namespace {

constexpr int kMostOperandsShown = 3;

/// Arithmetic on a `.grad` that is None fails as a plain Python error, which does not say why it is None.
void explainMissingGrad(const Trace& trace, TensorId leaf, Story& story) {
    const Message name = describeTensor(trace, leaf);
    if (trace.tensors[leaf].requiresGrad) {
        story.note("the `.grad` of {} is `None`: no backward has reached it since it was made or reset", name);
    } else {
        story.addBirth(Role::Made, "made here, without `requires_grad`", leaf);
        story.note("the `.grad` of {} is `None`, because it does not require grad", name);
    }
}

Message describeRaiser(const Trace& trace, const Failure& failure) {
    const Location place = locateCode(trace, failure.stack);
    if (place && isRaise(trace.sources().file(place.file), place.span.line)) {
        return "the model";
    }
    return codeOr(trace, failure.stack, failure.op ? failedOpName(trace, failure) : "the model");
}

} // namespace

Evidence forwardRaised(const Trace& trace, const Failure& failure, Story& story) {
    story.say("{} raises `{}`{}{}", describeRaiser(trace, failure), failure.exception.str(),
              failure.message.empty() ? "" : ": ", messageOf(failure));
    blameFailure(failure, story, "raised here");
    if (failure.detail == FaultDetail::NoneOperand && failure.tensor) {
        explainMissingGrad(trace, failure.tensor, story);
    }
    int shown = 0;
    if (failure.op) {
        forEachInput(trace, failure.op, [&](std::size_t, TensorId input) {
            if (trace.tensors[input].origin != Origin::Number && ++shown <= kMostOperandsShown) {
                story.addBirth(Role::Made,
                               compose("{} is {}", describeTensor(trace, input), typeText(trace.layoutOf(input))),
                               input);
            }
        });
    }
    return evidence::ForwardRaised{};
}

} // namespace retrograde::stories
