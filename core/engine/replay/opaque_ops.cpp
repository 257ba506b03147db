#include "core/engine/replay/opaque_ops.h"

#include "core/autograd/dispatch.h"

#include <algorithm>

namespace retrograde {
namespace {

/// An op's arguments with lists of tensors spread out, so that each tensor has a position of its own.
struct Spread {
    Values values;
    std::vector<Register> registers;

    void add(Value value, Register held = {}) {
        values.push_back(std::move(value));
        registers.push_back(held);
    }
    std::size_t positionOf(Register held) const {
        return static_cast<std::size_t>(std::find(registers.begin(), registers.end(), held) - registers.begin());
    }
};

Spread spread(const Instruction& instruction, const Values& operands) {
    Spread arguments;
    for (std::size_t i = 0; i < operands.size(); ++i) {
        const Operand& operand = instruction.operands[i];
        if (!operand.isTensorList()) {
            arguments.add(operands[i], operand.isTensor() ? operand.tensor() : Register());
            continue;
        }
        for (std::size_t item = 0; item < operand.tensors().size(); ++item) {
            arguments.add(operands[i].tensors()[item], operand.tensors()[item]);
        }
    }
    return arguments;
}

/// Under create_graph a recorded gradient joins the graph of what it was computed from. Its own derivative
/// is known by shape alone.
const OpDef& opaqueGradient() {
    static const Registry registry = [] {
        Registry ops;
        ops.op("opaque_gradient(Tensor values, Tensor?[] sources)")
            .forward([](OpCall& op) { op.setOutput(op.array("values")); })
            .node("OpaqueGradientBackward", {"sources"})
            .derivative([](NodeCall& node) {
                for (std::size_t i = 0; i < node.count("sources"); ++i) {
                    if (node.needs("sources", i)) {
                        node.give("sources", i, constant(Array::shapeOnly(node.layout("sources", i).denseLike())));
                    }
                }
            });
        return ops;
    }();
    return registry.all().front();
}

/// One of the engine's ops: the call as a whole, or one of its writes.
class Definition {
public:
    Definition(OpDef& op, const Instruction& instruction, Spread arguments)
        : op_(op), instruction_(instruction), arguments_(std::move(arguments)) {
        op.schema.overload = instruction.name;
        op.schema.name = op.schema.text = instruction.name.str();
    }

    /// Gives the results that are not arguments.
    void giveResults(const std::vector<const ObservedTensor*>& results) {
        op_.forward = [results, error = instruction_.observation->error](OpCall& call) {
            if (error) {
                throw OpError(error->message, error->exception.str().c_str());
            }
            for (const ObservedTensor* result : results) {
                result != nullptr ? call.setOutput(result->array) : call.noOutput();
            }
        };
    }

    void giveViews(const std::vector<ObservedTensor>& views) {
        op_.facts.tags |= views.size() > 1 ? kMultiOutputView : 0U;
        op_.view = [&views](const Arguments&) {
            ViewLayouts layouts;
            for (const ObservedTensor& view : views) {
                layouts.push_back(view.array);
            }
            return layouts;
        };
    }

    /// Makes the op write to `target`, which moves to the front of its arguments.
    void write(const ObservedValues& target, bool bumps, const Layout& before) {
        layoutBefore_ = before;
        const auto position = static_cast<std::ptrdiff_t>(arguments_.positionOf(target.tensor));
        order_.resize(arguments_.values.size());
        for (std::size_t i = 0; i < order_.size(); ++i) {
            order_[i] = i;
        }
        std::swap(order_[0], order_[position]);
        std::swap(arguments_.values[0], arguments_.values[position]);
        std::swap(arguments_.registers[0], arguments_.registers[position]);
        op_.inPlace = bumps;
        op_.facts.tags |= kAllowsOverlap;
        op_.forward = [&target, bumps](OpCall& call) {
            bumps ? call.setOutput(target.seen.values()) : call.overwrite(call.at(0).tensor(), target.seen.values());
        };
    }

