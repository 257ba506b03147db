#include "core/engine/replay_check.h"

#include "core/engine/replay_opaque.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace retrograde {
namespace {

/// A version further ahead than this is taken over without a record of each write.
constexpr std::int64_t kMaxUnseenWrites = 64;

/// The kind of PyTorch's error, where its words leave no doubt.
std::optional<FaultKind> kindOf(const ObservedError& error) {
    static constexpr std::pair<std::string_view, FaultKind> kSigns[] = {
        {"has been modified by an inplace operation", FaultKind::SavedTensorModified},
        {"through the graph a second time", FaultKind::GraphFreed},
        {"only for scalar outputs", FaultKind::NonScalarRoot},
        {"does not have a grad_fn", FaultKind::NoGradPath},
        {"not have been used in the graph", FaultKind::UnusedInput},
        {"returned an invalid gradient", FaultKind::InvalidGradient},
        {"incorrect number of gradients", FaultKind::InvalidGradient},
    };
    for (const auto& [words, kind] : kSigns) {
        if (error.message.find(words) != std::string::npos) {
            return kind;
        }
    }
    return std::nullopt;
}

std::string_view firstLine(std::string_view text) {
    return text.substr(0, text.find('\n'));
}

std::string nameOf(const Instruction& instruction) {
    return instruction.name.empty() ? std::string(opcodeName(instruction.opcode)) : instruction.name.str();
}

using Names = absl::InlinedVector<std::string_view, 8>;

std::string joined(const Names& names) {
    return names.empty() ? "nothing" : fmt::to_string(fmt::join(names, ", "));
}

/// The norm of a difference over the norm of the reference, for several tensors taken as one vector.
class RelativeError {
public:
    void add(const Tensor& replayed, const Array& recorded) {
        if (!recorded.hasValues() || (replayed && !replayed.hasValues())) {
            isKnown_ = false;
            return;
        }
        const bool fits = replayed && replayed.sizes() == recorded.sizes;
        const std::vector<double> theirs = recorded.toDoubles();
        const std::vector<double> ours = fits ? replayed.array().toDoubles() : std::vector<double>(theirs.size());
        for (std::size_t i = 0; i < theirs.size(); ++i) {
            // Both sides may well agree on a NaN, which says nothing about the rest.
            if (std::isfinite(theirs[i]) || std::isfinite(ours[i])) {
                difference_ += (ours[i] - theirs[i]) * (ours[i] - theirs[i]);
                reference_ += theirs[i] * theirs[i];
            }
        }
    }

    void lower(std::optional<double>& least) const {
        if (const double error = std::sqrt(difference_ / reference_); isKnown_ && std::isfinite(error)) {
            least = std::min(least.value_or(error), error);
        }
    }

private:
    double difference_ = 0;
    double reference_ = 0;
    bool isKnown_ = true;
};

} // namespace

void SelfCheck::differ(StackId stack, std::string what) {
    if (std::exchange(result_.agrees, false)) {
        result_.firstDifference = std::move(what);
        result_.firstDifferenceAt = stack;
    }
}

void SelfCheck::noteOpaque(const Instruction& instruction) {
    opaqueOps_.insert(instruction.name.str());
    hasUnseenNodes_ = hasUnseenNodes_ || instruction.name == "unrecorded_history";
}

void SelfCheck::ignoreVersionOf(const Tensor& tensor) {
    if (tensor) {
        ignoredCounters_.insert(tensor.variable()->counter);
    }
}

ReplayCheck SelfCheck::result() const {
    ReplayCheck result = result_;
    result.opaqueOps.assign(opaqueOps_.begin(), opaqueOps_.end());
    result.gradientError = result.gradientError ? result.gradientError : gradCallError_;
    return result;
}

SelfCheck::Mark SelfCheck::before(const Instruction& instruction, const Values& operands) {
    const Trace& trace = runtime_.trace();
    if (const Observation* observation = instruction.observation.get()) {
        const bool isCollective = instruction.name.str().find("c10d") != std::string::npos;
        std::size_t position = 0;
        for (const Value& operand : operands) {
            operand.forEachTensor([&](const Tensor& tensor) {
                if (isCollective) {
                    filledLater_.insert(tensor.variable()->counter);
                }
                if (position < observation->versions.size()) {
                    checkVersion(tensor, observation->versions[position++], instruction);
                }
            });
        }
        if (observation->backward) {
            prepareBackward(instruction, operands);
        }
    } else if (instruction.opcode == Opcode::Op) {
        hasUnseenNodes_ = true; // The loader has rebuilt a view from a step that was dropped.
    }
    return {trace.slots.size(), trace.runs.size(), trace.failures.size(), trace.calls.nextId()};
}

