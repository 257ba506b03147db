#pragma once

#include "core/analysis/findings/evidence.h"
#include "core/analysis/findings/wording.h"

namespace retrograde {

/// Puts a finding together. Steps may be added in any order; they come out in the order of the run.
class Story {
public:
    explicit Story(const Trace& trace) : trace_(trace) {}

    /// Sets the message, as a sentence.
    template <class... Args>
    void say(Wording<sizeof...(Args)> wording, const Args&... args) {
        finding.message = compose(wording, args...).sentence();
    }
    template <class... Args>
    void note(Wording<sizeof...(Args)> wording, const Args&... args) {
        finding.notes.push_back(compose(wording, args...).sentence());
    }

    void add(Role role, Message label, StackId stack, EventId event, NodeId node = {}, TensorId tensor = {});
    /// Adds the step that is to blame.
    void blame(Message label, StackId stack, EventId event, InstructionId culprit, TensorId tensor = {});
    /// Blames the forward line that made a node.
    void blameNode(Message label, NodeId node);
    /// Adds the place where a tensor was made.
    void addBirth(Role role, Message label, TensorId tensor);
    /// Adds the line that set the grad mode or the inference mode, if that line says so.
    void addModeChange(ActionId change);

    /// The evidence gives the finding its kind, and the kind's usual severity.
    Finding finish(Evidence evidence);

    Finding finding;

private:
    const Trace& trace_;
    std::vector<std::pair<EventId, StoryStep>> steps_;
};

/// "`ExpBackward0`"
Message nodeName(const Trace& trace, NodeId node);
/// The op or Function whose node this is: "`exp`".
Message makerName(const Trace& trace, NodeId node);
/// The code at a stack, or `fallback` if it is not at hand.
Message codeOr(const Trace& trace, StackId stack, const Message& fallback);
/// The tensor by which the user knows this memory: itself if it has a name, else the nearest alias
/// above it that has one, else the tensor that owns the memory.
TensorId namedAlias(const Trace& trace, TensorId tensor);
/// describeTensor() of each.
std::vector<Message> describeTensors(const Trace& trace, const std::vector<TensorId>& tensors);

} // namespace retrograde
