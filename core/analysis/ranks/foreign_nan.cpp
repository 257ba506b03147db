// A rank cannot see where a NaN was born that a collective has brought it.

#include "core/analysis/findings/queries.h"
#include "core/analysis/ranks/faults.h"
#include "core/trace/ledger.h"

#include <algorithm>

namespace retrograde::ranks {
namespace {

const evidence::NonFiniteBirth* birthOf(const Finding& finding) {
    if (const auto* gradient = std::get_if<evidence::NonFiniteGradient>(finding.evidence.get())) {
        return &gradient->birth;
    }
    const auto* loss = std::get_if<evidence::NonFiniteLoss>(finding.evidence.get());
    return loss != nullptr ? &loss->birth : nullptr;
}

const NonFiniteSpell* spellIn(const Process& process, std::int64_t iteration) {
    const auto found = std::ranges::find_if(process.nonFinite, [&](const NonFiniteSpell& spell) {
        return spell.first <= iteration && iteration <= spell.last;
    });
    return found != process.nonFinite.end() ? &*found : nullptr;
}

/// Whether what a finding takes for the birth is the result of a collective.
bool isBornInCollective(const Trace& run, const Finding& finding) {
    const evidence::NonFiniteBirth* birth = birthOf(finding);
    if (birth == nullptr || (finding.original && !finding.step)) {
        return false;
    }
    return std::ranges::any_of(run.job->own->calls,
                               [&](const CollectiveCall& call) {
                                   return call.stack == finding.causedAt ||
                                          (call.origin && call.origin == finding.causedAt);
                               }) ||
           (birth->cause == evidence::NonFiniteBirth::Cause::Data &&
            passesThrough(run, finding.causedAt, "torch/distributed/tensor/_api.py")) ||
           (birth->op && !finding.original && run.ops[birth->op].name.str().find("c10d") != std::string::npos);
}

Finding foreignFinding(const Trace& run, std::optional<std::int64_t> iteration, StackId stack,
                       const Finding* replaced) {
    JobStory story(run);
    const std::vector own{run.rank.value_or(0)};
    story.say("a NaN or an infinity comes to {} from another rank, through a collective at {}", ranksText(own),
              describePlace(run, stack));
    story.addOn(own, Role::Cause, "what this rank gives is finite, and what it gets back is not", stack);
    story.note("I cannot tell which line bears it without that rank's file");
    story.finding.iteration = iteration;
    if (replaced != nullptr) {
        story.finding.raisedAt = replaced->raisedAt;
    }
    return story.conclude(evidence::NonFiniteGradient{{.cause = evidence::NonFiniteBirth::Cause::OtherRank}},
                          replaced != nullptr ? replaced->severity : Severity::Warning);
}

} // namespace

bool isNonFinite(const Finding& finding) {
    return finding.severity != Severity::Note &&
           (birthOf(finding) != nullptr || finding.kind == FindingKind::NonFiniteUpdate);
}

bool isForeignNan(const Finding& finding) {
    const evidence::NonFiniteBirth* birth = birthOf(finding);
    return birth != nullptr && birth->cause == evidence::NonFiniteBirth::Cause::OtherRank;
}

void markForeignNan(const Trace& run, std::vector<Finding>& findings) {
    for (Finding& finding : findings) {
        if (isNonFinite(finding) && isBornInCollective(run, finding)) {
            finding = foreignFinding(run, finding.iteration, finding.causedAt, &finding);
        }
    }
    const Process& process = *run.job->own;
    const std::vector<NonFiniteIteration> incidents =
        run.ledger ? nonFiniteIterations(*run.ledger) : std::vector<NonFiniteIteration>();
    const auto incident = std::ranges::find(incidents, false, &NonFiniteIteration::isHandled);
    if (incident == incidents.end() || incident->what != NonFiniteIteration::What::Gradient ||
        spellIn(process, incident->iteration) != nullptr ||
        std::ranges::none_of(process.calls, &CollectiveCall::reduces)) {
        return;
    }
    // Gradients that are never reduced can be spoilt by the rank itself.
    const auto isOwn = [&](const Finding& finding) {
        const evidence::NonFiniteBirth* birth = birthOf(finding);
        return isNonFinite(finding) && birth != nullptr &&
               birth->cause != evidence::NonFiniteBirth::Cause::NotRecorded &&
               finding.iteration.value_or(0) <= incident->iteration;
    };
    if (std::ranges::any_of(findings, isOwn)) {
        return;
    }
    const auto worst = std::ranges::find_if(findings, isNonFinite);
    Finding foreign = foreignFinding(run, incident->row->isInLoop ? std::optional(incident->iteration) : std::nullopt,
                                     incident->stack, worst != findings.end() ? &*worst : nullptr);
    std::erase_if(findings, isNonFinite);
    findings.push_back(std::move(foreign));
}

void addSpread(const Process& bearer, Finding& finding, std::size_t otherRanks) {
    const NonFiniteSpell* spell = spellIn(bearer, finding.iteration.value_or(0));
    if (spell == nullptr || otherRanks == 0) {
        return;
    }
    const CollectiveCall& call = bearer.calls[spell->call];
    finding.story.push_back({.role = Role::Context,
                             .label = compose("`{}` takes it from rank {} to {}", call.op.str(),
                                              bearer.rank.value_or(0), counted(otherRanks, "other rank")),
                             .stack = call.stack,
                             .rank = bearer.rank});
}

} // namespace retrograde::ranks