void SelfCheck::checkVersion(const Tensor& tensor, std::int64_t seen, const Instruction& instruction) {
    const CounterId counter = tensor.variable()->counter;
    if (seen < 0 || tensor.isInference() || seen == tensor.version() || ignoredCounters_.contains(counter)) {
        return;
    }
    std::int64_t& offset = versionOffsets_[counter];
    const std::int64_t missed = seen - tensor.version() - offset;
    if (missed == 0) {
        return;
    }
    if (!filledLater_.contains(counter)) {
        differ(instruction.stack, fmt::format("at {}, a tensor is at version {} under PyTorch and at {} in the engine",
                                              nameOf(instruction), seen, tensor.version() + offset));
    }
    for (std::int64_t i = 0; i < std::min(missed, kMaxUnseenWrites); ++i) {
        runtime_.recordWrite(tensor, WriteKind::InPlace);
    }
    offset = seen - tensor.version();
}

bool SelfCheck::accepts(const Instruction& instruction, const Tensors& outputs) {
    const Observation& observation = *instruction.observation;
    for (std::size_t i = 0; i < observation.outputs.size() && observation.written.empty(); ++i) {
        const ObservedTensor& seen = observation.outputs[i];
        const Tensor made = i < outputs.size() ? outputs[i] : Tensor();
        if (!seen.exists || (!made && seen.array.numel() == 0)) {
            continue;
        }
        if (!made || made.sizes() != seen.array.sizes || made.dtype() != seen.array.dtype) {
            differ(instruction.stack,
                   fmt::format("result {} of {} is {} {} under PyTorch, and {} in the engine", i, nameOf(instruction),
                               dtypeName(seen.array.dtype), shapeText(seen.array.sizes),
                               made ? fmt::format("{} {}", dtypeName(made.dtype()), shapeText(made.sizes())) : "None"));
            return false;
        }
        if (made.requiresGrad() != seen.requiresGrad) {
            differ(instruction.stack, fmt::format("result {} of {} requires grad {}", i, nameOf(instruction),
                                                  seen.requiresGrad ? "under PyTorch only" : "in the engine only"));
            return false;
        }
    }
    return true;
}

void SelfCheck::after(const Instruction& instruction, const Tensors& outputs, const Mark& mark) {
    const Observation* observation = instruction.observation.get();
    if (observation == nullptr || !observation->recorded) {
        return;
    }
    if (observation->error) {
        const Trace& trace = runtime_.trace();
        const bool wasSkipped =
            trace.failures.size() > mark.failures && trace.failures.back().outcome == Outcome::Skipped;
        if (!wasSkipped) {
            raiseRecorded(instruction, runtime_.options.shapesOnly);
        }
        return;
    }
    checkOutputs(instruction, outputs);
    checkNodes(instruction, outputs, mark);
    if (observation->backward) {
        checkOrder(instruction, mark);
        checkGradients(instruction, outputs);
    }
}

void SelfCheck::raiseRecorded(const Instruction& instruction, bool isExpected) {
    const ObservedError& error = *instruction.observation->error;
    if (!isExpected || kindOf(error)) {
        errorDiffers_ = true;
        differ(instruction.stack,
               fmt::format("PyTorch raised \"{}\", and the engine did not", firstLine(error.message)));
    }
    const bool lacksDerivative =
        (runtime_.context.node && error.message.find("not implemented") != std::string::npos) ||
        error.message.find("@once_differentiable") != std::string::npos;
    adopted_ = runtime_.trace().failures.nextId();
    runtime_.fail({.kind = lacksDerivative ? FaultKind::NotDifferentiable : FaultKind::ForwardRaised,
                   .exception = error.exception,
                   .message = error.message,
                   .blame = runtime_.context.node ? runtime_.trace().nodes[runtime_.context.node].stack : StackId()});
}

