// What to change when a gradient's life is broken after backward.

#include "core/analysis/fixes/remedies/proposer.h"

namespace retrograde::fixes {

void propose(Proposer& out, const evidence::UnsteppedParameter& found) {
    using Reason = evidence::UnsteppedParameter::Reason;
    const Message made = out.place(found.madeAt);
    switch (found.reason) {
    case Reason::IdleOptimizer:
        out.add(compose("Call the optimizer's `step()` after the backward call at {}", out.place(found.backwardAt)));
        break;
    case Reason::MadeAfterOptimizer:
        out.add(compose("Build the optimizer of {} after {}", out.place(found.optimizerAt), made));
        out.add("Give the new parameters to the optimizer with `add_param_group`", {},
                "This keeps the state that it has for the others.");
        break;
    case Reason::OtherModel:
        out.add(compose("Give the optimizer at {} the parameters of the model that computes the loss",
                        out.place(found.optimizerAt)));
        break;
    case Reason::MadeInForward:
        out.add(compose("Move what {} makes into `__init__`, and keep it as an attribute", made));
        break;
    case Reason::PlainContainer:
        out.add(compose("Keep what {} makes in an `nn.ModuleList`, `nn.ModuleDict` or `nn.ParameterList`", made));
        break;
    case Reason::PlainTensor:
        out.add(compose("Wrap the tensor at {} in `nn.Parameter`", made));
        break;
    case Reason::ConvertedCopy:
        out.add(compose("At {}, convert the tensor first and wrap it in `nn.Parameter` last", made));
        break;
    case Reason::LeftOut:
        out.add(found.optimizerAt
                    ? compose("To train them, add them to the optimizer at {}", out.place(found.optimizerAt))
                    : Message("To train them, update them with the others"));
        break;
    }
}

void propose(Proposer& out, const evidence::DiscardedGradient& found) {
    const Message clearing = out.place(found.clearedAt);
    if (found.isClearedAfterStep) {
        out.add(compose("Remove the clearing at {}; the one after the step is enough", clearing));
    } else if (found.starvesStep) {
        out.add(
            compose("Move the clearing at {} before the backward call at {}", clearing, out.place(found.backwardAt)));
    } else {
        out.add(compose("Move the clearing at {} to just after the step at {}", clearing, out.place(found.stepAt)));
    }
}

void propose(Proposer& out, const evidence::StaleGradient& found) {
    if (found.byOptimizer) {
        out.add(compose("Call `zero_grad()` on the optimizer after its step at {}", out.place(found.updateAt)));
    } else {
        out.add(compose("Set each `.grad` to `None` after the update at {}", out.place(found.updateAt)));
    }
}

void propose(Proposer& out, const evidence::MissingBackward& found) {
    out.add(compose("Call `backward()` on {} before the step at {}", found.loss ? out.describe(found.loss) : "the loss",
                    out.place(found.stepAt)));
}

void propose(Proposer& out, const evidence::MisplacedClip& found) {
    const Message clip = out.place(found.clipAt);
    if (found.flaw == evidence::MisplacedClip::Flaw::BeforeUnscaling) {
        out.add(compose("Call the scaler's `unscale_(optimizer)` before the clip at {}", clip));
    } else {
        out.add(compose("Move the clip at {} between the backward call at {} and the step at {}", clip,
                        out.place(found.backwardAt), out.place(found.stepAt)));
    }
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
