#pragma once

#include "core/trace/records.h"

namespace retrograde {

/// A call of a compiled region whose results differ from those of its source ops, beyond rounding.
struct RegionMismatch {
    enum class Stage : std::uint8_t {
        Passes,        ///< The joint graph is already wrong: a decomposition or a graph pass.
        Cut,           ///< It is right, and its two halves are not.
        GeneratedCode, ///< The halves are right, and what PyTorch ran for them is not.
    };
    enum class Subject : std::uint8_t { Result, Update, Gradient };

    FunctionId function;
    Stage stage = Stage::Passes;
    Subject subject = Subject::Result;
    /// The result, or the input that is updated or whose gradient it is.
    TensorId tensor;
    /// The first op of the compiled graphs that goes wrong. None if only the generated code does.
    InstructionId instruction;
    /// The norm of the difference over the norm of what is right.
    double error = 0;
    /// The element that is furthest off.
    std::int64_t position = 0;
    double actual = 0;
    double right = 0;
};

struct RegionMismatches : std::vector<RegionMismatch> {};

} // namespace retrograde
