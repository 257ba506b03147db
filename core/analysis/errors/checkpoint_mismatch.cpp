#include "core/analysis/errors/tellers.h"
#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/write_steps.h"
#include "core/trace/fault_detail.h"

namespace retrograde::stories {
namespace {

/// The first op of a recomputation whose result differs in shape or type from its first run.
/// The two runs are lined up backwards from the ops that made the mismatched tensors.
std::pair<OpId, OpId> firstDifferingOps(const Trace& trace, TensorId saved, TensorId recomputed) {
    const auto differ = [&](TensorId a, TensorId b) {
        return trace.layoutOf(a).sizes != trace.layoutOf(b).sizes || trace.layoutOf(a).dtype != trace.layoutOf(b).dtype;
    };
    const auto inputsOf = [&](OpId op) {
        std::vector<TensorId> inputs;
        forEachInput(trace, op, [&](std::size_t, TensorId input) { inputs.push_back(input); });
        return inputs;
    };
    std::pair<OpId, OpId> found;
    while (saved && recomputed) {
        const OpId first = trace.tensors[saved].op;
        const OpId second = trace.tensors[recomputed].op;
        if (!second || !trace.ops[second].recomputed) {
            break;
        }
        found = {first, second};
        if (!first || trace.ops[first].name != trace.ops[second].name) {
            break;
        }
        const std::vector<TensorId> before = inputsOf(first);
        const std::vector<TensorId> after = inputsOf(second);
        saved = {};
        for (std::size_t i = 0; i < before.size() && before.size() == after.size() && !saved; ++i) {
            if (differ(before[i], after[i])) {
                saved = before[i];
                recomputed = after[i];
            }
        }
    }
    return found;
}

/// Where the code of a recomputation first takes another course than it did in forward.
OpId firstStrayOp(const Trace& trace, const Failure& failure) {
    if (!failure.run) {
        return {};
    }
    std::vector<OpId> again;
    for (std::size_t i = firstOpFrom(trace, trace.runs[failure.run].start); i < trace.ops.size(); ++i) {
        const OpRecord& op = trace.ops[OpId(i)];
        if (op.start <= failure.event && op.recomputed && op.node && op.phase == Phase::Program) {
            again.emplace_back(i);
        }
    }
    const auto same = [&](const OpRecord& a, const OpRecord& b) {
        return a.name == b.name && locate(trace, a.stack).span == locate(trace, b.stack).span;
    };
    if (again.empty()) {
        return {};
    }
    std::size_t at = std::min(firstOpFrom(trace, trace.nodes[failure.node].born) + 1, trace.ops.size());
    while (at > 0 && (trace.ops[OpId(at - 1)].recomputed || !same(trace.ops[OpId(at - 1)], trace.ops[again.front()]))) {
        --at;
    }
    if (at-- == 0) {
        return again.front();
    }
    for (const OpId op : again) {
        while (!trace.ops[OpId(at)].node || trace.ops[OpId(at)].phase != Phase::Program) {
            ++at;
        }
        if (!same(trace.ops[OpId(at++)], trace.ops[op])) {
            return op;
        }
    }
    // It ended early: the op that it left out is the one that differs.
    while (at < again.front().index && !trace.ops[OpId(at)].node) {
        ++at;
    }
    return at < again.front().index ? OpId(at) : OpId();
}

Evidence reentrantLimit(const Trace& trace, const Failure& failure, Story& story) {
    const Message place = describePlace(trace, trace.nodes[failure.node].stack);
    if (failure.detail == FaultDetail::ReentrantUnderGrad) {
        story.say("the checkpoint at {} is reentrant, so neither `torch.autograd.grad` nor `backward(inputs=...)` can "
                  "go through it",
                  place);
    } else {
        story.say("nothing that the reentrant checkpoint at {} recomputes requires grad", place);
    }
    story.blameNode("a reentrant checkpoint", failure.node);
    addFailure(failure, story, "reached here");
    story.note("a reentrant checkpoint runs its function again, and calls `backward` on the results by itself");
    return evidence::CheckpointMismatch{trace.nodes[failure.node].function};
}

} // namespace

Evidence checkpointMismatch(const Trace& trace, const Failure& failure, Story& story) {
    if (failure.node &&
        (failure.detail == FaultDetail::ReentrantUnderGrad || failure.detail == FaultDetail::NoOutputNeedsGrad)) {
        return reentrantLimit(trace, failure, story);
    }
    const Message node = nodeName(trace, failure.node);
    const TensorId saved = failure.slot ? trace.slots[failure.slot].tensor : TensorId();
    const auto [first, second] = firstDifferingOps(trace, saved, failure.other);
    const auto resultOf = [&](OpId op) {
        const auto outputs = trace.outputsOf(op);
        return outputs.empty() || !outputs.front() ? "nothing" : typeText(trace.layoutOf(outputs.front()));
    };
    if (first && second && trace.ops[first].name == trace.ops[second].name) {
        const OpRecord& again = trace.ops[second];
        story.say("a checkpoint does not recompute what it ran: `{}` at {} gave {} in forward and {} in backward",
                  opName(again.name), describePlace(trace, again.stack), resultOf(first), resultOf(second));
        story.add(Role::Made, compose("gives {} here in forward", resultOf(first)), trace.ops[first].stack,
                  trace.ops[first].end, trace.ops[first].node);
        story.blame(compose("gives {} here when it is recomputed", resultOf(second)), again.stack, again.end,
                    again.instruction);
    } else {
        story.say("a checkpoint does not recompute what it ran: {}", messageOf(failure));
        if (const OpId stray = firstStrayOp(trace, failure); stray || second) {
            const OpRecord& op = trace.ops[stray ? stray : second];
            story.blame(op.recomputed ? "the recomputation takes another course here" : "not run again in backward",
                        op.stack, op.end, op.instruction);
        } else if (failure.blame) {
            story.blame("recomputed differently here", failure.blame, failure.event, failure.instruction);
        }
    }
    if (failure.slot) {
        addSave(trace, failure.slot, story, false);
    }
    addFailure(failure, story, "the region runs again here, for " + node);
    story.note("a checkpoint saves nothing and runs its function again in backward, so that function must not depend "
               "on anything that changes in between, such as a cache, a counter or a flag. PyTorch raises a "
               "`CheckpointError`");
    return evidence::CheckpointMismatch{};
}

} // namespace retrograde::stories
