#include "core/autograd/saved.h"

#include "core/autograd/history.h"

#include <fmt/core.h>

namespace retrograde {
namespace {

/// PyTorch does not notice that the saved input of a custom Function was detached.
bool belongsToFunction(Runtime& runtime, const SlotRecord& slot) {
    return slot.node && runtime.trace().nodes[slot.node].kind == NodeKind::Function;
}

} // namespace

SavedSlot::SavedSlot(const Tensor& tensor, const Node* owner, Symbol name, bool isOutput) {
    if (!tensor) {
        return;
    }
    const Variable& variable = *tensor.variable();
    Runtime& runtime = variable.runtime;
    if (variable.isInference && !variable.isWrappedNumber) {
        runtime.complain({.kind = FaultKind::InferenceTensor,
                          .message = "a tensor made in inference mode cannot be saved for backward",
                          .tensor = variable.id});
    }
    runtime_ = &runtime;
    // Python numbers are never given to hooks.
    SaveInterceptor* interceptor = variable.isWrappedNumber ? nullptr : runtime.context.interceptor;
    const bool hooked = interceptor != nullptr || (runtime.context.savedHooks && !variable.isWrappedNumber);
    wasLeaf_ = tensor.isLeaf();
    record_ = {.node = owner != nullptr ? owner->id : NodeId(),
               .name = name,
               .tensor = variable.id,
               .storage = variable.storage->id,
               .counter = variable.counter,
               .version = runtime.version(variable.counter),
               .isOutput = isOutput && !wasLeaf_,
               .keeping = hooked ? Keeping::Hooked : Keeping::Checked,
               .stack = runtime.context.stack,
               .saved = runtime.tick()};
    if (owner != nullptr) {
        id_ = runtime.trace().slots.add(record_);
    }
    if (record_.isOutput) {
        outputNode_ = variable.gradFn.node->id;
        history_.port = variable.gradFn.port;
    } else if (hooked) {
        history_ = gradientEdge(tensor);
    } else {
        original_ = tensor;
        return;
    }
    if (interceptor != nullptr) {
        placeholder_ = interceptor->intercept(tensor, id_);
    }
    if (!placeholder_) {
        storage_ = variable.storage;
        layout_ = variable.layout;
    } else if (id_) {
        runtime.trace().slots[id_].keeping = Keeping::Checkpointed;
    }
}

Tensor SavedSlot::unpack() const {
    if (isEmpty()) {
        return {};
    }
    Trace& trace = runtime_->trace();
    const auto recordUnpack = [&](const Tensor& result) {
        if (id_) {
            trace.unpacks.add({id_, runtime_->context.run, result.id(), runtime_->tick()});
        }
    };
    try {
        check();
        Tensor result = original_;
        if (placeholder_) {
            const Tensor recomputed = placeholder_->recompute();
            const Variable& variable = *recomputed.variable();
            result = rebuild(variable.storage, variable.layout, variable.counter, variable.id);
        } else if (!result) {
            result = rebuild(storage_, layout_, record_.counter, record_.tensor);
        }
        recordUnpack(result);
        return result;
    } catch (const ModelError&) {
        recordUnpack({});
        throw;
    }
}

void SavedSlot::release(CallId by) {
    if (isEmpty() || std::exchange(released_, true)) {
        return;
    }
    SlotRecord& record = runtime_->trace().slots[id_];
    record.released = runtime_->tick();
    record.releasedBy = by;
    if (!runtime_->options.keepGoing) { // Which needs the value to step over a second use.
        original_ = {};
        storage_ = nullptr;
        history_ = {};
        placeholder_ = nullptr;
    }
}

Tensor SavedSlot::rebuild(const StoragePtr& storage, InternedLayout layout, CounterId counter, TensorId source) const {
    Tensor tensor = runtime_->makeAlias(storage, layout, counter, source, Origin::Unpacked);
    if (record_.isOutput) {
        Node* node = runtime_->node(outputNode_);
        setHistory(tensor, {node != nullptr ? node : runtime_->node(record_.node), history_.port});
    } else if (history_.node && wasLeaf_) {
        tensor.variable()->requiresGrad = true;
        tensor.variable()->borrowedAccumulator = history_.node;
    } else if (history_.node) {
        setHistory(tensor, history_);
    }
    return tensor;
}

void SavedSlot::check() const {
    if (released_) {
        complain(FaultKind::GraphFreed, "an earlier backward call freed the saved tensor");
    } else if (original_ && !gradFnOf(original_).node && !wasLeaf_ && !belongsToFunction(*runtime_, record_)) {
        complain(FaultKind::SavedTensorDetached, "the saved tensor has been detached in place");
    } else if (record_.keeping == Keeping::Checked && runtime_->version(record_.counter) != record_.version) {
        complain(FaultKind::SavedTensorModified,
                 fmt::format("the tensor was saved at version {} and is now at version {}", record_.version,
                             runtime_->version(record_.counter)));
    }
}

void SavedSlot::complain(FaultKind kind, std::string message) const {
    SlotId slot = id_;
    if (!slot) {
        SlotRecord record = record_;
        record.node = runtime_->context.node;
        slot = runtime_->trace().slots.add(record);
    }
    runtime_->complain({.kind = kind, .message = std::move(message), .tensor = record_.tensor, .slot = slot});
}

} // namespace retrograde
