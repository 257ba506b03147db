// What to try when a number is not finite, or a gradient is zero. The help follows the cause.

#include "core/analysis/fixes/remedies/proposer.h"
#include "core/ops/ops.h"

namespace retrograde::fixes {
namespace {

/// Returns whether the op has a domain to clamp to.
bool clampOperand(Proposer& out, OpId op) {
    if (!op || out.trace.ops[op].inPlace) {
        return false;
    }
    const Symbol name = out.trace.ops[op].name;
    const std::optional<Domain>& domain = factsOf(name).domain;
    const TensorId operand = domain ? tensorArgument(out.trace, op, domain->argument) : TensorId();
    if (!operand) {
        return false;
    }
    Edit edit = out.onOp(EditKind::ClampOperand, op, operand);
    edit.low = domain->low;
    edit.high = domain->high;
    out.add(compose("Clamp {} before `{}` at {}", out.describe(operand), opName(name), out.place(edit.stack)), {edit},
            "The elements that are clamped get a gradient of 0.");
    return true;
}

void keepFinite(Proposer& out, const evidence::NonFiniteBirth& birth) {
    using Cause = evidence::NonFiniteBirth::Cause;
    const Message at = out.place(out.finding.causedAt);
    switch (birth.cause) {
    case Cause::NotRecorded:
        out.add(compose("Record that iteration, with `retrograde record --iterations {}:{}`",
                        out.finding.iteration.value_or(0), out.finding.iteration.value_or(0) + 1));
        return;
    case Cause::Data:
        out.add(
            compose("Find where the data at {} gets its bad values, and drop or fill them there, before any op", at));
        return;
    case Cause::MaskedRow:
        out.add(compose("Leave each row of the mask at {} one position to attend to, such as its own; or mask with "
                        "`torch.finfo(dtype).min` in place of `-inf`",
                        at));
        return;
    case Cause::CtcLengths:
        out.add(
            compose(
                "Pass `zero_infinity=True` to the loss at {}, or drop the samples that are too short after subsampling",
                at),
            {}, "Such samples then add nothing to the loss, so count them.");
        return;
    case Cause::RepeatedSpectrum:
        out.add(compose("Keep the singular values or eigenvalues at {} apart: start from a small random matrix, or add "
                        "a different small number to each diagonal element",
                        at),
                {}, "If only the values are needed, `svdvals` and `eigvalsh` have a derivative that is always finite.");
        return;
    case Cause::SingularMatrix:
        out.add(compose("Add a small multiple of the identity to the matrix at {}, or work in float64 there", at));
        return;
    case Cause::EmptyMean:
        if (!clampOperand(out, birth.op)) {
            out.add(compose("Skip a batch in which nothing counts, or take the sum at {} and divide it by a count that "
                            "is clamped to at least 1",
                            at));
        }
        return;
    case Cause::Spread:
        out.add(compose(
            "At {}, take `(x.var(correction=0) + eps).sqrt()`, and make sure that there is more than one element", at));
        return;
    case Cause::HalfOverflow:
        out.add(compose("Run the op at {} in float32, on `.float()` inputs inside `torch.autocast(..., "
                        "enabled=False)`; or use bfloat16, which has the range of float32",
                        at));
        return;
    case Cause::Overflow:
        out.add(compose("Scale down or normalise what goes into the op at {}", at));
        return;
    case Cause::Domain:
    case Cause::Unknown:
        break;
    }
    if (!clampOperand(out, birth.op)) {
        out.add(compose("Keep the inputs of the op at {} where its value and its derivative are finite; mask them "
                        "before it, not after",
                        at));
    }
}

} // namespace

void propose(Proposer& out, const evidence::NonFiniteGradient& found) {
    keepFinite(out, found.birth);
}

void propose(Proposer& out, const evidence::NonFiniteLoss& found) {
    keepFinite(out, found.birth);
}

void propose(Proposer& out, const evidence::ZeroGradient& found) {
    using Cause = evidence::ZeroGradient::Cause;
    const Message at = out.place(out.finding.causedAt);
    switch (found.cause) {
    case Cause::Flat:
        out.add(compose("Pass the gradient straight through the op at {}, as in `x + (x.round() - x).detach()`, or "
                        "train on a smooth stand-in",
                        at));
        break;
    case Cause::ZeroFactors:
        out.add(compose("Start only one of the factors at {} from zero, and the other from small random values", at));
        break;
    case Cause::Underflow:
        out.add("Scale the loss with an enabled `torch.amp.GradScaler`, or let autocast use bfloat16");
        break;
    case Cause::Saturated:
        out.add(compose(
            "Look at what goes into the op at {}: its scale, its initialisation, and the dimension that it works along",
            at));
        break;
    case Cause::Unknown:
        out.add("Record the run with a larger `--values` budget");
        break;
    }
}

} // namespace retrograde::fixes