bool SelfCheck::confirms(const Instruction& instruction, const ModelError& error, const Mark& mark) {
    const ObservedError* seen = instruction.observation ? instruction.observation->error.get() : nullptr;
    if (instruction.opcode == Opcode::Raise) {
        return true;
    }
    if (seen == nullptr) {
        errorDiffers_ = true;
        differ(instruction.stack,
               fmt::format("the engine raised \"{}\", and PyTorch did not", firstLine(error.what())));
        // The model did not fail, so the trace should not say that it did, unless a step refers to the failure.
        Trace& trace = runtime_.trace();
        const Failure& last = trace.failures.back();
        if (trace.failures.idOf(last) == error.failure && trace.steps[last.step].kind != StepKind::Failure) {
            trace.failures.pop_back();
        }
        return false;
    }
    const FaultKind kind = runtime_.trace().failures[error.failure].kind;
    if (error.failure != adopted_ && kindOf(*seen).value_or(kind) != kind) {
        errorDiffers_ = true;
        differ(instruction.stack, fmt::format("PyTorch raised \"{}\", and the engine \"{}\"", firstLine(seen->message),
                                              firstLine(error.what())));
    }
    if (instruction.observation->backward) {
        checkOrder(instruction, mark);
    }
    return true;
}

void SelfCheck::checkOutputs(const Instruction& instruction, const Tensors& outputs) {
    const Observation& observation = *instruction.observation;
    const bool areGradients = instruction.opcode == Opcode::GetGrad || instruction.opcode == Opcode::Grad;
    for (const ObservedValues& target : observation.written) {
        if (const Tensor& tensor = registers_[target.tensor.index]) {
            checkVersion(tensor, target.seen.isInference ? -1 : target.seen.version, instruction);
            if (target.seen.nonFinite) {
                markNonFinite(tensor, true);
            }
        }
    }
    for (std::size_t i = 0; i < std::min(outputs.size(), observation.outputs.size()); ++i) {
        const Tensor& made = outputs[i];
        const ObservedTensor& seen = observation.outputs[i];
        if (!made || !seen.exists || !observation.written.empty()) {
            continue;
        }
        Trace& trace = runtime_.trace();
        StorageRecord& storage = trace.storages[made.variable()->storage->id];
        storage.device = seen.device;
        if (areGradients) {
            ignoreVersionOf(made);
        } else if (storage.firstTensor == made.id() || instruction.opcode == Opcode::SavedTensors) {
            // Some kernels build their result in place, and it starts at a later version.
            if (seen.version != made.version()) {
                versionOffsets_[made.variable()->counter] = seen.version - made.version();
            }
        }
        if (seen.nonFinite) {
            markNonFinite(made, false);
        }
    }
}

/// A recording without values still knows that there was a NaN or an infinity, though not which.
void SelfCheck::markNonFinite(const Tensor& tensor, bool written) {
    Trace& trace = runtime_.trace();
    if (tensor.hasValues()) {
        return;
    }
    if (!written) {
        trace.tensors[tensor.id()].nonFinite = kHasNan | kHasInf;
    } else if (!trace.writes.empty() && trace.writes.back().through == tensor.id()) {
        trace.writes.back().nonFinite = kHasNan | kHasInf;
    }
}

void SelfCheck::checkNodes(const Instruction& instruction, const Tensors& outputs, const Mark& mark) {
    const Observation& observation = *instruction.observation;
    for (const ObservedNode& seen : observation.nodes) {
        Tensor made;
        for (std::size_t i = 0; i < std::min(outputs.size(), observation.outputs.size()) && !made; ++i) {
            made = observation.outputs[i].node == seen.key ? outputs[i] : made;
        }
        for (const ObservedValues& target : observation.written) {
            made = !made && target.seen.node == seen.key ? registers_[target.tensor.index] : made;
        }
        const Node* node = made ? made.variable()->gradFn.node.get() : nullptr;
        if (node == nullptr) {
            differ(instruction.stack, fmt::format("{} makes the node {} under PyTorch, and none in the engine",
                                                  nameOf(instruction), seen.name.str()));
            continue;
        }
        NodeRecord& record = runtime_.trace().nodes[node->id];
        if (seen.key) {
            nodes_.link(seen.key, node->id);
        }
        if (record.kind == NodeKind::Opaque) {
            continue;
        }
        if (record.name != seen.name) {
            differ(instruction.stack, fmt::format("{} makes the node {} under PyTorch, and {} in the engine",
                                                  nameOf(instruction), seen.name.str(), record.name.str()));
            record.name = seen.name;
        }
        if (!runtime_.context.recomputing) { // The graph of a recomputation is thrown away.
            checkEdges(instruction, seen, node->id);
        }
        checkSlots(instruction, seen, node->id, mark);
    }
}

