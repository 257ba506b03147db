#include "core/engine/replay/recorded_errors.h"

#include "core/engine/errors/causes.h"
#include "core/program/operands.h"

#include <algorithm>

namespace retrograde {
namespace {

/// The recorder knows only which node started last. These errors come between nodes, or after them all.
bool isRaisedOutsideNodes(const ErrorReading& reading) {
    return reading.kind == FaultKind::UnusedInput || reading.detail == FaultDetail::FromHook;
}

bool isAtAnotherLine(const Sources& sources, StackId ours, StackId theirs) {
    if (!ours || !theirs) {
        return static_cast<bool>(theirs);
    }
    const Frame& one = sources.frame(sources.userFrame(ours));
    const Frame& other = sources.frame(sources.userFrame(theirs));
    return one.file != other.file || one.span.line != other.span.line;
}

bool isEcho(const Failure& failure) {
    return failure.kind == FaultKind::ForwardRaised || failure.kind == FaultKind::BackwardRaised;
}

/// Without rebuilding the node of any view, which the call is about to do in its own order.
std::vector<NodePtr> nodesBehind(const std::vector<Tensor>& roots) {
    std::vector<NodePtr> nodes;
    std::unordered_set<NodeId> found;
    const auto add = [&](const Edge& edge) {
        if (edge.node && found.insert(edge.node->id).second) {
            nodes.push_back(edge.node);
        }
    };
    for (const Tensor& root : roots) {
        add(root ? root.variable()->gradFn : Edge());
    }
    for (std::size_t next = 0; next < nodes.size(); ++next) {
        std::ranges::for_each(nodes[next]->edges, add);
    }
    return nodes;
}

} // namespace

/// A node that no recorded op made is known by its name alone.
std::vector<NodePtr> RecordedErrors::nodesThatMayHaveFailed(const Attempt& attempt) const {
    const ObservedRun& last = attempt.instruction.observation->backward->order.back();
    if (const NodePtr node = runtime_.node(links_.nodeOf(last.key))) {
        return {node};
    }
    std::vector<NodePtr> nodes = nodesBehind(readOperands<operands::Backward>(attempt.arguments).roots);
    std::erase_if(nodes, [&](const NodePtr& node) { return runtime_.trace().nodes[node->id].name != last.name; });
    return nodes;
}

void RecordedErrors::awaitInNode(const Attempt& attempt) {
    const ObservedBackward* seen = attempt.instruction.observation->backward.get();
    if (seen == nullptr || !seen->failedInLast || seen->order.empty() || isRaisedOutsideNodes(attempt.reading())) {
        return;
    }
    const ObservedRun& last = seen->order.back();
    const auto namesakes = links_.nodeOf(last.key) ? 1 : std::ranges::count(seen->order, last.name, &ObservedRun::name);
    // The hook outlives the call, but does nothing in another. It holds no tensor, since that would keep it alive.
    const auto hook = std::make_shared<Hook>(
        [this, instruction = attempt.instruction, mark = attempt.mark, left = namesakes](const Tensors&) mutable {
            const Trace& trace = runtime_.trace();
            const bool wasSkipped = !trace.failures.empty() && trace.failures.back().node == runtime_.context.node;
            if (runtime_.context.call == mark.call && --left == 0 && !wasSkipped) {
                raise({instruction, {}, mark});
            }
            return Returned();
        });
    for (const NodePtr& node : nodesThatMayHaveFailed(attempt)) {
        node->watch().hooks.push_back({runtime_.newHook({}), HookKind::NodePost, 0, hook});
    }
}

void RecordedErrors::raise(const Attempt& attempt) {
    const ObservedError& error = attempt.error();
    adopted_ = runtime_.trace().failures.nextId();
    try {
        const Scoped at(runtime_.context.stack, error.stack ? error.stack : runtime_.context.stack);
        runtime_.fail({.exception = error.exception, .message = error.message, .isQuoted = true});
    } catch (const ModelError& raised) {
        reconcile(attempt, raised.failure);
        throw;
    }
}

/// A failure that is raised after its op or backward call has gone through does not know of it.
void RecordedErrors::place(const Attempt& attempt, Failure& failure) const {
    const Trace& trace = runtime_.trace();
    const Observation& observation = *attempt.instruction.observation;
    if (attempt.instruction.opcode == Opcode::Op && !failure.op && attempt.mark.op < trace.ops.nextId()) {
        failure.op = attempt.mark.op;
    }
    if (!observation.backward || attempt.mark.call >= trace.calls.nextId() || failure.call == attempt.mark.call) {
        return;
    }
    failure.call = attempt.mark.call;
    const std::vector<ObservedRun>& order = observation.backward->order;
    if (observation.backward->failedInLast && !order.empty() && !isRaisedOutsideNodes(attempt.reading())) {
        failure.node = links_.nodeOf(order.back().key);
    }
}

void RecordedErrors::reconcile(const Attempt& attempt, FailureId id) {
    Failure& failure = runtime_.trace().failures[id];
    const ObservedError& error = attempt.error();
    failure.wasHandled = error.wasHandled;
    failure.thread = error.thread;
    const ErrorReading reading = attempt.reading();
    if (std::exchange(reconciled_, id) == id) {
        return;
    }
    const bool isElsewhere = isAtAnotherLine(runtime_.trace().sources(), failure.stack, error.stack);
    const bool isContradicted = reading.isRecognised() && reading.kind != failure.kind;
    if (isElsewhere) {
        failure.stack = error.stack;
    }
    if (!isEcho(failure) && !isContradicted) {
        return;
    }
    if (isContradicted || failure.message == error.message) {
        failure.exception = error.exception;
        failure.message = error.message;
        failure.isQuoted = true;
    }
    ErrorSite site;
    if (const Tensor suspect = error.tensor ? registers_[error.tensor] : Tensor()) {
        site.tensors.push_back(suspect);
    }
    for (const Value& argument : attempt.arguments) {
        argument.forEachTensor([&](const Tensor& tensor) { site.tensors.push_back(tensor); });
    }
    if (attempt.instruction.observation->backward && !attempt.arguments.empty()) {
        site.inputs = readOperands<operands::Backward>(attempt.arguments).inputs;
    }
    place(attempt, failure);
    findCause(runtime_, failure, reading, site);
}

} // namespace retrograde
