// What to try when a node fails, gives a bad gradient or lives too long.

#include "core/analysis/fixes/remedies/proposer.h"

#include <algorithm>

namespace retrograde::fixes {
namespace {

class NodeProposer : public Proposer {
public:
    using Proposer::Proposer;

    std::vector<Remedy> run() {
        return applyRule<NodeProposer>({
            {"invalid-gradient", &NodeProposer::invalidGradient},
            {"not-differentiable", &NodeProposer::notDifferentiable},
            {"non-finite-gradient", &NodeProposer::nonFinite},
            {"graph-leak", &NodeProposer::graphLeak},
            {"checkpoint-mismatch", &NodeProposer::checkpointMismatch},
            {"wrong-gradient", &NodeProposer::wrongGradient},
            {"backward-raised", &NodeProposer::backwardRaised},
        });
    }

private:
    void invalidGradient() {
        const FunctionId function = finding_.node ? trace_.nodes[finding_.node].function : FunctionId();
        const auto mentions = [&](std::string_view words) { return failure_.message.find(words) != std::string::npos; };
        if (mentions("a hook")) {
            add(fmt::format("At {}, return a gradient of the shape and type that the hook is given, or `None`",
                            place(finding_.causedAt)));
        } else if (mentions("not a tensor") || mentions("neither a tensor")) {
            add(fmt::format("At {}, return a tuple with a tensor or `None` for each tensor argument of forward, and "
                            "`None` for each other argument",
                            place(finding_.causedAt)));
        } else if (function && !failure_.other && failure_.blame) {
            Edit edit = onFunction(EditKind::PadGradients, function);
            edit.stack = failure_.blame;
            add(fmt::format("Return {} at {}, with `None` for each argument that needs no gradient",
                            counted(trace_.functions[function].inputs.size(), "value"), place(failure_.blame)),
                {edit});
        } else {
            add(fmt::format("Give each gradient returned at {} the shape of its argument: expand what forward reduced, "
                            "and sum what it broadcast",
                            place(finding_.causedAt)));
        }
    }

    void notDifferentiable() {
        // A second derivative is blamed on the op whose first derivative made the failing node.
        if (finding_.node && finding_.causedAt != trace_.nodes[finding_.node].stack) {
            add(culpritOp() ? fmt::format("Write the op at {} out in simpler ops, which can be differentiated twice",
                                          place(finding_.causedAt))
                            : "Drop `@once_differentiable`, and write that backward in ops that autograd can follow");
            return;
        }
        const OpId op = finding_.node ? trace_.nodes[finding_.node].op : OpId();
        std::vector<Edit> edits = op ? detachAllOperands(op) : std::vector<Edit>();
        if (!edits.empty()) {
            add(fmt::format("Detach what {} gets at {}", makerName(trace_, finding_.node), place(trace_.ops[op].stack)),
                std::move(edits), "Its result then counts as a constant: no gradient flows through it.");
        }
    }

    std::vector<Edit> detachAllOperands(OpId op) const {
        std::vector<Edit> edits;
        forEachInput(trace_, op, [&](std::size_t, TensorId input) {
            if (trace_.tensors[input].requiresGrad) {
                edits.push_back(onOp(EditKind::DetachOperand, op, input));
            }
        });
        return edits;
    }

    void nonFinite() {
        struct Domain {
            std::size_t argument;
            std::optional<double> low;
            std::optional<double> high;
        };
        constexpr double kTiny = 1e-12;
        constexpr double kAlmostOne = 0.999999;
        static const std::map<std::string_view, Domain> kDomains{{"sqrt", {0, kTiny}},
                                                                 {"rsqrt", {0, kTiny}},
                                                                 {"log", {0, kTiny}},
                                                                 {"log2", {0, kTiny}},
                                                                 {"log10", {0, kTiny}},
                                                                 {"pow", {0, kTiny}},
                                                                 {"reciprocal", {0, kTiny}},
                                                                 {"div", {1, kTiny}},
                                                                 {"log1p", {0, -kAlmostOne}},
                                                                 {"acos", {0, -kAlmostOne, kAlmostOne}},
                                                                 {"asin", {0, -kAlmostOne, kAlmostOne}},
                                                                 {"atanh", {0, -kAlmostOne, kAlmostOne}},
                                                                 {"exp", {0, std::nullopt, 80}}};
        const OpId op = culpritOp();
        const auto domain = op ? kDomains.find(opName(trace_.ops[op].name)) : kDomains.end();
        const TensorId operand = domain != kDomains.end() ? argumentOf(op, domain->second.argument) : TensorId();
        if (!operand) {
            add(fmt::format("Keep the inputs of the op at {} where its value and its derivative are finite; mask them "
                            "before it, not after",
                            place(finding_.causedAt)));
            return;
        }
        Edit edit = onOp(EditKind::ClampOperand, op, operand);
        edit.low = domain->second.low;
        edit.high = domain->second.high;
        add(fmt::format("Clamp {} before {} at {}", describe(operand), asCode(domain->first), place(edit.stack)),
            {edit}, "The elements that are clamped get a gradient of 0.");
    }

    void graphLeak() {
        const OpId op = culpritOp();
        const bool isInOp = op && trace_.ops[op].stack == finding_.causedAt;
        std::vector<Edit> edits = isInOp ? detachAllOperands(op) : std::vector<Edit>();
        if (edits.size() > 1) {
            // Of `total + loss`, the older operand is the running total, which needs nothing.
            edits = {*std::max_element(edits.begin(), edits.end(),
                                       [](const Edit& a, const Edit& b) { return a.tensor < b.tensor; })};
        } else if (!isInOp && finding_.tensor) {
            edits.push_back({.kind = EditKind::DetachOperand, .stack = finding_.causedAt, .tensor = finding_.tensor});
        }
        add(fmt::format("Keep only the value at {}, with `detach()` or `item()`", place(finding_.causedAt)),
            std::move(edits));
    }

    void checkpointMismatch() {
        add(fmt::format("Make the checkpointed code at {} do the same each time: pass in, as arguments, whatever "
                        "changes between forward and backward",
                        place(finding_.causedAt)));
    }

    void backwardRaised() {
        const FunctionId function = finding_.node ? trace_.nodes[finding_.node].function : FunctionId();
        // With no line of its own, the failure is in the calling of the Function's backward.
        if (function && failure_.call && failure_.stack == trace_.calls[failure_.call].stack) {
            const FunctionRecord& record = trace_.functions[function];
            if (record.name == "CheckpointFunction") {
                add(fmt::format("Pass `use_reentrant=False` to the checkpoint at {}", place(record.stack)),
                    {onFunction(EditKind::NonReentrant, function)});
            } else {
                add(fmt::format("Give `{}` a `backward` that takes `ctx` and {}, one for each result of forward",
                                record.name.str(), counted(record.outputs.size(), "gradient")));
            }
            return;
        }
        add(fmt::format("Correct the code at {}. It runs only in backward, so try it alone, on a gradient with the "
                        "shape of forward's result",
                        place(finding_.causedAt)));
    }

    void wrongGradient() {
        add(fmt::format("At {}, return the incoming gradient times the derivative of forward; or drop the Function and "
                        "let autograd differentiate its forward",
                        place(finding_.causedAt)));
    }
};

} // namespace

std::vector<Remedy> nodeRemedies(const Trace& trace, const Finding& finding) {
    return NodeProposer(trace, finding).run();
}

} // namespace retrograde::fixes
