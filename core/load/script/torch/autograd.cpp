// Grad modes, hooks, nodes, `backward` and `grad`.

#include "core/load/script/torch/bindings.h"

#include <fmt/format.h>

namespace retrograde::script {
namespace {

/// `torch.no_grad()` and its kin, as a context manager or a decorator.
class GradMode final : public Object {
public:
    struct State {
        std::optional<bool> grad;
        std::optional<bool> inference;
    };

    /// `set_grad_enabled` takes effect at once, with or without a `with`.
    GradMode(State wanted, bool atOnce) : wanted_(wanted) {
        if (atOnce) {
            enter();
            entered_ = true;
        }
    }

    std::string typeName() const override { return "grad_mode"; }

    Value enter() override {
        if (!std::exchange(entered_, false)) {
            previous_.push_back({wanted_.grad ? std::optional(engine().gradMode()) : std::nullopt,
                                 wanted_.inference ? std::optional(engine().inferenceMode()) : std::nullopt});
            apply(wanted_);
        }
        return nullptr;
    }

    void exit() override {
        const State state = previous_.back();
        previous_.pop_back();
        apply(state);
    }

    Value call(Arguments& arguments) override {
        if (std::exchange(entered_, false)) {
            exit();
        }
        return make<Native>("decorated",
                            [this, alive = self(), function = arguments.only("decorator")](Arguments& args) {
                                enter();
                                Value result;
                                try {
                                    result = script::call(function, std::move(args));
                                } catch (...) {
                                    exit();
                                    throw;
                                }
                                exit();
                                return result;
                            });
    }

private:
    static void apply(State state) {
        if (state.inference) {
            engine().setInferenceMode(*state.inference);
        }
        if (state.grad) {
            engine().setGradMode(*state.grad);
        }
    }

    State wanted_;
    std::vector<State> previous_;
    bool entered_ = false;
};

/// These may also decorate a function without being called first.
Value modeOrDecorated(GradMode::State state, const Value& argument) {
    const Value mode = make<GradMode>(state, false);
    return argument.object() != nullptr ? call(mode, {{argument}}) : mode;
}

class HookRemover final : public Object {
public:
    explicit HookRemover(HookHandle handle) : handle_(handle) {}

    std::string typeName() const override { return "RemovableHandle"; }
    Value enter() override { return self(); }

    void exit() override {
        if (handle_) {
            engine().removeHook(std::exchange(handle_, {}));
        }
    }

    Value attribute(const std::string& name) override {
        return name != "remove" ? Value() : make<Native>(name, [this, alive = self()](Arguments&) {
            exit();
            return Value(nullptr);
        });
    }

private:
    HookHandle handle_;
};

/// A `grad_fn`. It reaches the engine's node only through a tensor that the node produced, so one found through
/// `next_functions` can be named and followed, but not hooked.
class NodeObject final : public Object {
public:
    NodeObject(NodeId node, Tensor output)
        : node_(node), name_(engine().trace().nodes[node].name), output_(std::move(output)) {}

    std::string typeName() const override { return name_.str(); }
    std::string repr() override { return fmt::format("<{} object at {:#x}>", name_.str(), node_.index); }
    uintptr_t identity() const override { return node_.index; }

    Value attribute(const std::string& name) override {
        if (name == "next_functions") {
            return nextFunctions();
        }
        if (name == "name") {
            const bool isQualified = name_ == "AccumulateGrad" || name_ == "CopySlices" || name_ == "CopyBackwards";
            return make<Native>(name, [text = (isQualified ? "torch::autograd::" : "") + name_.str()](Arguments&) {
                return makeString(text);
            });
        }
        const auto current = output_ ? engine().gradFn(output_) : std::nullopt;
        if ((name != "register_hook" && name != "register_prehook") || !current || current->id != node_) {
            refuse(fmt::format("'{}' of this node", name));
        }
        return make<Native>(name, [tensor = output_, name](Arguments& args) {
            return registerHook(tensor, name == "register_hook" ? HookKind::NodePost : HookKind::NodePre,
                                args.only(name, "fn"));
        });
    }

private:
    Value nextFunctions() const {
        Items edges;
        for (const EdgeRecord& edge : engine().trace().edgesOf(node_)) {
            edges.push_back(makeTuple({edge.node ? make<NodeObject>(edge.node, Tensor()) : Value(nullptr), edge.port}));
        }
        return makeTuple(std::move(edges));
    }

