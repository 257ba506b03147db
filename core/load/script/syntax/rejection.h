#pragma once

#include "core/python/source.h"
#include "core/tensor/errors.h"

#include <optional>

namespace retrograde::script {

/// The file cannot be run. Unlike a Python exception, the script cannot catch this.
class Rejection : public std::runtime_error {
public:
    enum class Reason { Syntax, OutsideSubset, Limit, NeedsValues };

    Rejection(Reason reason, python::Span span, const std::string& message)
        : std::runtime_error(message), reason(reason), span(span) {}
    Rejection(Limit limit, python::Span span, const std::string& message)
        : std::runtime_error(message), reason(Reason::Limit), span(span), limit(limit) {}

    Reason reason;
    python::Span span;
    std::optional<Limit> limit;
};

} // namespace retrograde::script
