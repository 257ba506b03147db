// How a run makes tensors and writes to them.

#include "core/autograd/runtime.h"
#include "core/kernels/kernels.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde {
namespace {

std::uint8_t scanForNonFinite(const Array& array) {
    if (!array.hasValues() || !isDifferentiable(array.dtype)) {
        return kFinite;
    }
    if (isComplex(array.dtype)) {
        return scanForNonFinite(array.viewed(array.asPairs()));
    }
    if (array.hasInternalOverlap()) { // Each element of an expanded tensor is read once.
        Array once = array;
        for (std::size_t d = 0; d < once.sizes.size(); ++d) {
            once.sizes[d] = once.strides[d] == 0 ? 1 : once.sizes[d];
        }
        return scanForNonFinite(once);
    }
    if (!array.isDense()) {
        return scanForNonFinite(array.packed());
    }
    return static_cast<std::uint8_t>(array.dtype == DType::Float64
                                         ? rg_non_finite_f64(array.data<double>(), array.numel())
                                         : rg_non_finite_f32(array.data<float>(), array.numel()));
}

bool isOversized(const Layout& layout, const Limits& limits) {
    auto bytes = static_cast<double>(heldSize(layout.dtype));
    for (const std::int64_t size : layout.sizes) {
        bytes *= static_cast<double>(std::max<std::int64_t>(size, 1));
    }
    return bytes > static_cast<double>(limits.tensorBytes);
}

bool bumps(WriteKind kind) {
    return kind != WriteKind::Unchecked && kind != WriteKind::External;
}

bool coversStorage(const Variable& variable) {
    const Layout& layout = *variable.layout;
    return layout.offset == 0 && layout.numel() == variable.storage->elementsOf(layout.dtype) && layout.isDense();
}

} // namespace

InternedLayout Runtime::intern(const Layout& layout) {
    if (lastLayout_.id && *lastLayout_ == layout) {
        return lastLayout_;
    }
    const auto [entry, isNew] = layouts_.try_emplace(layout, trace_->layouts.nextId());
    if (isNew) {
        trace_->layouts.add(layout);
        layoutsById_.add(&entry->first);
        hasOversizedLayout_ = hasOversizedLayout_ || isOversized(layout, options.limits);
    }
    return lastLayout_ = {&entry->first, entry->second};
}

void Runtime::refuseOversized(const Value& argument) const {
    argument.forEachTensor([&](const Tensor& tensor) {
        if (isOversized(tensor.layout(), options.limits)) {
            throw ValuesTooLarge(
                fmt::format("computing on a tensor of shape {} would pass the limit of {} MB; raise it "
                            "with --max-memory, or run without values with --shapes-only",
                            shapeText(tensor.sizes()), options.limits.tensorBytes >> 20));
        }
    });
}

const Layout& Runtime::layoutAt(TensorId tensor, EventId event) const {
    LayoutId id = trace_->tensors[tensor].layout;
    if (const auto found = moves_.find(tensor); found != moves_.end()) {
        const std::vector<MoveId>& moves = found->second;
        const auto later = std::partition_point(moves.begin(), moves.end(),
                                                [&](MoveId move) { return trace_->moves[move].event <= event; });
        id = later == moves.begin() ? id : trace_->moves[*(later - 1)].placement.layout;
    }
    return *layoutsById_[id];
}

void Runtime::retainGrad(Variable& variable) {
    variable.retainsGrad = true;
    retaining_[variable.id] = &variable;
}

Variable* Runtime::retaining(TensorId id) const {
    const auto found = retaining_.find(id);
    return found == retaining_.end() ? nullptr : alive(found->second);
}

Tensor Runtime::makeTensor(const Array& array, Origin origin) {
    const std::int64_t elements = array.extent();
    const StoragePtr storage = new Storage(*this);
    storages_.push_back(*storage);
    storage->id = trace_->storages.add(
        {.bytes = elements * itemSize(array.dtype), .firstTensor = trace_->tensors.nextId(), .born = tick()});
    storage->heldBytes = elements * heldSize(array.dtype);
    Tensor tensor = makeAlias(storage, intern(array), {}, {}, origin);
    if (array.hasValues() && (!options.shapesOnly || origin == Origin::Number)) {
        storage->nonFinite = trace_->tensors.back().nonFinite = scanForNonFinite(array);
        storage->buffer = array.buffer;
        history_.keep(storage->id, {}, storage->buffer);
    }
    return tensor;
}

Tensor Runtime::makeNumber(const Value& number) {
    const DType dtype = wrappedNumberType(number);
    const Array array = Array::empty({}, dtype);
    if (isComplex(dtype)) {
        std::ranges::copy(number.reals(), array.mutableData<double>());
    } else {
        withElement(dtype, [&]<class T>(T) {
            *array.mutableData<T>() =
                number.is<double>() ? static_cast<T>(number.real()) : static_cast<T>(number.integer());
        });
    }
    Tensor tensor = makeTensor(array, Origin::Number);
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
    variables_.push_back(*variable);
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

void Runtime::rewind(const Tensor& tensor, std::uint32_t count) {
    const CounterId counter = tensor.variable()->counter;
    std::uint32_t left = std::min(count, versions_[counter]);
    const std::uint32_t version = versions_[counter] -= left;
    for (auto write = trace_->writes.rbegin(); write != trace_->writes.rend() && left > 0; ++write) {
        if (write->counter != counter) {
            continue;
        }
        write->version = version;
        if (bumps(write->kind)) {
            write->kind = WriteKind::Unchecked;
            --left;
        }
    }
    std::uint32_t& firstVersion = trace_->tensors[tensor.id()].firstVersion;
    firstVersion = std::min(firstVersion, version);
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
    if (variable.base && !variable.base.sharesStorageWith(target) && variable.base.dtype() != target.dtype()) {
        variable.base.variable()->storage->buffer = nullptr; // See Note [Views of another type].
    }
    recordWrite(target, kind, scanForNonFinite(variable.array()));
}

void Runtime::recordWrite(const Tensor& target, WriteKind kind, std::uint8_t nonFinite) {
    const Variable& variable = *target.variable();
    Storage& storage = *variable.storage;
    if (bumps(kind)) {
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
    moves_[variable.id].push_back(trace_->moves.add({variable.id, tick(), {layout.id, storage->id}}));
}

void Runtime::keepFinalValues() {
    // Whatever is still alive takes no more memory for being in the trace.
    std::vector<WriteId> lastWrites(trace_->writes.empty() ? 0 : trace_->storages.size());
    for (const WriteRecord& write : trace_->writes) {
        lastWrites[write.storage.index] = trace_->writes.idOf(write);
    }
    for (const Storage& storage : storages_) {
        const WriteId write = lastWrites.empty() ? WriteId() : lastWrites[storage.id.index];
        (write ? trace_->writes[write].values : trace_->storages[storage.id].values) = storage.buffer;
    }
}

} // namespace retrograde
