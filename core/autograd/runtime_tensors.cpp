// How a run makes tensors and writes to them.

#include "core/autograd/runtime.h"
#include "core/kernels/kernels.h"

#include <boost/container_hash/hash.hpp>

namespace retrograde {
namespace {

std::uint8_t scanForNonFinite(const Array& array) {
    if (!array.hasValues() || !isFloating(array.dtype)) {
        return kFinite;
    }
    if (!array.isDense()) {
        return scanForNonFinite(array.packed());
    }
    return static_cast<std::uint8_t>(array.dtype == DType::Float64
                                         ? rg_non_finite_f64(array.data<double>(), array.numel())
                                         : rg_non_finite_f32(array.data<float>(), array.numel()));
}

bool coversStorage(const Variable& variable) {
    const Layout& layout = *variable.layout;
    return layout.offset == 0 && layout.numel() == variable.storage->elements && layout.isDense();
}

} // namespace

std::size_t Runtime::LayoutHash::operator()(const Layout& layout) const noexcept {
    auto hash = static_cast<std::size_t>(layout.offset) * 16 + static_cast<std::size_t>(layout.dtype);
    boost::hash_range(hash, layout.sizes.begin(), layout.sizes.end());
    boost::hash_range(hash, layout.strides.begin(), layout.strides.end());
    return hash;
}

InternedLayout Runtime::intern(const Layout& layout) {
    const auto [entry, isNew] = layouts_.try_emplace(layout, trace_->layouts.nextId());
    if (isNew) {
        trace_->layouts.add(layout);
    }
    return {&entry->first, entry->second};
}

Tensor Runtime::makeTensor(Array array, Origin origin) {
    const std::int64_t elements = array.extent();
    if (options.shapesOnly && origin != Origin::Number) {
        array.buffer = nullptr;
    }
    const StoragePtr storage = new Storage(*this);
    storages_.add(storage.get());
    storage->id = trace_->storages.add(
        {.bytes = elements * itemSize(array.dtype), .firstTensor = trace_->tensors.nextId(), .born = tick()});
    storage->elements = elements;
    Tensor tensor = makeAlias(storage, intern(array), {}, {}, origin);
    storage->nonFinite = trace_->tensors[tensor.id()].nonFinite = scanForNonFinite(array);
    storage->buffer = std::move(array.buffer);
    history_.keep(storage->id, {}, storage->buffer);
    return tensor;
}

Tensor Runtime::makeNumber(const Value& number) {
    const DType dtype = number.is<double>() ? DType::Float64 : number.is<bool>() ? DType::Bool : DType::Int64;
    Array array = Array::empty({}, dtype);
    withElement(dtype, [&]<class T>(T) {
        *array.mutableData<T>() =
            number.is<double>() ? static_cast<T>(number.real()) : static_cast<T>(number.integer());
    });
    Tensor tensor = makeTensor(std::move(array), Origin::Number);
    tensor.variable()->isWrappedNumber = true;
    return tensor;
}

Tensor Runtime::makeAlias(const StoragePtr& storage, InternedLayout layout, CounterId counter, TensorId source,
                          Origin origin) {
    auto* variable = new Variable(*this);
    variable->storage = storage;
    variable->layout = layout;
    variable->counter = counter ? counter : versions_.add(0);
    variable->isInference = source ? trace_->tensors[source].isInference : context.inferenceMode;
    variables_.add(variable);
    variable->id = trace_->tensors.add({.origin = origin,
                                        .isInference = variable->isInference,
                                        .layout = layout.id,
                                        .storage = storage->id,
                                        .counter = variable->counter,
                                        .source = source,
                                        .op = context.op,
                                        .stack = context.stack,
                                        .born = tick(),
                                        .firstVersion = versions_[variable->counter]});
    Tensor tensor(variable);
    if (storage->nonFinite != kFinite) {
        trace_->tensors[variable->id].nonFinite = scanForNonFinite(variable->array());
    }
    return tensor;
}

Tensor Runtime::makeAlias(const Tensor& source, Origin origin) {
    const Variable& from = *source.variable();
    return makeAlias(from.storage, from.layout, origin == Origin::Data ? CounterId() : from.counter, from.id, origin);
}

void Runtime::setFirstVersion(const Tensor& tensor, std::uint32_t version) {
    versions_[tensor.variable()->counter] = version;
    trace_->tensors[tensor.id()].firstVersion = version;
}

void Runtime::write(const Tensor& target, const Array& values, WriteKind kind) {
    const Variable& variable = *target.variable();
    Storage& storage = *variable.storage;
    const bool whole = coversStorage(variable);
    if (!values.hasValues() || options.shapesOnly) {
        storage.buffer = nullptr;
    } else if (whole && values.layout() == *variable.layout) {
        storage.buffer = values.buffer;
    } else if (whole) {
        const Array fresh = Array::empty(*variable.layout);
        copyInto(fresh, values);
        storage.buffer = fresh.buffer;
    } else if (storage.buffer) {
        if (storage.buffer->isShared()) {
            storage.buffer = storage.buffer->copy();
        }
        copyInto(variable.array(), values);
    }
    recordWrite(target, kind, scanForNonFinite(variable.array()));
}

void Runtime::recordWrite(const Tensor& target, WriteKind kind, std::uint8_t nonFinite) {
    const Variable& variable = *target.variable();
    Storage& storage = *variable.storage;
    if (kind != WriteKind::Unchecked && kind != WriteKind::External) {
        ++versions_[variable.counter];
    }
    storage.nonFinite |= nonFinite;
    const WriteId id = trace_->writes.add({kind, nonFinite, variable.id, storage.id, variable.counter,
                                           versions_[variable.counter], context.op, context.stack, tick()});
    history_.keep(storage.id, id, storage.buffer);
}

void Runtime::move(const Tensor& tensor, const StoragePtr& storage, InternedLayout layout) {
    Variable& variable = *tensor.variable();
    variable.storage = storage;
    variable.layout = layout;
    trace_->moves.add({variable.id, tick(), {layout.id, storage->id}});
}

void Runtime::keepFinalValues() {
    // Whatever is still alive takes no more memory for being in the trace.
    for (const Storage* storage : storages_) {
        if (storage != nullptr) {
            const auto writes = trace_->writesTo(storage->id);
            (writes.empty() ? trace_->storages[storage->id].values : trace_->writes[writes.back()].values) =
                storage->buffer;
        }
    }
}

} // namespace retrograde
