#include "core/engine/replay/opaque_definition.h"

#include "core/autograd/dispatch.h"

namespace retrograde {
namespace {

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

} // namespace

OpaqueDefinition::OpaqueDefinition(OpDef& op, const Instruction& instruction, SpreadArguments arguments)
    : op_(op), instruction_(instruction), arguments_(std::move(arguments)) {
    op.schema.overload = instruction.name;
    op.schema.name = op.schema.text = instruction.name.str();
}

void OpaqueDefinition::giveResults(const std::vector<const ObservedTensor*>& results) {
    op_.forward = [results, error = instruction_.observation->error](OpCall& call) {
        if (error) {
            throw OpError(error->message, error->exception.str().c_str());
        }
        for (const ObservedTensor* result : results) {
            result != nullptr ? call.setOutput(result->array) : call.noOutput();
        }
    };
}

void OpaqueDefinition::giveViews(const std::vector<ObservedTensor>& views) {
    op_.facts.tags |= views.size() > 1 ? kMultiOutputView : 0U;
    op_.view = [&views](const Arguments&) {
        ViewLayouts layouts;
        for (const ObservedTensor& view : views) {
            layouts.push_back(view.array);
        }
        return layouts;
    };
}

void OpaqueDefinition::write(const ObservedValues& target, bool bumps, const Layout& before) {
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

void OpaqueDefinition::differentiate(const ObservedNode& node, const Registers& outputs, std::size_t first,
                                     std::size_t end) {
    // A write through a view shows only the view's new node, and nothing of the op's own.
    const bool isHidden = op_.inPlace && arguments_.values[0].tensor().isView();
    op_.node = isHidden ? Symbol(instruction_.name.str() + " backward") : node.name;
    op_.skippedOutputs = first;
    op_.differentiableOutputs = end;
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
    op_.derivative = [&node, &op = op_, edges, before = layoutBefore_, runs = std::size_t{0}](NodeCall& call) mutable {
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

Tensors OpaqueDefinition::run(Runtime& runtime) {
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

void OpaqueDefinition::giveGradient(NodeCall& call, const std::string& input, const Layout& layout,
                                    const ObservedTensor* recorded, const std::vector<Tensor>& sources) {
    if (!call.needs(input) || (recorded != nullptr && !recorded->exists)) {
        return;
    }
    const bool fits = recorded != nullptr && isExpandableTo(layout.sizes, recorded->array.sizes);
    Values arguments{constant(fits ? recorded->values() : Array::shapeOnly(layout.denseLike())), sources};
    call.give(input,
              isGradEnabled() ? dispatch(Runtime::current(), opaqueGradient(), arguments)[0] : arguments[0].tensor());
}

std::vector<std::size_t> OpaqueDefinition::matchEdges(const ObservedNode& node, bool isHidden) {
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

SlotDef OpaqueDefinition::matchSlot(const ObservedSlot& slot, const Registers& outputs) {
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

} // namespace retrograde
