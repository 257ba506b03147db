#include "core/autograd/dispatch.h"

#include "core/autograd/history.h"
#include "core/autograd/op_node.h"
#include "core/autograd/output_limit.h"
#include "core/program/operands.h"
#include "core/trace/fault_detail.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde {
namespace {

const Symbol kDetach("detach");
const Symbol kConjugate("_conj");

template <class Test>
bool anyTensor(const Value& value, Test test) {
    bool found = false;
    value.forEachTensor([&](const Tensor& tensor) { found = found || test(tensor); });
    return found;
}

/// Files can say anything. A value of another wrong kind is refused when the op reads it.
bool fits(ParameterType type, const Value& argument) {
    if (type == ParameterType::Tensor) {
        return argument.isTensor() || argument.isNumber() || argument.isNone() || isComplexNumber(argument);
    }
    if (type == ParameterType::TensorList) {
        return argument.isTensorList() || argument.isNone() || argument == Value(Value::Integers());
    }
    return !argument.isTensorList() && (!argument.isTensor() || argument.tensor().isWrappedNumber());
}

void completeArguments(const Schema& schema, Values& arguments) {
    if (arguments.size() > schema.parameters.size()) {
        throw Unsupported(fmt::format("{} takes {} arguments, not {}", schema.overload.str(), schema.parameters.size(),
                                      arguments.size()));
    }
    for (std::size_t i = 0; i < schema.parameters.size(); ++i) {
        const Parameter& parameter = schema.parameters[i];
        if (i == arguments.size()) {
            arguments.push_back(parameter.defaultValue.value_or(Value()));
        }
        Value& argument = arguments[i];
        if (argument.isNone() && !parameter.optional && !parameter.defaultValue) {
            throw OpError(fmt::format("{} needs a value for `{}`, but got None", schema.name, parameter.name),
                          "TypeError");
        }
        if (!fits(parameter.type, argument)) {
            throw OpError(fmt::format("{} got the wrong kind of value for `{}`", schema.name, parameter.name),
                          "TypeError");
        }
        if (parameter.type == ParameterType::IntList && argument.is<std::int64_t>()) {
            argument = Value::Integers(std::max(parameter.fixedLength, 1), argument.integer());
        } else if (parameter.type == ParameterType::TensorList && argument == Value(Value::Integers())) {
            argument = Value::List(); // An empty list does not say what it is a list of.
        }
    }
}

void wrapNumbers(Runtime& runtime, const Schema& schema, Values& arguments) {
    for (std::size_t i = 0; i < arguments.size(); ++i) {
        if (schema.parameters[i].type == ParameterType::Tensor && !arguments[i].isTensor() && !arguments[i].isNone()) {
            arguments[i] = runtime.makeNumber(arguments[i]);
        }
    }
}

/// PyTorch can tell only for dense tensors, and lets a tensor be combined with its very self.
bool overlapsPartly(const Tensor& a, const Tensor& b) {
    if (!a.sharesStorageWith(b) || a.numel() == 0 || b.numel() == 0 || !a.layout().isDense() || !b.layout().isDense()) {
        return false;
    }
    const std::int64_t aBegin = a.layout().offset;
    const std::int64_t bBegin = b.layout().offset;
    if (aBegin == bBegin && a.numel() == b.numel()) {
        return a.strides() != b.strides();
    }
    return aBegin < bBegin + b.numel() && bBegin < aBegin + a.numel();
}

void checkOverlap(Runtime& runtime, const OpDef& op, const Values& arguments) {
    const Tensor& self = arguments[0].tensor();
    if (op.has(kAllowsOverlap)) {
        return;
    }
    Failure failure{.kind = FaultKind::OverlappingWrite, .tensor = self.id(), .blame = runtime.context.stack};
    // Copying a tensor onto the same elements does nothing, so it is never refused.
    const bool copiesItself = op.has(kOverwritesSelf) && arguments.size() > 1 && arguments[1].isTensor() &&
                              arguments[1].tensor().sharesStorageWith(self) &&
                              arguments[1].tensor().layout() == self.layout();
    if (copiesItself) {
        return;
    }
    if (self.layout().hasInternalOverlap()) {
        failure.message = fmt::format("several elements of the tensor share one address (shape {}, strides {})",
                                      shapeText(self.sizes()), shapeText(self.strides()));
        runtime.complain(std::move(failure));
        return;
    }
    if ((op.has(kPointwise) || op.has(kOverwritesSelf)) && !op.has(kReadsOneValue)) {
        for (std::size_t i = 1; i < arguments.size(); ++i) {
            if (arguments[i].isTensor() && overlapsPartly(self, arguments[i].tensor())) {
                failure.message = "an operand overlaps the tensor being written, so it would change while it is read";
                failure.other = arguments[i].tensor().id();
                runtime.complain(std::move(failure));
                return;
            }
        }
    }
}

bool hasComplexArgument(const Schema& schema, const Values& arguments) {
    for (std::size_t i = 0; i < arguments.size(); ++i) {
        const Value& argument = arguments[i];
        if (anyTensor(argument, [](const Tensor& tensor) { return isComplex(tensor.dtype()); }) ||
            (argument.is<DType>() && isComplex(argument.dtype())) ||
            (isComplexNumber(argument) && schema.parameters[i].type == ParameterType::Scalar)) {
            return true;
        }
    }
    return false;
}

bool hasValues(const Runtime& runtime, const OpDef& op, const Values& arguments) {
    if (runtime.options.shapesOnly || runtime.withoutValues) {
        return false;
    }
    for (std::size_t i = 0; i < arguments.size(); ++i) {
        const Value& argument = arguments[i];
        const bool isRead = !op.has(kFactory) && !(i == 0 && op.has(kOverwritesSelf) && op.inPlace);
        if (isRead && anyTensor(argument, [](const Tensor& tensor) { return !tensor.hasValues(); })) {
            return false;
        }
    }
    for (const Value& argument : arguments) {
        runtime.checkComputable(argument);
    }
    return true;
}

void storeInSelf(Runtime& runtime, const Tensor& self, const Array& result) {
    if (result.sizes != self.sizes()) {
        throw OpError(fmt::format("the result has shape {}, which does not fit in place in a tensor of shape {}",
                                  shapeText(result.sizes), shapeText(self.sizes())));
    }
    if (!canCast(result.dtype, self.dtype())) {
        throw OpError(fmt::format("the result has type {}, which cannot be stored in place in a tensor of type {}",
                                  dtypeName(result.dtype), dtypeName(self.dtype())));
    }
    runtime.write(self, result, WriteKind::InPlace);
}

/// A fresh result starts its storage, even where the kernel handed back part of an input's buffer.
void moveToStartOfBuffer(Array& array) {
    if (array.offset != 0) {
        Array fresh = array.hasValues() ? Array::empty(array.denseLike()) : Array::shapeOnly(array.denseLike());
        copyInto(fresh, array);
        array = std::move(fresh);
    }
}

Tensors runKernel(Runtime& runtime, const OpDef& op, const Values& arguments) {
    if (op.inPlace) {
        checkOverlap(runtime, op, arguments);
    }
    const bool isComplexCall = hasComplexArgument(op.schema, arguments);
    const bool hasKernel = !isComplexCall || op.complexForward;
    const bool computes = hasValues(runtime, op, arguments);
    // Its derivative would lack the conjugations. An opaque op, which is in no registry, brings PyTorch's own.
    if (!hasKernel && computes && runtime.registry.find(op.schema.overload.str()) == &op) {
        throw Unsupported(fmt::format("{} for complex tensors", op.schema.name));
    }
    OpCall call(op.schema, arguments, hasKernel && computes, runtime.generator);
    (isComplexCall && hasKernel ? op.complexForward : op.forward)(call);
    Tensors outputs;
    for (std::optional<Array>& result : call.outputs) {
        if (!result) {
            outputs.emplace_back();
            continue;
        }
        if (runtime.replacement != nullptr) {
            runtime.replacement(outputs.size(), *result);
        }
        if (result->hasValues() && !result->buffer->isShared()) {
            roundToDType(*result);
        }
        if (op.inPlace && outputs.empty()) {
            outputs.push_back(arguments[0].tensor());
            storeInSelf(runtime, outputs[0], *result);
        } else {
            moveToStartOfBuffer(*result);
            outputs.push_back(runtime.makeTensor(*result, Origin::Op));
        }
    }
    for (const auto& [target, values] : call.overwrites) {
        runtime.write(target, values, WriteKind::Unchecked);
    }
    return outputs;
}

Tensors runView(Runtime& runtime, const OpDef& op, const Values& arguments) {
    const Tensor& self = arguments[0].tensor();
    if (op.schema.overload == kDetach) {
        return {runtime.makeAlias(self, Origin::Detach)};
    }
    const Variable& source = *self.variable();
    Tensors outputs;
    for (Layout& layout : op.view(Arguments(op.schema, arguments))) {
        if (layout.dtype == self.dtype()) {
            layout.isConjugate = self.layout().isConjugate != (op.schema.overload == kConjugate);
        }
        if (layout.extent() > source.storage->elementsOf(layout.dtype)) {
            throw OpError(fmt::format("a view of shape {} with strides {} at offset {} reaches past the {} elements "
                                      "of its storage",
                                      shapeText(layout.sizes), shapeText(layout.strides), layout.offset,
                                      source.storage->elementsOf(layout.dtype)));
        }
        if (op.inPlace) {
            runtime.move(self, source.storage, runtime.intern(layout));
            runtime.recordWrite(self, WriteKind::Metadata);
            outputs.push_back(self);
        } else if (op.has(kUntrackedView)) {
            outputs.push_back(runtime.makeAlias(source.storage, runtime.intern(layout), {}, source.id, Origin::View));
        } else {
            outputs.push_back(makeView(self, layout, op.has(kMultiOutputView)));
        }
    }
    return outputs;
}

bool needsNode(const Runtime& runtime, const OpDef& op, const Values& arguments) {
    return runtime.recordsGraph() &&
           std::any_of(op.differentiable.begin(), op.differentiable.end(), [&](std::size_t position) {
               return anyTensor(arguments[position], [](const Tensor& tensor) { return tensor.requiresGrad(); });
           });
}

/// Whether the write may enter the graph.
bool checkWrite(Runtime& runtime, const Tensor& self, bool recorded) {
    const bool allowed = !recorded || checkInPlace(self);
    if (self.isInference() && !runtime.context.inferenceMode) {
        runtime.complain({.kind = FaultKind::InferenceTensor,
                          .message = "a tensor made in inference mode cannot be written in place outside it",
                          .tensor = self.id()});
    }
    return recorded && allowed;
}

void attachOutputs(const boost::intrusive_ptr<OpNode>& node, const Tensors& outputs) {
    const OpDef& op = node->op;
    for (std::size_t i = op.skippedOutputs; i < std::min(outputs.size(), op.differentiableOutputs); ++i) {
        const Edge edge = addOutput(node, outputs[i]);
        if (!outputs[i] || !isDifferentiable(outputs[i].dtype())) {
            continue;
        }
        if (op.inPlace && i == 0) {
            rebaseHistory(outputs[i], edge);
        } else {
            setHistory(outputs[i], edge);
        }
    }
    node->saveOutputs(outputs);
}

Tensors runPrimitive(Runtime& runtime, const OpDef& op, Values& arguments) {
    RunningOp running(runtime, op.schema.overload, arguments, op.inPlace);
    try {
        wrapNumbers(runtime, op.schema, arguments);
        bool recorded = needsNode(runtime, op, arguments);
        if (op.inPlace) {
            recorded = checkWrite(runtime, arguments[0].tensor(), recorded);
        }
        boost::intrusive_ptr<OpNode> node;
        if (recorded) {
            node = new OpNode(runtime, op);
            running.record().node = node->id;
            node->collectEdges(arguments);
            node->saveInputs(arguments);
        }
        Tensors outputs = op.view ? runView(runtime, op, arguments) : runKernel(runtime, op, arguments);
        running.record().outputs = runtime.recordTensors(outputs);
        if (node) {
            attachOutputs(node, outputs);
        }
        return outputs;
    } catch (const OpError& error) {
        runtime.fail(error);
    }
}

} // namespace

