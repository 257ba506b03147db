// What to try when autograd refuses the tensor that a call is given.

#include "core/analysis/fixes/remedies/proposer.h"
#include "core/trace/fault_detail.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde::fixes {
namespace {

/// Whether a tensor is no more than a leaf that has been reshaped, moved or scaled.
bool comesFromOneLeaf(const Trace& trace, TensorId tensor) {
    for (NodeId node = trace.tensors[tensor].gradFn; node && trace.nodes[node].kind != NodeKind::AccumulateGrad;) {
        const auto edges = trace.edgesOf(node);
        const auto leads = [](const EdgeRecord& edge) { return static_cast<bool>(edge.node); };
        if (std::ranges::count_if(edges, leads) != 1) {
            return false;
        }
        node = std::ranges::find_if(edges, leads)->node;
    }
    return true;
}

} // namespace

void propose(Proposer& out, const evidence::NonScalarRoot& found) {
    if (!found.call || !found.root) {
        return;
    }
    const Message root = out.describe(found.root);
    const Message at = out.place(out.trace.calls[found.call].stack);
    const bool isReentrant = static_cast<bool>(out.trace.calls[found.call].outer);
    const Message chainRule =
        isReentrant
            ? "This counts every element alike; to follow the chain rule, pass the incoming gradient as the seed."
            : "";
    out.add(compose("Start the backward at {} from the sum of {}", at, root),
            {out.onCall(EditKind::SumRoot, found.call, found.root)}, chainRule);
    out.add(compose("Pass a seed of ones for {} at {}", root, at),
            {out.onCall(EditKind::SeedOnes, found.call, found.root)}, chainRule);
    if (!isReentrant) {
        out.add(compose("Start the backward at {} from the mean of {}", at, root),
                {out.onCall(EditKind::MeanRoot, found.call, found.root)},
                compose("The gradients are those of the sum, divided by {}.", out.trace.layoutOf(found.root).numel()));
        // A learning rate is chosen for the mean of a batch.
        const bool trains =
            std::ranges::any_of(out.trace.tensors, [](const TensorRecord& each) { return each.isParameter; });
        if (trains && out.trace.inputKind == InputKind::Recording && !out.trace.calls[found.call].isGrad) {
            std::rotate(out.remedies.begin(), out.remedies.end() - 1, out.remedies.end());
        }
    }
}

void propose(Proposer& out, const evidence::SeedShapeMismatch& found) {
    if (!found.call || !found.root || !found.seed) {
        return;
    }
    const Message at = out.place(out.trace.calls[found.call].stack);
    const Layout& root = out.trace.layoutOf(found.root);
    const Layout& seed = out.trace.layoutOf(found.seed);
    if (seed.numel() == root.numel() || isExpandableTo(seed.sizes, root.sizes)) {
        Edit edit = out.onCall(EditKind::ReshapeSeed, found.call, found.root);
        edit.seed = found.seed;
        out.add(compose("Give the seed at {} the root's shape, {}", at, shapeText(root.sizes)), {edit},
                seed.dim() > 1 && seed.numel() == root.numel()
                    ? "The elements keep their order; if the seed is the root's transpose, transpose it instead."
                    : "");
    } else {
        out.add(compose("Seed the backward at {} with ones", at),
                {out.onCall(EditKind::SeedOnes, found.call, found.root)},
                "The gradients are then those of the root's sum.");
    }
}

void propose(Proposer& out, const evidence::DtypeMismatch& found) {
    if (found.complexRoot) {
        out.add(compose("Make {} real at {}. A squared distance is `abs() ** 2`, and `.real` drops the imaginary part",
                        out.describe(found.complexRoot), out.place(out.finding.causedAt)));
    } else if (found.operand) {
        Edit edit = out.onOp(EditKind::ConvertOperand, found.op, found.operand);
        edit.suffix =
            found.wanted == DType::Float32 ? ".float()" : fmt::format(".to(torch.{})", dtypeName(found.wanted));
        out.add(compose("Convert {} to {} before the op at {}", out.describe(found.operand), dtypeName(found.wanted),
                        out.place(edit.stack)),
                {edit});
    }
}

void propose(Proposer& out, const evidence::NonLeafUse& found) {
    if (!found.tensor) {
        return;
    }
    const Message tensor = out.describe(found.tensor);
    const TensorRecord& record = out.trace.tensors[found.tensor];
    const Failure* failure = out.finding.failure ? &out.trace.failures[out.finding.failure] : nullptr;
    const FaultDetail use = failure != nullptr ? failure->detail : FaultDetail{};
    Edit edit{.kind = EditKind::ConvertResult, .stack = record.stack, .op = record.op, .tensor = found.tensor};
    if (use == FaultDetail::TurnedIntoArray) {
        edit = {
            .kind = EditKind::ConvertOperand, .stack = failure->stack, .tensor = found.tensor, .suffix = ".detach()"};
        out.add(compose("Detach {} at {}, before it becomes an array", tensor, out.place(edit.stack)), {edit});
    } else if (!found.wantsLeaf) {
        out.add(compose("Keep only the value of {} at {}, with `detach()`", tensor, out.place(out.finding.causedAt)));
    } else if (use == FaultDetail::GradUsed && !comesFromOneLeaf(out.trace, found.tensor)) {
        edit.kind = EditKind::RetainGrad;
        out.add(compose("Call `retain_grad()` on {} at {}", tensor, out.place(edit.stack)), {edit});
    } else {
        edit.suffix = ".detach().requires_grad_()";
        out.add(compose("Make {} a leaf at {}, after the ops that prepare it", tensor, out.place(edit.stack)), {edit},
                "If gradients must still flow through it, call `retain_grad()` on it instead.");
    }
}

} // namespace retrograde::fixes
