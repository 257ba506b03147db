#include "core/autograd/saved.h"

#include "core/autograd/history.h"

#include <fmt/format.h>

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
    // Python numbers are never given to hooks.
    SaveInterceptor* interceptor = variable.isWrappedNumber ? nullptr : runtime.context.interceptor;
    const bool hooked = interceptor != nullptr || (runtime.context.savedHooks && !variable.isWrappedNumber);
    wasLeaf_ = tensor.isLeaf();
    const SlotRecord record{.node = owner != nullptr ? owner->id : NodeId(),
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
        id_ = runtime.trace().slots.add(record);
    } else {
        rare().record = record;
    }
    if (record.isOutput) {
        port_ = variable.gradFn.port;
        if (variable.gradFn.node != owner) {
            rare().outputNode = variable.gradFn.node->id;
        }
    } else if (hooked) {
        Edge history = gradientEdge(tensor);
        port_ = history.port;
        rare().history = std::move(history.node);
    } else {
        held_ = tensor.variable();
        return;
    }
    if (interceptor != nullptr) {
        rare().placeholder = interceptor->intercept(tensor, id_);
    }
    if (!rare_ || !rare_->placeholder) {
        held_ = variable.storage;
        layout_ = variable.layout.id;
    } else if (id_) {
        runtime.trace().slots[id_].keeping = Keeping::Checkpointed;
    }
}

Tensor SavedSlot::unpack(Runtime& runtime) const {
    if (isEmpty()) {
        return {};
    }
    const auto recordUnpack = [&](const Tensor& result) {
        if (id_) {
            runtime.trace().unpacks.add({id_, runtime.context.run, result.id(), runtime.tick()});
        }
    };
    try {
        check(runtime);
        Tensor result = original();
        if (!result) {
            result = rebuild(runtime);
        }
        recordUnpack(result);
        return result;
    } catch (const ModelError&) {
        recordUnpack({});
        throw;
    }
}

void SavedSlot::release(Runtime& runtime, CallId by) {
    if (isEmpty() || std::exchange(released_, true)) {
        return;
    }
    SlotRecord& record = runtime.trace().slots[id_];
    record.released = runtime.tick();
    record.releasedBy = by;
    if (!runtime.options.keepGoing) { // Which needs the value to step over a second use.
        held_ = nullptr;
        rare_ = nullptr;
    }
}

Tensor SavedSlot::original() const {
    return Tensor(layout_ ? nullptr : static_cast<Variable*>(held_.get()));
}

Tensor SavedSlot::rebuild(Runtime& runtime) const {
    const SlotRecord saved = record(runtime);
    Tensor tensor;
    if (const std::shared_ptr<Placeholder> placeholder = rare_ ? rare_->placeholder : nullptr) {
        tensor = runtime.makeAlias(placeholder->recompute(), Origin::Unpacked);
    } else {
        tensor = runtime.makeAlias(static_cast<Storage*>(held_.get()), runtime.layout(layout_), saved.counter,
                                   saved.tensor, Origin::Unpacked);
    }
    if (saved.isOutput) {
        Node* node = rare_ ? runtime.node(rare_->outputNode) : nullptr;
        setHistory(tensor, {node != nullptr ? node : runtime.node(saved.node), port_});
    } else if (rare_ && rare_->history && wasLeaf_) {
        tensor.variable()->requiresGrad = true;
        tensor.variable()->borrowedAccumulator = rare_->history;
    } else if (rare_ && rare_->history) {
        setHistory(tensor, {rare_->history, port_});
    }
    return tensor;
}

void SavedSlot::check(Runtime& runtime) const {
    const SlotRecord saved = record(runtime);
    if (released_) {
        complain(runtime, FaultKind::GraphFreed, "an earlier backward call freed the saved tensor");
    } else if (const Tensor kept = original();
               kept && !gradFnOf(kept).node && !wasLeaf_ && !belongsToFunction(runtime, saved)) {
        complain(runtime, FaultKind::SavedTensorDetached, "the saved tensor has been detached in place");
    } else if (saved.keeping == Keeping::Checked && runtime.version(saved.counter) != saved.version) {
        complain(runtime, FaultKind::SavedTensorModified,
                 fmt::format("the tensor was saved at version {} and is now at version {}", saved.version,
                             runtime.version(saved.counter)));
    }
}

void SavedSlot::complain(Runtime& runtime, FaultKind kind, std::string message) const {
    SlotRecord saved = record(runtime);
    saved.node = runtime.context.node;
    const SlotId slot = id_ ? id_ : runtime.trace().slots.add(saved);
    runtime.complain({.kind = kind, .message = std::move(message), .tensor = saved.tensor, .slot = slot});
}

} // namespace retrograde
