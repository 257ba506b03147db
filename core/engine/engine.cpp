#include "core/engine/engine.h"

#include "core/autograd/backward.h"
#include "core/autograd/dispatch.h"
#include "core/autograd/function.h"
#include "core/autograd/history.h"
#include "core/engine/errors/causes.h"
#include "core/ops/ops.h"
#include "core/program/observation.h"
#include "core/program/operands.h"
#include "core/trace/fault_detail.h"

#include <fmt/format.h>

namespace retrograde {
namespace {

using OneTensor = operands::OneTensor<Tensor>;
using TensorList = operands::TensorList<Tensor>;
using Switch = operands::Switch<Tensor>;
using Assignment = operands::Assignment<Tensor>;

/// An instruction with no outputs.
template <class Operands, class Work>
void act(Runtime& runtime, Opcode opcode, Operands given, Work work, Symbol name = {}) {
    runtime.action(opcode, name, packOperands<Values>(std::move(given)), [&] {
        work();
        return Tensors();
    });
}

FunctionCall& runningForward(Runtime& runtime) {
    if (runtime.context.runningForward == nullptr) {
        throw OpError("this method of ctx may be called only while forward runs");
    }
    return *runtime.context.runningForward;
}

std::vector<Tensor> definedOnly(std::vector<Tensor> tensors) {
    std::erase(tensors, Tensor());
    return tensors;
}

} // namespace

Engine::Engine(const EngineOptions& options) : Engine(options, nullptr) {}

Engine::Engine(const EngineOptions& options, std::shared_ptr<const Program> program)
    : runtime_(std::make_unique<Runtime>(builtinOps(), options, std::move(program))) {}

Engine::~Engine() = default;

const Registry& Engine::registry() const {
    return runtime_->registry;
}

const EngineOptions& Engine::options() const {
    return runtime_->options;
}

Trace& Engine::trace() {
    return runtime_->trace();
}

Sources& Engine::sources() {
    if (runtime_->writer() == nullptr) {
        throw std::logic_error("a replay cannot add sources");
    }
    return runtime_->writer()->program()->sources;
}

void Engine::setStack(StackId stack) {
    runtime_->context.stack = stack;
}

StackId Engine::stack() const {
    return runtime_->context.stack;
}

void Engine::checkCancelled() const {
    if (options().progress && options().progress->cancelled.load(std::memory_order_relaxed)) {
        throw Cancelled();
    }
}

void Engine::manualSeed(std::uint64_t seed) {
    runtime_->generator = Generator(seed);
}

Tensors Engine::call(const OpDef& op, Values arguments) {
    return dispatch(*runtime_, op, arguments);
}

Tensors Engine::call(std::string_view overload, Values arguments) {
    return callAll(overload, std::move(arguments));
}

Tensor Engine::input(const Array& values, bool requiresGrad, const std::vector<Tensor>& copiedFrom) {
    return declareInput(*runtime_, values, requiresGrad, copiedFrom);
}

void Engine::name(const Tensor& tensor, Symbol name, bool isParameter) {
    TensorRecord& record = trace().tensors[tensor.id()];
    if (record.name.empty() || (isParameter && !record.isParameter)) {
        record.name = name;
        record.isParameter = isParameter;
        runtime_->instruction(Opcode::Name, name, packOperands<Values>(operands::Name<Tensor>{tensor, isParameter}),
                              [] { return Tensors(); });
    }
}

Array Engine::readValue(const Tensor& tensor, Symbol how) {
    act(*runtime_, Opcode::ReadValue, OneTensor{tensor}, [] {}, how);
    if (!tensor.hasValues()) {
        throw NeedsValues(fmt::format("`{}` needs a tensor's values, and the run has only its shape", how.str()));
    }
    return tensor.array();
}

void Engine::useValue(TensorId source, const Tensor& result) {
    Trace& log = trace();
    act(*runtime_, Opcode::UseValue, operands::UseValue<Tensor>{.result = result}, [&] {
        // The source may be dead, so it is named by its id and its register.
        log.actions.back().tensors = {static_cast<std::uint32_t>(log.tensorPool.size()), 2};
        log.tensorPool.insert(log.tensorPool.end(), {source, result.id()});
        if (ProgramWriter* writer = runtime_->writer()) {
            writer->current().operands =
                packOperands(operands::UseValue<>{log.tensors[source].reg, result.variable()->reg});
        }
    });
}

void Engine::externalWrite(const Tensor& tensor, const Array& values) {
    act(*runtime_, Opcode::ExternalWrite, OneTensor{tensor}, [&] {
        runtime_->write(tensor, values, WriteKind::External);
        if (ProgramWriter* writer = runtime_->writer()) {
            auto observation = std::make_shared<Observation>();
            observation->outputs.emplace_back().array = values;
            writer->current().observation = std::move(observation);
        }
    });
}

void Engine::optimizerStep(Symbol optimizer, const std::vector<Tensor>& parameters) {
    act(*runtime_, Opcode::OptimizerStep, TensorList{parameters}, [] {}, optimizer);
}

bool Engine::gradMode() const {
    return runtime_->context.gradMode;
}

void Engine::setGradMode(bool enabled) {
    act(*runtime_, Opcode::SetGradMode, Switch{enabled}, [&] { runtime_->context.gradMode = enabled; });
}

bool Engine::inferenceMode() const {
    return runtime_->context.inferenceMode;
}

void Engine::setInferenceMode(bool enabled) {
    act(*runtime_, Opcode::SetInference, Switch{enabled}, [&] { runtime_->context.inferenceMode = enabled; });
}

void Engine::setSavedHooks(bool active) {
    act(*runtime_, Opcode::SetSavedHooks, Switch{active}, [&] { runtime_->context.savedHooks = active; });
}

void Engine::setRequiresGrad(const Tensor& tensor, bool requiresGrad) {
    act(*runtime_, Opcode::SetRequiresGrad, operands::SetRequiresGrad<Tensor>{tensor, requiresGrad}, [&] {
        if (!requiresGrad && !tensor.isLeaf()) {
            runtime_->fail({.kind = FaultKind::NonLeafUse,
                            .detail = FaultDetail::FlagSet,
                            .message = "only a leaf can stop requiring grad; `detach()` gives an alias that does not",
                            .tensor = tensor.id()});
        }
        if (requiresGrad) {
            checkDifferentiable(*runtime_, tensor.dtype(), tensor);
        }
        if (requiresGrad && tensor.isInference() && !inferenceMode()) {
            runtime_->complain({.kind = FaultKind::InferenceTensor,
                                .message = "a tensor made in inference mode cannot be made to require grad outside it",
                                .tensor = tensor.id()});
        }
        tensor.variable()->requiresGrad = requiresGrad;
        trace().tensors[tensor.id()].requiresGrad = tensor.requiresGrad();
    });
}

Tensor Engine::detach(const Tensor& tensor) {
    return retrograde::call("detach", {tensor});
}

void Engine::detachInPlace(const Tensor& tensor) {
    act(*runtime_, Opcode::DetachInPlace, OneTensor{tensor}, [&] { retrograde::detachInPlace(tensor); });
}

Tensor Engine::data(const Tensor& tensor) {
    return runtime_->action(Opcode::GetData, {}, packOperands<Values>(OneTensor{tensor}),
                            [&] { return Tensors{runtime_->makeAlias(tensor, Origin::Data)}; })[0];
}

void Engine::setData(const Tensor& tensor, const Tensor& source) {
    act(*runtime_, Opcode::SetData, Assignment{tensor, source}, [&] {
        if (tensor.requiresGrad() && !isDifferentiable(source.dtype())) {
            runtime_->fail({.kind = FaultKind::DtypeMismatch,
                            .detail = FaultDetail::AssignedData,
                            .message = fmt::format("a tensor that requires grad cannot hold data of type {}",
                                                   dtypeName(source.dtype())),
                            .tensor = tensor.id(),
                            .other = source.id()});
        }
        Variable& variable = *tensor.variable();
        if (source.dtype() != tensor.dtype()) {
            variable.accumulator = nullptr; // It would convert gradients to the old type.
        }
        const Variable& from = *source.variable();
        // `w.data -= step` ends by assigning the same memory back, which moves nothing.
        if (from.storage != variable.storage || from.layout.id != variable.layout.id) {
            runtime_->move(tensor, from.storage, from.layout);
        }
    });
}

Tensor Engine::gradOf(const Tensor& tensor) {
    return runtime_->action(Opcode::GetGrad, {}, packOperands<Values>(OneTensor{tensor}),
                            [&] { return Tensors{tensor.variable()->grad}; })[0];
}

void Engine::setGrad(const Tensor& tensor, const Tensor& gradient) {
    act(*runtime_, Opcode::SetGrad, Assignment{tensor, gradient}, [&] {
        if (gradient == tensor) {
            throw OpError("a tensor cannot be its own gradient");
        }
        if (gradient && (gradient.sizes() != tensor.sizes() || gradient.dtype() != tensor.dtype())) {
            const bool isSameType = gradient.dtype() == tensor.dtype();
            runtime_->fail({.kind = isSameType ? FaultKind::SeedShapeMismatch : FaultKind::DtypeMismatch,
                            .detail = FaultDetail::AssignedGrad,
                            .message = fmt::format("a {} gradient of shape {} does not fit a {} tensor of shape {}",
                                                   dtypeName(gradient.dtype()), shapeText(gradient.sizes()),
                                                   dtypeName(tensor.dtype()), shapeText(tensor.sizes())),
                            .tensor = tensor.id(),
                            .other = gradient.id()});
        }
        tensor.variable()->grad = gradient;
    });
}

std::optional<NodeInfo> Engine::gradFn(const Tensor& tensor) {
    NodeId id;
    act(*runtime_, Opcode::ReadGradFn, OneTensor{tensor}, [&] {
        const NodePtr& node = gradFnOf(tensor).node;
        id = node ? node->id : NodeId();
    });
    return id ? std::optional(NodeInfo{id, trace().nodes[id].name}) : std::nullopt;
}

void Engine::retainGrad(const Tensor& tensor) {
    act(*runtime_, Opcode::RetainGrad, OneTensor{tensor}, [&] {
        if (!tensor.requiresGrad()) {
            runtime_->complain({.kind = FaultKind::NoGradPath,
                                .detail = FaultDetail::WatchedNeedsNoGrad,
                                .message = "a tensor that does not require grad has no gradient to retain",
                                .tensor = tensor.id()});
        }
        retrograde::retainGrad(tensor);
    });
}

HookHandle Engine::addHook(const Tensor& tensor, HookKind kind, Hook hook) {
    HookHandle handle;
    act(*runtime_, Opcode::AddHook, operands::AddHook<Tensor>{tensor, kind}, [&] {
        const CallbackId callback = runtime_->newCallback();
        handle = runtime_->newHook(callback);
        if (!tensor.requiresGrad()) {
            runtime_->complain({.kind = FaultKind::NoGradPath,
                                .detail = FaultDetail::WatchedNeedsNoGrad,
                                .message = "a tensor that does not require grad has no gradient for a hook to see",
                                .tensor = tensor.id()});
            return;
        }
        const Edge edge =
            kind == HookKind::NodePre || kind == HookKind::NodePost ? gradientEdge(tensor) : gradFnOf(tensor);
        if (kind == HookKind::PostAccumulate && edge.node) {
            runtime_->fail({.kind = FaultKind::NonLeafUse,
                            .detail = FaultDetail::AccumulationHooked,
                            .message = "only a leaf accumulates a gradient, so only a leaf takes this hook",
                            .tensor = tensor.id()});
        }
        auto recorded = [&runtime = *runtime_, callback, hook = std::move(hook)](const Tensors& gradients) {
            return runtime.callUser(callback, gradients, [&] { return hook(gradients); });
        };
        (edge.node ? edge.node->watch().hooks : tensor.variable()->hooks)
            .push_back({handle, kind, edge.port, std::make_shared<Hook>(std::move(recorded))});
    });
    return handle;
}

void Engine::removeHook(HookHandle handle) {
    runtime_->action(Opcode::RemoveHook, {}, {}, [&] {
        const CallbackId callback = runtime_->removeHook(handle);
        if (ProgramWriter* writer = runtime_->writer()) {
            writer->current().callback = callback;
        }
        return Tensors();
    });
}

Tensors Engine::applyFunction(CustomFunction function, const Tensors& arguments) {
    return retrograde::applyFunction(*runtime_, std::move(function), arguments);
}

void Engine::saveForBackward(const std::vector<Tensor>& tensors) {
    act(*runtime_, Opcode::SaveForBackward, TensorList{tensors}, [&] {
        FunctionCall& forward = runningForward(*runtime_);
        forward.toSave = tensors;
        forward.savedAt = stack();
    });
}

void Engine::markDirty(const std::vector<Tensor>& tensors) {
    act(*runtime_, Opcode::MarkDirty, TensorList{tensors}, [&] {
        FunctionCall& forward = runningForward(*runtime_);
        forward.dirty = definedOnly(tensors);
        forward.dirtyAt = stack();
    });
}

void Engine::markNonDifferentiable(const std::vector<Tensor>& tensors) {
    act(*runtime_, Opcode::MarkNonDifferentiable, TensorList{tensors},
        [&] { runningForward(*runtime_).nonDifferentiable = definedOnly(tensors); });
}

void Engine::setMaterializeGrads(bool materialize) {
    act(*runtime_, Opcode::SetMaterializeGrads, Switch{materialize},
        [&] { runningForward(*runtime_).materializeGrads = materialize; });
}

Tensors Engine::savedTensors() {
    return runtime_->action(Opcode::SavedTensors, {}, {}, [&] {
        FunctionNode* node = runtime_->context.runningBackward;
        return node != nullptr ? node->unpack() : Tensors();
    });
}

void Engine::backward(const BackwardRequest& request) {
    runBackward(*runtime_, request, false);
}

void Engine::raise(Symbol exception, const std::string& message) {
    raiseExplained(*runtime_, exception, message);
}

void Engine::publish(std::string name, const Tensor& tensor) {
    const Variable& variable = *tensor.variable();
    NamedTensor named{.name = std::move(name),
                      .tensor = tensor.id(),
                      .values = tensor.array(),
                      .grad = variable.grad.id(),
                      .version = tensor.version(),
                      .requiresGrad = tensor.requiresGrad(),
                      .isView = tensor.isView()};
    if (variable.grad) {
        named.gradValues = variable.grad.array();
    }
    named.gradFn = gradFnName(tensor);
    trace().variables.push_back(std::move(named));
}

std::shared_ptr<Trace> Engine::finish(FailureId fatal) {
    return runtime_->finish(fatal);
}

} // namespace retrograde
