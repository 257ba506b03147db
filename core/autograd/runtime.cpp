// The life of a run: its steps, instructions and failures. Its tensors are in runtime_tensors.cpp.

#include "core/autograd/runtime.h"

#include "core/program/operands.h"
#include "core/tensor/huge_pages.h"
#include "core/trace/iterations.h"

#include <fmt/format.h>

namespace retrograde {
namespace {

thread_local Runtime* currentRuntime = nullptr;

bool isWorthAStep(Opcode opcode) {
    switch (opcode) {
    case Opcode::SetGradMode:
    case Opcode::SetInference:
    case Opcode::SetSavedHooks:
    case Opcode::SetMaterializeGrads:
    case Opcode::GetData:
    case Opcode::GetGrad:
    case Opcode::ReadGradFn:
    case Opcode::UseValue:
    case Opcode::RemoveHook:
    case Opcode::Drop:
    case Opcode::Name:
    case Opcode::Rewind:
    case Opcode::BeginIteration:
        return false;
    case Opcode::Op:
    case Opcode::Input:
    case Opcode::SetRequiresGrad:
    case Opcode::DetachInPlace:
    case Opcode::SetData:
    case Opcode::SetGrad:
    case Opcode::ReadValue:
    case Opcode::ExternalWrite:
    case Opcode::RetainGrad:
    case Opcode::AddHook:
    case Opcode::Function:
    case Opcode::SaveForBackward:
    case Opcode::MarkDirty:
    case Opcode::MarkNonDifferentiable:
    case Opcode::SavedTensors:
    case Opcode::Checkpoint:
    case Opcode::Backward:
    case Opcode::Grad:
    case Opcode::OptimizerStep:
    case Opcode::Raise:
        break;
    }
    return true;
}

/// Moving a table to a larger block costs more than filling it, and capacity that is never touched costs
/// nothing. So a run that turns out to be long reserves room for a million ops, and then for eight.
constexpr std::int64_t kLongRun = 1 << 12;
constexpr std::int64_t kVeryLongRun = 1 << 20;

template <class Row>
void reserve(std::vector<Row>& table, std::size_t rows) {
    try {
        table.reserve(rows);
    } catch (const std::bad_alloc&) {
        return; // Address space is limited, so the table grows as it must.
    }
    preferHugePages(table.data(), rows * sizeof(Row));
}

} // namespace

Runtime::Runtime(const Registry& ops, EngineOptions engineOptions, std::shared_ptr<const Program> replayed)
    : registry(ops), options(std::move(engineOptions)), generator(options.seed), trace_(std::make_shared<Trace>()),
      writer_(replayed ? nullptr : std::make_unique<ProgramWriter>(*trace_)), memoryLimit_(options.limits.tensorBytes),
      history_(*trace_, options.historyBytes), outer_(std::exchange(currentRuntime, this)) {
    trace_->program = writer_ ? writer_->program() : std::move(replayed);
    if (trace_->program->instructions.size() > kVeryLongRun / 2) {
        reserveTables(8 * kVeryLongRun);
    }
}

Runtime::~Runtime() {
    releaseGraph();
    currentRuntime = outer_;
}

void Runtime::releaseGraph() {
    finished_ = true;
    // Cycles through hooks, `.grad` and the user's closures would otherwise never be freed.
    for (std::size_t i = 0; i < nodes_.size(); ++i) {
        if (const NodePtr held = node(NodeId(i))) {
            held->clear();
        }
    }
    std::vector<Tensor> survivors;
    for (Variable& variable : variables_) {
        survivors.emplace_back(&variable);
    }
    for (const Tensor& held : survivors) {
        held.variable()->grad = {};
        held.variable()->hooks.clear();
    }
}

Runtime& Runtime::current() {
    if (currentRuntime == nullptr) {
        throw std::logic_error("no engine is running on this thread");
    }
    return *currentRuntime;
}

std::shared_ptr<Trace> Runtime::finish(FailureId fatal) {
    endStep();
    finished_ = true;
    if (fatal) {
        trace_->failures[fatal].outcome = Outcome::Fatal;
    }
    if (writer_) {
        writer_->markCaughtInstructions();
    }
    trace_->counterCount = static_cast<std::uint32_t>(versions_.size());
    keepFinalValues();
    releaseGraph(); // The indexes can then have its memory.
    trace_->buildIndexes();
    fillIterations(*trace_);
    return trace_;
}

StepId Runtime::beginStep(StepKind kind, std::uint32_t subject, StackId stack) {
    endStep();
    stepOpen_ = true;
    stepInstruction_ = context.instruction;
    return trace_->steps.add({kind, context.depth, subject, context.call, stack, tick()});
}

void Runtime::endStep() {
    if (std::exchange(stepOpen_, false)) {
        trace_->steps.back().event = now();
    }
}

void Runtime::countWork(std::int64_t count) {
    if (count > options.limits.ops - work_) {
        throw LimitExceeded(
            Limit::Ops,
            fmt::format("the run takes more than the limit of {} ops; raise it with --max-ops", options.limits.ops));
    }
    countTraceBytes();
    const std::int64_t before = std::exchange(work_, work_ + count);
    if (const std::int64_t next = before < kLongRun ? kLongRun : kVeryLongRun; before < next && work_ >= next) {
        reserveTables(next == kLongRun ? kVeryLongRun : 8 * kVeryLongRun);
    }
    if (options.progress) {
        options.progress->opsDone.store(work_, std::memory_order_relaxed);
        if (options.progress->cancelled.load(std::memory_order_relaxed)) {
            throw Cancelled();
        }
    }
}

void Runtime::countTraceBytes(std::size_t added) {
    bytesBehindRows_ += added;
    if (std::cmp_greater(trace_->tableBytes() + bytesBehindRows_, options.limits.traceBytes)) {
        throw LimitExceeded(Limit::TraceBytes,
                            fmt::format("the record of the run grows past the limit of {} bytes; if the run does end, "
                                        "raise the limit with --max-trace",
                                        options.limits.traceBytes));
    }
}

/// `work` counts ops and runs of nodes. Each adds about one row to most tables.
void Runtime::reserveTables(std::size_t work) {
    Trace& log = *trace_;
    const auto reserveAll = [](std::size_t rows, auto&... tables) { (reserve(tables, rows), ...); };
    reserveAll(work, log.steps, log.tensors, log.storages, log.ops, log.edgePool, versions_);
    reserveAll(work / 2, log.nodes, log.slots, log.unpacks, log.runs, nodes_);
    reserveAll(work * 2, log.argumentPool, log.tensorPool);
}

FailureId Runtime::record(Failure failure, Outcome outcome) {
    countTraceBytes(failure.message.size());
    failure.outcome = outcome;
    failure.exception = failure.exception.empty() ? Symbol("RuntimeError") : failure.exception;
    if (failure.kind == FaultKind::ForwardRaised && context.node) {
        failure.kind = FaultKind::BackwardRaised;
    }
    failure.stack = context.stack;
    failure.op = context.op;
    failure.node = context.node;
    failure.run = context.run;
    failure.call = context.call;
    failure.function = context.function;
    failure.instruction = context.instruction;
    if (!stepOpen_ || !context.instruction || stepInstruction_ != context.instruction) {
        beginStep(StepKind::Failure, trace_->failures.nextId().index, context.stack);
    }
    failure.step = trace_->steps.idOf(trace_->steps.back());
    failure.event = tick();
    if (outcome != Outcome::Skipped) {
        endStep(); // What dies while the exception unwinds was alive when it was raised.
    }
    return trace_->failures.add(std::move(failure));
}

void Runtime::fail(Failure failure) {
    const FailureId id = record(std::move(failure), Outcome::Caught);
    throw ModelError(id, trace_->failures[id].exception, trace_->failures[id].message);
}

void Runtime::fail(const OpError& error) {
    fail(Failure{.exception = Symbol(error.pythonType()), .message = error.what()});
}

void Runtime::raise(Symbol exception, const std::string& message) {
    instruction(Opcode::Raise, exception, packOperands<Values>(operands::Raise<Tensor>{message}),
                [&]() -> Tensors { fail({.exception = exception, .message = message, .isQuoted = true}); });
    throw std::logic_error("a failure did not throw");
}

void Runtime::complain(Failure failure) {
    if (!options.keepGoing) {
        fail(std::move(failure));
    }
    record(std::move(failure), Outcome::Skipped);
}

Tensors Runtime::action(Opcode opcode, Symbol name, const Values& operands, const std::function<Tensors()>& work) {
    const auto recordAndWork = [&] {
        const ActionId id = trace_->actions.nextId();
        if (isWorthAStep(opcode) && context.phase == Phase::Program) {
            beginStep(StepKind::Action, id.index, context.stack);
        } else if (opcode == Opcode::BeginIteration) {
            endStep(); // It belongs to the iteration before.
        }
        Tensors tensors;
        bool flag = false;
        for (const Value& operand : operands) {
            operand.forEachTensor([&](const Tensor& tensor) { tensors.push_back(tensor); });
            flag = operand.is<bool>() ? operand.boolean() : flag;
        }
        trace_->actions.add({opcode, name, recordTensors(tensors), flag, context.run, context.function,
                             context.instruction, context.stack, tick()});
        try {
            Tensors outputs = work();
            if (!outputs.empty()) {
                tensors.insert(tensors.end(), outputs.begin(), outputs.end());
                trace_->actions[id].tensors = recordTensors(tensors);
            }
            return outputs;
        } catch (const OpError& error) {
            fail(error);
        }
    };
    return instruction(opcode, name, operands, recordAndWork, opcode == Opcode::Input);
}

Returned Runtime::callUser(CallbackId callback, const Tensors& parameters, const std::function<Returned()>& code) {
    const Scoped restore(context, context);
    context.phase = Phase::Program;
    context.instruction = {};
    context.op = {};
    return writer_ ? writer_->writeBlock(callback, parameters, code) : code();
}

CallbackId Runtime::newCallback() {
    if (!writer_) {
        return {};
    }
    return writer_->current().callback = writer_->newCallback();
}

NodeId Runtime::enrol(Node& node, Symbol name, NodeKind kind) {
    nodes_.add(&node);
    ++livingNodeCount_;
    return trace_->nodes.add({.name = name, .kind = kind, .stack = context.stack, .born = tick()});
}

void Runtime::forget(const Node& node) {
    nodes_[node.id] = nullptr;
    --livingNodeCount_;
    if (!finished_) {
        trace_->nodes[node.id].died = tick();
    }
}

void Runtime::forget(const Variable& variable) {
    if (variable.retainsGrad) {
        retaining_.erase(variable.id);
    }
    if (!finished_) {
        trace_->tensors[variable.id].died = tick();
        if (writer_ && variable.reg) {
            writer_->drop(variable);
        }
    }
}

void Runtime::forget(const Storage& storage) {
    if (!finished_) {
        trace_->storages[storage.id].died = tick();
    }
}

void Runtime::recordEdges(const Node& node) {
    std::vector<EdgeRecord>& pool = trace_->edgePool;
    trace_->nodes[node.id].edges = {static_cast<std::uint32_t>(pool.size()),
                                    static_cast<std::uint32_t>(node.edges.size())};
    for (const Edge& edge : node.edges) {
        pool.push_back({edge.node ? edge.node->id : NodeId(), edge.port});
    }
}

Range Runtime::recordTensors(const Tensors& tensors) {
    std::vector<TensorId>& pool = trace_->tensorPool;
    const Range range{static_cast<std::uint32_t>(pool.size()), static_cast<std::uint32_t>(tensors.size())};
    for (const Tensor& tensor : tensors) {
        pool.push_back(tensor.id());
    }
    return range;
}

} // namespace retrograde
