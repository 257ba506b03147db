#pragma once

#include "core/autograd/generator.h"
#include "core/autograd/graph.h"
#include "core/autograd/op.h"
#include "core/autograd/options.h"
#include "core/autograd/program_writer.h"
#include "core/autograd/scoped.h"
#include "core/autograd/value_history.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/node_hash_map.h>

namespace retrograde {

class SaveInterceptor;
struct FunctionCall;
struct FunctionNode;

/// Where the run is. Whatever calls back into the user's code restores it afterwards.
struct Context {
    bool gradMode = true;
    bool inferenceMode = false;
    bool savedHooks = false;
    bool recomputing = false;
    Phase phase = Phase::Program;
    std::uint16_t depth = 0;
    std::int32_t backwardDepth = 0;
    StackId stack;
    InstructionId instruction;
    OpId op;
    FunctionId function;
    CallId call;
    RunId run;
    /// Set from the node's tensor hooks on, which is before its run starts.
    NodeId node;
    /// For each edge of the running node, whether the backward call has a use for its gradient.
    std::span<const bool> wanted;
    /// The innermost non-reentrant checkpoint, which takes over saving.
    SaveInterceptor* interceptor = nullptr;
    FunctionCall* runningForward = nullptr;
    FunctionNode* runningBackward = nullptr;
};

/// The state of one run, and the bookkeeping that turns it into a trace. The rules of autograd are
/// functions over it: dispatch.h, history.h, saved.h, backward.h, function.h and checkpoint.h.
class Runtime {
public:
    /// Writes a program of its own unless it is given one to replay.
    Runtime(const Registry& ops, EngineOptions engineOptions, std::shared_ptr<const Program> replayed);
    ~Runtime();
    Runtime(const Runtime&) = delete;
    Runtime& operator=(const Runtime&) = delete;

    static Runtime& current();

    const Registry& registry;
    const EngineOptions options;
    Context context;
    Generator generator;
    /// While set, it may replace each array that a kernel gives: a replay does so for random ops.
    std::function<void(std::size_t output, Array& result)> replacement;
    /// While set, kernels give shapes alone.
    bool withoutValues = false;

    Trace& trace() { return *trace_; }
    /// Null in a replay.
    ProgramWriter* writer() { return writer_.get(); }
    bool recordsGraph() const { return context.gradMode && !context.inferenceMode; }
    std::shared_ptr<Trace> finish(FailureId fatal);

    // Time.
    EventId now() const { return trace_->lastEvent; }
    EventId tick() { return EventId(++trace_->lastEvent.index); }
    StepId beginStep(StepKind kind, std::uint32_t subject, StackId stack);
    /// Ends the open step here, so that it does not show what happens before the next one.
    void endStep();
    /// Counts ops or nodes against the limit, reports progress and checks for cancel.
    void countWork(std::int64_t count = 1);
    /// Checks the size of the trace against its limit. `added` is memory that a new row points to.
    void countTraceBytes(std::size_t added = 0);

    // Tensors.
    InternedLayout intern(const Layout& layout);
    /// Throws ValuesTooLarge for an expanded or empty tensor that is larger than any real one may be. It takes no
    /// memory, but a kernel's time and scratch space follow its sizes.
    void checkComputable(const Value& argument) const {
        if (hasOversizedLayout_) {
            refuseOversized(argument);
        }
    }
    InternedLayout layout(LayoutId id) const { return {layoutsById_[id], id}; }
    /// The layout that a tensor had at an event, dead though it may be.
    const Layout& layoutAt(TensorId tensor, EventId event) const;
    /// A tensor with a storage and a counter of its own.
    Tensor makeTensor(const Array& array, Origin origin);
    Tensor makeNumber(const Value& number);
    /// Another tensor on a storage. Without a counter it gets a new one.
    Tensor makeAlias(const StoragePtr& storage, InternedLayout layout, CounterId counter, TensorId source,
                     Origin origin);
    Tensor makeAlias(const Tensor& source, Origin origin);
    void retainGrad(Variable& variable);
    /// These two give null for the dead. The first knows only the tensors that retain their gradients.
    Variable* retaining(TensorId id) const;
    Node* node(NodeId id) const { return id ? alive(nodes_[id]) : nullptr; }

