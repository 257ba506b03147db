#include "core/ops/devices/reference.h"

#include "core/autograd/backward.h"
#include "core/autograd/dispatch.h"

#include <algorithm>

namespace retrograde::devices {
namespace {

using Names = std::initializer_list<std::string_view>;

Values declareArguments(Runtime& runtime, const OpCall& op, Names needGradients) {
    Values values;
    for (const Parameter& parameter : op.schema().parameters) {
        const bool needsGradient = std::ranges::count(needGradients, parameter.name) > 0;
        values.push_back(op[parameter.name].map<Tensor>([&](const Tensor& tensor) {
            const Array array = op.hasValues() ? tensor.array() : Array::shapeOnly(tensor.layout());
            return declareInput(runtime, array, needsGradient, {});
        }));
    }
    return values;
}

void outputApart(OpCall& op, Names needGradients, const std::function<Tensors(const Arguments&)>& compute) {
    Runtime& outer = Runtime::current();
    Runtime runtime(outer.registry, {.shapesOnly = !op.hasValues(), .historyBytes = 0, .limits = outer.options.limits},
                    nullptr);
    try {
        const Values values = declareArguments(runtime, op, needGradients);
        for (const Tensor& result : compute(Arguments(op.schema(), values))) {
            if (result) {
                op.setOutput(result.layout().isDense() ? result.array() : result.array().packed());
            } else {
                op.noOutput();
            }
        }
    } catch (const ModelError& error) {
        throw OpError(error.what(), error.exception.str().c_str());
    }
    outer.countWork(std::ssize(runtime.trace().ops));
}

} // namespace

void outputResults(OpCall& op, Reference reference) {
    outputApart(op, {}, reference);
}

void outputGradients(OpCall& op, Reference reference, Names inputs, Names seeds) {
    outputApart(op, inputs, [&](const Arguments& own) {
        const Tensors results = reference(own);
        BackwardRequest request{.materializeGrads = true};
        for (std::size_t i = 0; i < std::min(results.size(), seeds.size()); ++i) {
            if (const Tensor& seed = own.tensor(seeds.begin()[i])) {
                request.roots.push_back(results[i]);
                request.seeds.push_back(seed);
            }
        }
        for (const std::string_view name : inputs) {
            own[name].forEachTensor([&](const Tensor& input) { request.inputs.push_back(input); });
        }
        Tensors gradients = runBackward(Runtime::current(), request, true);
        std::ptrdiff_t position = 0;
        for (const std::string_view name : inputs) {
            if (own[name].isNone()) {
                gradients.emplace(gradients.begin() + position++);
            }
            own[name].forEachTensor([&](const Tensor&) { ++position; });
        }
        return gradients;
    });
}

void outputWorkspace(OpCall& op) {
    op.setOutput(Array::shapeOnly(Layout::contiguous({0}, DType::UInt8)));
}

} // namespace retrograde::devices
