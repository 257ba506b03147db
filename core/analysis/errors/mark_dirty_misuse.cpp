#include "core/analysis/errors/tellers.h"
#include "core/analysis/findings/queries.h"

#include <algorithm>

namespace retrograde::stories {
namespace {

/// A refused call has no outputs, so this asks the program what its forward returned.
bool isReturned(const Trace& trace, const FunctionRecord& function, TensorId tensor) {
    const BlockId body = function.instruction ? trace.program->instructions[function.instruction].body : BlockId();
    if (!body) {
        return true;
    }
    const Registers& results = trace.program->blocks[body].results;
    return std::count(results.begin(), results.end(), trace.tensors[tensor].reg) > 0;
}

const char* whatItIs(const Trace& trace, const FunctionRecord& function, TensorId tensor) {
    const TensorId base = trace.tensors[tensor].base;
    if (!base) {
        return "another tensor";
    }
    return trace.tensors[base].born > function.start ? "a view of an intermediate" : "a view taken inside forward";
}

} // namespace

Evidence markDirtyMisuse(const Trace& trace, const Failure& failure, Story& story) {
    const ActionId mark = markDirtyOf(trace, failure);
    const FunctionId id = mark ? trace.actions[mark].function : failure.function;
    const Message subject = describeTensor(trace, failure.tensor);
    if (mark) {
        const ActionRecord& action = trace.actions[mark];
        story.blame("marked as dirty here", action.stack, action.event, action.instruction, failure.tensor);
    } else if (failure.blame) {
        story.blame("marked as dirty here", failure.blame, failure.event, failure.instruction, failure.tensor);
    }
    addFailure(failure, story, "refused here, as the Function returns");
    if (!id || !failure.tensor) {
        story.say("`mark_dirty` is misused: {}", messageOf(failure));
        return evidence::MarkDirtyMisuse{mark, failure.tensor};
    }
    const FunctionRecord& function = trace.functions[id];
    const Message name = asCode(function.name.str());
    const bool isInput = std::ranges::count(function.inputs, failure.tensor) > 0;
    if (!isInput) {
        const TensorRecord& record = trace.tensors[failure.tensor];

        story.say("{} marks {} as dirty, but it is {}, not one of its inputs", name, subject,
                  whatItIs(trace, function, failure.tensor));
        story.addBirth(Role::Made,
                       record.base ? "made here, as a view of " + describeTensor(trace, record.base) : "made here",
                       failure.tensor);
    } else if (!isReturned(trace, function, failure.tensor)) {
        story.say("{} marks its input {} as dirty, but does not return it", name, subject);
    } else {
        story.say("{} cannot mark {} as dirty: {}", name, subject, messageOf(failure));
    }
    story.note("`mark_dirty` tells autograd that forward changed one of its own inputs in place. That very tensor must "
               "be both an argument and a result, so that its history can be moved onto the Function");
    return evidence::MarkDirtyMisuse{mark, failure.tensor, isInput};
}

} // namespace retrograde::stories
