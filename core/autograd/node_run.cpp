#include "core/autograd/node_run.h"

#include "core/autograd/nodes.h"
#include "core/trace/fault_detail.h"

#include <fmt/format.h>

namespace retrograde {
namespace {

Tensor sumTo(Tensor gradient, const Shape& sizes) {
    if (sizes.empty()) {
        return call("sum", {gradient});
    }
    const std::int64_t lead = gradient.dim() - static_cast<std::int64_t>(sizes.size());
    Shape dims;
    for (std::int64_t d = 0; d < gradient.dim(); ++d) {
        if (d < lead || (sizes[d - lead] == 1 && gradient.size(d) != 1)) {
            dims.push_back(d);
        }
    }
    gradient = call("sum.dim_IntList", {gradient, dims, true});
    return lead > 0 ? call("view", {gradient, sizes}) : gradient;
}

/// The hooks of a kind, copied because a hook may add or remove others.
std::vector<HookEntry> hooksOf(std::span<const HookEntry> hooks, HookKind kind) {
    std::vector<HookEntry> found;
    std::copy_if(hooks.begin(), hooks.end(), std::back_inserter(found),
                 [&](const HookEntry& entry) { return entry.kind == kind; });
    return found;
}

/// Calls a hook with `arguments`, and lets what it returns replace `gradients`.
void runHook(Runtime& runtime, const HookEntry& entry, const Tensors& arguments, std::span<Tensor> gradients) {
    if (!runtime.isActive(entry.handle)) {
        return;
    }
    const Scoped inside(runtime.context.depth, runtime.context.depth + 1);
    const Returned returned = (*entry.hook)(arguments);
    const bool keepsAll = returned.tensors.empty() || (entry.kind == HookKind::Tensor && !returned.tensors[0]);
    if (keepsAll || entry.kind == HookKind::PostAccumulate) {
        return;
    }
    const auto refuse = [&](std::string message, const Tensor& culprit) {
        runtime.fail({.kind = FaultKind::InvalidGradient,
                      .detail = FaultDetail::FromHook,
                      .message = std::move(message),
                      .other = culprit.id(),
                      .blame = returned.at});
    };
    if (returned.tensors.size() != gradients.size()) {
        refuse(
            fmt::format("a hook returned {} gradients in the place of {}", returned.tensors.size(), gradients.size()),
            {});
    }
    for (std::size_t i = 0; i < gradients.size(); ++i) {
        const Tensor& before = gradients[i];
        const Tensor& after = returned.tensors[i];
        if (after && !before) {
            refuse("a hook returned a gradient in the place of None", after);
        }
        if (after && (after.sizes() != before.sizes() || after.dtype() != before.dtype())) {
            refuse(fmt::format("a hook returned a {} gradient of shape {} in the place of a {} one of shape {}",
                               dtypeName(after.dtype()), shapeText(after.sizes()), dtypeName(before.dtype()),
                               shapeText(before.sizes())),
                   after);
        }
        gradients[i] = after;
    }
}

const Tensor* leafOf(Node& node) {
    const bool accumulates = node.runtime.trace().nodes[node.id].kind == NodeKind::AccumulateGrad;
    return accumulates ? &static_cast<AccumulateGrad&>(node).leaf : nullptr;
}

std::span<Tensor> all(Tensors& tensors) {
    return {tensors.data(), tensors.size()};
}

Tensors derive(Node& node, Tensors& gradients) {
    Runtime& runtime = node.runtime;
    const Scoped inside(runtime.context.depth, runtime.context.depth + 1);
    try {
        Tensors results = node.apply(gradients);
        const StackId returnedAt = runtime.trace().runs[runtime.context.run].returnedAt;
        for (std::size_t i = 0; i < results.size(); ++i) {
            // A gradient that goes nowhere is still shown to the node's hooks.
            if (node.edges[i].node) {
                results[i] = fitGradient(runtime, std::move(results[i]), node.edges[i], i, returnedAt);
            }
        }
        return results;
    } catch (const OpError& error) {
        runtime.fail(error);
    }
}

} // namespace

void runTensorHooks(Node& node, Tensors& gradients) {
    const Tensor* leaf = leafOf(node);
    for (const HookEntry& entry : hooksOf(leaf != nullptr ? leaf->variable()->hooks : node.hooks(), HookKind::Tensor)) {
        runHook(node.runtime, entry, {gradients[entry.port]}, {&gradients[entry.port], 1});
    }
    for (std::size_t i = 0; node.watchers && i < node.watchers->retained.size(); ++i) {
        const Retained retained = node.watchers->retained[i];
        const Tensor tensor(node.runtime.retaining(retained.tensor));
        if (const Tensor& gradient = gradients[retained.port]; tensor && gradient) {
            Tensor& grad = tensor.variable()->grad;
            grad = grad ? call("add.Tensor", {grad, gradient}) : call("clone", {gradient, "contiguous_format"});
        }
    }
}

Tensors applyNode(Node& node, Tensors& gradients) {
    Runtime& runtime = node.runtime;
    Trace& trace = runtime.trace();
    const RunId run = trace.runs.nextId();
    const StepId step = runtime.beginStep(StepKind::Node, run.index, trace.nodes[node.id].stack);
    trace.runs.add({.node = node.id,
                    .call = runtime.context.call,
                    .incoming = runtime.recordTensors(gradients),
                    .step = step,
                    .start = runtime.now()});
    const Scoped current(runtime.context.run, run);

    for (const HookEntry& entry : hooksOf(node.hooks(), HookKind::NodePre)) {
        runHook(runtime, entry, Tensors(gradients), all(gradients));
        trace.runs[run].incoming = runtime.recordTensors(gradients);
    }
    Tensors results = derive(node, gradients);
    if (const Tensor* leaf = leafOf(node); leaf != nullptr && gradients[0]) {
        for (const HookEntry& entry : hooksOf(leaf->variable()->hooks, HookKind::PostAccumulate)) {
            runHook(runtime, entry, {*leaf}, {});
        }
    }
    for (const HookEntry& entry : hooksOf(node.hooks(), HookKind::NodePost)) {
        Tensors arguments = results;
        arguments.insert(arguments.end(), gradients.begin(), gradients.end());
        runHook(runtime, entry, arguments, all(results));
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
        if (!node.edges[i].node) {
            results[i] = {};
        }
    }
    trace.runs[run].outgoing = runtime.recordTensors(results);
    runtime.endStep();
    trace.runs[run].end = runtime.tick();
    return results;
}

Tensor fitGradient(Runtime& runtime, Tensor gradient, const Edge& edge, std::size_t position, StackId returnedAt) {
    if (!gradient || !edge.node) {
        return {};
    }
    const Layout& expected = *edge.node->ports[edge.port];
    if (&gradient.layout() == &expected) {
        return gradient;
    }
    if (gradient.sizes() != expected.sizes) {
        if (!isExpandableTo(expected.sizes, gradient.sizes())) {
            runtime.fail({.kind = FaultKind::InvalidGradient,
                          .detail = FaultDetail::WrongShape,
                          .message = fmt::format("gradient {} has shape {}, but its input has shape {}", position,
                                                 shapeText(gradient.sizes()), shapeText(expected.sizes)),
                          .other = gradient.id(),
                          .blame = returnedAt});
        }
        gradient = sumTo(std::move(gradient), expected.sizes);
    }
    return gradient.dtype() == expected.dtype ? std::move(gradient) : call("_to_copy", {gradient, expected.dtype});
}

} // namespace retrograde