Tensors dispatch(Runtime& runtime, const OpDef& op, Values& arguments) {
    try {
        completeArguments(op.schema, arguments);
        if (op.composite) {
            wrapNumbers(runtime, op.schema, arguments);
            return op.composite(Arguments(op.schema, arguments));
        }
    } catch (const OpError& error) {
        // No primitive failed, so the program needs an instruction of its own to fail with.
        runtime.raise(Symbol(error.pythonType()), error.what());
    }
    return runtime.instruction(
        Opcode::Op, op.schema.overload, arguments, [&] { return runPrimitive(runtime, op, arguments); },
        op.has(kRandom));
}

Tensor declareInput(Runtime& runtime, const Array& values, bool requiresGrad, const std::vector<Tensor>& copiedFrom) {
    const auto given = packOperands<Values>(operands::Input<Tensor>{requiresGrad, copiedFrom});
    return runtime.action(Opcode::Input, {}, given, [&]() -> Tensors {
        if (requiresGrad) {
            checkDifferentiable(runtime, values.dtype, {});
        }
        const Tensor tensor = runtime.makeTensor(values, Origin::Input);
        tensor.variable()->requiresGrad = runtime.trace().tensors[tensor.id()].requiresGrad = requiresGrad;
        return {tensor};
    })[0];
}

