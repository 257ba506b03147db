#include "core/analysis/errors/tellers.h"
#include "core/analysis/findings/queries.h"

namespace retrograde::stories {

Evidence inferenceTensor(const Trace& trace, const Failure& failure, Story& story) {
    TensorId made = failure.tensor;
    while (made && trace.tensors[made].source) {
        made = trace.tensors[made].source;
    }
    story.addBirth(Role::Cause, "made here, in inference mode", made);
    const ActionId mode = made ? lastAction(trace, Opcode::SetInference, {}, trace.tensors[made].born) : ActionId();
    story.addModeChange(mode);
    const bool isWrite =
        failure.op && trace.ops[failure.op].inPlace && tensorArgument(trace, failure.op, 0) == failure.tensor;
    const Message subject = describeTensor(trace, namedAlias(trace, failure.tensor));
    const Message place = describePlace(trace, story.finding.causedAt);
    if (isWrite) {
        story.say("{} was made in inference mode at {}, so it cannot be written in place outside it", subject, place);
    } else if (failure.op || failure.function) {
        story.say("{} was made in inference mode at {}, so {} cannot save it for backward", subject, place,
                  failedOpName(trace, failure));
    } else {
        story.say("{} was made in inference mode at {}: {}", subject, place, messageOf(failure));
    }
    addFailure(failure, story, isWrite ? "written here, outside inference mode" : "used here, outside inference mode");
    story.note("what PyTorch calls \"inference tensors\" have no version counter, so autograd could not tell if they "
               "changed. They stay so after the mode ends, unlike tensors made under `no_grad`");
    return evidence::InferenceTensor{failure.tensor, mode, failure.op, isWrite};
}

} // namespace retrograde::stories
