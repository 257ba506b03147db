#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/regions.h"
#include "core/analysis/warnings/non_finite/elements.h"
#include "core/analysis/warnings/non_finite/explanation.h"

#include <cmath>

namespace retrograde {
namespace {

/// " at element [2], where `p` is 0"
Message circumstances(const Trace& trace, OpId op, const BadElement& bad) {
    std::vector<TensorId> operands;
    if (op) {
        forEachInput(trace, op, [&](std::size_t, TensorId input) { operands.push_back(input); });
    }
    std::vector<Message> inputs;
    for (std::size_t i = 0; i < operands.size(); ++i) {
        if (const auto value = elementAt(trace, operands[i], trace.ops[op].start, bad)) {
            const std::string name = tensorName(trace, operands[i]);
            const Message nameless = operands.size() == 1 ? "its input" : compose("input {}", i + 1);
            inputs.push_back(compose("{} is {:.6g}", name.empty() ? nameless : asCode(name), *value));
        }
    }
    const Message place =
        bad && !bad.sizes.empty() ? compose(" at element {}", positionText(bad.sizes, bad.position)) : "";
    return inputs.empty() ? place : compose("{}{} where {}", place, place.empty() ? "" : ",", listText(inputs));
}

/// "NaN", "-inf", or what the flags tell of it.
Message shownValue(const BadElement& bad, std::uint8_t flags) {
    if (bad) {
        return std::isnan(bad.value) ? "NaN" : compose("{}", bad.value > 0 ? "inf" : "-inf");
    }
    if (flags == kHasNan) {
        return "NaN";
    }
    return flags == kHasInf ? "an infinity" : "a NaN or an infinity";
}

/// An old recording says only that the sum of some gradients was not finite.
Message blameUnknown(const Trace& trace, const Birth& birth, Story& story) {
    std::vector<Message> suspects;
    for (const NodeId node : birth.suspects) {
        suspects.push_back(compose("{} at {}", makerName(trace, node), describePlace(trace, trace.nodes[node].stack)));
        story.add(Role::Context, "it may be born in this derivative", trace.nodes[node].stack, trace.nodes[node].born,
                  node);
    }
    story.finding.causedAt = stackOf(trace, birth);
    story.note("the recording has no values there. Record the run again to have it tell");
    return compose("one of the derivatives of {} gives a NaN or an infinity, and I cannot tell which",
                   listText(suspects));
}

} // namespace

const char* stateOf(const Trace& trace, const BirthFinder& finder, TensorId tensor, EventId event) {
    const std::uint8_t flags = finder.flagsAt(tensor, event);
    if (flags == (kHasNan | kHasInf) && !trace.valueAt(tensor, event).hasValues()) {
        return "not finite";
    }
    return (flags & kHasNan) != 0 ? "NaN" : "infinite";
}

StackId stackOf(const Trace& trace, const Birth& birth) {
    if (!birth.suspects.empty()) {
        return trace.calls[outermostCall(trace, trace.runs[birth.entry].call)].stack;
    }
    if (birth.run) {
        return trace.nodes[trace.runs[birth.run].node].stack;
    }
    if (birth.op) {
        return trace.ops[birth.op].stack;
    }
    if (birth.write) {
        return trace.writes[birth.write].stack;
    }
    return birth.input ? trace.tensors[birth.input].stack : StackId();
}

Message blameBirth(const Trace& trace, const BirthFinder& finder, const Birth& birth, Story& story) {
    story.finding.tensor = birth.value;
    story.finding.step = birth.run ? trace.runs[birth.run].step : trace.stepOf(birth.event);
    if (const RunId run = birth.run ? birth.run : birth.entry) {
        story.finding.node = trace.runs[run].node;
    }
    if (!birth.suspects.empty()) {
        return blameUnknown(trace, birth, story);
    }
    const BadElement bad = firstBadElement(trace, birth.value, birth.event);
    const Message shown = shownValue(bad, finder.flagsAt(birth.value, birth.event));
    const Message place = describePlace(trace, stackOf(trace, birth));
    if (birth.run) {
        const NodeId node = trace.runs[birth.run].node;
        if (regionOf(trace, node) != nullptr) {
            story.note(
                "the recording has no values inside this region, so I cannot tell which of its lines is the cause");
        }
        story.blameNode(compose("its derivative gives {}{}", shown, circumstances(trace, trace.nodes[node].op, bad)),
                        node);
        return compose("the derivative of {} at {} gives {}", makerName(trace, node), place, shown);
    }
    if (birth.op) {
        const OpRecord& op = trace.ops[birth.op];
        if (const RegionOp compiled = regionOpOf(trace, birth.op); compiled && compiled.op->isDerivative) {
            story.blame(compose("its derivative gives {}, in the compiled `{}`", shown, opName(op.name)), op.stack,
                        op.end, op.instruction, birth.value);
            return compose("the derivative of {} at {} gives {}", codeOr(trace, op.stack, "the code"), place, shown);
        }
        story.blame(compose("gives {}{}", shown, circumstances(trace, birth.op, bad)), op.stack, op.end, op.instruction,
                    birth.value);
        return compose("`{}` at {} gives {}{}", opName(op.name), place, shown, op.run ? "" : " in forward");
    }
    if (birth.write) {
        story.blame("writes " + shown + circumstances(trace, {}, bad), stackOf(trace, birth), birth.event, {},
                    birth.input);
        return compose("code that PyTorch does not see, such as a kernel, writes {} to {} at {}", shown,
                       describeTensor(trace, birth.input), place);
    }
    story.addBirth(Role::Cause, "already holds " + shown + circumstances(trace, {}, bad), birth.input);
    return compose("{} at {} already holds {} when PyTorch gets it", describeTensor(trace, birth.input), place, shown);
}

} // namespace retrograde
