// Custom autograd Functions and checkpoints: the two places where the engine runs the script's forward code.

#include "core/autograd/runtime.h"
#include "core/load/script/torch/bindings.h"
#include "core/trace/fault_detail.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde::script {
namespace {

constexpr const char* kBaseName = "torch.autograd.Function";

bool isNeitherTensorNorNone(const Value& value) {
    return value.isGiven() && !tensorOf(value);
}

/// Arguments or results with their tensors taken out. The engine alone then decides how long the tensors live.
class Skeleton {
public:
    /// A tuple is taken apart; anything else is a single item.
    Tensors strip(const Value& value) {
        const auto* sequence = value.as<Sequence>();
        isTuple_ = sequence != nullptr && !sequence->isList();
        items_ = isTuple_ ? sequence->items : Items{value};
        Tensors tensors;
        for (Value& item : items_) {
            tensors.push_back(tensorOf(item));
            item = tensors.back() ? Value() : item;
        }
        return tensors;
    }

    Value fill(const Tensors& tensors) const {
        Items items = items_;
        for (size_t index = 0; index < items.size(); ++index) {
            items[index] =
                items[index].isBound() ? items[index] : wrap(index < tensors.size() ? tensors[index] : Tensor());
        }
        return isTuple_ ? makeTuple(std::move(items)) : items[0];
    }

    /// Unbound where there was a tensor.
    const Items& items() const { return items_; }

private:
    Items items_;
    bool isTuple_ = true;
};

/// The `ctx` of one call.
class Context final : public Container {
public:
    enum class Stage : uint8_t { Forward, Between, Backward };

    explicit Context(const std::string& function) : name_(function + "Backward") {}

    /// Runs forward or backward.
    Tensors during(Stage stage, const std::function<Tensors()>& code) {
        struct Restore {
            Stage& stage;
            Stage previous;
            ~Restore() { stage = previous; }
        };
        const Restore restore{stage_, std::exchange(stage_, stage)};
        return code();
    }

    std::string typeName() const override { return name_; }
    void clear() override { Members().swap(attributes_); }
    void setAttribute(const std::string& name, const Value& value) override { attributes_[name] = value; }

    Value attribute(const std::string& name) override {
        if (name == "saved_tensors" || name == "saved_variables") {
            require(Stage::Backward, name);
            return wrapAll(engine().savedTensors());
        }
        if (name == "save_for_backward" || name == "mark_dirty" || name == "mark_non_differentiable" ||
            name == "set_materialize_grads" || name == "save_for_forward") {
            return make<Native>(name, [this, alive = self(), name](Arguments& args) {
                require(Stage::Forward, name);
                declare(name, args);
                return Value(nullptr);
            });
        }
        return attributes_[name];
    }

    /// The type of something other than a tensor that `save_for_backward` was given. PyTorch objects after forward.
    std::string unsavableType;

private:
    void require(Stage stage, const std::string& name) const {
        if (stage_ != stage) {
            refuse(fmt::format("'ctx.{}' outside {}", name, stage == Stage::Forward ? "forward" : "backward"));
        }
    }

    void declare(const std::string& name, const Arguments& args) {
        if (name == "set_materialize_grads") {
            engine().setMaterializeGrads(script::truth(args.only(name, "value")));
            return;
        }
        Items items = args.positional;
        if (name == "save_for_backward") {
            unsavableType.clear();
            for (Value& item : items) {
                if (isNeitherTensorNorNone(item)) {
                    unsavableType = script::typeName(std::exchange(item, nullptr));
                }
            }
        }
        const std::vector<Tensor> tensors = toTensors(makeTuple(std::move(items)));
        if (name == "save_for_backward") {
            engine().saveForBackward(tensors);
        } else if (std::find(tensors.begin(), tensors.end(), Tensor()) != tensors.end()) {
            raise("TypeError", fmt::format("{}() takes only tensors", name));
        } else if (name == "mark_dirty") {
            engine().markDirty(tensors);
        } else if (name == "mark_non_differentiable") {
            engine().markNonDifferentiable(tensors);
        }
    }

    std::string name_;
    Members attributes_;
    Stage stage_ = Stage::Between;
};

Items prepend(const Value& first, const Value& tuple) {
    Items items = collect(tuple);
    items.insert(items.begin(), first);
    return items;
}

class FunctionClass final : public Container {
public:
    FunctionClass(std::string name, Members members) : members(std::move(members)), name_(std::move(name)) {}

    std::string typeName() const override { return "type"; }
    std::string repr() override { return fmt::format("<class '{}'>", name_); }
    void clear() override { Members().swap(members); }
    void setAttribute(const std::string& name, const Value& value) override {
        if (name == "__name__") {
            name_ = script::str(value);
        } else {
            members[name] = value;
        }
    }

    Value attribute(const std::string& name) override {
        if (name == "apply") {
            return make<Native>(name, [this, alive = self()](Arguments& args) { return apply(args); });
        }
        return name == "__name__" ? makeString(name_) : members[name];
    }

    /// `MyFunction().apply(x)` is deprecated, but works.
    Value call(Arguments& arguments) override {
        if (!arguments.positional.empty()) {
            raise("RuntimeError", fmt::format("a Function is called as {}.apply(...)", name_));
        }
        return self();
    }

    Members members;

private:
    Value method(const std::string& name) {
        Value found = members[name].isBound() || name != "backward" ? members[name] : members["vjp"];
        if (!found.isBound()) {
            raise("NotImplementedError", fmt::format("{} does not implement {}", name_, name));
        }
        return found;
    }

    Value forward(const Value& context, const Value& inputs) {
        if (!members["setup_context"].isBound()) {
            return script::call(method("forward"), {prepend(context, inputs)});
        }
        Value output = script::call(method("forward"), {collect(inputs)});
        script::call(method("setup_context"), {{context, inputs, output}});
        return output;
    }

