#include "core/analysis/findings/error_stories.h"
#include "core/analysis/findings/queries.h"

#include <algorithm>

namespace retrograde::stories {
namespace {

constexpr std::size_t kMostCutsShown = 3;

std::string shapeOf(const Trace& trace, TensorId tensor, EventId event) {
    return tensor ? shapeText(trace.layouts[trace.placementAt(tensor, event).layout].sizes) : "unknown";
}

void addNode(const Trace& trace, NodeId node, Story& story) {
    if (node && trace.nodes[node].stack) {
        const NodeRecord& record = trace.nodes[node];
        story.add(Role::Made, nodeName(trace, node) + " is made here", record.stack, record.born, node, record.tensor);
    }
}

/// "" or ", inside `MyBackward`".
std::string insideNode(const Trace& trace, const Failure& failure) {
    return failure.node ? ", inside " + nodeName(trace, failure.node) + "," : "";
}

void addReentry(const Trace& trace, const Failure& failure, Story& story) {
    if (failure.node) {
        addNode(trace, failure.node, story);
        story.note("this call is reentrant: it is made while {} runs, so the outer backward fails with it",
                   nodeName(trace, failure.node));
    }
}

/// Whether the tensor that failed is in one of the lists of the backward call.
bool isAmong(const Trace& trace, const Failure& failure, std::vector<TensorId> CallRecord::* list) {
    if (!failure.call || !failure.tensor) {
        return false;
    }
    const std::vector<TensorId>& tensors = trace.calls[failure.call].*list;
    return std::count(tensors.begin(), tensors.end(), failure.tensor) > 0;
}

void inputNeedsNoGradient(const Trace& trace, const Failure& failure, Story& story) {
    story.say("the gradient of {} is asked for, but it does not require grad", describeTensor(trace, failure.tensor));
    story.addBirth(Role::Cause, "made here, without `requires_grad`", failure.tensor);
    addFailure(failure, story, "its gradient is asked for here");
    story.note("an input must require grad before the ops that use it run, or they record no path to it");
}

} // namespace

void nonScalarRoot(const Trace& trace, const Failure& failure, Story& story) {
    const std::string shape = shapeOf(trace, failure.tensor, failure.event);
    if (failure.tensor && trace.layoutOf(failure.tensor).numel() == 1) {
        story.say("backward{} cannot seed {}: {}", insideNode(trace, failure), describeTensor(trace, failure.tensor),
                  failure.message);
    } else {
        story.say("backward{} starts from {}, which has shape {}, with no gradient to seed it",
                  insideNode(trace, failure), describeTensor(trace, failure.tensor), shape);
    }
    story.addBirth(Role::Made, "made here, with shape " + shape, failure.tensor);
    blameFailure(failure, story, "called here with no `gradient`");
    story.note("only a root of one element has an implicit seed of 1. PyTorch says that it makes one \"only for scalar "
               "outputs\"");
    addReentry(trace, failure, story);
}

void seedShapeMismatch(const Trace& trace, const Failure& failure, Story& story) {
    const std::string root = shapeOf(trace, failure.tensor, failure.event);
    const std::string seed = shapeOf(trace, failure.other, failure.event);
    if (failure.tensor && failure.other && root != seed) {
        story.say("backward{} starts from {}, which has shape {}, with a seed of shape {}", insideNode(trace, failure),
                  describeTensor(trace, failure.tensor), root, seed);
    } else {
        story.say("the seeds of backward do not fit its roots: {}", failure.message);
    }
    story.addBirth(Role::Made, "the root is made here, with shape " + root, failure.tensor);
    story.addBirth(Role::Made, "the seed is made here, with shape " + seed, failure.other);
    blameFailure(failure, story, "they meet here");
    story.note(
        "a seed must have exactly the shape of its root; it is not broadcast, and [1] is not []. PyTorch calls it "
        "a \"mismatch in shape\"");
    addReentry(trace, failure, story);
}

void noGradPath(const Trace& trace, const Failure& failure, Story& story) {
    const std::string subject = describeTensor(trace, failure.tensor);
    const bool root = isAmong(trace, failure, &CallRecord::roots);
    const bool input = !root && isAmong(trace, failure, &CallRecord::inputs);
    const std::vector<Cut> cuts =
        failure.tensor && !input ? ValueFlow(trace).cutsBefore(failure.tensor, failure.event) : std::vector<Cut>();
    if (input) {
        inputNeedsNoGradient(trace, failure, story);
    } else if (!cuts.empty()) {
        story.say("{} has no graph to go back through, because at {} {}", subject,
                  locationText(trace, cuts.front().stack), describeCut(trace, cuts.front()));
        for (std::size_t i = 0; i < std::min(cuts.size(), kMostCutsShown); ++i) {
            story.addCut(i == 0 ? Role::Cause : Role::Context, cuts[i]);
        }
        addFailure(failure, story, root ? "backward starts here, and finds no `grad_fn`" : "its graph is needed here");
        story.note("{}", explainCut(cuts.front()));
    } else if (root) {
        story.say("backward starts from {}, but nothing that it was computed from requires grad", subject);
        story.addBirth(Role::Made, "made here, from tensors that need no gradient", failure.tensor);
        blameFailure(failure, story, "called here");
    } else {
        story.say("{} has no graph: {}", subject, failure.message);
        story.addBirth(Role::Made, "made here", failure.tensor);
        blameFailure(failure, story, "refused here");
    }
    story.note("PyTorch says that the tensor \"does not require grad\"");
    addReentry(trace, failure, story);
}

void unusedInput(const Trace& trace, const Failure& failure, Story& story) {
    const std::string subject = describeTensor(trace, failure.tensor);
    const std::string asked = "its gradient is asked for here";
    const auto finish = [&] {
        story.note(
            "PyTorch says that the tensor was not \"used in the graph\". `allow_unused=True` would only turn its "
            "gradient into `None`");
        addReentry(trace, failure, story);
    };
    if (!failure.tensor || !failure.call) {
        story.say("{}", failure.message);
        blameFailure(failure, story, asked);
        finish();
        return;
    }
    const TensorRecord& input = trace.tensors[failure.tensor];
    const std::vector<TensorId>& roots = trace.calls[failure.call].roots;
    const std::string root = roots.size() == 1 ? describeTensor(trace, roots.front()) : "the outputs";
    const ValueFlow flow(trace);
    const std::optional<Cut> cut = flow.routesTo({failure.call}).cutFrom(failure.tensor);
    const ActionId flagged = lastAction(trace, Opcode::SetRequiresGrad, failure.tensor, failure.event);
    const bool isLate = !roots.empty() && input.born > trace.tensors[roots.front()].born;
    if (cut && cut->kind != CutKind::None) {
        story.say("no gradient reaches {} from {}, because at {} {}", subject, root, locationText(trace, cut->stack),
                  describeCut(trace, *cut));
        story.addCut(Role::Cause, *cut);
        story.note("{}", explainCut(*cut));
    } else if (input.gradFn || input.source || isLate) {
        story.say("the gradient of {} is asked for, but {} was not computed from it", subject, root);
        story.addBirth(Role::Cause, "made here, as a new tensor that the output does not use", failure.tensor);
        story.note("slicing, reshaping, converting or copying a tensor makes a new one, after it in the graph. Ask for "
                   "the gradient of the tensor that the forward pass was given, and slice that gradient");
    } else if (flagged && !roots.empty() && trace.actions[flagged].event > trace.tensors[roots.front()].born) {
        const ActionRecord& action = trace.actions[flagged];
        story.say("{} began to require grad only after {} was computed", subject, root);
        story.blame("too late: the forward pass has already run", action.stack, action.event, action.instruction,
                    failure.tensor);
    } else {
        story.say("the gradient of {} is asked for, but {} does not depend on it", subject, root);
        story.addBirth(Role::Made, "made here", failure.tensor);
    }
    if (!roots.empty() &&
        !locate(trace, trace.tensors[roots.front()].stack).onSameLineAs(locate(trace, failure.stack))) {
        story.addBirth(Role::Context, "the output is made here", roots.front());
    }
    addFailure(failure, story, asked);
    finish();
}

void invalidGradient(const Trace& trace, const Failure& failure, Story& story) {
    const bool inHook = failure.message.starts_with("a hook");
    story.say("{}{}", inHook ? "" : nodeName(trace, failure.node) + " gives an invalid gradient: ", failure.message);
    addNode(trace, failure.node, story);
    if (failure.blame) {
        const std::string label =
            failure.other ? "returns a gradient of shape " + shapeOf(trace, failure.other, failure.event) + " here"
                          : "returned here";
        story.blame(label, failure.blame, failure.event, failure.instruction, failure.other);
    }
    addFailure(failure, story, "refused here");
    if (inHook) {
        story.note("a hook returns `None`, or a gradient of the same shape and type as the one it was given");
    } else {
        story.note("a custom backward returns one value for each argument of forward, in order: a gradient of that "
                   "argument's shape, or `None` where it is not a tensor or needs no gradient");
    }
}

void backwardRaised(const Trace& trace, const Failure& failure, Story& story) {
    const std::string detail = failure.message.empty() ? "" : ": " + failure.message;
    const bool inNode = failure.run && trace.runs[failure.run].node == failure.node;
    const Symbol function = locate(trace, failure.stack).function;
    if (inNode || function.empty() || function == "<module>") {
        story.say("{} raises `{}`{}", nodeName(trace, failure.node), failure.exception.str(), detail);
    } else {
        story.say("`{}` raises `{}` during backward{}", function.str(), failure.exception.str(), detail);
    }
    addNode(trace, failure.node, story);
    blameFailure(failure, story, "raised here");
}

namespace {

/// The node whose derivative made this one, under `create_graph`; none if the user's own code made it.
NodeId differentiatedNode(const Trace& trace, const NodeRecord& node) {
    const auto run = std::find_if(trace.runs.rbegin(), trace.runs.rend(), [&](const RunRecord& candidate) {
        return candidate.start <= node.born && candidate.end && node.born <= candidate.end;
    });
    const bool isMadeByPyTorch =
        run != trace.runs.rend() && locate(trace, node.stack).onSameLineAs(locate(trace, trace.calls[run->call].stack));
    return isMadeByPyTorch ? run->node : NodeId();
}

void noSecondDerivative(const Trace& trace, const Failure& failure, NodeId first, Story& story) {
    const NodeRecord& node = trace.nodes[first];
    story.say("{} at {} can be differentiated only once, but backward goes through its gradient",
              makerName(trace, first), locationText(trace, node.stack));
    if (node.function) {
        story.note("its backward is marked with `@once_differentiable`");
    } else {
        story.note("PyTorch says that the derivative of {} \"is not implemented\"", makerName(trace, failure.node));
    }
    story.blame("this has no second derivative", node.stack, node.born,
                node.op ? trace.ops[node.op].instruction : InstructionId(), node.tensor);
    story.add(Role::Context, "its gradient is taken here, with `create_graph=True`", trace.nodes[failure.node].stack,
              trace.nodes[failure.node].born, failure.node);
    addFailure(failure, story, "and differentiated again here");
}

} // namespace

void notDifferentiable(const Trace& trace, const Failure& failure, Story& story) {
    if (!failure.node) {
        story.say("{}", failure.message);
        blameFailure(failure, story, "refused here");
        return;
    }
    const NodeRecord& node = trace.nodes[failure.node];
    if (const NodeId first = differentiatedNode(trace, node)) {
        noSecondDerivative(trace, failure, first, story);
        return;
    }
    const StackId stack = failure.blame ? failure.blame : node.stack;
    if (node.op) {
        story.say("backward reaches {} at {}, which has no derivative", makerName(trace, failure.node),
                  locationText(trace, stack));
        story.note(
            "the op runs in forward and leaves a node that fails only when a gradient arrives. PyTorch says that "
            "its derivative \"is not implemented\"");
    } else {
        story.say("backward cannot go through {}: {}", nodeName(trace, failure.node), failure.message);
    }
    story.blame("this has no derivative", stack, node.born, node.op ? trace.ops[node.op].instruction : InstructionId(),
                node.tensor);
    addFailure(failure, story, "its gradient is needed here");
}

} // namespace retrograde::stories