    std::uint32_t version(CounterId counter) const { return versions_[counter]; }
    /// For a tensor that enters the run with a history.
    void setFirstVersion(const Tensor& tensor, std::uint32_t version);
    /// Puts a tensor's version back, so that no check sees its last `count` writes.
    void rewind(const Tensor& tensor, std::uint32_t count);
    /// Stores values in a tensor's elements, and records the write.
    void write(const Tensor& target, const Array& values, WriteKind kind);
    /// Records a write, and bumps the tensor's counter if that kind of write does.
    void recordWrite(const Tensor& target, WriteKind kind, std::uint8_t nonFinite = kFinite);
    void move(const Tensor& tensor, const StoragePtr& storage, InternedLayout layout);
    /// Copies a node's edges to the trace, once they are all set.
    void recordEdges(const Node& node);
    Range recordTensors(const Tensors& tensors);

    // Hooks.
    HookHandle newHook(CallbackId callback) { return hooks_.add({callback, true}); }
    CallbackId removeHook(HookHandle handle) {
        hooks_[handle].active = false;
        return hooks_[handle].callback;
    }
    bool isActive(HookHandle handle) const { return hooks_[handle].active; }

    // Failures. Each fills in the failure's place from the context.
    [[noreturn]] void fail(Failure failure);
    [[noreturn]] void fail(const OpError& error);
    /// The Raise instruction.
    [[noreturn]] void raise(Symbol exception, const std::string& message);
    /// Fails, unless the run is to keep going; then the caller carries on as best it can.
    void complain(Failure failure);

    /// Runs `work`, which returns the outputs, as one instruction of the program. Work that autograd
    /// does for itself is no instruction.
    template <class Work>
    Tensors instruction(Opcode opcode, Symbol name, const Values& operands, Work&& work, bool keepValues = false) {
        if (!writer_ || context.phase != Phase::Program) {
            return work();
        }
        if (opcode != Opcode::Op) { // countWork() checks for those.
            countTraceBytes();
        }
        const InstructionId id = writer_->open(opcode, context.stack, name, operands);
        const ScopeExit close([&] { writer_->close(); });
        const Scoped inside(context.instruction, id);
        try {
            Tensors outputs = work();
            writer_->setOutputs(outputs, keepValues);
            return outputs;
        } catch (const ModelError& error) {
            writer_->unwinding(error.failure, id);
            throw;
        }
    }
    /// The same, with an ActionRecord, and a step if it is something that a user would stop at.
    Tensors action(Opcode opcode, Symbol name, const Values& operands, const std::function<Tensors()>& work);
    /// Runs the user's code: the body of the current instruction, or with `callback`, a call of that.
    Returned callUser(CallbackId callback, const Tensors& parameters, const std::function<Returned()>& code);
    /// Gives the current instruction a callback; none in a replay.
    CallbackId newCallback();

    std::int64_t livingNodeCount() const { return livingNodeCount_; }

    // For the objects of graph.h.
    NodeId enrol(Node& node, Symbol name, NodeKind kind);
    void forget(const Node& node);
    void forget(const Variable& variable);
    void forget(const Storage& storage);
    std::vector<Counted*> graveyard;
    bool burying = false;

private:
    struct HookState {
        CallbackId callback;
        bool active;
    };

    template <class Object>
    static Object* alive(Object* object) {
        return object != nullptr && object->references > 0 ? object : nullptr;
    }
    FailureId record(Failure failure, Outcome outcome);
    void refuseOversized(const Value& argument) const;
    void reserveTables(std::size_t work);
    void keepFinalValues();
    void releaseGraph();

    std::shared_ptr<Trace> trace_;
    std::unique_ptr<ProgramWriter> writer_;
    MemoryLimit memoryLimit_;
    ValueHistory history_;
    Runtime* outer_;
    bool finished_ = false;
    bool hasOversizedLayout_ = false;
    bool stepOpen_ = false;
    /// The instruction that the open step belongs to.
    InstructionId stepInstruction_;
    std::int64_t work_ = 0;
    std::size_t bytesBehindRows_ = 0;

    absl::node_hash_map<Layout, LayoutId> layouts_;
    Table<LayoutId, const Layout*> layoutsById_;
    /// Consecutive tensors often share a layout, which a comparison finds sooner than a hash.
    InternedLayout lastLayout_;
    absl::flat_hash_map<TensorId, std::vector<MoveId>> moves_;
    Table<CounterId, std::uint32_t> versions_;
    Living<Variable> variables_;
    Living<Storage> storages_;
    absl::flat_hash_map<TensorId, Variable*> retaining_;
    Table<NodeId, Node*> nodes_;
    std::int64_t livingNodeCount_ = 0;
    Table<HookHandle, HookState> hooks_;
};

} // namespace retrograde
