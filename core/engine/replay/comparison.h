#pragma once

#include "core/engine/replay/gradient_comparison.h"
#include "core/engine/replay/links.h"

#include <set>

namespace retrograde {

/// Compares a replay with what PyTorch was seen to do, instruction by instruction. It changes nothing in the run.
class ReplayComparison {
public:
    ReplayComparison(const Trace& trace, const RegisterFile& registers, const Links& links)
        : trace_(trace), registers_(registers), links_(links), gradients_(registers) {}

    void checkOperands(const Instruction& instruction, const Values& arguments);
    /// Whether the results of one of the engine's own ops can be used.
    bool accepts(const Instruction& instruction, const Tensors& outputs);
    void checkWrites(const Instruction& instruction);
    /// The graph of a recomputation is thrown away, and its edges are not compared.
    void checkNodes(const Instruction& instruction, const Links::NodePairs& nodes, const TraceMark& mark,
                    bool isRecomputed);
    void checkOrder(const Instruction& instruction, const Links::Orders& orders);
    GradientComparison& gradients() { return gradients_; }

    /// Each text is null for the side that raised nothing.
    void noteOtherError(const Instruction& instruction, const char* theirs, const char* ours);
    void noteOpaque(const Instruction& instruction) { opaqueOps_.insert(instruction.name.str()); }
    void differ(StackId stack, std::string what);

    /// Ops whose saved tensors differed, if the errors did too: running those as opaque may put it right.
    std::set<std::string> suspects() const { return errorDiffers_ ? suspects_ : std::set<std::string>(); }
    ReplayCheck result() const;

private:
    void checkVersion(const Instruction& instruction, const Tensor& tensor, std::int64_t seen);
    bool hasSameEdges(const ObservedNode& seen, NodeId node) const;
    void checkSlots(const Instruction& instruction, const ObservedNode& seen, NodeId node, const TraceMark& mark);

    const Trace& trace_;
    const RegisterFile& registers_;
    const Links& links_;
    ReplayCheck result_;
    GradientComparison gradients_;
    std::set<std::string> opaqueOps_;
    std::set<std::string> suspects_;
    bool errorDiffers_ = false;
};

} // namespace retrograde