RunningOp::RunningOp(Runtime& runtime, Symbol name, const Values& arguments, bool inPlace)
    : runtime_(runtime), id_(runtime.trace().ops.nextId()), current_(runtime.context.op, id_) {
    runtime.countWork();
    const Context& context = runtime.context;
    if (context.phase == Phase::Program) {
        runtime.beginStep(StepKind::Op, id_.index, context.stack);
    }
    std::vector<Argument>& pool = runtime.trace().argumentPool;
    const Range range{static_cast<std::uint32_t>(pool.size()), static_cast<std::uint32_t>(arguments.size())};
    for (const Value& argument : arguments) {
        if (argument.isTensor() && argument.tensor().isWrappedNumber()) {
            pool.push_back(unwrapNumber<TensorId>(argument.tensor()));
        } else {
            pool.push_back(argument.map<TensorId>([](const Tensor& tensor) { return tensor.id(); }));
        }
    }
    runtime.trace().ops.add({.name = name,
                             .arguments = range,
                             .run = context.run,
                             .function = context.function,
                             .instruction = context.instruction,
                             .stack = context.stack,
                             .start = runtime.tick(),
                             .phase = context.phase,
                             .gradMode = runtime.recordsGraph(),
                             .inPlace = inPlace,
                             .recomputed = context.recomputing});
}

RunningOp::~RunningOp() {
    record().end = runtime_.tick();
}

void requireRoomForOutputs(std::int64_t count) {
    Runtime::current().countWork(std::max<std::int64_t>(count - 1, 0));
}

void checkDifferentiable(Runtime& runtime, DType dtype, const Tensor& tensor) {
    if (!isDifferentiable(dtype)) {
        runtime.fail(
            {.kind = FaultKind::DtypeMismatch,
             .detail = FaultDetail::IntegerGrad,
             .message = fmt::format("a tensor of type {} cannot require grad; only floating and complex ones can",
                                    dtypeName(dtype)),
             .tensor = tensor.id()});
    }
}

} // namespace retrograde
