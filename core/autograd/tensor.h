#pragma once

#include "core/autograd/counted.h"
#include "core/program/ids.h"
#include "core/program/value.h"
#include "core/tensor/array.h"

#include <string_view>

namespace retrograde {

struct Variable;

/// A counted handle on a tensor of the thread's current engine, which it must not outlive. Two handles
/// are equal when Python's `is` would say so. The default is undefined, like PyTorch's None.
class Tensor {
public:
    Tensor() = default;
    explicit Tensor(Variable* variable);

    explicit operator bool() const { return variable_ != nullptr; }
    bool operator==(const Tensor&) const = default;
    /// A template, so that only its callers need the definition of Variable.
    template <class Complete = Variable>
    Complete* variable() const {
        return static_cast<Complete*>(variable_.get());
    }

    /// Its TensorId in the trace; none if undefined.
    Id<struct TensorTag> id() const;
    const Layout& layout() const;
    const Shape& sizes() const { return layout().sizes; }
    const Shape& strides() const { return layout().strides; }
    std::int64_t size(std::int64_t dimension) const { return layout().size(dimension); }
    std::int64_t dim() const { return layout().dim(); }
    std::int64_t numel() const { return layout().numel(); }
    DType dtype() const { return layout().dtype; }
    bool isContiguous() const { return layout().isContiguous(); }

    bool hasValues() const;
    /// Its present values. Later writes to the tensor do not change the array.
    Array array() const;
    /// Its first element, until the next write. It must have values.
    const void* data() const;

    bool requiresGrad() const;
    bool isLeaf() const;
    bool isView() const;
    bool isInference() const;
    /// A Python number in a tensor's place, which ranks lowest in type promotion.
    bool isWrappedNumber() const;
    bool retainsGrad() const;
    /// PyTorch's `_base`; undefined unless this is a view.
    Tensor base() const;
    std::int64_t version() const;
    bool sharesStorageWith(const Tensor& other) const;

private:
    boost::intrusive_ptr<Counted> variable_;
};

using Tensors = absl::InlinedVector<Tensor, 2>;
using Value = BasicValue<Tensor>;
using Values = absl::InlinedVector<Value, 4>;

/// Runs an op or composite by its overload name on the thread's current engine, with autograd.
/// Trailing arguments may be left to their defaults. Derivatives and composites are written with these.
Tensors callAll(std::string_view overload, Values arguments);
/// The first result.
Tensor call(std::string_view overload, Values arguments);
/// A new tensor that needs no gradient, such as a table of indices that a composite works out.
Tensor constant(const Array& values);
bool isGradEnabled();

/// The type that a pointwise op gives, by PyTorch's ranks: tensors with dimensions, then those
/// without, then Python numbers. Undefined tensors are skipped.
DType resultType(std::initializer_list<Tensor> operands);

} // namespace retrograde
