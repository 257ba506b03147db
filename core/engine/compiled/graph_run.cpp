#include "core/engine/compiled/graph_run.h"

#include "core/autograd/runtime.h"
#include "core/engine/replay/corrections.h"
#include "core/ops/compiler_ops.h"

namespace retrograde {

DType GraphRun::widened(DType dtype) const {
    if (precision_ == Precision::AsGiven || !isDifferentiable(dtype)) {
        return dtype;
    }
    return isComplex(dtype) ? DType::Complex128 : DType::Float64;
}

Tensor GraphRun::input(const Array& values, bool requiresGrad) {
    Layout layout = values.denseLike();
    layout.dtype = widened(layout.dtype);
    const Array own = values.hasValues() ? Array::empty(layout) : Array::shapeOnly(layout);
    copyInto(own, values);
    return engine_.input(own, requiresGrad);
}

GraphRun::Values GraphRun::run(const CompiledGraph& graph, const std::vector<Tensor>& inputs, const Given& given) {
    Values values;
    for (const GraphValue& value : graph.values) {
        values.add(value.isConstant ? input(value.array) : Tensor());
    }
    for (std::size_t i = 0; i < std::min(inputs.size(), graph.inputs.size()); ++i) {
        if (graph.inputs[i]) {
            values[graph.inputs[i]] = inputs[i];
        }
    }
    for (const GraphOp& op : graph.ops) {
        engine_.runtime().context.gradMode = op.gradMode;
        Tensors results;
        if (const auto known = given.find(&op); known == given.end()) {
            results = runOp(graph, op, values);
        } else if (op.target && values[op.target]) {
            results = engine_.call("copy_", {values[op.target], input(known->second)});
        } else {
            results = {input(known->second)};
        }
        for (std::size_t i = 0; i < op.outputs.size(); ++i) {
            if (const Register output = op.outputs[i]) {
                values[output] = i < results.size() && results[i] ? results[i] : input(graph.values[output].array);
            }
        }
    }
    return values;
}

Tensors GraphRun::runOp(const CompiledGraph& graph, const GraphOp& op, const Values& values) {
    retrograde::Values arguments;
    for (const Operand& operand : op.operands) {
        const Value argument = operand.map<Tensor>([&](Register value) { return values[value]; });
        arguments.push_back(argument.is<DType>() ? widened(argument.dtype()) : argument);
    }
    // Strides that differ from PyTorch's must not make a view fail.
    const bool isReshape = (op.name == "view" || op.name == "_unsafe_view") && !op.gradMode;
    const OpDef* definition = engine_.registry().find(isReshape ? "reshape" : op.name.str());
    definition = definition != nullptr ? definition : compilerOps().find(op.name.str());
    Runtime& runtime = engine_.runtime();
    const Scoped strides(runtime.replacement, [&](std::size_t i, Array& result) {
        if (i < op.outputs.size() && op.outputs[i] && !definition->composite && !op.target) {
            conform(result, {.array = graph.values[op.outputs[i]].array}, false, true);
        }
    });
    try {
        if (definition != nullptr) {
            return engine_.call(*definition, std::move(arguments));
        }
    } catch (const LimitExceeded&) {
        throw;
    } catch (const Refusal&) {    // NOLINT(bugprone-empty-catch): as for an op that is not defined at all.
    } catch (const ModelError&) { // NOLINT(bugprone-empty-catch)
    }
    lacking_ = lacking_.empty() ? op.name : lacking_;
    return {};
}

} // namespace retrograde
