// What to try when a node fails, gives a bad gradient or lives too long.

#include "core/analysis/fixes/remedies/proposer.h"
#include "core/ops/ops.h"

#include <algorithm>
#include <unordered_set>

namespace retrograde::fixes {
namespace {

std::vector<Edit> detachAllOperands(const Proposer& out, OpId op) {
    std::vector<Edit> edits;
    forEachInput(out.trace, op, [&](std::size_t, TensorId input) {
        if (out.trace.tensors[input].requiresGrad) {
            edits.push_back(out.onOp(EditKind::DetachOperand, op, input));
        }
    });
    return edits;
}

/// Whether some parameter gets its gradient in a call through this node alone.
bool isOnlyWayToAParameter(const Trace& trace, CallId call, NodeId node) {
    std::unordered_set<NodeId> reached{node};
    std::vector<EdgeRecord> pending = trace.calls[call].rootEdges;
    while (!pending.empty()) {
        const NodeId next = pending.back().node;
        pending.pop_back();
        if (next && reached.insert(next).second) {
            pending.insert(pending.end(), trace.edgesOf(next).begin(), trace.edgesOf(next).end());
        }
    }
    return std::ranges::any_of(trace.calls[call].plan, [&](const PlannedNode& planned) {
        const NodeRecord& record = trace.nodes[planned.node];
        return record.kind == NodeKind::AccumulateGrad && trace.tensors[record.tensor].isParameter &&
               !reached.contains(planned.node);
    });
}

} // namespace

void propose(Proposer& out, const evidence::InvalidGradient& found) {
    using Flaw = evidence::InvalidGradient::Flaw;
    const Message at = out.place(out.finding.causedAt);
    switch (found.flaw) {
    case Flaw::FromHook:
        out.add(compose("At {}, return a gradient of the shape and type that the hook is given, or `None`", at));
        break;
    case Flaw::NotATensor:
        out.add(compose("At {}, return a tuple with a tensor or `None` for each tensor argument of forward, and `None` "
                        "for each other argument",
                        at));
        break;
    case Flaw::WrongCount:
        if (found.function) {
            Edit edit = out.onFunction(EditKind::PadGradients, found.function);
            edit.stack = out.finding.causedAt;
            out.add(compose("Return {} at {}, with `None` for each argument that needs no gradient",
                            counted(out.trace.functions[found.function].inputs.size(), "value"), at),
                    {edit});
        }
        break;
    case Flaw::WrongShape:
        out.add(compose("Give each gradient returned at {} the shape of its argument: expand what forward reduced, and "
                        "sum what it broadcast",
                        at));
        break;
    }
}

void propose(Proposer& out, const evidence::NotDifferentiable& found) {
    const OpId op = found.node ? out.trace.nodes[found.node].op : OpId();
    if (found.isCompiled) {
        out.uncompile(out.finding.causedAt);
    } else if (found.isSecondDerivative && !op) {
        out.add("Drop `@once_differentiable`, and write that backward in ops that autograd can follow");
    }
    if (!op) {
        return;
    }
    const Message at = out.place(out.trace.ops[op].stack);
    if (found.isSecondDerivative && factsOf(out.trace.ops[op].name).arithmetic == Arithmetic::Attention) {
        out.addRewrite(
            compose("Run the attention at {} with the math back end, which alone can be differentiated twice", at),
            EditKind::MathAttention, out.trace.ops[op].stack, {},
            "It keeps the whole matrix of scores, so it needs more memory.");
    } else if (out.trace.ops[op].name == "_cudnn_rnn") {
        out.addRewrite(compose("Run the recurrent layer at {} without cuDNN", at), EditKind::DisableCudnn,
                       out.trace.ops[op].stack, {}, "It is slower, as it launches kernels for each time step.");
    } else if (found.isSecondDerivative) {
        out.add(compose("Write the op at {} out in simpler ops, which can be differentiated twice", at));
    } else if (std::vector<Edit> edits = detachAllOperands(out, op); !edits.empty()) {
        const Message summary = compose("Detach what {} gets at {}", makerName(out.trace, found.node), at);
        const Message caveat = "Its result then counts as a constant: no gradient flows through it.";
        const CallId call = out.finding.failure ? out.trace.failures[out.finding.failure].call : CallId();
        if (call && isOnlyWayToAParameter(out.trace, call, found.node)) {
            out.addHiding(summary, std::move(edits), caveat + " This only hides the error, by freezing a weight.");
        } else {
            out.add(summary, std::move(edits), caveat);
        }
    }
}

void propose(Proposer& out, const evidence::GraphLeak& found) {
    if (found.isOnContext) {
        out.addRewrite(compose("Keep the result at {} with `ctx.save_for_backward`, which makes no cycle, and read it "
                               "from `ctx.saved_tensors`",
                               out.place(out.finding.causedAt)),
                       EditKind::SaveForBackward, out.finding.causedAt);
        return;
    }
    std::vector<Edit> edits;
    if (found.join) {
        edits = detachAllOperands(out, found.join);
    } else if (found.kept) {
        edits = {{.kind = EditKind::DetachOperand, .stack = out.finding.causedAt, .tensor = found.kept}};
    }
    if (edits.size() > 1) {
        // Of `total + loss`, the older operand is the running total, which needs nothing.
        edits = {std::ranges::max(edits, {}, &Edit::tensor)};
    }
    out.add(compose("Keep only the value at {}, with `detach()` or `item()`", out.place(out.finding.causedAt)),
            std::move(edits));
}

void propose(Proposer& out, const evidence::CheckpointMismatch& found) {
    if (found.reentrant) {
        out.add(compose("Pass `use_reentrant=False` to the checkpoint at {}", out.place(out.finding.causedAt)),
                {out.onFunction(EditKind::NonReentrant, found.reentrant)});
        return;
    }
    out.add(compose("Make the checkpointed code at {} do the same each time: pass in, as arguments, whatever "
                    "changes between forward and backward",
                    out.place(out.finding.causedAt)));
}

void propose(Proposer& out, const evidence::WrongGradient&) {
    out.add(compose("At {}, return the incoming gradient times the derivative of forward; or drop the Function and "
                    "let autograd differentiate its forward",
                    out.place(out.finding.causedAt)));
}

void propose(Proposer& out, const evidence::BackwardRaised& found) {
    if (!found.uncallable) {
        out.add(compose("Correct the code at {}. It runs only in backward, so try it alone, on a gradient with the "
                        "shape of forward's result",
                        out.place(out.finding.causedAt)));
        return;
    }
    const FunctionRecord& function = out.trace.functions[found.uncallable];
    out.add(compose("Give `{}` a `backward` that takes `ctx` and {}, one for each result of forward",
                    function.name.str(), counted(function.outputs.size(), "gradient")));
}

} // namespace retrograde::fixes
