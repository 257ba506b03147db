// What to change when a gradient's life is broken after backward.

#include "core/analysis/fixes/remedies/proposer.h"
#include "core/trace/ledger.h"

#include <set>

namespace retrograde::fixes {

namespace {

/// An edit at each place that makes one of the parameters.
std::vector<Edit> whereMade(const Trace& trace, const evidence::UnsteppedParameter& found, EditKind kind) {
    std::set<StackId> stacks;
    for (const std::string& name : found.parameters) {
        const LeafId leaf = trace.ledger ? trace.ledger->leafNamed(name) : LeafId();
        const StackId own = leaf ? trace.ledger->leaves[leaf].madeAt : StackId();
        stacks.insert(trace.sources().userFrame(own ? own : found.madeAt));
    }
    std::vector<Edit> edits;
    for (const StackId stack : stacks) {
        edits.push_back({.kind = kind, .stack = stack});
    }
    return edits;
}

} // namespace

void propose(Proposer& out, const evidence::UnsteppedParameter& found) {
    using Reason = evidence::UnsteppedParameter::Reason;
    const Message made = out.place(found.madeAt);
    const Message optimizer = out.place(found.optimizerAt);
    switch (found.reason) {
    case Reason::IdleOptimizer:
        out.addRewrite(
            compose("Call the optimizer's `step()` after the backward call at {}", out.place(found.backwardAt)),
            EditKind::AddStep, found.backwardAt, found.optimizerAt);
        break;
    case Reason::MadeAfterOptimizer:
        out.addRewrite(compose("Build the optimizer of {} after {}", optimizer, made), EditKind::BuildOptimizerLater,
                       found.optimizerAt, found.madeAt);
        out.add("Give the new parameters to the optimizer with `add_param_group`", {},
                "This keeps the state that it has for the others.");
        break;
    case Reason::OtherModel:
        out.add(compose("Give the optimizer at {} the parameters of the model that computes the loss", optimizer));
        break;
    case Reason::MadeInForward:
        out.add(compose("Move what {} makes into `__init__`, and keep it as an attribute", made));
        break;
    case Reason::PlainContainer:
        out.add(compose("Keep what {} makes in an `nn.ModuleList`, `nn.ModuleDict` or `nn.ParameterList`", made),
                whereMade(out.trace, found, EditKind::RegisterContainer),
                "They then appear in `state_dict()`, which older checkpoints lack.");
        break;
    case Reason::PlainTensor:
        out.add(compose("Wrap the tensor at {} in `nn.Parameter`", made),
                whereMade(out.trace, found, EditKind::MakeParameter));
        break;
    case Reason::ConvertedCopy:
        out.add(compose("At {}, convert the tensor first and wrap it in `nn.Parameter` last", made),
                whereMade(out.trace, found, EditKind::MakeParameter));
        break;
    case Reason::LeftOut:
        out.add(found.optimizerAt ? compose("To train them, add them to the optimizer at {}", optimizer)
                                  : Message("To train them, update them with the others"));
        break;
    }
}

void propose(Proposer& out, const evidence::DiscardedGradient& found) {
    const Message clearing = out.place(found.clearedAt);
    if (found.isClearedAfterStep) {
        out.addRewrite(compose("Remove the clearing at {}; the one after the step is enough", clearing),
                       EditKind::RemoveClearing, found.clearedAt);
    } else {
        out.addRewrite(
            compose("Move the clearing at {} to just after the step at {}", clearing, out.place(found.stepAt)),
            EditKind::ClearAfterStep, found.clearedAt, found.stepAt);
    }
}

void propose(Proposer& out, const evidence::StaleGradient& found) {
    const Message update = out.place(found.updateAt);
    out.addRewrite(found.byOptimizer ? compose("Call `zero_grad()` once for each step at {}", update)
                                     : compose("Set each `.grad` to `None` after the update at {}", update),
                   EditKind::AddClearing, found.updateAt, found.backwardAt);
}

void propose(Proposer& out, const evidence::MissingBackward& found) {
    out.add(compose("Call `backward()` on {} before the step at {}", found.loss ? out.describe(found.loss) : "the loss",
                    out.place(found.stepAt)),
            {{.kind = EditKind::AddBackward, .stack = found.stepAt, .tensor = found.loss}});
}

void propose(Proposer& out, const evidence::MisplacedClip& found) {
    const Message clip = out.place(found.clipAt);
    if (found.flaw == evidence::MisplacedClip::Flaw::BeforeUnscaling) {
        out.addRewrite(compose("Call the scaler's `unscale_(optimizer)` before the clip at {}", clip),
                       EditKind::UnscaleBeforeClip, found.clipAt, found.stepAt);
        return;
    }
    out.addRewrite(compose("Move the clip at {} between the backward call at {} and the step at {}", clip,
                           out.place(found.backwardAt), out.place(found.stepAt)),
                   EditKind::ClipBeforeStep, found.clipAt, found.stepAt);
}

void propose(Proposer& out, const evidence::LostUpdate& found) {
    if (found.dtype != DType::Half && found.dtype != DType::BFloat16) {
        out.add(
            compose("Raise the learning rate of the update at {}, or the scale of the loss", out.place(found.stepAt)));
        return;
    }
    const Message instead = found.castAt ? compose(", without the cast at {}", out.place(found.castAt)) : Message();
    out.add(compose("Keep the parameters in float32{}, and run forward under `torch.autocast`", instead), {},
            "Weights, gradients and the optimizer's state then take twice the memory. An optimizer with stochastic "
            "rounding or Kahan summation needs less.");
}

void propose(Proposer& out, const evidence::Divergence& found) {
    const Message place = out.place(found.optimizerAt ? found.optimizerAt : found.stepAt);
    if (found.learningRate) {
        out.add(compose("Lower the learning rate at {} from {:g}, to a tenth or less", place, *found.learningRate));
    } else {
        out.add(compose("Lower the learning rate at {}, to a tenth or less", place));
    }
    out.add(compose("Clip the gradients before the step at {}", out.place(found.stepAt)), {},
            "The numbers then stay finite, but a rate that is too high still keeps the loss from settling.");
}

void propose(Proposer& out, const evidence::NonFiniteUpdate& found) {
    const Message place = out.place(found.optimizerAt ? found.optimizerAt : found.stepAt);
    if (found.dtype == DType::Half) {
        out.add("Keep the parameters in float32, and get float16 arithmetic from `torch.autocast` with a `GradScaler`");
    }
    if (found.lostEpsilon && found.dtype == DType::Half) {
        out.add(compose("Pass `eps=1e-4` to the optimizer at {}", place), {},
                "Small gradients then give smaller updates.");
    } else if (found.lostEpsilon) {
        out.add(compose("Give the optimizer at {} an `eps` above zero", place));
    } else if (found.dtype != DType::Half) {
        out.add(compose("Check the learning rate of the optimizer at {}, and any state that it has loaded", place));
    }
}

} // namespace retrograde::fixes