    void differentiate(const ObservedNode& node, const Registers& outputs, std::size_t differentiableOutputs) {
        // A write through a view shows only the view's new node, and nothing of the op's own.
        const bool isHidden = op_.inPlace && arguments_.values[0].tensor().isView();
        op_.node = isHidden ? Symbol(instruction_.name.str() + " backward") : node.name;
        op_.differentiableOutputs = differentiableOutputs;
        const std::vector<std::size_t> edges = matchEdges(node, isHidden);
        if (node.slots && !isHidden) {
            for (const ObservedSlot& slot : *node.slots) {
                op_.slots.push_back(matchSlot(slot, outputs));
            }
            std::stable_partition(op_.slots.begin(), op_.slots.end(), [](const SlotDef& s) { return !s.isOutput; });
        }
        if (node.name == "NotImplemented") {
            return;
        }
        if (node.name == kUndefinedGradNode) {
            op_.derivative = [](NodeCall&) {};
            return;
        }
        op_.derivative = [&node, &op = op_, edges, before = layoutBefore_,
                          runs = std::size_t{0}](NodeCall& call) mutable {
            const auto* given = runs < node.gradients.size() ? &node.gradients[runs++] : nullptr;
            std::vector<Tensor> sources;
            sources.reserve(op.slots.size() + call.outputCount());
            for (const SlotDef& slot : op.slots) {
                sources.push_back(call.saved(slot.name.str()));
            }
            for (std::size_t i = 0; i < call.outputCount(); ++i) {
                sources.push_back(call.grad(i));
            }
            for (std::size_t i = 0; i < edges.size(); ++i) {
                const bool isKnown = given != nullptr && edges[i] < given->size();
                const std::string& input = op.schema.parameters[op.differentiable[i]].name;
                giveGradient(call, input, op.differentiable[i] == 0 && before ? *before : call.layout(input),
                             isKnown ? &(*given)[edges[i]] : nullptr, sources);
            }
        };
    }

    Tensors run(Runtime& runtime) {
        for (std::size_t i = 0; i < arguments_.values.size(); ++i) {
            const bool isTensor = arguments_.values[i].isTensor() || i >= firstStandIn_;
            op_.schema.parameters.push_back(
                {"arg" + std::to_string(i), isTensor ? ParameterType::Tensor : ParameterType::Other, true});
        }
        Trace& trace = runtime.trace();
        const OpId id = trace.ops.nextId();
        const ScopeExit label([&] {
            if (id.index < trace.ops.size()) {
                trace.ops[id].opaque = true;
                if (const NodeId node = trace.ops[id].node) {
                    trace.nodes[node].kind = NodeKind::Opaque;
                }
            }
        });
        return dispatch(runtime, op_, arguments_.values);
    }

private:
    static void giveGradient(NodeCall& call, const std::string& input, const Layout& layout,
                             const ObservedTensor* recorded, const std::vector<Tensor>& sources) {
        if (!call.needs(input) || (recorded != nullptr && !recorded->exists)) {
            return;
        }
        const bool fits = recorded != nullptr && isExpandableTo(layout.sizes, recorded->array.sizes);
        Values arguments{constant(fits ? recorded->values() : Array::shapeOnly(layout.denseLike())), sources};
        call.give(input, isGradEnabled() ? dispatch(Runtime::current(), opaqueGradient(), arguments)[0]
                                         : arguments[0].tensor());
    }

    /// Fills in the differentiable arguments, and returns the recorded edge of each. PyTorch gives edges to
    /// some of the tensor arguments, in their order.
    std::vector<std::size_t> matchEdges(const ObservedNode& node, bool isHidden) {
        std::vector<std::size_t> tensors;
        for (std::size_t i = 0; i < arguments_.values.size(); ++i) {
            if (const std::size_t position = order_.empty() ? i : order_[i]; arguments_.values[position].isTensor()) {
                tensors.push_back(position);
            }
        }
        const bool oneForEach = tensors.size() == node.edges.size();
        std::vector<std::size_t> edges;
        std::size_t edge = 0;
        for (const std::size_t position : tensors) {
            const bool isSelf = op_.inPlace && position == 0;
            const bool requiresGrad = arguments_.values[position].tensor().requiresGrad();
            if (!oneForEach && !requiresGrad && !isSelf) {
                continue;
            }
            while (!oneForEach && requiresGrad && edge < node.edges.size() && node.edges[edge].name.empty()) {
                ++edge;
            }
            if (isHidden || node.edges.empty() || edge < node.edges.size()) {
                op_.differentiable.push_back(position);
                edges.push_back(isHidden ? SIZE_MAX : edge++);
            }
        }
        return edges;
    }