void SelfCheck::checkEdges(const Instruction& instruction, const ObservedNode& seen, NodeId node) {
    const Trace& trace = runtime_.trace();
    const std::span<const EdgeRecord> edges = trace.edgesOf(node);
    const auto leadsOn = [](const EdgeRecord& edge) { return static_cast<bool>(edge.node); };
    auto ours = std::find_if(edges.begin(), edges.end(), leadsOn);
    bool isSame = true;
    for (const ObservedEdge& theirs : seen.edges) {
        if (theirs.name.empty()) {
            continue;
        }
        if (ours == edges.end()) {
            isSame = false;
            break;
        }
        if (const NodeId known = nodes_.find(theirs.key)) {
            isSame = isSame && *ours == EdgeRecord{known, theirs.port};
        } else if (!hasUnseenNodes_) {
            isSame = isSame && trace.nodes[ours->node].name == theirs.name && ours->port == theirs.port;
        }
        ours = std::find_if(ours + 1, edges.end(), leadsOn);
    }
    if (!isSame || ours != edges.end()) {
        suspects_.insert(instruction.name.str());
        differ(instruction.stack, fmt::format("{} has other edges in the engine than under PyTorch", seen.name.str()));
    }
}

void SelfCheck::checkSlots(const Instruction& instruction, const ObservedNode& seen, NodeId node, const Mark& mark) {
    if (!seen.slots) {
        return;
    }
    const Trace& trace = runtime_.trace();
    Names ours;
    Names theirs;
    bool holdsTheSame = true;
    for (std::size_t i = mark.slots; i < trace.slots.size(); ++i) {
        if (const SlotRecord& slot = trace.slots[SlotId(i)]; slot.node == node) {
            ours.push_back(std::string_view(slot.name.str()).substr(0, slot.name.str().find('[')));
        }
    }
    for (const ObservedSlot& slot : *seen.slots) {
        theirs.push_back(slot.name.str());
        if (const Tensor tensor = slot.tensor ? registers_[slot.tensor.index] : Tensor()) {
            const auto holdsIt = [&](const SlotRecord& each) {
                return each.node == node && each.tensor == tensor.id() && each.name.str().starts_with(slot.name.str());
            };
            const auto first = trace.slots.begin() + static_cast<std::ptrdiff_t>(mark.slots);
            holdsTheSame = holdsTheSame && std::any_of(first, trace.slots.end(), holdsIt);
        }
    }
    std::sort(ours.begin(), ours.end());
    std::sort(theirs.begin(), theirs.end());
    if (ours != theirs || !holdsTheSame) {
        suspects_.insert(instruction.name.str());
        differ(instruction.stack, fmt::format("{} saves {} under PyTorch, and {} in the engine", seen.name.str(),
                                              joined(theirs), ours == theirs ? "other tensors" : joined(ours)));
    }
}

/// If PyTorch failed in a node and the engine gets through it, the failure is raised right after.
void SelfCheck::prepareBackward(const Instruction& instruction, const Values& operands) {
    const ObservedBackward& seen = *instruction.observation->backward;
    hasUnseenNodes_ = hasUnseenNodes_ || operands[4].boolean();
    Node* node = seen.failedInLast && !seen.order.empty() ? runtime_.node(nodes_.find(seen.order.back().key)) : nullptr;
    if (node == nullptr) {
        return;
    }
    const auto raise = [this, instruction, call = runtime_.trace().calls.nextId(), id = node->id](const Tensors&) {
        const Trace& trace = runtime_.trace();
        const bool wasSkipped = !trace.failures.empty() && trace.failures.back().node == id;
        if (runtime_.context.call == call && !wasSkipped) {
            // Anomaly mode's errors are about values, which the engine reports as warnings.
            const bool isAnomaly = instruction.observation->error->message.find("nan values") != std::string::npos;
            raiseRecorded(instruction, isAnomaly || trace.nodes[id].kind == NodeKind::Opaque);
        }
        return Returned();
    };
    node->watch().hooks.push_back({runtime_.newHook({}), HookKind::NodePost, 0, std::make_shared<Hook>(raise)});
}