    Returned backward(const Value& context, const Tensors& gradients, const std::vector<bool>& isTensor) {
        Skeleton results;
        Returned returned = Bridge::current().callBack([&] {
            return context.as<Context>()->during(Context::Stage::Backward, [&] {
                return results.strip(script::call(method("backward"), {prepend(context, wrapAll(gradients))}));
            });
        });
        // The engine would take anything that is not a tensor for None.
        const Items& items = results.items();
        if (const auto stray = std::find_if(items.begin(), items.end(), isNeitherTensorNorNone); stray != items.end()) {
            const bool isInTensorsPlace = items.size() == isTensor.size() && isTensor[stray - items.begin()];
            engine().runtime().fail(
                {.kind = FaultKind::InvalidGradient,
                 .detail = FaultDetail::NotATensor,
                 .exception = Symbol(isInTensorsPlace ? "TypeError" : "RuntimeError"),
                 .message = fmt::format("backward returned a value of type '{}', which is neither a tensor nor None",
                                        script::typeName(*stray)),
                 .blame = returned.at});
        }
        return returned;
    }

    /// With `setup_context`, the keywords and defaults of forward count among the inputs.
    void completeInputs(Arguments& arguments) {
        const Value forward = method("forward");
        const Value signature = forward.object() != nullptr ? forward.object()->attribute("__signature__") : Value();
        const Items parameters = signature.isBound() ? collect(signature) : Items();
        for (size_t index = arguments.positional.size(); index < parameters.size(); ++index) {
            const Items parameter = collect(parameters[index]);
            const Value given = arguments.take(script::str(parameter[0]));
            if (!given.isBound() && parameter.size() == 1) {
                raise("TypeError", fmt::format("forward() is missing the argument {}", script::repr(parameter[0])));
            }
            arguments.positional.push_back(given.isBound() ? given : parameter[1]);
        }
    }

    Value apply(Arguments& arguments) {
        if (members["setup_context"].isBound()) {
            completeInputs(arguments);
        }
        if (!arguments.keywords.empty()) {
            refuse("passing keywords to a Function's apply()");
        }
        const Value inputs = makeTuple(arguments.positional);
        const Value context = make<Context>(name_);
        Context* const state = context.as<Context>();
        Skeleton outputs;
        CustomFunction function{Symbol(name_)};
        function.forward = [&](const std::vector<bool>& needsInputGrad) {
            state->setAttribute("needs_input_grad", makeTuple(Items(needsInputGrad.begin(), needsInputGrad.end())));
            return Bridge::current().callBack([&] {
                return state->during(Context::Stage::Forward, [&] { return outputs.strip(forward(context, inputs)); });
            });
        };
        const Tensors tensors = Skeleton().strip(inputs);
        std::vector<bool> isTensor;
        bool makesNode = false;
        for (const Tensor& tensor : tensors) {
            isTensor.push_back(static_cast<bool>(tensor));
            makesNode = makesNode || (tensor.requiresGrad() && engine().gradMode());
        }
        function.backward = [this, alive = self(), context, isTensor](const Tensors& gradients) {
            return backward(context, gradients, isTensor);
        };
        const Tensors results = engine().applyFunction(std::move(function), tensors);
        if (makesNode && !state->unsavableType.empty()) {
            raise(
                "TypeError",
                fmt::format("save_for_backward() takes only tensors, not '{}'; keep other values as attributes of ctx",
                            state->unsavableType));
        }
        return outputs.fill(results);
    }

    std::string name_;
};

} // namespace

Value makeFunctionBase() {
    return make<FunctionClass>(kBaseName, Members());
}

Value defineFunctionClass(const std::string& name, const Value& base, const std::function<Members()>& runBody) {
    const auto* parent = base.as<FunctionClass>();
    if (parent == nullptr) {
        refuse(fmt::format("the class '{}', which is not a {},", name, kBaseName));
    }
    Members members = runBody();
    members.insert(parent->members.begin(), parent->members.end());
    return make<FunctionClass>(name, std::move(members));
}

Value checkpoint(Arguments& arguments) {
    const bool reentrant = truthOr(arguments.take("use_reentrant"), true);
    const bool preserveRngState = truthOr(arguments.take("preserve_rng_state"), true);
    arguments.take("debug");
    for (const auto& [option, usual] :
         {std::pair{"context_fn", ""}, {"determinism_check", "default"}, {"early_stop", "True"}}) {
        if (const Value given = arguments.take(option); given.isBound() && str(given) != usual) {
            refuse(fmt::format("the checkpoint option '{}'", option));
        }
    }
    if (arguments.positional.empty()) {
        raise("TypeError", "checkpoint() is missing the argument 'function'");
    }
    if (reentrant && !arguments.keywords.empty()) {
        raise("ValueError", "a reentrant checkpoint passes no keyword arguments to its function");
    }
    Skeleton inputs;
    const Tensors tensors =
        inputs.strip(makeTuple(Items(arguments.positional.begin() + 1, arguments.positional.end())));
    // The region runs again in backward, when nobody is waiting for its results.
    const auto outputs = std::make_shared<Skeleton>();
    const auto region = [function = arguments.positional[0], keywords = arguments.keywords, inputs,
                         wanted = std::weak_ptr(outputs)](const Tensors& given) {
        return Bridge::current().callBack([&] {
            const Value result = call(function, {collect(inputs.fill(given)), keywords});
            const auto skeleton = wanted.lock();
            return skeleton ? skeleton->strip(result) : Skeleton().strip(result);
        });
    };
    return outputs->fill(engine().checkpoint(region, tensors, reentrant, preserveRngState));
}

} // namespace retrograde::script
