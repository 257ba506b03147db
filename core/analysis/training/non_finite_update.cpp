#include "core/analysis/training/checks.h"

#include <algorithm>

namespace retrograde::training {
namespace {

/// The step that spoils the leaves. None if the program's own code had a hand in their gradients or weights.
Moment spoilingStep(const Run& run, const NonFiniteIteration& spoiled) {
    Moment step;
    const std::vector<Act>& acts = run.ledger.actsOf(*spoiled.row);
    for (std::size_t i = 0; i < acts.size(); ++i) {
        if (!std::ranges::binary_search(run.ledger.sets[acts[i].leaves], spoiled.leaves.front())) {
            continue;
        }
        if (acts[i].kind == ActKind::Changed || acts[i].kind == ActKind::Written) {
            return {};
        }
        step = acts[i].kind == ActKind::Updated ? Moment{spoiled.row, &acts[i], spoiled.row->values[i]} : step;
    }
    return step;
}

} // namespace

std::vector<Finding> findNonFiniteUpdate(const Run& run) {
    const std::vector<NonFiniteIteration> all = nonFiniteIterations(run.ledger);
    const auto spoiled = std::ranges::find(all, false, &NonFiniteIteration::isHandled);
    if (spoiled == all.end() || spoiled->what != NonFiniteIteration::What::Weight) {
        return {};
    }
    const Moment step = spoilingStep(run, *spoiled);
    const std::optional<double> norm = run.ledger.gradNormOf(*spoiled->row, spoiled->leaves);
    if (!step || !step.act->optimizer || !norm) {
        return {};
    }
    const LedgerOptimizer& optimizer = run.ledger.optimizers[step.act->optimizer];
    const std::optional<DType> dtype = run.ledger.leaves[spoiled->leaves.front()].dtype;
    const bool losesEpsilon =
        optimizer.epsilon &&
        (*optimizer.epsilon == 0 || (dtype == DType::Half && floatToHalf(static_cast<float>(*optimizer.epsilon)) == 0));

    LedgerStory story(run);
    story.concerns(spoiled->leaves);
    story.say("the step of {} at {} makes {} non-finite, from finite gradients", run.describe(step.act->optimizer),
              run.place(step.stack()), run.describe(spoiled->leaves));
    story.tell(Role::Context,
               losesEpsilon ? compose("`eps` is {:g}", *optimizer.epsilon)
                            : compose("{} is built here", run.describe(step.act->optimizer)),
               optimizer.madeAt);
    story.tell(Role::Cause,
               compose("the gradients go in with a norm of {:.3g}, and the weights come out non-finite", *norm), step);
    if (losesEpsilon && *optimizer.epsilon > 0) {
        story.note(
            "the parameters are float16, and so is the optimizer's state. That type holds nothing below 6e-08, so "
            "`eps` is 0 in it, and so is the square of a small gradient: the step divides by zero");
    } else if (losesEpsilon) {
        story.note("with no `eps`, an element whose gradient is zero gets the update 0/0");
    } else if (dtype == DType::Half) {
        story.note("the parameters are float16, and so is the optimizer's state. That type holds only sizes from 6e-08 "
                   "to 65504");
    } else if (step.value) {
        story.note("the learning rate is {:g}", *step.value);
    }
    if (step.row->isInLoop) {
        story.note("it happens in iteration {}, and every later one inherits it", step.row->number);
    }
    return {story.finish(evidence::NonFiniteUpdate{run.names(spoiled->leaves), dtype, step.stack(), optimizer.madeAt,
                                                   losesEpsilon ? optimizer.epsilon : std::nullopt})};
}

} // namespace retrograde::training