void SelfCheck::checkOrder(const Instruction& instruction, const Mark& mark) {
    Trace& trace = runtime_.trace();
    std::vector<RunId> ours;
    for (std::size_t i = mark.runs; i < trace.runs.size(); ++i) {
        const RunRecord& run = trace.runs[RunId(i)];
        if (run.call == mark.call && (!hasUnseenNodes_ || nodes_.isKeyed(run.node))) {
            ours.emplace_back(i);
        }
    }
    const std::vector<ObservedRun>& all = instruction.observation->backward->order;
    std::vector<ObservedRun> seen;
    std::ranges::copy_if(all, std::back_inserter(seen),
                         [&](const ObservedRun& run) { return hasUnseenNodes_ && nodes_.find(run.key); });
    const std::vector<ObservedRun>& theirs = hasUnseenNodes_ ? seen : all;
    // A leaf that is its own root gets its node inside the call, where the recorder cannot watch it.
    const auto isLeafRoot = [&](RunId run) {
        const std::vector<EdgeRecord>& roots = trace.calls[mark.call].rootEdges;
        const NodeId node = trace.runs[run].node;
        return trace.nodes[node].kind == NodeKind::AccumulateGrad &&
               std::find(roots.begin(), roots.end(), EdgeRecord{node, 0}) != roots.end();
    };
    if (ours.size() != theirs.size()) {
        std::erase_if(ours, isLeafRoot);
    }
    for (std::size_t i = 0; i < std::max(ours.size(), theirs.size()); ++i) {
        const NodeId node = i < ours.size() ? trace.runs[ours[i]].node : NodeId();
        const NodeId known = i < theirs.size() ? nodes_.find(theirs[i].key) : NodeId();
        const bool isSame =
            node && i < theirs.size() && (known ? known == node : trace.nodes[node].name == theirs[i].name);
        if (!isSame) {
            differ(instruction.stack,
                   fmt::format("node {} of the backward pass is {} under PyTorch, and {} in the engine", i + 1,
                               i < theirs.size() ? theirs[i].name.str() : "none",
                               node ? trace.nodes[node].name.str() : "none"));
            return;
        }
        if (theirs[i].nonFinite) {
            markGradients(ours[i]);
        }
    }
}

void SelfCheck::markGradients(RunId run) {
    Trace& trace = runtime_.trace();
    std::vector<TensorId> gradients(trace.incomingOf(run).begin(), trace.incomingOf(run).end());
    gradients.push_back(trace.runs[run].accumulated);
    const auto isFlagged = [&](TensorId id) { return id && trace.tensors[id].nonFinite != kFinite; };
    if (std::none_of(gradients.begin(), gradients.end() - 1, isFlagged)) {
        for (const TensorId gradient : gradients) {
            if (gradient && !trace.storages[trace.tensors[gradient].storage].values) {
                trace.tensors[gradient].nonFinite = kHasNan | kHasInf;
            }
        }
    }
}

void SelfCheck::checkGradients(const Instruction& instruction, const Tensors& outputs) {
    const Observation& observation = *instruction.observation;
    RelativeError error;
    for (const auto& [leaf, seen] : observation.backward->gradients) {
        const Tensor gradient = registers_[leaf.index] ? registers_[leaf.index].variable()->grad : Tensor();
        error.add(gradient, seen.values());
        if (gradient && !runtime_.options.shapesOnly && (observation.backward->reduced || !gradient.hasValues())) {
            reloadValues(gradient, seen.values());
        }
    }
    for (std::size_t i = 0; i < std::min(outputs.size(), observation.outputs.size()); ++i) {
        if (observation.outputs[i].exists) {
            error.add(outputs[i], observation.outputs[i].values());
        }
    }
    if (!observation.backward->reduced) {
        error.lower(instruction.opcode == Opcode::Grad ? gradCallError_ : result_.gradientError);
    }
}

} // namespace retrograde