    NodeId node_;
    Symbol name_;
    Tensor output_;
};

Items hookArguments(HookKind kind, const Tensors& given, size_t edgeCount) {
    if (kind == HookKind::NodePost) {
        const auto middle = given.begin() + std::min(edgeCount, given.size());
        return {wrapAll(Tensors(given.begin(), middle)), wrapAll(Tensors(middle, given.end()))};
    }
    return {kind == HookKind::NodePre ? wrapAll(given) : wrap(given[0])};
}

Tensors hookResults(HookKind kind, const Value& result) {
    if (result.isNone()) {
        return {};
    }
    if (kind == HookKind::PostAccumulate) {
        raise("RuntimeError", "a post-accumulate hook must return None");
    }
    const std::vector<Tensor> tensors = kind == HookKind::Tensor ? std::vector{toTensor(result)} : toTensors(result);
    return {tensors.begin(), tensors.end()};
}

std::vector<Tensor> definedTensors(const Value& value) {
    const bool isDict = value.as<Dict>() != nullptr;
    std::vector<Tensor> tensors = toTensors(isDict ? call(attribute(value, "values"), {}) : value);
    for (const Tensor& tensor : tensors) {
        toTensor(wrap(tensor));
    }
    return tensors;
}

BackwardRequest makeRequest(const Value& roots, const Value& seeds, const Value& inputs, const Value& retain,
                            const Value& create) {
    BackwardRequest request;
    request.roots = definedTensors(roots);
    if (seeds.isGiven()) {
        request.seeds = toTensors(seeds);
        if (request.seeds.size() != request.roots.size()) {
            raise("RuntimeError",
                  fmt::format("got {} tensors and {} gradients", request.roots.size(), request.seeds.size()));
        }
    }
    if (inputs.isGiven()) {
        request.inputs = definedTensors(inputs);
        if (request.inputs.empty()) {
            raise("RuntimeError", "`inputs` cannot be empty");
        }
    }
    request.retainGraph = retain.isGiven() ? std::optional(truth(retain)) : std::nullopt;
    request.createGraph = truth(create);
    return request;
}

Value grad(Arguments& args) {
    const auto [outputs, inputs, seeds, retain, create, onlyInputs, allowUnused, batched, materialize] =
        args.match("grad",
                   {"outputs", "inputs", "grad_outputs", "retain_graph", "create_graph", "only_inputs", "allow_unused",
                    "is_grads_batched", "materialize_grads"},
                   2);
    BackwardRequest request =
        makeRequest(outputs, seeds, inputs.isNone() ? makeTuple({inputs}) : inputs, retain, create);
    request.materializeGrads = truth(materialize);
    request.allowUnused = truthOr(allowUnused, request.materializeGrads);
    request.isGradsBatched = truth(batched);
    if (request.materializeGrads && !request.allowUnused) {
        raise("ValueError", "materialize_grads=True cannot go with allow_unused=False");
    }
    return wrapAll(engine().grad(request));
}

void defineModes(Namespace& module) {
    for (const bool enabled : {false, true}) {
        module.define(enabled ? "enable_grad" : "no_grad", [enabled](Arguments& args) {
            return modeOrDecorated({enabled}, args.match("grad mode", {"orig_func"}, 0)[0]);
        });
    }
    module.define("set_grad_enabled", [](Arguments& args) {
        return make<GradMode>(GradMode::State{truth(args.only("set_grad_enabled", "mode"))}, true);
    });
    module.define("inference_mode", [](Arguments& args) {
        const auto [mode] = args.match("inference_mode", {"mode"}, 0);
        return modeOrDecorated({!truthOr(mode, true), truthOr(mode, true)}, mode);
    });
}

} // namespace

Value wrapGradFn(const Tensor& tensor) {
    const auto node = engine().gradFn(tensor);
    return node ? make<NodeObject>(node->id, tensor) : Value(nullptr);
}

Value registerHook(const Tensor& tensor, HookKind kind, const Value& hook) {
    const size_t edgeCount =
        kind == HookKind::NodePost ? engine().trace().edgesOf(engine().gradFn(tensor)->id).size() : 0;
    return make<HookRemover>(engine().addHook(tensor, kind, [=](const Tensors& given) {
        return Bridge::current().callBack(
            [&] { return hookResults(kind, call(Value(hook), {hookArguments(kind, given, edgeCount)})); });
    }));
}

Value backward(Arguments& arguments) {
    const auto [roots, seeds, retain, create, oldSeeds, inputs] = arguments.match(
        "backward", {"tensors", "grad_tensors", "retain_graph", "create_graph", "grad_variables", "inputs"}, 1);
    const BackwardRequest request = makeRequest(roots, seeds.isGiven() ? seeds : oldSeeds, inputs, retain, create);
    engine().backward(request);
    return nullptr;
}

void defineAutograd(Namespace& torch, Namespace& autograd) {
    defineModes(torch);
    defineModes(autograd);
    torch.define("is_grad_enabled", [](Arguments&) { return Value(engine().gradMode()); });
    torch.define("is_inference_mode_enabled", [](Arguments&) { return Value(engine().inferenceMode()); });
    autograd.define("backward", backward);
    autograd.define("grad", grad);
    // Every run is already traced to its forward lines and checked for NaNs.
    for (const char* name : {"detect_anomaly", "set_detect_anomaly"}) {
        autograd.define(name, [](Arguments&) { return make<GradMode>(GradMode::State(), false); });
    }
    torch.set("set_anomaly_enabled", autograd.find("set_detect_anomaly"));
}

} // namespace retrograde::script
