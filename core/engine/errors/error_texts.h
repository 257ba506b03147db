#pragma once

// The only place that reads the words of PyTorch's and Python's errors.

#include "core/trace/fault_detail.h"
#include "core/trace/records.h"

#include <optional>
#include <string_view>

namespace retrograde {

/// What the text of an error tells.
struct ErrorReading {
    FaultKind kind = FaultKind::ForwardRaised;
    FaultDetail detail = FaultDetail::None;
    /// The engine raises this error by itself, so it is a difference if it does not.
    bool isModelled = false;
    /// It may be about the types of an op's operands.
    bool speaksOfTypes = false;
    /// The op that has no derivative, or the argument that has none.
    std::string_view name;
    /// The position of the input that is unused.
    std::optional<std::size_t> position;

    bool isRecognised() const { return kind != FaultKind::ForwardRaised; }
};

/// The result points into `message`.
ErrorReading readError(Symbol exception, std::string_view message);

} // namespace retrograde
