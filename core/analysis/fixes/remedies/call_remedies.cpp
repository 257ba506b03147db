// What to try when autograd refuses the tensor that a call is given.

#include "core/analysis/fixes/remedies/proposer.h"

namespace retrograde::fixes {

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
        out.add(compose("Convert {} with `.to(torch.{})`, where it is made or before the op at {}",
                        out.describe(found.operand), dtypeName(found.wanted),
                        out.place(out.trace.ops[found.op].stack)));
    }
}

void propose(Proposer& out, const evidence::NonLeafUse& found) {
    if (!found.tensor) {
        return;
    }
    const Message place = out.place(out.finding.causedAt);
    if (found.wantsLeaf) {
        out.add(compose("Make {} a leaf at {}, with `.detach().requires_grad_()` after the ops that prepare it, and "
                        "update it in place under `torch.no_grad()`",
                        out.describe(found.tensor), place),
                {}, "If gradients must still flow through it, call `retain_grad()` on it instead.");
    } else {
        out.add(compose("Keep only the value of {} at {}, with `detach()`", out.describe(found.tensor), place));
    }
}

} // namespace retrograde::fixes
