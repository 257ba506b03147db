#pragma once

#include "core/tensor/errors.h"

#include <optional>
#include <stdexcept>
#include <string>

namespace retrograde {

/// The input is unusable. `what()` reads "file:line:column: reason", or "file: reason" without a line.
class InputError : public std::runtime_error {
public:
    /// What the user could do instead; the reason says so too.
    enum class Remedy { None, Record, ShapesOnly };

    InputError(const std::string& file, const std::string& reason, Remedy remedy = Remedy::None)
        : std::runtime_error(file + ": " + reason), file(file), reason(reason), remedy(remedy) {}

    /// Lines and columns count from 1.
    InputError(const std::string& file, int line, int column, const std::string& reason, Remedy remedy = Remedy::None)
        : std::runtime_error(file + ":" + std::to_string(line) + ":" + std::to_string(column) + ": " + reason),
          file(file), reason(reason), line(line), column(column), remedy(remedy) {}

    /// The input passes a stated limit.
    InputError(const std::string& file, const LimitExceeded& refusal)
        : InputError(file, refusal.what(), refusal.limit() == Limit::TensorBytes ? Remedy::ShapesOnly : Remedy::None) {
        limit = refusal.limit();
    }

    std::string file;
    std::string reason;
    int line = 0;
    int column = 0;
    Remedy remedy;
    /// Set if that is the reason.
    std::optional<Limit> limit;
};

} // namespace retrograde
