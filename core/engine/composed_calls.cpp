// The calls that PyTorch builds in Python out of simpler ones: checkpoint, and the options of grad.

#include "core/autograd/backward.h"
#include "core/autograd/checkpoint.h"
#include "core/autograd/nodes.h"
#include "core/engine/engine.h"
#include "core/trace/fault_detail.h"

#include <fmt/format.h>

namespace retrograde {
namespace {

/// PyTorch raises these from Python, so the program needs a Raise for them.
[[noreturn]] void refuseReentry(Engine& engine, FaultDetail detail, const std::string& message) {
    try {
        engine.raise(Symbol("RuntimeError"), message);
    } catch (const ModelError& error) {
        Failure& failure = engine.trace().failures[error.failure];
        failure.kind = FaultKind::CheckpointMismatch;
        failure.detail = detail;
        failure.isQuoted = false;
        throw;
    }
}

/// The backward of a reentrant checkpoint: the region runs again on detached inputs, and a nested
/// backward call differentiates it.
Returned recomputeAndDifferentiate(Engine& engine, const Region& region, const Tensors& gradients,
                                   const std::shared_ptr<const Generator>& generator) {
    Runtime& runtime = engine.runtime();
    const CallRecord& outer = engine.trace().calls[runtime.context.call];
    if (outer.isGrad || !outer.inputs.empty()) {
        refuseReentry(engine, FaultDetail::ReentrantUnderGrad,
                      "a checkpoint with use_reentrant=True cannot run under grad() or "
                      "backward(inputs=...); pass use_reentrant=False");
    }
    const StackId stack = engine.stack();
    Tensors inputs;
    for (const Tensor& saved : engine.savedTensors()) {
        inputs.push_back(saved ? engine.detach(saved) : Tensor());
        if (saved.requiresGrad()) {
            engine.setRequiresGrad(inputs.back(), true);
        }
    }
    Returned recomputed;
    {
        const Scoped random(runtime.generator, generator ? *generator : runtime.generator);
        const bool gradMode = engine.gradMode();
        engine.setGradMode(true);
        recomputed = region(inputs);
        engine.setStack(stack);
        engine.setGradMode(gradMode);
    }
    BackwardRequest request;
    for (std::size_t i = 0; i < std::min(recomputed.tensors.size(), gradients.size()); ++i) {
        if (recomputed.tensors[i].requiresGrad()) {
            request.roots.push_back(recomputed.tensors[i]);
            request.seeds.push_back(gradients[i]);
        }
    }
    if (request.roots.empty()) {
        refuseReentry(engine, FaultDetail::NoOutputNeedsGrad, "no output of the checkpointed region requires grad");
    }
    engine.backward(request);
    Returned result{.at = stack};
    for (const Tensor& input : inputs) {
        result.tensors.push_back(input ? engine.gradOf(input) : Tensor());
    }
    return result;
}

/// One call for each entry along the first dimension of the seeds.
Tensors batchedGrad(Engine& engine, const BackwardRequest& request) {
    if (request.seeds.empty() || !request.seeds[0] || request.seeds[0].dim() == 0 || request.seeds[0].size(0) == 0) {
        engine.raise(Symbol("RuntimeError"), "is_grads_batched needs seed gradients with a batch dimension");
    }
    const std::int64_t batch = request.seeds[0].size(0);
    std::vector<std::vector<Tensor>> columns(request.inputs.size());
    for (std::int64_t row = 0; row < batch; ++row) {
        BackwardRequest single = request;
        single.isGradsBatched = false;
        single.retainGraph = row + 1 < batch ? std::optional(true) : request.retainGraph;
        for (Tensor& seed : single.seeds) {
            seed = seed ? call("select.int", {seed, 0, row}) : seed;
        }
        const Tensors gradients = engine.grad(single);
        for (std::size_t i = 0; i < gradients.size(); ++i) {
            columns[i].push_back(gradients[i]);
        }
    }
    Tensors results;
    for (const std::vector<Tensor>& column : columns) {
        results.push_back(column[0] ? call("stack", {column}) : Tensor());
    }
    return results;
}

} // namespace

Tensors Engine::checkpoint(std::function<Returned(const Tensors&)> region, const Tensors& arguments, bool reentrant,
                           bool preserveRngState) {
    if (!reentrant) {
        return runCheckpoint(*runtime_, region, region, arguments, preserveRngState);
    }
    const auto generator = preserveRngState ? std::make_shared<const Generator>(runtime_->generator) : nullptr;
    CustomFunction function{Symbol("CheckpointFunction")};
    function.forward = [&](const std::vector<bool>&) {
        saveForBackward({arguments.begin(), arguments.end()});
        return region(arguments);
    };
    function.backward = [this, region, generator](const Tensors& gradients) {
        return recomputeAndDifferentiate(*this, region, gradients, generator);
    };
    return applyFunction(std::move(function), arguments);
}

Tensors Engine::grad(const BackwardRequest& request) {
    if (request.isGradsBatched) {
        return batchedGrad(*this, request);
    }
    Tensors results = runBackward(*runtime_, request, true);
    for (std::size_t i = 0; i < results.size(); ++i) {
        if (!results[i] && request.materializeGrads) {
            results[i] = zerosLike(request.inputs[i].layout());
            setRequiresGrad(results[i], request.createGraph);
        }
    }
    return results;
}

} // namespace retrograde
