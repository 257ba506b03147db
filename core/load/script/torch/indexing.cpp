// `tensor[key]`, taken apart into the ops that PyTorch would run: which of them are views decides what a write reaches.

#include "core/load/script/torch/bindings.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde::script {
namespace {

bool isMask(const Tensor& tensor) {
    return tensor.dtype() == DType::Bool || tensor.dtype() == DType::UInt8;
}

/// By a rule inherited from NumPy, a short list that holds more than numbers is one index for each dimension.
bool actsAsTuple(const Sequence& sequence) {
    constexpr size_t kLongest = 31;
    return !sequence.isList() ||
           (sequence.items.size() <= kLongest && std::any_of(sequence.items.begin(), sequence.items.end(),
                                                             [](const Value& item) { return !item.isNumber(); }));
}

Items partsOf(const Value& key) {
    const auto* sequence = key.as<Sequence>();
    Items parts = sequence != nullptr && actsAsTuple(*sequence) ? sequence->items : Items{key};
    for (Value& part : parts) {
        if (part.as<Sequence>() != nullptr || part.as<Range>() != nullptr) {
            const Tensor indices = tensorFromData(part, std::nullopt);
            part = wrap(isFloating(indices.dtype()) ? tensorFromData(part, DType::Int64) : indices);
        }
    }
    return parts;
}

int64_t dimensionsTakenBy(const Value& part) {
    if (const Tensor tensor = tensorOf(part)) {
        return isMask(tensor) ? tensor.dim() : 1;
    }
    return part.isNone() || part.isBool() || part.as<Ellipsis>() != nullptr ? 0 : 1;
}

/// Applies the integers, slices and Nones of a key, and collects its index tensors.
class Selection {
public:
    /// A slice that keeps everything is skipped, unless it is the whole key of a read.
    Selection(const Tensor& tensor, const Value& key, bool isRead)
        : view(tensor), keepsWholeSlice_(isRead && key.as<Slice>() != nullptr) {
        const Items parts = partsOf(key);
        unspecified_ = tensor.dim();
        for (const Value& part : parts) {
            unspecified_ -= dimensionsTakenBy(part);
        }
        if (unspecified_ < 0) {
            raise("IndexError", fmt::format("too many indices for a tensor of shape {}", shapeText(tensor.sizes())));
        }
        for (const Value& part : parts) {
            apply(part);
        }
    }

    Tensor view;
    /// Undefined for a dimension that is kept whole.
    std::vector<Tensor> indices;

private:
    void apply(const Value& part) {
        const Tensor tensor = tensorOf(part);
        const bool isScalar = tensor && tensor.dim() == 0;
        if (part.isBool() || (isScalar && isMask(tensor))) {
            view = runOp("unsqueeze", {view, dim_});
            addIndex(engine().input(Array::zeros({truth(part) ? 1 : 0}, DType::Int64)));
        } else if (part.isInt() || (isScalar && isInteger(tensor.dtype()))) {
            view = runOp("select.int", {view, dim_, toInteger(part)});
        } else if (tensor) {
            addIndex(tensor);
        } else if (const auto* slice = part.as<Slice>()) {
            applySlice(*slice);
        } else if (part.isNone()) {
            view = runOp("unsqueeze", {view, dim_});
            skip(1);
        } else if (part.as<Ellipsis>() != nullptr) {
            skip(std::exchange(unspecified_, 0));
        } else {
            raise("IndexError", fmt::format("a '{}' is not a valid index of a tensor", typeName(part)));
        }
    }

    void applySlice(const Slice& slice) {
        const int64_t start = slice.start.isGiven() ? toInteger(slice.start) : 0;
        const int64_t stop = slice.stop.isGiven() ? toInteger(slice.stop) : INT64_MAX;
        const int64_t step = slice.step.isGiven() ? toInteger(slice.step) : 1;
        if (step <= 0) {
            raise("ValueError", "the step of a tensor's slice must be greater than zero");
        }
        if (keepsWholeSlice_ || start != 0 || stop < view.size(dim_) || step != 1) {
            view = runOp("slice.Tensor", {view, dim_, start, stop, step});
        }
        skip(1);
    }

    void skip(int64_t dimensions) {
        dim_ += dimensions;
        skipped_ += dimensions;
    }

    void addIndex(const Tensor& index) {
        indices.resize(indices.size() + std::exchange(skipped_, 0));
        indices.push_back(index);
        dim_ += isMask(index) ? index.dim() : 1;
    }

    bool keepsWholeSlice_;
    int64_t unspecified_ = 0;
    int64_t dim_ = 0;
    int64_t skipped_ = 0;
};

Shape withoutLeadingOnes(const Shape& sizes) {
    return {std::find_if(sizes.begin(), sizes.end(), [](int64_t size) { return size != 1; }), sizes.end()};
}

void copyInto(const Tensor& target, const Tensor& source) {
    if (target.sizes() == source.sizes()) {
        runOp("copy_", {target, source});
    } else if (source.dim() == 0) {
        runOp("fill_.Tensor", {target, source});
    } else {
        const Tensor trimmed = runOp("view", {source, withoutLeadingOnes(source.sizes())});
        runOp("copy_",
              {target, trimmed.sizes() == target.sizes() ? trimmed : runOp("expand", {trimmed, target.sizes()})});
    }
}

} // namespace

Value TensorObject::item(const Value& key) {
    const Selection selection(tensor, key, true);
    if (!selection.indices.empty()) {
        return wrap(runOp("index.Tensor", {selection.view, selection.indices}));
    }
    return wrap(selection.view == tensor ? runOp("alias", {tensor}) : selection.view);
}

void TensorObject::setItem(const Value& key, const Value& value) {
    if (!value.isNumber() && value.as<TensorObject>() == nullptr) {
        raise("TypeError", value.isBound()
                               ? fmt::format("cannot assign a {} to a tensor's elements", script::typeName(value))
                               : "a tensor's elements cannot be deleted");
    }
    const Tensor source = value.isNumber() ? tensorFromData(value, tensor.dtype()) : tensorOf(value);
    if (key.isBool() && !script::truth(key)) {
        return;
    }
    const Selection selection(tensor, key.isBool() ? Value(nullptr) : key, false);
    if (selection.indices.empty()) {
        copyInto(selection.view, source);
        return;
    }
    const Shape trimmed = withoutLeadingOnes(source.sizes());
    runOp("index_put_",
          {selection.view, selection.indices, trimmed == source.sizes() ? source : runOp("view", {source, trimmed})});
}

} // namespace retrograde::script
