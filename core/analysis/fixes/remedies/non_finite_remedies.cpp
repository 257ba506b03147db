// What to try when a number is not finite, or a gradient is zero. The help follows the cause.

#include "core/analysis/fixes/remedies/proposer.h"
#include "core/ops/ops.h"

#include <algorithm>
#include <ranges>
#include <set>

namespace retrograde::fixes {
namespace {

/// Returns whether the op has a domain to clamp to.
bool clampOperand(Proposer& out, OpId op, std::optional<double> low = std::nullopt) {
    if (!op || out.trace.ops[op].inPlace) {
        return false;
    }
    const Symbol name = out.trace.ops[op].name;
    const std::optional<Domain>& domain = factsOf(name).domain;
    const TensorId operand = domain ? tensorArgument(out.trace, op, domain->argument) : TensorId();
    if (!operand || isComplex(out.trace.layoutOf(operand).dtype)) {
        return false;
    }
    Edit edit = out.onOp(EditKind::ClampOperand, op, operand);
    edit.low = low ? low : domain->low;
    edit.high = domain->high;
    out.add(compose("Clamp {} before `{}` at {}", out.describe(operand), opName(name), out.place(edit.stack)), {edit},
            out.trace.tensors[operand].requiresGrad ? "The elements that are clamped get a gradient of 0." : "");
    return true;
}

/// Whether the user's line calls `nn.MultiheadAttention` itself, and the op is one of those that give its weights.
bool isInMultiheadAttention(const Trace& trace, OpId op) {
    const Sources& sources = trace.sources();
    const std::vector<StackId> frames = sources.unwind(trace.ops[op].stack);
    const auto inside = std::ranges::subrange(frames.begin(), std::ranges::find(frames, sources.userFrame(frames[0])));
    const auto isNamed = [&](std::string_view name) {
        return [&sources, name](StackId frame) { return sources.frame(frame).function == name; };
    };
    return std::ranges::any_of(inside, isNamed("multi_head_attention_forward")) &&
           std::ranges::count_if(inside, isNamed("forward")) == 1 && factsOf(trace.ops[op].name).has(kSoftmax);
}

void unmaskRow(Proposer& out, OpId softmax) {
    const Trace& trace = out.trace;
    if (trace.ops[softmax].stack && isInMultiheadAttention(trace, softmax)) {
        out.addRewrite(compose("Pass `need_weights=False` at {}: the fused attention gives zeros for such a row",
                               out.place(trace.ops[softmax].stack)),
                       EditKind::DropAttentionWeights, trace.ops[softmax].stack)
            .needsPatch = true;
    }
    // Back along the tensors that hold the infinities, to where they are written.
    constexpr std::size_t kMostSteps = 8;
    std::set<LineKey> lines;
    std::vector<TensorId> masked{tensorArgument(trace, softmax, 0)};
    for (std::size_t next = 0; next < std::min(masked.size(), kMostSteps) && masked[next]; ++next) {
        const TensorRecord& tensor = trace.tensors[masked[next]];
        const auto writes = writesBetween(trace, trace.writesTo(tensor.storage), EventId(0), trace.ops[softmax].start);
        const StackId stack = writes.empty() ? tensor.stack : trace.writes[writes.back()].stack;
        if (tensor.op && writes.empty()) {
            forEachInput(trace, tensor.op, [&](std::size_t, TensorId input) { masked.push_back(input); });
        }
        if (!lines.insert(lineKey(trace, stack)).second) {
            continue;
        }
        out.add(compose("Mask with the least finite number in place of the `-inf` at {}", out.place(stack)),
                {{.kind = EditKind::FiniteMask, .stack = stack, .tensor = masked[next]}},
                "A row that is masked throughout then attends to every position alike, so leave it out of the loss.")
            .needsPatch = true;
    }
    out.add(compose("Leave each row of the mask at {} one position to attend to, such as its own",
                    out.place(out.finding.causedAt)));
}

void keepFinite(Proposer& out, const evidence::NonFiniteBirth& birth) {
    using Cause = evidence::NonFiniteBirth::Cause;
    const Message at = out.place(out.finding.causedAt);
    if (const OpId maker = birth.unusedOutput ? out.trace.tensors[birth.unusedOutput].op : OpId()) {
        Edit edit = out.onOp(EditKind::ConvertResult, maker, birth.unusedOutput);
        edit.suffix = ".detach()";
        out.add(compose("Detach the unused result inside the compiled code, at {}", out.place(edit.stack)), {edit});
    }
    switch (birth.cause) {
    case Cause::OtherRank:
        out.add("Check the files of all ranks together");
        return;
    case Cause::NotRecorded:
        out.add(compose("Record that iteration, with `retrograde record --iterations {}:{}`",
                        out.finding.iteration.value_or(0), out.finding.iteration.value_or(0) + 1));
        return;
    case Cause::Data:
        out.add(
            compose("Find where the data at {} gets its bad values, and drop or fill them there, before any op", at));
        return;
    case Cause::MaskedRow:
        unmaskRow(out, birth.op);
        return;
    case Cause::CtcLengths:
        out.addRewrite(
            compose(
                "Pass `zero_infinity=True` to the loss at {}, or drop the samples that are too short after subsampling",
                at),
            EditKind::ZeroInfinity, out.finding.causedAt, {},
            "Such samples then add nothing to the loss, so count them.");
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
        if (!clampOperand(out, birth.op, 1)) {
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
        out.addRewrite(compose("Pass the gradient straight through the op at {}, as in `x + (x.round() - x).detach()`, "
                               "or train on a smooth stand-in",
                               at),
                       EditKind::StraightThrough, out.finding.causedAt);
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
