#include "core/analysis/training/checks.h"

#include <algorithm>
#include <cmath>

namespace retrograde::training {
namespace {

using Clips = std::vector<const ClipFate*>;
using Flaw = evidence::MisplacedClip::Flaw;

/// Whether a person would write it: 1, 0.25, 5000.
bool isRound(double number) {
    const double digits = number / std::pow(10.0, std::floor(std::log10(number)) - 1);
    return std::abs(digits - std::round(digits)) < 1e-4;
}

/// Whether the threshold is a limit on the true gradients, though it meets scaled ones.
bool lacksScale(const ClipFate& clip) {
    const double scale = clip.at.row->scale.value_or(1);
    const double threshold = clip.at.value.value_or(0);
    if (!clip.findsNew || !clip.unscaling || scale < 8 || !(threshold > 0)) {
        return false;
    }
    const double effective = threshold / scale;
    if (isRound(effective) && !isRound(threshold)) {
        return false;
    }
    return effective < 0.05;
}

double largestNorm(const Run& run, const Clips& clips) {
    double largest = 0;
    for (const ClipFate* clip : clips) {
        const double norm = run.ledger.gradNormOf(*clip->update.row, run.ledger.sets[clip->at.act->leaves]).value_or(0);
        largest = std::isfinite(norm) ? std::max(largest, norm) : largest;
    }
    return largest;
}

Finding finish(LedgerStory& story, const Run& run, const Clips& faulty, std::size_t total, Flaw flaw) {
    const ClipFate& first = *faulty.front();
    story.concerns(run.ledger.sets[first.at.act->leaves]);
    story.recurs(first.at, std::ssize(faulty), static_cast<std::int64_t>(total), "call");
    const auto earlier = std::ranges::partition_point(
        run.lives.backwards, [&](const BackwardFate& call) { return call.at.order < first.at.order; });
    const bool wantsEarlier = flaw != Flaw::BeforeBackward && earlier != run.lives.backwards.begin();
    const StackId backward = wantsEarlier ? std::prev(earlier)->at.stack() : first.backward.stack();
    return story.finish(
        evidence::MisplacedClip{flaw, first.at.stack(), backward, first.update.stack(), first.at.value.value_or(0)});
}

Finding explainScaled(const Run& run, const Clips& faulty, std::size_t total) {
    const ClipFate& first = *faulty.front();
    const double scale = first.at.row->scale.value_or(1);
    const double threshold = first.at.value.value_or(0);
    LedgerStory story(run);
    story.say("the clip at {} comes before the gradients are unscaled, so its threshold of {:g} is in effect {:.2g}",
              run.place(first.at.stack()), threshold, threshold / scale);
    story.tell(Role::Cause, compose("the gradients are still {:g} times too large here", scale), first.at);
    story.tell(Role::Failed, compose("what the clip has left is divided by {:g}", scale), first.unscaling);
    if (const double norm = largestNorm(run, faulty); norm > 0) {
        story.note("the true gradients of {} reach a norm of {:.3g}",
                   run.describe(run.ledger.sets[first.at.act->leaves]), norm);
    }
    return finish(story, run, faulty, total, Flaw::BeforeUnscaling);
}

Finding explainIdle(const Run& run, const Clips& faulty, std::size_t total) {
    const ClipFate& first = *faulty.front();
    const bool isLate = first.findsUsed && first.backward.row != first.at.row;
    const Message leaves = run.describe(run.ledger.sets[first.at.act->leaves]);
    LedgerStory story(run);
    if (isLate) {
        story.say("the clip at {} comes after the update, so {} gets the gradients of {} unclipped",
                  run.place(first.at.stack()), run.describe(first.update.act->optimizer), leaves);
        story.tell(Role::Context, "the update uses the gradients as they are", Moment{first.at.row, first.update.act});
        story.tell(Role::Cause, "only then are they clipped", first.at);
    } else {
        story.say("the clip at {} comes before backward, so {} gets the gradients of {} unclipped",
                  run.place(first.at.stack()), run.describe(first.update.act->optimizer), leaves);
        story.tell(Role::Cause, "there is no new gradient to clip yet", first.at);
        story.tell(Role::Made, "the gradients come only now", first.backward);
        story.tell(Role::Failed, "the update uses them as they are", first.update);
    }
    if (const double norm = largestNorm(run, faulty); norm > 0 && first.at.value) {
        story.note("the threshold is {:g}, and the gradients reach a norm of {:.3g}", *first.at.value, norm);
    }
    return finish(story, run, faulty, total, isLate ? Flaw::AfterUpdate : Flaw::BeforeBackward);
}

} // namespace

std::vector<Finding> findMisplacedClips(const Run& run) {
    std::map<StackId, Clips> sites;
    for (const ClipFate& clip : run.lives.clips) {
        if (clip.update) {
            sites[clip.at.stack()].push_back(&clip);
        }
    }
    std::vector<Finding> findings;
    for (const auto& [stack, clips] : sites) {
        Clips scaled;
        Clips idle;
        for (const ClipFate* clip : clips) {
            if (lacksScale(*clip)) {
                scaled.push_back(clip);
            } else if (!clip->findsNew && clip->backward) {
                idle.push_back(clip);
            }
        }
        const bool neverHolds = std::ranges::all_of(clips, &ClipFate::isUpdateUnclipped);
        if (2 * scaled.size() > clips.size()) {
            findings.push_back(explainScaled(run, scaled, clips.size()));
        } else if (!idle.empty() && neverHolds) {
            findings.push_back(explainIdle(run, idle, clips.size()));
        }
    }
    return findings;
}

} // namespace retrograde::training
