#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/regions.h"
#include "core/analysis/findings/write_steps.h"
#include "core/analysis/warnings/mutation.h"
#include "core/analysis/warnings/warnings.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace retrograde {
namespace {

/// Each measurement replays the run.
constexpr std::size_t kMostMeasured = 4;

StackId stackOf(const Trace& trace, const Mutation& mutation) {
    return mutation.write ? trace.writes[mutation.write].stack : trace.actions[mutation.swap].stack;
}

Message whyUnnoticed(const Trace& trace, const Mutation& mutation) {
    if (mutation.reader && trace.ops[mutation.reader].gradMode) {
        return "a checkpoint runs its function again on whatever its tensors hold by then, with no version check";
    }
    if (!mutation.slot) {
        return "a tensor kept as an attribute of `ctx` is not version-checked; one given to `save_for_backward` is";
    }
    if (const RegionSlot* saved = regionSlotOf(trace, mutation.slot); saved != nullptr && !saved->isChecked) {
        return "the compiled region saves a view that has a version counter of its own, so PyTorch raises no error";
    }
    if (mutation.swap) {
        return "assigning to `.data` swaps a tensor's memory and bumps no version, so PyTorch raises no error";
    }
    const WriteRecord& write = trace.writes[mutation.write];
    if (write.kind == WriteKind::External) {
        return "PyTorch cannot see a write through a NumPy array, or by a kernel that is given `data_ptr()`";
    }
    if (write.kind == WriteKind::Unchecked) {
        return compose("{} updates this tensor without bumping its version, so PyTorch raises no error",
                       write.op ? asCode(opName(trace.ops[write.op].name)) : "the op");
    }
    return "`.data` shares a tensor's memory but not its version counter, so PyTorch raises no error";
}

Message describeSize(double relativeError) {
    if (!std::isfinite(relativeError)) {
        return "should be zero";
    }
    if (relativeError >= 10) {
        return compose("is off by {:.3g} times its norm", relativeError);
    }
    return compose("is off by {:.3g}% of its norm", 100 * relativeError);
}

void noteError(const Trace& trace, const GradientError& error, Story& story) {
    if (error.wrongLeaves == 0) {
        story.note("in this run the leaves get the same gradients with the original value, but that may be chance");
        return;
    }
    const Shape& sizes = trace.layoutOf(error.leaf).sizes;

    story.note("the gradient of {} {}: {} {:.4g}, where the original value gives {:.4g}{}",
               describeTensor(trace, error.leaf), describeSize(error.relative),
               sizes.empty() ? "it is" : compose("element {} is", positionText(sizes, error.position)), error.actual,
               error.right,
               error.wrongLeaves > 1
                   ? compose(". {} of {} leaves have wrong gradients", error.wrongLeaves, error.leaves)
                   : "");
}

Finding explain(const Trace& trace, const std::vector<Mutation>& mutations, const EngineOptions* replays) {
    const Mutation& first = mutations.front();
    const RunRecord& run = trace.runs[first.run];
    const TensorId owner = namedAlias(trace, first.kept);
    const Message node = nodeName(trace, run.node);
    Story story(trace);
    story.finding.node = run.node;
    story.finding.step = run.step;
    story.finding.tensor = first.kept;
    story.finding.slot = first.slot;
    story.finding.write = first.write;

    const StackId stack = stackOf(trace, first);
    story.say(
        "{} computes a wrong gradient: {} at {} changes {} before backward reads it, and no version check sees that",
        node, first.write ? describeWriter(trace, first.write) : codeOr(trace, stack, "`.data =`"),
        describePlace(trace, stack), describeTensor(trace, owner));
    if (first.slot) {
        addSave(trace, first.slot, story, false);
    } else {
        story.add(Role::Saved, compose("{} is used here, and not saved", describeTensor(trace, first.kept)),
                  trace.nodes[run.node].stack, first.keptAt, run.node, first.kept);
    }
    if (first.write) {
        blameWrite(trace, first.write, owner, story);
    } else {
        const ActionRecord& swap = trace.actions[first.swap];
        story.blame("its memory is replaced here", swap.stack, swap.event, swap.instruction, first.kept);
    }
    story.add(Role::Failed, compose("{} reads the new value here", node),
              first.reader ? trace.ops[first.reader].stack : trace.calls[run.call].stack, first.readAt, run.node,
              first.read);
    story.note("{}", whyUnnoticed(trace, first));
    if (const auto error = replays != nullptr ? measureMutations(trace, mutations, *replays) : std::nullopt) {
        noteError(trace, *error, story);
    }
    return story.finish(evidence::SilentMutation{{run.node, first.slot, first.write, outermostCall(trace, run.call)}});
}

} // namespace

std::vector<Finding> findSilentMutations(const Trace& trace, const EngineOptions* replays) {
    // For each line, what it spoils in the first backward call that it spoils.
    std::vector<std::vector<Mutation>> groups;
    std::map<LineKey, std::size_t> byLine;
    const auto callOf = [&](const Mutation& mutation) { return outermostCall(trace, trace.runs[mutation.run].call); };
    for (const Mutation& mutation : findMutations(trace)) {

        const auto [entry, isNew] = byLine.try_emplace(lineKey(trace, stackOf(trace, mutation)), groups.size());
        if (isNew) {
            groups.push_back({mutation});
        } else if (callOf(mutation) == callOf(groups[entry->second].front())) {
            groups[entry->second].push_back(mutation);
        }
    }
    std::vector<Finding> findings;
    findings.reserve(groups.size());
    for (const std::vector<Mutation>& group : groups) {
        findings.push_back(explain(trace, group, findings.size() < kMostMeasured ? replays : nullptr));
    }
    return findings;
}

} // namespace retrograde
