#include "core/engine/compiled/exact_runs.h"

#include "core/engine/compiled/draws.h"
#include "core/engine/compiled/graph_run.h"

#include <algorithm>
#include <cmath>

namespace retrograde::referee {
namespace {

using Subject = RegionMismatch::Subject;

EngineOptions optionsFor(const EngineOptions& outer, bool keepsValues) {
    return {.historyBytes = keepsValues ? outer.limits.tensorBytes / 2 : 0,
            .limits = outer.limits,
            .progress = outer.progress};
}

std::vector<Tensor> declare(GraphRun& run, const std::vector<Array>& arrays) {
    std::vector<Tensor> tensors;
    tensors.reserve(arrays.size());
    for (const Array& array : arrays) {
        tensors.push_back(run.input(array));
    }
    return tensors;
}

Table<Register, Array> arraysOf(const GraphRun::Values& values) {
    Table<Register, Array> arrays;
    for (const Tensor& tensor : values) {
        arrays.add(tensor ? tensor.array() : Array());
    }
    return arrays;
}

void collect(Outcome& outcome, Subject subject, std::span<const Register> values,
             const Table<Register, Array>& arrays) {
    for (std::size_t i = 0; i < values.size(); ++i) {
        if (values[i]) {
            outcome.results[{subject, i}] = arrays[values[i]];
        }
    }
}

Tensor resultFor(const RegionReturn& role, const CompiledGraph& source, const GraphRun::Values& values) {
    const Registers& candidates = role.kind == RegionReturn::Kind::UpdatedInput ? source.inputs : source.outputs;
    if (role.kind == RegionReturn::Kind::Unknown || role.position >= candidates.size() || !candidates[role.position]) {
        return {};
    }
    const Tensor& result = values[candidates[role.position]];
    return role.kind == RegionReturn::Kind::BaseOfOutput && result && result.isView() ? result.base() : result;
}

void differentiate(GraphRun& run, const Givens& givens, const std::vector<Tensor>& results,
                   const std::vector<Tensor>& leaves, Outcome& outcome) {
    BackwardRequest request{.allowUnused = true};
    for (std::size_t i = 0; i < givens.tangents.size(); ++i) {
        const Tensor& root = results[givens.region.tangents[i]];
        if (root.requiresGrad()) {
            request.roots.push_back(root);
            request.seeds.push_back(call("reshape", {run.input(givens.tangents[i]), root.sizes()}));
        }
    }
    std::ranges::copy_if(leaves, std::back_inserter(request.inputs), &Tensor::requiresGrad);
    if (request.roots.empty() || request.inputs.empty()) {
        return;
    }
    const Tensors gradients = run.engine().grad(request);
    for (std::size_t i = 0, next = 0; i < leaves.size(); ++i) {
        if (leaves[i].requiresGrad()) {
            const Tensor& gradient = gradients[next++];
            outcome.results[{Subject::Gradient, i}] =
                gradient ? gradient.array() : Array::zeros(leaves[i].sizes(), leaves[i].dtype());
        }
    }
}

} // namespace

Fingerprint::Fingerprint(const Array& values) : count(values.numel()) {
    for (const double value : values.toDoubles()) {
        norm += value * value;
        sum += value;
    }
    norm = std::sqrt(norm);
}

Outcome runSource(const Givens& givens, const CompiledGraph& source, const EngineOptions& options,
                  bool takesFingerprints) {
    GraphRun run(optionsFor(options, takesFingerprints), GraphRun::Precision::Float64);
    std::vector<Tensor> leaves;
    std::vector<Tensor> inputs;
    for (std::size_t i = 0; i < givens.inputs.size(); ++i) {
        leaves.push_back(run.input(givens.inputs[i], givens.needGradients[i]));
        inputs.push_back(call("clone", {leaves.back()})); // The source may write to it.
    }
    const GraphRun::Values values = run.run(source, inputs, drawsFor(source, givens.region, givens.call));
    Outcome outcome{.lacking = run.lacking()};
    std::vector<Tensor> results;
    for (const RegionReturn& role : givens.region.returns) {
        if (const Tensor result = results.emplace_back(resultFor(role, source, values))) {
            outcome.results[{Subject::Result, results.size() - 1}] = result.array();
        }
    }
    collect(outcome, Subject::Update, source.inputs, arraysOf(values));
    try {
        differentiate(run, givens, results, leaves, outcome);
    } catch (const ModelError&) {
        outcome.lacking = Symbol("backward");
    }
    if (takesFingerprints) {
        const TracePtr trace = run.engine().finish();
        for (const OpRecord& op : trace->ops) {
            for (const TensorId output : trace->outputsOf(trace->ops.idOf(op))) {
                if (const Array array = output ? trace->valueAt(output, op.end) : Array(); array.hasValues()) {
                    outcome.fingerprints.emplace_back(array);
                }
            }
        }
    }
    return outcome;
}

Outcome runJoint(const Givens& givens, const CompiledGraph& joint, const EngineOptions& options) {
    GraphRun run(optionsFor(options, false), GraphRun::Precision::Float64);
    std::vector<Array> inputs = givens.inputs;
    for (std::size_t i = 0; i < givens.region.tangents.size() && inputs.size() < joint.inputs.size(); ++i) {
        const Register tangent = joint.inputs[inputs.size()];
        const Array unknown = tangent ? joint.values[tangent].array : Array();
        inputs.push_back(i < givens.tangents.size() ? givens.tangents[i] : unknown);
    }
    const Table<Register, Array> arrays =
        arraysOf(run.run(joint, declare(run, inputs), drawsFor(joint, givens.region, givens.call)));
    Outcome outcome;
    const std::size_t returns = std::min(givens.region.returns.size(), joint.outputs.size());
    collect(outcome, Subject::Result, std::span(joint.outputs).first(returns), arrays);
    collect(outcome, Subject::Gradient, std::span(joint.outputs).subspan(returns), arrays);
    collect(outcome, Subject::Update, joint.inputs, arrays);
    for (const Array& array : arrays) {
        if (array.hasValues()) {
            outcome.fingerprints.emplace_back(array);
        }
    }
    return outcome;
}

Outcome runHalves(const Givens& givens, const EngineOptions& options) {
    const Region& region = givens.region;
    const CompiledGraph& forward = region.forward;
    GraphRun run(optionsFor(options, false), GraphRun::Precision::Float64);
    Outcome outcome;
    outcome.forward = arraysOf(run.run(forward, declare(run, givens.inputs), drawsFor(forward, region, givens.call)));
    collect(outcome, Subject::Result, std::span(forward.outputs).first(region.returns.size()), outcome.forward);
    collect(outcome, Subject::Update, forward.inputs, outcome.forward);
    if (!region.backward || givens.tangents.empty()) {
        return outcome;
    }
    const CompiledGraph& backward = *region.backward;
    std::unordered_map<Register, Array> received;
    for (const RegionSlot& slot : region.slots) {
        received[slot.received] = outcome.forward[slot.value];
    }
    for (std::size_t i = 0; i < givens.tangents.size(); ++i) {
        received[region.tangentInput(i)] = givens.tangents[i];
    }
    std::vector<Array> inputs;
    for (const Register input : backward.inputs) {
        inputs.push_back(received[input]);
    }
    outcome.backward = arraysOf(run.run(backward, declare(run, inputs), {}));
    collect(outcome, Subject::Gradient, backward.outputs, outcome.backward);
    return outcome;
}

} // namespace retrograde::referee
