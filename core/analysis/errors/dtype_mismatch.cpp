#include "core/analysis/errors/tellers.h"
#include "core/analysis/findings/queries.h"
#include "core/trace/fault_detail.h"

namespace retrograde::stories {
namespace {

std::string_view typeOf(const Trace& trace, TensorId tensor) {
    return dtypeName(trace.layoutOf(tensor).dtype);
}

/// The first tensor on the way to this one that already had its type: where the type came in.
TensorId sourceOfType(const Trace& trace, TensorId tensor) {
    for (;;) {
        const TensorRecord& record = trace.tensors[tensor];
        TensorId earlier;
        const auto consider = [&](std::size_t, TensorId input) {
            const bool isSameType = trace.layoutOf(input).dtype == trace.layoutOf(tensor).dtype;
            if (!earlier && input < tensor && isSameType && trace.tensors[input].origin != Origin::Number) {
                earlier = input;
            }
        };
        if (record.op) {
            forEachInput(trace, record.op, consider);
        } else if (record.source) {
            consider(0, record.source);
        }
        if (!earlier) {
            return tensor;
        }
        tensor = earlier;
    }
}

Evidence mixedTypes(const Trace& trace, const Failure& failure, Story& story) {
    // The side with the graph has the model's type, so the other one is the stranger.
    TensorId own = failure.tensor;
    TensorId stranger = failure.other;
    if (trace.tensors[stranger].requiresGrad && !trace.tensors[own].requiresGrad) {
        std::swap(own, stranger);
    }
    const NodeRecord& node = trace.nodes[failure.node];
    story.say("{} at {} mixes {} with {}, which forward allows and its derivative does not",
              makerName(trace, failure.node), describePlace(trace, node.stack), typeOf(trace, own),
              typeOf(trace, stranger));
    const TensorId source = sourceOfType(trace, stranger);
    if (!onSameLine(trace, trace.tensors[source].stack, node.stack)) {
        story.addBirth(Role::Made, compose("{} comes in here", typeOf(trace, stranger)), source);
    }
    story.blameNode(compose("{} is {}, and {} is {}", describeTensor(trace, own), typeOf(trace, own),
                            describeTensor(trace, stranger), typeOf(trace, stranger)),
                    failure.node);
    addFailure(failure, story, "refused here, by " + nodeName(trace, failure.node));
    if (trace.layoutOf(stranger).dtype == DType::Float64 && trace.tensors[source].origin == Origin::Input) {
        story.note("NumPy computes in float64 by default, and a tensor made from an array keeps its type");
    }
    story.note("PyTorch says that it \"Found dtype\" other than the one it expected");
    return evidence::DtypeMismatch{.op = node.op, .operand = stranger, .wanted = trace.layoutOf(own).dtype};
}

/// The earliest complex scalar of which the root is only a sum or a multiple: the term that should have been real.
TensorId complexTerm(const Trace& trace, TensorId root) {
    for (;;) {
        TensorId term;
        if (const OpId op = trace.tensors[root].op) {
            forEachInput(trace, op, [&](std::size_t, TensorId input) {
                const Layout& layout = trace.layoutOf(input);
                if (!term && input < root && isComplex(layout.dtype) && layout.numel() == 1 &&
                    trace.tensors[input].gradFn) {
                    term = input;
                }
            });
        }
        if (!term) {
            return root;
        }
        root = term;
    }
}

Evidence complexRoot(const Trace& trace, const Failure& failure, Story& story) {
    const TensorId term = complexTerm(trace, failure.tensor);
    story.say("backward starts from {}, which is {} because the result at {} is complex",
              describeTensor(trace, failure.tensor), typeOf(trace, failure.tensor),
              describePlace(trace, trace.tensors[term].stack));
    story.addBirth(Role::Cause, "reduced here to one number, which is still complex", term);
    addFailure(failure, story, "called here with no `gradient`");
    story.note("a loss must be real, and the square of a complex number is not. PyTorch says that it seeds only \"real "
               "scalar outputs\"");
    return evidence::DtypeMismatch{.complexRoot = term};
}

} // namespace

Evidence dtypeMismatch(const Trace& trace, const Failure& failure, Story& story) {
    if (failure.detail == FaultDetail::MixedTypes && failure.node && trace.nodes[failure.node].op && failure.tensor &&
        failure.other) {
        return mixedTypes(trace, failure, story);
    }
    if (failure.detail == FaultDetail::ComplexRoot && failure.tensor) {
        return complexRoot(trace, failure, story);
    }
    if (failure.node && trace.nodes[failure.node].op) {
        story.say("the derivative of {} at {} refuses a type: {}", makerName(trace, failure.node),
                  describePlace(trace, trace.nodes[failure.node].stack), messageOf(failure));
        story.blameNode("its derivative cannot work in these types", failure.node);
        addFailure(failure, story, "refused here");
        return evidence::DtypeMismatch{};
    }
    story.say("autograd refuses a type at {}: {}", describePlace(trace, failure.stack), messageOf(failure));
    for (const TensorId tensor : {failure.tensor, failure.other}) {
        if (tensor) {
            story.addBirth(Role::Made, compose("{} is {}", describeTensor(trace, tensor), typeOf(trace, tensor)),
                           tensor);
        }
    }
    blameFailure(failure, story, "refused here");
    return evidence::DtypeMismatch{};
}

} // namespace retrograde::stories
