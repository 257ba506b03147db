#pragma once

#include "core/analysis/findings/value_flow.h"
#include "core/analysis/findings/wording.h"

#include <fmt/core.h>

namespace retrograde {

/// Puts a finding together. Steps may be added in any order; they come out in the order of the run.
class Story {
public:
    Story(const Trace& trace, std::string kind, Severity severity);

    /// Sets the message, as a sentence.
    template <class... Args>
    void say(fmt::format_string<Args...> text, Args&&... args) {
        finding.message = sentence(fmt::format(text, std::forward<Args>(args)...));
    }
    template <class... Args>
    void note(fmt::format_string<Args...> text, Args&&... args) {
        finding.notes.push_back(sentence(fmt::format(text, std::forward<Args>(args)...)));
    }

    void add(Role role, std::string label, StackId stack, EventId event, NodeId node = {}, TensorId tensor = {});
    /// Adds the step that is to blame.
    void blame(std::string label, StackId stack, EventId event, InstructionId culprit, TensorId tensor = {});
    /// Adds the place where a tensor was made.
    void addBirth(Role role, std::string label, TensorId tensor);
    /// Blames a cut, or adds it as context.
    void addCut(Role role, const Cut& cut);

    /// Adds the line that last set the grad mode or the inference mode.
    void addModeChange(Opcode mode, EventId before);

    Finding finish();

    Finding finding;

private:
    static std::string sentence(std::string text);

    const Trace& trace_;
    std::vector<std::pair<EventId, StoryStep>> steps_;
};

/// A clause: "`argmax` turns `logits` into integers".
std::string describeCut(const Trace& trace, const Cut& cut);
/// A sentence on why no gradient crosses it.
std::string explainCut(const Cut& cut);

/// "`ExpBackward0`"
std::string nodeName(const Trace& trace, NodeId node);
/// The op or Function whose node this is: "`exp`".
std::string makerName(const Trace& trace, NodeId node);
/// The user's code at a stack in backticks, or `fallback` if it is not at hand.
std::string codeOr(const Trace& trace, StackId stack, const std::string& fallback);
/// The tensor by which the user knows this memory: itself if it has a name, else the nearest alias
/// above it that has one, else the tensor that owns the memory.
TensorId namedAlias(const Trace& trace, TensorId tensor);
/// The instruction that made a tensor.
InstructionId instructionOf(const Trace& trace, TensorId tensor);

} // namespace retrograde
