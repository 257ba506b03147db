#include "core/analysis/warnings/rerun.h"

#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/wording.h"

namespace retrograde {
namespace {

DType widened(DType dtype) {
    if (isComplex(dtype)) {
        return DType::Complex128;
    }
    return isFloating(dtype) ? DType::Float64 : dtype;
}

} // namespace

void Rerun::set(TensorId tensor, const Array& values) {
    tensors_[tensor] = engine_.input(values);
}

void Rerun::run(EventId after, EventId before) {
    for (OpId op(firstOpFrom(trace_, after)); op < trace_.ops.nextId() && trace_.ops[op].start < before; ++op.index) {
        runOp(op);
    }
}

std::vector<double> Rerun::valuesOf(TensorId tensor, EventId event) {
    return lookUp(tensor, event).array().toDoubles();
}

Tensor Rerun::lookUp(TensorId tensor, EventId event) {
    // An alias that no op made, such as an unpacked tensor or `.data`, has all of its source's elements.
    for (TensorId at = tensor; at; at = trace_.tensors[at].op ? TensorId() : trace_.tensors[at].source) {
        if (const auto found = tensors_.find(at); found != tensors_.end()) {
            return found->second;
        }
    }
    return tensors_[tensor] = load(tensor, event);
}

Tensor Rerun::load(TensorId tensor, EventId event) {
    const Array values = trace_.valueAt(tensor, event);
    if (!values.hasValues()) {
        throw NeedsValues("the run has no values for it");
    }
    return engine_.input(values.packed(widened(values.dtype)).clone());
}

void Rerun::runOp(OpId id) {
    const OpRecord& op = trace_.ops[id];
    const OpDef* definition = op.opaque ? nullptr : engine_.registry().find(op.name.str());
    if (definition == nullptr) {
        throw Unsupported("the engine lacks " + opName(op.name));
    }
    const auto outputs = trace_.outputsOf(id);
    Tensors results;
    if (definition->has(kRandom)) {
        for (const TensorId output : outputs) {
            const Tensor drawn = output ? load(output, op.end) : Tensor();
            results.push_back(op.inPlace ? call("copy_", {lookUp(output, op.start), drawn}) : drawn);
        }
    } else {
        Values arguments;
        for (const Argument& argument : trace_.argumentsOf(id)) {
            arguments.push_back(argument.is<DType>()
                                    ? Value(widened(argument.dtype()))
                                    : argument.map<Tensor>([&](TensorId input) { return lookUp(input, op.start); }));
        }
        results = engine_.call(*definition, std::move(arguments));
    }
    for (std::size_t i = 0; i < std::min(outputs.size(), results.size()); ++i) {
        if (outputs[i] && results[i]) {
            const DType wide = widened(results[i].dtype());
            tensors_[outputs[i]] = wide != results[i].dtype() ? call("_to_copy", {results[i], wide}) : results[i];
        }
    }
}

} // namespace retrograde
