#include "core/analysis/findings/cut_steps.h"
#include "core/analysis/findings/queries.h"

namespace retrograde {
namespace {

bool isReentrantCheckpoint(const Cut& cut) {
    return cut.kind == CutKind::FunctionBody && cut.name == "CheckpointFunction";
}

Message cutLabel(const Cut& cut) {
    switch (cut.kind) {
    case CutKind::Detach:
    case CutKind::Data:
        return "the graph is cut here";
    case CutKind::NoGrad:
        return "computed here with grad mode off";
    case CutKind::Discrete:
        return compose("the graph ends here: `{}` has a discrete result", cut.name.str());
    case CutKind::Copied:
        return "the values are copied here, without their graph";
    case CutKind::Read:
        return "the value leaves the graph here";
    case CutKind::Frozen:
        return "frozen here";
    case CutKind::FunctionBody:
        return "the graph is cut inside this call";
    case CutKind::NonDifferentiable:
        return "marked as not differentiable here";
    case CutKind::NoneReturned:
        return "its gradient is returned as `None` here";
    case CutKind::NoCreateGraph:
        return "the gradient is computed here, without `create_graph=True`";
    case CutKind::Collective:
        return "this collective copies the values, without their graph";
    case CutKind::NoDerivative:
    case CutKind::None:
        break;
    }
    return "no gradient goes back through this";
}

Message explainCut(const Cut& cut) {
    switch (cut.kind) {
    case CutKind::Detach:
    case CutKind::Data:
        return "What is computed from the detached tensor keeps its value, but is a constant to backward.";
    case CutKind::NoGrad:
        return "Under `no_grad` or `inference_mode`, ops make no nodes, so their results are constants to backward.";
    case CutKind::Discrete:
        return "Only floating tensors carry gradients, and converting back to float does not restore the graph. "
               "Train on the scores from before this op, or on a soft version of it.";
    case CutKind::Copied:
        return "`torch.tensor(...)` copies numbers into a new leaf. `torch.stack` joins tensors and keeps their graph.";
    case CutKind::Read:
        return "Python numbers and NumPy arrays have no graph, and a tensor made from them starts a new one.";
    case CutKind::Frozen:
        return "Ops make nodes only when one of their inputs requires grad.";
    case CutKind::FunctionBody:
        return isReentrantCheckpoint(cut)
                   ? "With `use_reentrant=True`, a checkpoint joins the graph only if one of its own arguments "
                     "requires grad; the parameters inside it do not count. `use_reentrant=False` has no such rule."
                   : "A Function's forward runs with grad mode off, so only the arguments of `apply` get gradients.";
    case CutKind::NonDifferentiable:
        return "A result given to `mark_non_differentiable` has no `grad_fn`.";
    case CutKind::NoneReturned:
        return "Autograd takes `None` from a custom backward to mean that the input has no gradient.";
    case CutKind::NoCreateGraph:
        return "Without `create_graph=True` a gradient is a plain tensor, which cannot be differentiated again.";
    case CutKind::Collective:
        return "The collectives of `torch.distributed` have no derivative, even for a rank's own part of the result.";
    case CutKind::NoDerivative:
    case CutKind::None:
        break;
    }
    return "The op has no derivative for that argument.";
}

} // namespace

Message describeCut(const Trace& trace, const Cut& cut) {
    const Message tensor = describeTensor(trace, cut.tensor);
    const Message name = asCode(cut.name.str());
    switch (cut.kind) {
    case CutKind::Detach:
        return tensor + " is detached";
    case CutKind::Data:
        return "`.data` takes " + tensor + " out of the graph";
    case CutKind::NoGrad:
        return tensor + " is used with grad mode off";
    case CutKind::Discrete:
        return name + " turns " + tensor + " into integers or booleans";
    case CutKind::Copied:
        return tensor + " is copied into a new tensor";
    case CutKind::Read:
        return name + " takes " + tensor + " out of the graph";
    case CutKind::Frozen:
        return tensor + " is frozen";
    case CutKind::FunctionBody:
        return isReentrantCheckpoint(cut) ? "a reentrant checkpoint uses " + tensor + " without recording it"
                                          : "the forward of " + name + " uses " + tensor + " without recording it";
    case CutKind::NonDifferentiable:
        return name + " marks its result as not differentiable";
    case CutKind::NoneReturned:
        return "the backward of " + name + " returns `None` for " + tensor;
    case CutKind::NoCreateGraph:
        return "a gradient is computed without `create_graph=True`";
    case CutKind::Collective:
        return "a collective sends " + tensor + " on without its graph";
    case CutKind::NoDerivative:
    case CutKind::None:
        break;
    }
    return name + " passes no gradient back to " + tensor;
}

void blameCut(const Trace& trace, const Cut& cut, Story& story) {
    story.blame(cutLabel(cut), cut.stack, cut.event, cut.instruction, cut.tensor);
    if (cut.kind == CutKind::NoGrad) {
        story.addModeChange(lastAction(trace, Opcode::SetGradMode, {}, cut.event));
    }
    story.note("{}", explainCut(cut));
}

} // namespace retrograde