    SlotDef matchSlot(const ObservedSlot& slot, const Registers& outputs) {
        const std::string& name = slot.name.str();
        const auto output = slot.tensor ? std::find(outputs.begin(), outputs.end(), slot.tensor) : outputs.end();
        if (output != outputs.end()) {
            return {slot.name, static_cast<std::size_t>(output - outputs.begin()), true};
        }
        if (const std::size_t position = arguments_.positionOf(slot.tensor);
            slot.tensor && position < arguments_.values.size()) {
            return {slot.name, position};
        }
        if (name.starts_with("result")) {
            return {slot.name, static_cast<std::size_t>(std::isdigit(name.back()) != 0 ? name.back() - '0' : 0), true};
        }
        if (op_.inPlace && name == "self") {
            return {slot.name, 0};
        }
        // Nothing can write to it, but backward still frees it.
        firstStandIn_ = std::min(firstStandIn_, arguments_.values.size());
        arguments_.add(0);
        return {slot.name, arguments_.values.size() - 1};
    }

    OpDef& op_;
    const Instruction& instruction_;
    Spread arguments_;
    /// Where each argument now is, if they were reordered.
    std::vector<std::size_t> order_;
    /// Of the tensor that it writes to, which may have been resized for the write.
    std::optional<Layout> layoutBefore_;
    std::size_t firstStandIn_ = SIZE_MAX;
};

const ObservedNode* nodeOf(const Observation& observation, NodeKey key) {
    const auto found = std::find_if(observation.nodes.begin(), observation.nodes.end(),
                                    [&](const ObservedNode& node) { return node.key == key; });
    return found == observation.nodes.end() ? nullptr : &*found;
}

bool needsGradient(const Value& argument) {
    return argument.isTensor() && argument.tensor().requiresGrad();
}

/// See Note [Views of another type].
void tieToSource(Runtime& runtime, const Tensor& view, const Tensor& source, const ObservedTensor& seen) {
    Variable& variable = *view.variable();
    const Variable& from = *source.variable();
    TensorRecord& record = runtime.trace().tensors[view.id()];
    record.origin = Origin::View;
    record.source = source.id();
    record.counter = variable.counter = from.counter;
    record.firstVersion = variable.gradFnVersion = runtime.version(from.counter);
    runtime.trace().storages[record.storage].bytes = 0;
    // `view(dtype)` shares the counter and nothing else, as `detach` does.
    const bool isBetweenRealAndComplex = isComplex(view.dtype()) != isComplex(source.dtype());
    if (isBetweenRealAndComplex && seen.requiresGrad == source.requiresGrad() && !source.isInference()) {
        variable.base = from.base ? from.base : source;
        variable.viewOrigin = runtime.context.gradMode ? from.viewOrigin : ViewOrigin::NoGrad;
        record.base = variable.base.id();
    }
}

bool canView(const Observation& observation, const Spread& arguments) {
    if (!observation.isView || observation.outputs.empty() || arguments.values.empty() ||
        !arguments.values[0].isTensor()) {
        return false;
    }
    const Variable& base = *arguments.values[0].tensor().variable();
    return std::all_of(observation.outputs.begin(), observation.outputs.end(), [&](const ObservedTensor& view) {
        return view.exists && view.array.dtype == base.layout->dtype && view.array.extent() <= base.storage->elements;
    });
}

/// The version that a tensor argument had before the op.
std::int64_t versionBefore(const Observation& observation, const Spread& arguments, std::size_t position) {
    const auto rank = static_cast<std::size_t>(
        std::count_if(arguments.values.begin(), arguments.values.begin() + static_cast<std::ptrdiff_t>(position),
                      [](const Value& value) { return value.isTensor(); }));
    return rank < observation.versions.size() ? observation.versions[rank] : -1;
}

/// `out=` and `resize_` give the tensor another shape as they write.
void resize(Runtime& runtime, const Tensor& tensor, const Layout& layout) {
    Variable& variable = *tensor.variable();
    variable.accumulator = nullptr; // It expects the old shape.
    if (layout.dtype == tensor.dtype() && layout.extent() <= variable.storage->elements) {
        runtime.move(tensor, variable.storage, runtime.intern(layout));
    } else {
        const Tensor room = runtime.makeTensor(Array::shapeOnly(layout), Origin::Op);
        runtime.move(tensor, room.variable()->storage, room.variable()->layout);
    }
}

} // namespace

Tensors OpaqueOps::run(Runtime& runtime, const Instruction& instruction, const Values& operands) {
    const Observation& observation = *observations_.emplace_back(instruction.observation);
    Spread arguments = spread(instruction, operands);
    if (instruction.name == kUnrecordedHistory && std::ranges::none_of(arguments.values, needsGradient)) {
        arguments.add(declareInput(runtime, Array::shapeOnly(Layout()), true, {}));
    }

    Tensors outputs(instruction.outputs.size());
    for (const ObservedValues& target : observation.written) {
        const std::size_t position = arguments.positionOf(target.tensor);
        if (position == arguments.values.size()) {
            continue;
        }
        const Tensor& tensor = arguments.values[position].tensor();
        const Layout& before = tensor.layout();
        if (tensor.sizes() != target.seen.array.sizes || tensor.dtype() != target.seen.array.dtype) {
            resize(runtime, tensor, target.seen.array);
        }
        // Several writes each list their own tensor alone, or the trace would grow with the square of their number.
        Spread own;
        own.add(tensor, target.tensor);
        const ObservedNode* node = target.seen.node ? nodeOf(observation, target.seen.node) : nullptr;
        const bool isAlone = observation.written.size() == 1 || node != nullptr;
        Definition definition(definitions_.emplace_back(), instruction, isAlone ? arguments : own);
        definition.write(target, target.seen.version != versionBefore(observation, arguments, position), before);
        if (node != nullptr) {
            definition.differentiate(*node, {target.tensor}, 1);
        }
        definition.run(runtime);
    }

    // Results that are arguments pass through, and the rest come from one op for each node.
    std::vector<NodeKey> keys;
    for (std::size_t i = 0; i < std::min(outputs.size(), observation.outputs.size()); ++i) {
        const std::size_t position = arguments.positionOf(instruction.outputs[i]);
        if (instruction.outputs[i] && position < arguments.values.size()) {
            outputs[i] = arguments.values[position].tensor();
        } else if (const NodeKey key = observation.outputs[i].node;
                   key && std::find(keys.begin(), keys.end(), key) == keys.end()) {
            keys.push_back(key);
        }
    }
    const bool hasFreshResult = std::find(outputs.begin(), outputs.end(), Tensor()) != outputs.end();
    if (keys.empty() && (hasFreshResult || observation.written.empty())) {
        keys.emplace_back();
    }
    for (const NodeKey key : keys) {
        std::vector<const ObservedTensor*> results;
        std::size_t differentiable = 0;
        for (std::size_t i = 0; i < std::min(outputs.size(), observation.outputs.size()); ++i) {
            const ObservedTensor& seen = observation.outputs[i];
            const bool isOwn = seen.exists && !outputs[i] && (!seen.node || seen.node == key);
            results.push_back(isOwn ? &seen : nullptr);
            differentiable = isOwn && seen.requiresGrad ? i + 1 : differentiable;
        }
        Definition definition(definitions_.emplace_back(), instruction, arguments);
        const bool sharesStorage = canView(observation, arguments);
        sharesStorage ? definition.giveViews(observation.outputs) : definition.giveResults(results);
        if (const ObservedNode* node = nodeOf(observation, key)) {
            definition.differentiate(*node, instruction.outputs, differentiable);
        }
        const Tensors made = definition.run(runtime);
        for (std::size_t i = 0; i < std::min(outputs.size(), made.size()); ++i) {
            if (outputs[i] || !made[i]) {
                continue;
            }
            outputs[i] = made[i];
            if (observation.isView && !sharesStorage && !arguments.values.empty() && arguments.values[0].isTensor()) {
                tieToSource(runtime, made[i], arguments.values[0].tensor(), observation.outputs[i]);
            }
        }
    }
    return outputs;
}

Tensor OpaqueOps::standIn(Runtime& runtime, const ObservedTensor& seen, const Values& sources) {
    Value::List tensors;
    for (const Value& source : sources) {
        source.forEachTensor([&](const Tensor& tensor) { tensors.push_back(tensor); });
    }
    auto observation = std::make_shared<Observation>();
    observation->outputs = {seen};
    observation->outputs[0].array = seen.values();
    observation->outputs[0].node = {};
    observation->nodes.push_back({.name = Symbol("UnknownBackward")});
    const Instruction instruction{.name = Symbol(kUnrecordedHistory),
                                  .operands = {Operand::List(tensors.size())},
                                  .outputs = {Register()},
                                  .observation = std::move(observation)};
    const Scoped recording(runtime.context.gradMode, true);
    const Scoped ordinary(runtime.context.inferenceMode, false);
    return run(runtime, instruction, {std::move(tensors)})[0];
}

} // namespace retrograde
