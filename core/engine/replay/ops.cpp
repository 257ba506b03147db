// Whether an op of a replay is run by the engine's definition, or from what PyTorch was seen to do.

#include "core/engine/replay/replayer.h"
#include "core/ops/compiler_ops.h"
#include "core/ops/devices/device_ops.h"

#include <algorithm>

namespace retrograde {

Tensors Replayer::runOp(const Instruction& instruction, Values arguments) {
    const OpDef* op = definitionOf(instruction);
    if (instruction.observation && instruction.observation->recorded) {
        std::optional<Tensors> outputs = op != nullptr ? tryDefined(*op, instruction, arguments) : std::nullopt;
        return outputs ? std::move(*outputs) : runOpaque(instruction, arguments);
    }
    if (op != nullptr) {
        return runDefined(*op, instruction, std::move(arguments));
    }
    if (instruction.observation) {
        throw Unknown{"the result of an op that PyTorch did not finish"};
    }
    throw Unsupported("the engine lacks the op " + instruction.name.str());
}

const OpDef* Replayer::definitionOf(const Instruction& instruction) const {
    const std::string& name = instruction.name.str();
    if (const Observation* seen = instruction.observation.get()) {
        const bool isDistrusted = distrusted_ != nullptr && distrusted_->contains(name);
        if (seen->isRegion || seen->isExotic || isDistrusted) {
            return nullptr;
        }
    }
    const Registry* overrides = checkOptions_ != nullptr ? checkOptions_->overrides : nullptr;
    const OpDef* overridden = overrides != nullptr ? overrides->find(name) : nullptr;
    const OpDef* op = overridden != nullptr ? overridden : engine_.registry().find(name);
    // Outside a region, the recorder has seen such an op make a node of its own.
    if (op == nullptr && !runtime_.context.gradMode) {
        return compilerOps().find(name);
    }
    // The recorder sees a composite as one op only on a device that has a kernel for it.
    const bool isSeenWhole =
        op != nullptr && op->composite && instruction.observation && instruction.observation->recorded;
    const OpDef* kernel = isSeenWhole ? devices::ownKernels().find(name) : nullptr;
    return kernel != nullptr ? kernel : op;
}

Tensors Replayer::runDefined(const OpDef& op, const Instruction& instruction, Values arguments) {
    if (!instruction.observation || op.composite) {
        return engine_.call(op, std::move(arguments));
    }
    const std::vector<ObservedTensor>& observed = instruction.observation->outputs;
    const bool isRecorded = instruction.observation->recorded;
    // A model is often built on the meta device and then given its weights. Nor is there any use in drawing
    // numbers that are to be replaced by a shape.
    const bool isShapeAlone =
        !observed.empty() && (observed[0].device == "meta" || (op.has(kRandom) && !observed[0].values().hasValues()));
    // An edited replay may give the op other inputs.
    const bool takesResults =
        op.has(kUnstable) && comparison_ && !runtime_.options.shapesOnly &&
        std::ranges::all_of(observed, [](const ObservedTensor& seen) { return seen.values().hasValues(); });
    const Scoped shapes(runtime_.withoutValues, isRecorded && isShapeAlone);
    const Scoped drawn(runtime_.replacement, [&, own = trace_.ops.nextId()](std::size_t i, Array& result) {
        if (i >= observed.size() || runtime_.context.op != own) {
            return;
        }
        const bool mayBeWorkspace = op.has(kDeviceOnly) || (result.dtype == DType::UInt8 && result.numel() == 0);
        const bool isWorkspace = mayBeWorkspace && i >= op.differentiableOutputs && !result.hasValues();
        if (isWorkspace && observed[i].exists) {
            result = Array::shapeOnly(observed[i].array.layout());
        } else {
            conform(result, observed[i], op.has(kRandom) || takesResults, isRecorded && !op.inPlace);
        }
    });
    return engine_.call(op, std::move(arguments));
}

/// Nothing if the engine's own op turns out not to cover this call.
std::optional<Tensors> Replayer::tryDefined(const OpDef& op, const Instruction& instruction, const Values& arguments) {
    const ObservedError* seen = instruction.observation->error.get();
    if (comparison_ && seen != nullptr && op.inPlace && !readError(seen->exception, seen->message).isModelled) {
        return std::nullopt; // The engine might make the write that PyTorch refused.
    }
    try {
        Tensors outputs = runDefined(op, instruction, arguments);
        if (comparison_ && !comparison_->accepts(instruction, outputs)) {
            return std::nullopt;
        }
        return outputs;
    } catch (const Unsupported&) {
        return std::nullopt;
    } catch (const NeedsValues&) {
        return std::nullopt;
    } catch (const ModelError& error) {
        if (!comparison_ || seen != nullptr) {
            throw;
        }
        // A definition may refuse odd arguments that PyTorch lets pass, and then merely does not cover them.
        // Values of the wrong kind, though, mean that the two do not speak of the same op.
        const FaultKind kind = trace_.failures[error.failure].kind;
        const bool isRefusal = kind == FaultKind::ForwardRaised || kind == FaultKind::BackwardRaised;
        if (!isRefusal || error.exception == "TypeError") {
            comparison_->noteOtherError(instruction, nullptr, error.what());
        }
        corrections_.retract(error.failure);
        return std::nullopt;
    }
}

Tensors Replayer::runOpaque(const Instruction& instruction, const Values& arguments) {
    if (comparison_) {
        comparison_->noteOpaque(instruction);
    }
    if (instruction.observation->isView) {
        links_.noteUnseenNodes(); // After a write, PyTorch rebuilds such a view by running its ops again.
    }
    return opaque_.run(runtime_, instruction, arguments);
}

} // namespace retrograde
