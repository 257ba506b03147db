#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/regions.h"
#include "core/analysis/warnings/non_finite/elements.h"
#include "core/analysis/warnings/non_finite/explanation.h"
#include "core/ops/ops.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

namespace retrograde {
namespace {

using Cause = evidence::NonFiniteBirth::Cause;

/// The nearest node before a run, on the way to it, that sends zeros to the elements that forward left out.
RunId findMaskingNode(const Trace& trace, RunId entry) {
    constexpr std::size_t kMostRuns = 4096;
    std::unordered_set<NodeId> onTheWay{trace.runs[entry].node};
    for (std::size_t index = entry.index; index-- > 0 && entry.index - index < kMostRuns;) {
        const RunRecord& run = trace.runs[RunId(index)];
        const auto edges = trace.edgesOf(run.node);
        if (run.call != trace.runs[entry].call || std::none_of(edges.begin(), edges.end(), [&](const EdgeRecord& edge) {
                return onTheWay.contains(edge.node);
            })) {
            continue;
        }
        if (const OpId op = makerOf(trace, run.node); op && factsOf(trace.ops[op].name).has(kMasks)) {
            return RunId(index);
        }
        onTheWay.insert(run.node);
    }
    return {};
}

void explainMasking(const Trace& trace, const Birth& birth, Story& story) {
    if (!birth.entry) {
        return;
    }
    const RunRecord& entry = trace.runs[birth.entry];
    const BadElement bad = firstBadElement(trace, birth.entryGradient, entry.end);
    const auto incoming = trace.incomingOf(birth.entry);
    const auto received = elementAt(trace, incoming.empty() ? TensorId() : incoming.front(), entry.start, bad);
    if ((received && *received != 0) || (bad && !std::isnan(bad.value))) {
        return;
    }
    const RunId masking = findMaskingNode(trace, birth.entry);
    if (masking && (received || !birth.run)) {
        const NodeId node = trace.runs[masking].node;
        story.add(Role::Context, "this hides the bad elements from the loss, but not from backward",
                  trace.nodes[node].stack, trace.nodes[node].born, node, trace.nodes[node].tensor);
        story.note("{} sends a gradient of 0 to the elements that it left out, but their branch is still "
                   "differentiated, and 0 times an infinity or a NaN is NaN. The input of that branch has to be made "
                   "safe, not its result",
                   makerName(trace, node));
    } else if (received) {
        story.note("the gradient that arrives for that element is 0, and 0 times an infinite slope is NaN");
    }
}

void addMask(const Trace& trace, const Birth& birth, Story& story) {
    const auto writes =
        writesBetween(trace, trace.writesTo(trace.tensors[birth.mask].storage), EventId(0), birth.event);
    if (writes.empty()) {
        story.addBirth(Role::Context, "this holds infinities", birth.mask);
    } else {
        const WriteRecord& write = trace.writes[writes.back()];
        story.add(Role::Context, "this holds infinities", write.stack, write.event, {}, birth.mask);
    }
}

/// As `(x * mask).sum() / mask.sum()` is when the mask is empty.
bool dividesByEmptyCount(const Trace& trace, OpId op) {
    const TensorId divisor = tensorArgument(trace, op, 1);
    const OpId maker = divisor ? trace.tensors[divisor].op : OpId();
    return maker && factsOf(trace.ops[maker].name).has(kReduction) && !trace.tensors[divisor].requiresGrad &&
           trace.layoutOf(divisor).numel() == 1;
}

Cause causeOfHazard(const Trace& trace, const Birth& birth, OpId op, std::uint8_t flags) {
    switch (factsOf(trace.ops[op].name).hazard) {
    case Hazard::CtcLengths:
        return Cause::CtcLengths;
    case Hazard::RepeatedSpectrum:
        return birth.run ? Cause::RepeatedSpectrum : Cause::Unknown;
    case Hazard::SingularMatrix:
        return Cause::SingularMatrix;
    case Hazard::MeanOfKept:
        return birth.op && (flags & kHasNan) != 0 ? Cause::EmptyMean : Cause::Unknown;
    case Hazard::Quotient:
        return dividesByEmptyCount(trace, op) ? Cause::EmptyMean : Cause::Unknown;
    case Hazard::Spread:
        return Cause::Spread;
    case Hazard::None:
        break;
    }
    return Cause::Unknown;
}

/// Whether an infinity comes from the edge of the op's domain, as `log(0)` does, and not from size alone.
bool isAtPole(const Trace& trace, const Birth& birth, OpId op) {
    const std::optional<Domain>& domain = factsOf(trace.ops[op].name).domain;
    if (!domain || !domain->low) {
        return false;
    }
    const BadElement bad = firstBadElement(trace, birth.value, birth.event);
    const auto operand = elementAt(trace, tensorArgument(trace, op, domain->argument), trace.ops[op].start, bad);
    return !operand || std::abs(*operand) <= 1;
}

Cause causeOf(const Trace& trace, const Birth& birth, OpId op, std::uint8_t flags) {
    if (birth.input) {
        return Cause::Data;
    }
    if (!op || !birth.suspects.empty()) {
        return Cause::Unknown;
    }
    const OpFacts& facts = factsOf(trace.ops[op].name);
    if (birth.mask && (facts.has(kSoftmax) || facts.arithmetic == Arithmetic::Attention)) {
        return Cause::MaskedRow;
    }
    if (const Cause cause = causeOfHazard(trace, birth, op, flags); cause != Cause::Unknown) {
        return cause;
    }
    if (flags == kHasInf && trace.layoutOf(birth.value).dtype == DType::Half && !isAtPole(trace, birth, op)) {
        return Cause::HalfOverflow;
    }
    if (facts.domain) {
        return Cause::Domain;
    }
    return flags == kHasInf ? Cause::Overflow : Cause::Unknown;
}

std::vector<std::int64_t> lengthsAt(const Trace& trace, OpId op, std::size_t position) {
    const auto arguments = trace.argumentsOf(op);
    if (position < arguments.size() && arguments[position].is<Argument::Integers>()) {
        return arguments[position].integers();
    }
    const TensorId tensor = tensorArgument(trace, op, position);
    const Array values = tensor ? trace.valueAt(tensor, trace.ops[op].start) : Array();
    return values.hasValues() ? values.toIntegers() : std::vector<std::int64_t>();
}

void noteLengths(const Trace& trace, OpId op, Story& story) {
    constexpr std::size_t kInputLengths = 2;
    constexpr std::size_t kTargetLengths = 3;
    const std::vector<std::int64_t> inputs = lengthsAt(trace, op, kInputLengths);
    const std::vector<std::int64_t> targets = lengthsAt(trace, op, kTargetLengths);
    for (std::size_t sample = 0; sample < std::min(inputs.size(), targets.size()); ++sample) {
        if (inputs[sample] < targets[sample]) {
            story.note("sample {} has {} for {}, so no alignment exists and its loss is infinite", sample,
                       counted(inputs[sample], "frame"), counted(targets[sample], "label"));
            return;
        }
    }
    story.note("CTC needs a frame for each label, and one more between labels that repeat. With fewer, no alignment "
               "exists and the loss is infinite");
}

void noteCause(const Trace& trace, const evidence::NonFiniteBirth& found, const Birth& birth, Story& story) {
    switch (found.cause) {
    case Cause::MaskedRow:
        story.note("a mask of `-inf` is harmless until it covers a whole row, whose softmax is then 0 / 0");
        break;
    case Cause::CtcLengths:
        noteLengths(trace, found.op, story);
        break;
    case Cause::RepeatedSpectrum:
        story.note("the derivative divides by the gaps between singular values or eigenvalues, so it is not finite "
                   "where two are equal, as for the identity, a rotation or a matrix of zeros");
        break;
    case Cause::SingularMatrix:
        story.note("the matrix is singular, or too nearly so for {}",
                   birth.value ? dtypeName(trace.layoutOf(birth.value).dtype) : "its type");
        break;
    case Cause::EmptyMean:
        story.note("every element of this batch is masked or ignored, so the mean is 0 / 0");
        break;
    case Cause::Spread:
        story.note("the variance of one element is 0 / 0, and a standard deviation of 0 has an infinite slope");
        break;
    case Cause::HalfOverflow:
        story.note("the result is float16, whose largest number is 65,504");
        break;
    case Cause::Overflow:
        story.note("its inputs are finite, and the result is too large for {}",
                   birth.value ? dtypeName(trace.layoutOf(birth.value).dtype) : "its type");
        break;
    case Cause::Data:
    case Cause::NotRecorded:
    case Cause::OtherRank:
    case Cause::Domain:
    case Cause::Unknown:
        break;
    }
}

} // namespace

evidence::NonFiniteBirth explainCause(const Trace& trace, const BirthFinder& finder, const Birth& birth, Story& story) {
    evidence::NonFiniteBirth found{.op = birth.run ? trace.nodes[trace.runs[birth.run].node].op : birth.op};
    // A piece of a compiled derivative is no op that the user wrote.
    if (const RegionOp compiled = regionOpOf(trace, found.op); compiled && compiled.op->isDerivative) {
        return {};
    }
    found.cause = causeOf(trace, birth, found.op, finder.flagsAt(birth.value, birth.event));
    if (birth.mask) {
        addMask(trace, birth, story);
    }
    noteCause(trace, found, birth, story);
    if (birth.suspects.empty()) {
        explainMasking(trace, birth, story);
    }
    return found;
}

} // namespace retrograde
