#include "core/analysis/fixes/candidate.h"

#include "core/analysis/findings/wording.h"
#include "core/analysis/fixes/changes.h"
#include "core/analysis/fixes/diff.h"
#include "core/analysis/fixes/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

namespace retrograde::fixes {
namespace {

using Result = Candidate::Result;

constexpr std::size_t kMostFixes = 4;
constexpr std::size_t kMostWays = 3;
constexpr double kNoticeableDistance = 1e-3;

/// Lower is better.
std::array<int, 5> rankOf(const Trace& trace, const Candidate& candidate) {
    const int hides = candidate.hides ? 1 : 0;
    const int alters = candidate.alters ? 1 : 0;
    int changes = 0;
    if (candidate.changed && !candidate.correctsForward) {
        changes = candidate.changesLoss() ? 2 : 1;
    }
    const auto result = static_cast<int>(candidate.result);
    if (trace.inputKind == InputKind::ModelFile) {
        return {hides, result, alters, changes};
    }
    // That a replay cannot try a patch says nothing against it.
    const bool isOpen = candidate.result == Result::Untried && candidate.isWritten();
    return {hides, alters, isOpen ? 0 : result, candidate.isWritten() ? 0 : 1, changes};
}

bool isSamePatch(const Candidate& a, const Candidate& b) {
    if (a.source || a.patches.empty() || b.patches.empty()) {
        return a.source && a.source == b.source;
    }
    return a.patches.front().replacements == b.patches.front().replacements;
}

void keepTheBest(const Trace& trace, std::vector<Candidate>& candidates) {
    // A remedy that we cannot write as a patch is still advice, where there is no better.
    const auto isUnwritten = [](const Candidate& each) { return each.result == Result::Unwritten; };
    const auto isBetter = [&](const Candidate& each) { return !isUnwritten(each) && !each.hides && !each.alters; };
    if (std::ranges::any_of(candidates, isBetter)) {
        std::erase_if(candidates, isUnwritten);
    }
    // That a fix leads to another error is worth telling only if it is the tempting one, or all there is.
    if (std::ranges::count(candidates, Result::Clean, &Candidate::result) > 0) {
        std::erase_if(candidates,
                      [](const Candidate& each) { return each.result == Result::OtherProblem && !each.hides; });
    }
    std::ranges::stable_sort(candidates, {}, [&](const Candidate& each) { return rankOf(trace, each); });
    std::vector<Candidate> best;
    for (Candidate& candidate : candidates) {
        const auto isSame = [&](const Candidate& other) { return isSamePatch(candidate, other); };
        if (best.size() < kMostFixes && std::ranges::none_of(best, isSame)) {
            best.push_back(std::move(candidate));
        }
    }
    candidates = std::move(best);
}

void addModelFilePatch(const Trace& trace, const std::string& source, Fix& fix) {
    const std::string name = std::filesystem::path(trace.path).filename().string();
    const std::string& before = trace.sources().file(FileId(0)).text();
    fix.changes = {{trace.path, name, before, source}};
    fix.patch = Diff(before, source).unified(name);
    fix.patchedSource = source;
}

void addRecordingPatch(const Trace& trace, const Candidate& candidate, Fix& fix) {
    auto plan = std::make_shared<FixPlan>();
    plan->caveat = candidate.caveats.joined();
    plan->hides = candidate.hides;
    for (const Patch& patch : std::span(candidate.patches).first(std::min(candidate.patches.size(), kMostWays))) {
        Changes& changes = plan->ways.emplace_back();
        const auto texts = patchedTexts(trace.sources(), patch);
        for (const auto& [file, text] : *texts) {
            changes.push_back(changeOf(trace, file, text));
        }
    }
    if (!candidate.patches.front().isGuess) {
        fix.changes = plan->ways.front();
        fix.patch = unifiedDiff(fix.changes);
    }
    fix.plan = std::move(plan);
}

Message distanceFrom(const Candidate& first, const Candidate& candidate) {
    if (&candidate == &first || first.result != Result::Clean || candidate.result != Result::Clean) {
        return {};
    }
    const std::optional<double> distance = gradientDistance(*first.trace, *candidate.trace);
    if (!distance || *distance <= kNoticeableDistance) {
        return {};
    }
    const std::string percent = fmt::format("{:.{}f}", 100 * *distance, *distance < 0.1 ? 1 : 0);
    return compose("Its gradients differ from those of the first fix by {}%.", Message::value(percent));
}

Fix fixOf(const Trace& trace, const Candidate& candidate, const Candidate& first) {
    const bool isModelFile = trace.inputKind == InputKind::ModelFile;
    Fix fix{.summary = candidate.summary + ".", .worked = candidate.result == Result::Clean};
    fix.verified = fix.worked && isModelFile;
    if (fix.worked || candidate.result == Result::OtherProblem) {
        fix.tried = isModelFile ? Tried::Engine : Tried::Replay;
    }
    if (candidate.source) {
        addModelFilePatch(trace, *candidate.source, fix);
    } else if (!candidate.patches.empty()) {
        addRecordingPatch(trace, candidate, fix);
    }
    Caveats caveats = candidate.caveats;
    caveats.add(candidate.observed);
    if (candidate.changed) {
        caveats.add(compose("It changes the forward value of {}.",
                            candidate.changesLoss() ? "the loss" : asCode(candidate.changed->name)));
    }
    caveats.add(distanceFrom(first, candidate));
    fix.caveat = caveats.joined();
    return fix;
}

} // namespace

void Caveats::add(const Message& sentence) {
    if (!sentence.empty() && std::ranges::find(sentences_, sentence) == sentences_.end()) {
        sentences_.push_back(sentence);
    }
}

void Caveats::add(const Caveats& more) {
    for (const Message& sentence : more.sentences_) {
        add(sentence);
    }
}

Message Caveats::joined() const {
    Message all;
    for (const Message& sentence : sentences_) {
        all += all.empty() ? sentence : " " + sentence;
    }
    return all;
}

std::vector<Fix> present(const Trace& trace, const Finding& finding, std::vector<Candidate> candidates) {
    keepTheBest(trace, candidates);
    std::vector<Fix> fixes;
    if (!candidates.empty() && candidates.front().hides) {
        fixes.push_back({.summary = compose("Remove the cause at {}. I have no patch for that, and what follows only "
                                            "hides it.",
                                            describePlace(trace, finding.causedAt))});
    }
    for (const Candidate& candidate : candidates) {
        fixes.push_back(fixOf(trace, candidate, candidates.front()));
    }
    return fixes;
}

} // namespace retrograde::fixes
