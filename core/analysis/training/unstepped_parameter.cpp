#include "core/analysis/training/intent.h"

#include <algorithm>

namespace retrograde::training {
namespace {

using Reason = evidence::UnsteppedParameter::Reason;

/// The innermost line that makes them all, such as `model = Net()`. Failing that, where the first is made.
StackId commonOrigin(const Run& run, const std::vector<LeafId>& leaves) {
    const Sources& sources = run.trace.sources();
    const StackId first = run.ledger.leaves[leaves.front()].madeAt;
    for (const StackId frame : sources.unwind(first)) {
        const auto isOnLine = [&](StackId other) {
            return sources.frame(other).file == sources.frame(frame).file &&
                   sources.frame(other).span.line == sources.frame(frame).span.line;
        };
        const auto passesThrough = [&](LeafId leaf) {
            return std::ranges::any_of(sources.unwind(run.ledger.leaves[leaf].madeAt), isOnLine);
        };
        if (std::ranges::all_of(leaves, passesThrough)) {
            return frame;
        }
    }
    return first;
}

/// The clause that says why, and the label of the line to blame.
std::pair<Message, Message> wordsFor(const Run& run, const Intent& intent, const std::vector<LeafId>& leaves) {
    const Message optimizer = run.describe(intent.optimizer);
    const char* they = leaves.size() == 1 ? "it is" : "they are";
    const char* them = leaves.size() == 1 ? "it" : "them";
    switch (intent.reason) {
    case Reason::IdleOptimizer:
        return {compose("{} never steps", optimizer), "`step()` is never called on this optimizer"};
    case Reason::MadeAfterOptimizer:
        return {compose("{} {} after {} is built", they, run.ledger.leaves[leaves.front()].isCopy ? "copied" : "made",
                        optimizer),
                compose("{} new, and the optimizer does not know {}", they, them)};
    case Reason::OtherModel:
        return {compose("{} holds the parameters of another model", optimizer),
                "it is given parameters that get no gradient"};
    case Reason::MadeInForward:
        return {compose("each forward pass makes {} anew", them), "made again, with new values, at every call"};
    case Reason::PlainContainer:
        return {"`parameters()` does not look into a plain list, tuple or dict",
                "kept in a plain container, and so not registered"};
    case Reason::PlainTensor:
        return {"`parameters()` lists only a `Parameter`", "a plain tensor, and so not registered"};
    case Reason::ConvertedCopy:
        return {"the module holds the result of an op on the `Parameter`, which is a plain tensor",
                "what the module gets is no longer a `Parameter`, and so not registered"};
    case Reason::LeftOut:
        break;
    }
    if (!intent.optimizer) {
        return {compose("the updates by hand leave {} out", them), "made here"};
    }
    return {compose("no optimizer holds {}", them), compose("{} left out here", they)};
}

Finding explain(const Run& run, const Intent& intent, const std::vector<LeafId>& leaves) {
    const bool one = leaves.size() == 1;
    const LeafLife& life = run.lives.leaves[leaves.front()];
    const StackId made = commonOrigin(run, leaves);
    const StackId built = run.madeAt(intent.optimizer);
    const bool isAboutOptimizer = intent.reason == Reason::IdleOptimizer || intent.reason == Reason::OtherModel ||
                                  intent.reason == Reason::LeftOut;
    const auto [why, label] = wordsFor(run, intent, leaves);
    const Message holdsOthers = compose("{} is built without {}", run.describe(intent.optimizer), one ? "it" : "them");

    LedgerStory story(run);
    story.concerns(leaves);
    story.say("{} {} gradients and {} never updated, because {}", run.describe(leaves), one ? "gets" : "get",
              one ? "is" : "are", why);
    if (built && (isAboutOptimizer || !made)) {
        story.tell(Role::Cause, isAboutOptimizer ? label : holdsOthers, built);
    } else if (intent.reason == Reason::MadeAfterOptimizer || intent.reason == Reason::MadeInForward) {
        story.tell(Role::Context, compose("{} takes the parameters that exist now", run.describe(intent.optimizer)),
                   built);
        story.tell(Role::Cause, label, made);
    } else {
        story.tell(Role::Cause, isAboutOptimizer ? "made here" : label, made);
        story.tell(Role::Context, holdsOthers, built);
    }
    story.tell(story.finding.causedAt ? Role::Failed : Role::Cause,
               compose("backward gives {} that no update uses", one ? "a gradient" : "gradients"), life.firstGradient);

    std::int64_t elements = 0;
    for (const LeafId leaf : leaves) {
        elements += std::min(numel(run.ledger.leaves[leaf].sizes), INT64_MAX - elements);
    }
    story.note("0 of {} were trained in {}", counted(static_cast<std::size_t>(elements), "element"),
               counted(static_cast<std::size_t>(life.gradients), "backward call"));
    if (intent.reason == Reason::MadeAfterOptimizer || intent.reason == Reason::OtherModel) {
        if (const std::vector<LeafId> orphans = orphansOf(run, intent.optimizer, life.firstGradient);
            !orphans.empty()) {
            story.note("the optimizer holds {} that no gradient reaches, made at {}",
                       counted(orphans.size(), "parameter"), run.place(commonOrigin(run, orphans)));
        }
    }
    if (intent.isUnclear) {
        story.note("that may be meant. `requires_grad_(False)` would say so, and save the work");
    }
    if (life.firstGradient.row->isInLoop) {
        story.finding.iteration = life.firstGradient.row->number;
    }
    return story.finishAs(
        intent.isUnclear ? Severity::Note : Severity::Warning,
        evidence::UnsteppedParameter{intent.reason, run.names(leaves), made, built, life.firstGradient.stack()});
}

} // namespace

std::vector<Finding> findUnsteppedParameters(const Run& run) {
    std::map<std::pair<Intent, LineKey>, std::vector<LeafId>> groups;
    for (const auto& [leaf, intent] : intentsOfUnstepped(run)) {
        // Each such attribute needs a change of its own.
        const bool isByLine = intent.reason == Reason::PlainTensor || intent.reason == Reason::ConvertedCopy ||
                              intent.reason == Reason::PlainContainer || intent.reason == Reason::MadeInForward;
        groups[{intent, isByLine ? lineKey(run.trace, run.ledger.leaves[leaf].madeAt) : LineKey()}].push_back(leaf);
    }
    std::vector<Finding> findings;
    findings.reserve(groups.size());
    for (const auto& [key, leaves] : groups) {
        findings.push_back(explain(run, key.first, leaves));
    }
    return findings;
}

} // namespace retrograde::training
