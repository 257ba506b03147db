#pragma once

#include "core/autograd/tensor.h"
#include "core/program/symbol.h"

#include <optional>
#include <string>
#include <vector>

namespace retrograde {

enum class ParameterType : std::uint8_t {
    Tensor,
    TensorList,
    Scalar,
    ScalarList,
    Int,
    IntList,
    Float,
    FloatList,
    Bool,
    BoolList,
    String,
    ScalarType,
    /// Device, Layout, MemoryFormat, Generator and the like: a string or None.
    Other,
};

struct Parameter {
    std::string name;
    ParameterType type = ParameterType::Tensor;
    /// Takes None; for a list of tensors, its items may be None.
    bool optional = false;
    bool keywordOnly = false;
    /// The N of `int[N]`, to which a single integer is repeated; else 0.
    int fixedLength = 0;
    std::optional<Value> defaultValue;
};

/// An op's signature, with ATen's parameters in ATen's order so that recorded calls map by position.
struct Schema {
    /// Reads "sum.dim_IntList(Tensor self, int[1]? dim, bool keepdim=False, *, ScalarType? dtype=None)".
    /// SymInt is int, Mean is 1, alias marks such as "(a!)" are skipped, and so is "-> ...".
    static Schema parse(std::string_view text);

    /// "sum.dim_IntList"
    Symbol overload;
    /// "sum"
    std::string name;
    std::vector<Parameter> parameters;
    std::string text;

    /// Throws std::logic_error for a name that is not there.
    std::size_t indexOf(std::string_view parameter) const;
};

} // namespace retrograde
