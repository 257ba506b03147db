#pragma once

// The operands of each opcode, by name:
//
//     auto call = readOperands<operands::Backward>(instruction.operands);
//     call.retainGraph = true;
//     instruction.operands = packOperands(call);
//
// `T` stands for a tensor: a Register in a program, a Tensor in the engine. Op and Function have no shape here, since
// their operands are the arguments of the call.

#include "core/program/instruction.h"

#include <tuple>

namespace retrograde {
namespace operands {

/// Drop, DetachInPlace, GetData, GetGrad, ReadGradFn, ReadValue, ExternalWrite and RetainGrad.
template <class T = Register>
struct OneTensor {
    T tensor;

    auto fields() { return std::tie(tensor); }
};

/// SaveForBackward, MarkDirty, MarkNonDifferentiable, Checkpoint and OptimizerStep.
template <class T = Register>
struct TensorList {
    std::vector<T> tensors;

    auto fields() { return std::tie(tensors); }
};

/// SetGradMode, SetInference, SetSavedHooks and SetMaterializeGrads.
template <class T = Register>
struct Switch {
    bool on = false;

    auto fields() { return std::tie(on); }
};

/// SetData and SetGrad.
template <class T = Register>
struct Assignment {
    T tensor;
    T value;

    auto fields() { return std::tie(tensor, value); }
};

template <class T = Register>
struct Input {
    bool requiresGrad = false;
    std::vector<T> copiedFrom;

    auto fields() { return std::tie(requiresGrad, copiedFrom); }
};

template <class T = Register>
struct Name {
    T tensor;
    bool isParameter = false;

    auto fields() { return std::tie(tensor, isParameter); }
};

template <class T = Register>
struct SetRequiresGrad {
    T tensor;
    bool requiresGrad = false;

    auto fields() { return std::tie(tensor, requiresGrad); }
};

template <class T = Register>
struct UseValue {
    T source;
    T result;

    auto fields() { return std::tie(source, result); }
};

template <class T = Register>
struct Rewind {
    T tensor;
    std::int64_t writes = 0;

    auto fields() { return std::tie(tensor, writes); }
};

template <class T = Register>
struct AddHook {
    T tensor;
    HookKind kind = HookKind::Tensor;

    auto fields() { return std::tie(tensor, kind); }
};

/// Backward and Grad.
template <class T = Register>
struct Backward {
    std::vector<T> roots;
    /// Empty, or one for each root.
    std::vector<T> seeds;
    std::vector<T> inputs;
    bool retainGraph = false;
    bool createGraph = false;
    /// Only Grad heeds it.
    bool allowUnused = false;

    auto fields() { return std::tie(roots, seeds, inputs, retainGraph, createGraph, allowUnused); }
};

template <class T = Register>
struct BeginIteration {
    /// -1 where the run leaves its loop.
    std::int64_t number = 0;

    auto fields() { return std::tie(number); }
};

template <class T = Register>
struct Raise {
    std::string message;

    auto fields() { return std::tie(message); }
};

template <class T, class Field>
void readField(const BasicValue<T>& operand, Field& field) {
    if constexpr (std::same_as<Field, T>) {
        field = operand.tensor();
    } else if constexpr (std::same_as<Field, std::vector<T>>) {
        field = operand.tensors();
    } else if constexpr (std::same_as<Field, std::string>) {
        field = operand.string();
    } else {
        field = static_cast<Field>(operand.integer());
    }
}

template <class T, class Field>
BasicValue<T> packField(Field field) {
    if constexpr (std::is_enum_v<Field>) {
        return static_cast<std::int64_t>(field);
    } else {
        return field;
    }
}

} // namespace operands

/// `list` holds the operands of an opcode that has this shape.
template <template <class> class Shape, class List>
auto readOperands(const List& list) {
    Shape<typename List::value_type::List::value_type> shape;
    std::size_t next = 0;
    std::apply([&](auto&... fields) { (operands::readField(list.at(next++), fields), ...); }, shape.fields());
    return shape;
}

template <class List = std::vector<Operand>, template <class> class Shape, class T>
List packOperands(Shape<T> shape) {
    return std::apply([](auto&... fields) { return List{operands::packField<T>(std::move(fields))...}; },
                      shape.fields());
}

/// What an instruction acts on: the tensor of most shapes above, or an op's `self`. None if its first operand is
/// something else.
inline Register subjectOf(const std::vector<Operand>& operands) {
    return !operands.empty() && operands.front().isTensor() ? operands.front().tensor() : Register();
}

} // namespace retrograde
