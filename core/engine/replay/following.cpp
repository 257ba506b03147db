// Note [Following]: in the replay of a recording, what PyTorch did is the evidence. Each instruction is first tried in
// the engine, then compared, then corrected. Where the engine cannot do it at all, the recorded results stand in and
// the trace gets a gap. A recorded error is raised in any case, and no other is.

#include "core/engine/replay/opaque_definition.h"
#include "core/engine/replay/replayer.h"
#include "core/trace/gap_kind.h"

#include <algorithm>

namespace retrograde {
namespace {

/// The op whose derivative ran last.
std::string lastDifferentiated(const Trace& trace) {
    const OpId op = trace.runs.empty() ? OpId() : trace.nodes[trace.runs.back().node].op;
    return op ? trace.ops[op].name.str() : std::string();
}

bool hasSkippedFailure(const Trace& trace, FailureId since) {
    return std::any_of(trace.failures.begin() + since.index, trace.failures.end(),
                       [](const Failure& failure) { return failure.outcome == Outcome::Skipped; });
}

} // namespace

void Replayer::follow(const CheckOptions& options, const std::set<std::string>& distrusted) {
    comparison_.emplace(trace_, registers_, links_);
    checkOptions_ = &options;
    distrusted_ = &distrusted;
}

std::set<std::string> Replayer::suspects() const {
    std::set<std::string> suspects = comparison_ ? comparison_->suspects() : std::set<std::string>();
    suspects.insert(refused_.begin(), refused_.end());
    return suspects;
}

/// A run that keeps going past an error goes where PyTorch never went.
bool Replayer::isFollowing() const {
    return comparison_ && !(runtime_.options.keepGoing && hasSkippedFailure(trace_, FailureId(0)));
}

void Replayer::loseTrack(const std::string& lacking) {
    if (!comparison_ || !isFollowing()) {
        throw Unknown{lacking};
    }
    ++timesLost_;
    links_.noteUnseenNodes();
    comparison_->differ(engine_.stack(), "the engine needs " + lacking);
    trace_.addGap({GapKind::LostTrack, engine_.stack(), lacking});
}

Tensors Replayer::performFollowing(const Instruction& instruction, const Values& arguments, bool hasAllTensors) {
    const Observation* observation = instruction.observation.get();
    const bool isRecorded = observation != nullptr && observation->recorded;
    links_.noteOperands(instruction, arguments);
    if (observation != nullptr && hasAllTensors) {
        comparison_->checkOperands(instruction, arguments);
        corrections_.adoptVersions(*observation, arguments);
    }
    const TraceMark mark(trace_);
    if (isRecorded && observation->error) {
        failAsRecorded({instruction, arguments, mark}, hasAllTensors);
        return {};
    }
    std::optional<Tensors> performed;
    try {
        performed = tryPerform(instruction, arguments, hasAllTensors);
    } catch (const ModelError& error) {
        // A region's unpacking was not seen by itself, so the backward call answers for its error.
        if (instruction.opcode == Opcode::Raise ||
            (instruction.opcode == Opcode::SavedTensors && observation == nullptr)) {
            throw;
        }
        comparison_->noteOtherError(instruction, nullptr, error.what());
        corrections_.retract(error.failure);
        links_.noteUnseenNodes();
    }
    const bool wasFollowed = performed.has_value();
    Tensors outputs = std::move(performed).value_or(Tensors());
    if (isRecorded) {
        completeOutputs(instruction, arguments, outputs);
        settleResults(instruction, outputs, mark, wasFollowed);
    }
    return outputs;
}

std::optional<Tensors> Replayer::tryPerform(const Instruction& instruction, const Values& arguments,
                                            bool hasAllTensors) {
    const bool isRecordedOp =
        instruction.opcode == Opcode::Op && instruction.observation && instruction.observation->recorded;
    if (!hasAllTensors && !isRecordedOp) {
        return std::nullopt;
    }
    const RunId firstRun = trace_.runs.nextId();
    try {
        return hasAllTensors ? perform(instruction, arguments) : runOpaque(instruction, arguments);
    } catch (const Unknown& unknown) {
        engine_.setStack(instruction.stack);
        loseTrack(unknown.what);
    } catch (const LimitExceeded&) {
        throw;
    } catch (const Refusal&) {
        const std::string op = firstRun < trace_.runs.nextId() ? lastDifferentiated(trace_) : std::string();
        if (!op.empty()) {
            refused_.insert(op);
        }
        engine_.setStack(instruction.stack);
        loseTrack(op.empty() ? "an op that it lacks" : "the derivative of " + op);
    }
    return std::nullopt;
}

/// Returns only if the run is to keep going.
void Replayer::failAsRecorded(const RecordedErrors::Attempt& attempt, bool hasAllTensors) {
    const Instruction& instruction = attempt.instruction;
    const ErrorReading reading = attempt.reading();
    const char* theirs = attempt.error().message.c_str();
    const ObservedBackward* backward = instruction.observation->backward.get();
    const bool refusedToStart = backward != nullptr && backward->order.empty() && !reading.isModelled;
    try {
        if (!refusedToStart) {
            errors_.awaitInNode(attempt);
            tryPerform(instruction, attempt.arguments, hasAllTensors);
        }
        if (!hasSkippedFailure(trace_, attempt.mark.failure)) {
            errors_.raise(attempt);
        }
        if (trace_.failures.back().isQuoted || !reading.isModelled) {
            errors_.reconcile(attempt, FailureId(trace_.failures.size() - 1));
        }
    } catch (const ModelError& error) {
        const Failure& failure = trace_.failures[error.failure];
        const bool isOwn = !failure.isQuoted && !errors_.isReconciled(error.failure);
        const bool isOpaque = failure.op && trace_.ops[failure.op].opaque;
        if (reading.isModelled && errors_.isAdopted(error.failure)) {
            comparison_->noteOtherError(instruction, theirs, nullptr);
        } else if (reading.isModelled && isOwn && !isOpaque && failure.kind != reading.kind) {
            comparison_->noteOtherError(instruction, theirs, error.what());
        }
        errors_.reconcile(attempt, error.failure);
        if (backward != nullptr) {
            // The engine runs on past a node that it cannot tell from others.
            const bool stoppedInCall =
                attempt.mark.call < trace_.calls.nextId() && !trace_.calls[attempt.mark.call].end;
            settleOrder(instruction, attempt.mark, stoppedInCall);
        }
        throw;
    }
}

void Replayer::settleResults(const Instruction& instruction, const Tensors& outputs, const TraceMark& mark,
                             bool wasFollowed) {
    const Observation& observation = *instruction.observation;
    const Links::NodePairs nodes = links_.noteResults(instruction, outputs);
    if (wasFollowed) {
        comparison_->checkWrites(instruction);
        comparison_->checkNodes(instruction, nodes, mark, runtime_.context.recomputing);
    }
    corrections_.adoptResults(observation, outputs, nodes);
    if (!observation.backward) {
        return;
    }
    settleOrder(instruction, mark, wasFollowed);
    const bool hasDrifted = wasFollowed && comparison_->gradients().check(instruction, outputs);
    corrections_.adoptGradients(*observation.backward, wasFollowed);
    if (hasDrifted) {
        corrections_.endDrift(observation, outputs);
    }
}

void Replayer::settleOrder(const Instruction& instruction, const TraceMark& mark, bool isComparable) {
    const ObservedBackward& seen = *instruction.observation->backward;
    const Links::Orders orders = links_.ordersOf(seen, mark);
    if (isComparable) {
        comparison_->checkOrder(instruction, orders);
    }
    corrections_.adoptNonFinite(seen, orders, mark);
    links_.noteCall(mark);
}

/// Stands in for the results that PyTorch gave and this run did not, so that the rest can go on.
void Replayer::completeOutputs(const Instruction& instruction, const Values& arguments, Tensors& outputs) {
    const std::vector<ObservedTensor>& observed = instruction.observation->outputs;
    const std::size_t count = std::min(observed.size(), instruction.outputs.size());
    outputs.resize(std::max(outputs.size(), count));
    for (std::size_t i = 0; i < count; ++i) {
        const Register held = instruction.outputs[i];
        if (outputs[i] || !observed[i].exists || !held) {
            continue;
        }
        if (registers_[held]) {
            outputs[i] = registers_[held];
        } else if (observed[i].requiresGrad) {
            outputs[i] = opaque_.standIn(runtime_, observed[i], arguments);
        } else {
            outputs[i] = inputFrom(observed[i], false);
        }
    }
}

/// A history that was not recorded hides something only if backward goes through it.
void Replayer::noteUnseenGraphs() {
    for (const RunRecord& run : trace_.runs) {
        const NodeRecord& node = trace_.nodes[run.node];
        if (node.kind != NodeKind::Opaque || node.name == kUndefinedGradNode) {
            continue;
        }
        // What stands in for a lost result has a gap of its own.
        const OpRecord& op = trace_.ops[node.op];
        if (op.name == kUnrecordedHistory && program_.instructions[op.instruction].name == kUnrecordedHistory) {
            trace_.addGap({GapKind::EarlierGraph, node.stack, node.name.str()});
        }
    }
}

} // namespace retrograde
