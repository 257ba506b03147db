#include "core/analysis/errors/tellers.h"

namespace retrograde::stories {
namespace {

/// The view, at or above a tensor, at which its elements came to share addresses.
TensorId firstOverlapping(const Trace& trace, TensorId tensor) {
    while (trace.tensors[tensor].source && trace.layoutOf(trace.tensors[tensor].source).hasInternalOverlap()) {
        tensor = trace.tensors[tensor].source;
    }
    return tensor;
}

} // namespace

Evidence overlappingWrite(const Trace& trace, const Failure& failure, Story& story) {
    const Message writer = codeOr(trace, failure.stack, failedOpName(trace, failure));
    const Message target = describeTensor(trace, failure.tensor);
    blameFailure(failure, story, "written here");
    if (!failure.tensor) {
        story.say("{} writes to memory that overlaps: {}", writer, messageOf(failure));
        return evidence::OverlappingWrite{.write = failure.op};
    }
    if (failure.other) {
        story.say("{} writes to {} while it reads {}, which overlaps it in memory", writer, target,
                  describeTensor(trace, failure.other));
        story.note("the result would depend on the order in which the elements are written");
        return evidence::OverlappingWrite{.write = failure.op, .operand = failure.other};
    }
    story.say("{} writes to {}, several of whose elements share one address", writer, target);
    const TensorId expanded = firstOverlapping(trace, failure.tensor);
    const Layout& layout = trace.layoutOf(expanded);
    story.addBirth(
        Role::Made,
        compose("made here without copying: shape {}, strides {}", shapeText(layout.sizes), shapeText(layout.strides)),
        expanded);
    story.note("`expand` repeats elements with a stride of 0, so a write would hit each of them many times. PyTorch "
               "says that they refer to \"a single memory location\"");
    return evidence::OverlappingWrite{.write = failure.op, .expanded = expanded};
}

} // namespace retrograde::stories
