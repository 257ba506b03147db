#pragma once

#include "core/autograd/calls.h"
#include "core/autograd/op.h"
#include "core/autograd/options.h"
#include "core/trace/trace.h"

namespace retrograde {

class Runtime;

/// A node as the user's code sees it through `.grad_fn`.
struct NodeInfo {
    NodeId id;
    Symbol name;
};

/// Runs instructions one at a time with PyTorch's semantics, and records them as a Trace and a Program.
/// See Opcode for what each one means.
///
/// An engine is its thread's current one while it lives, and must outlive every Tensor that it made.
/// Any method may throw ModelError (the model fails as it would under PyTorch), Refusal or Cancelled.
class Engine {
public:
    explicit Engine(const EngineOptions& options = {});
    /// For a replay: the trace refers to `program`, and no new one is written.
    Engine(const EngineOptions& options, std::shared_ptr<const Program> program);
    ~Engine();
    Engine(const Engine&) = delete;
    Engine& operator=(const Engine&) = delete;

    const Registry& registry() const;
    const EngineOptions& options() const;
    /// The trace so far, without its indexes. Loaders fill in its header fields.
    Trace& trace();
    /// The layer below, for a replay that has to build opaque nodes.
    Runtime& runtime() { return *runtime_; }

    /// Not for a replay, whose sources are those of its program.
    Sources& sources();
    /// The stack at which the following instructions happen. It is restored after each callback.
    void setStack(StackId stack);
    StackId stack() const;
    /// Throws Cancelled if the run was cancelled. Ops check by themselves.
    void checkCancelled() const;
    void manualSeed(std::uint64_t seed);

    /// An op or a composite. The arguments are in schema order; trailing ones may be left to their defaults.
    Tensors call(const OpDef& op, Values arguments);
    /// Throws Unsupported if the engine lacks the overload.
    Tensors call(std::string_view overload, Values arguments);

    /// A tensor from outside the graph, such as a literal or a weight. `copiedFrom` lists the tensors
    /// whose values went into it, as in `torch.tensor([a, b])`.
    Tensor input(const Array& values, bool requiresGrad = false, const std::vector<Tensor>& copiedFrom = {});
    /// Only the first name counts, except that a parameter's name replaces a variable's.
    void name(const Tensor& tensor, Symbol name, bool isParameter = false);
    /// Values leave the graph through `how`, such as "item". Throws NeedsValues if there are none.
    Array readValue(const Tensor& tensor, Symbol how);
    /// A number read from `source` went into `result`. The source may be dead by now.
    void useValue(TensorId source, const Tensor& result);
    void externalWrite(const Tensor& tensor, const Array& values);
    void optimizerStep(Symbol optimizer, const std::vector<Tensor>& parameters);

    bool gradMode() const;
    void setGradMode(bool enabled);
    bool inferenceMode() const;
    /// Leaves grad mode alone; `torch.inference_mode()` sets both.
    void setInferenceMode(bool enabled);
    void setSavedHooks(bool active);

    void setRequiresGrad(const Tensor& tensor, bool requiresGrad);
    Tensor detach(const Tensor& tensor);
    void detachInPlace(const Tensor& tensor);
    Tensor data(const Tensor& tensor);
    void setData(const Tensor& tensor, const Tensor& source);
    Tensor gradOf(const Tensor& tensor);
    void setGrad(const Tensor& tensor, const Tensor& gradient);
    std::optional<NodeInfo> gradFn(const Tensor& tensor);
    void retainGrad(const Tensor& tensor);
    HookHandle addHook(const Tensor& tensor, HookKind kind, Hook hook);
    void removeHook(HookHandle handle);

    /// `arguments` has one entry for each argument of `apply`, undefined where it is not a tensor.
    /// The results correspond to those of forward, but an input returned as it is comes back as a view.
    Tensors applyFunction(CustomFunction function, const Tensors& arguments);
    // These four apply to the innermost running forward.
    void saveForBackward(const std::vector<Tensor>& tensors);
    void markDirty(const std::vector<Tensor>& tensors);
    void markNonDifferentiable(const std::vector<Tensor>& tensors);
    void setMaterializeGrads(bool materialize);
    /// Unpacks the saved tensors of the innermost running custom backward.
    Tensors savedTensors();

    /// `torch.utils.checkpoint.checkpoint`. `region` gets the arguments (undefined where they are not
    /// tensors) and is called again in backward; a non-reentrant recomputation is left early by an
    /// exception that is no ModelError, which the region must let pass.
    Tensors checkpoint(std::function<Returned(const Tensors&)> region, const Tensors& arguments, bool reentrant,
                       bool preserveRngState = true);

    void backward(const BackwardRequest& request);
    /// One gradient for each input; undefined where it is unused and that is allowed.
    Tensors grad(const BackwardRequest& request);

    /// The user's code raises an exception of its own, at the current stack.
    [[noreturn]] void raise(Symbol exception, const std::string& message);

    /// Lists a tensor among the trace's variables, in its present state.
    void publish(std::string name, const Tensor& tensor);
    /// Ends the run. `fatal` is the exception that nothing caught, if there was one. Tensors that die
    /// afterwards are not recorded.
    std::shared_ptr<Trace> finish(FailureId fatal = {});

private:
    std::unique_ptr<Runtime> runtime_;
};

} // namespace retrograde
