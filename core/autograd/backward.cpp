// What a backward call checks and prepares before its first node runs, and what it returns.

#include "core/autograd/backward.h"

#include "core/autograd/graph_task.h"
#include "core/autograd/history.h"
#include "core/autograd/nodes.h"
#include "core/program/operands.h"
#include "core/trace/fault_detail.h"

#include <fmt/format.h>

namespace retrograde {
namespace {

std::vector<TensorId> idsOf(const auto& tensors) {
    std::vector<TensorId> ids;
    ids.reserve(tensors.size());
    for (const Tensor& tensor : tensors) {
        ids.push_back(tensor.id());
    }
    return ids;
}

Tensor seedFor(Runtime& runtime, const Tensor& root, const Tensor& given) {
    Failure failure{.tensor = root.id(), .other = given.id(), .blame = runtime.context.stack};
    const bool hasSameShape = given && given.sizes() == root.sizes();
    if (hasSameShape && isComplex(given.dtype()) == isComplex(root.dtype())) {
        return given;
    }
    if (hasSameShape) {
        failure.kind = FaultKind::DtypeMismatch;
        failure.detail = FaultDetail::SeedType;
        failure.message = fmt::format("the seed gradient has type {}, but the root has type {}",
                                      dtypeName(given.dtype()), dtypeName(root.dtype()));
        runtime.complain(std::move(failure));
    } else if (given) {
        failure.kind = FaultKind::SeedShapeMismatch;
        failure.message = fmt::format("the seed gradient has shape {}, but the root has shape {}",
                                      shapeText(given.sizes()), shapeText(root.sizes()));
        runtime.complain(std::move(failure));
    } else if (!root.requiresGrad()) {
        return {};
    } else if (root.numel() != 1) {
        failure.kind = FaultKind::NonScalarRoot;
        failure.message = fmt::format("the root has shape {}, and only a single element gets an implicit seed gradient",
                                      shapeText(root.sizes()));
        runtime.complain(std::move(failure));
    } else if (isComplex(root.dtype())) {
        failure.kind = FaultKind::DtypeMismatch;
        failure.detail = FaultDetail::ComplexRoot;
        failure.message = "the root is complex, and only a real one gets an implicit seed gradient";
        runtime.complain(std::move(failure));
    }
    const Scoped noGraph(runtime.context.gradMode, false);
    return call("ones_like", {root});
}

void checkCounts(Runtime& runtime, const BackwardRequest& request, bool isGrad) {
    if (!request.seeds.empty() && request.seeds.size() != request.roots.size()) {
        runtime.fail({.kind = FaultKind::SeedShapeMismatch,
                      .detail = FaultDetail::SeedCount,
                      .message = fmt::format("{} seed gradients were given for {} roots", request.seeds.size(),
                                             request.roots.size()),
                      .blame = runtime.context.stack});
    }
    if (isGrad && request.inputs.empty()) {
        runtime.fail(OpError("grad needs at least one input", "ValueError"));
    }
}

/// The edges at which the inputs' gradients arrive; an empty one where keeping going skips an input.
std::vector<Edge> inputEdges(Runtime& runtime, const BackwardRequest& request, bool isGrad) {
    std::vector<Edge> edges;
    for (const Tensor& input : request.inputs) {
        if (!input.requiresGrad()) {
            runtime.complain({.kind = FaultKind::NoGradPath,
                              .detail = FaultDetail::InputNeedsNoGrad,
                              .message = "an input to differentiate by does not require grad",
                              .tensor = input.id()});
        } else if (!isGrad) {
            retainGrad(input);
        }
        edges.push_back(gradientEdge(input));
    }
    return edges;
}

void fillUnused(Runtime& runtime, const BackwardRequest& request, Tensors& results) {
    for (std::size_t i = 0; i < results.size(); ++i) {
        const Tensor& input = request.inputs[i];
        if (results[i] || request.allowUnused || request.materializeGrads) {
            continue;
        }
        if (input.requiresGrad()) {
            runtime.complain({.kind = FaultKind::UnusedInput,
                              .message = fmt::format("no gradient reaches input {} from the roots", i),
                              .tensor = input.id()});
        }
        results[i] = zerosLike(input.layout());
    }
}

Tensors execute(Runtime& runtime, const BackwardRequest& request, bool isGrad, bool retainGraph) {
    Trace& trace = runtime.trace();
    Context& context = runtime.context;
    const Scoped restore(context, context);
    context.call = trace.calls.add({.isGrad = isGrad,
                                    .retainGraph = retainGraph,
                                    .createGraph = request.createGraph,
                                    .outer = context.run,
                                    .roots = idsOf(request.roots),
                                    .inputs = idsOf(request.inputs),
                                    .instruction = context.instruction,
                                    .stack = context.stack});
    const auto record = [&, id = context.call]() -> CallRecord& { return trace.calls[id]; };
    runtime.beginStep(StepKind::CallStart, context.call.index, context.stack);
    record().start = runtime.tick();
    context.phase = Phase::Derivative;
    if (++context.backwardDepth > runtime.options.limits.recursion) {
        throw LimitExceeded(
            Limit::Recursion,
            fmt::format("backward calls nest deeper than the limit of {}; raise it with --max-recursion",
                        runtime.options.limits.recursion));
    }
    checkCounts(runtime, request, isGrad);

    Tensors seeds;
    for (std::size_t i = 0; i < request.roots.size(); ++i) {
        seeds.push_back(seedFor(runtime, request.roots[i], request.seeds.empty() ? Tensor() : request.seeds[i]));
    }
    record().seeds = idsOf(seeds);
    std::vector<Edge> roots;
    for (const Tensor& root : request.roots) {
        const Edge& edge = roots.emplace_back(gradientEdge(root));
        record().rootEdges.push_back({edge.node ? edge.node->id : NodeId(), edge.port});
        if (!edge.node) {
            runtime.complain({.kind = FaultKind::NoGradPath,
                              .detail = FaultDetail::RootNeedsNoGrad,
                              .message = "the root does not require grad and has no grad_fn",
                              .tensor = root.id()});
        }
    }
    const std::vector<Edge> inputs = inputEdges(runtime, request, isGrad);

    context.gradMode = request.createGraph;
    Tensors results = GraphTask(runtime, roots, inputs, isGrad, retainGraph).run(seeds, request.priority);
    runtime.beginStep(StepKind::CallEnd, context.call.index, context.stack);
    fillUnused(runtime, request, results);
    record().results = idsOf(results);
    record().end = runtime.tick();
    return results;
}

} // namespace

Tensors runBackward(Runtime& runtime, const BackwardRequest& request, bool isGrad) {
    const bool retainGraph = request.retainGraph.value_or(request.createGraph);
    const operands::Backward<Tensor> given{.roots = request.roots,
                                           .seeds = request.seeds,
                                           .inputs = request.inputs,
                                           .retainGraph = retainGraph,
                                           .createGraph = request.createGraph,
                                           .allowUnused = request.allowUnused || request.materializeGrads};
    return runtime.instruction(isGrad ? Opcode::Grad : Opcode::Backward, {}, packOperands<Values>(given),
                               [&] { return execute(runtime, request, isGrad, retainGraph); });
}

} // namespace retrograde
