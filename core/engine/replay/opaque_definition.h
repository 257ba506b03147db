#pragma once

#include "core/autograd/runtime.h"
#include "core/program/observation.h"

#include <algorithm>

namespace retrograde {

/// `gradcheck` makes this node outside any op. It is known in full: it passes no gradient on.
inline constexpr std::string_view kUndefinedGradNode = "UndefinedGradBackward";

/// An op's arguments with lists of tensors spread out, so that each tensor has a position of its own.
struct SpreadArguments {
    Values values;
    std::vector<Register> registers;

    void add(Value value, Register held = {}) {
        values.push_back(std::move(value));
        registers.push_back(held);
    }
    std::size_t positionOf(Register held) const {
        return static_cast<std::size_t>(std::find(registers.begin(), registers.end(), held) - registers.begin());
    }
};

/// Fills in and runs the definition of an opaque call as a whole, or of one of its writes.
class OpaqueDefinition {
public:
    OpaqueDefinition(OpDef& op, const Instruction& instruction, SpreadArguments arguments);
    /// Gives the results that are not arguments.
    void giveResults(const std::vector<const ObservedTensor*>& results);
    void giveViews(const std::vector<ObservedTensor>& views);
    /// Makes the op write to `target`, which moves to the front of its arguments.
    void write(const ObservedValues& target, bool bumps, const Layout& before);
    /// The results from `first` up to `end` carry gradients.
    void differentiate(const ObservedNode& node, const Registers& outputs, std::size_t first, std::size_t end);
    Tensors run(Runtime& runtime);

private:
    static void giveGradient(NodeCall& call, const std::string& input, const Layout& layout,
                             const ObservedTensor* recorded, const std::vector<Tensor>& sources);
    /// Fills in the differentiable arguments, and returns the recorded edge of each. PyTorch gives edges to
    /// some of the tensor arguments, in their order.
    std::vector<std::size_t> matchEdges(const ObservedNode& node, bool isHidden);
    SlotDef matchSlot(const ObservedSlot& slot, const Registers& outputs);

    OpDef& op_;
    const Instruction& instruction_;
    SpreadArguments arguments_;
    /// Where each argument now is, if they were reordered.
    std::vector<std::size_t> order_;
    /// Of the tensor that it writes to, which may have been resized for the write.
    std::optional<Layout> layoutBefore_;
    std::size_t firstStandIn_ = SIZE_MAX;
};

} // namespace retrograde
