#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace retrograde {

/// An op refuses its arguments, as it would under PyTorch: a fault in the model, not in the input file.
class OpError : public std::runtime_error {
public:
    explicit OpError(const std::string& message, const char* pythonType = "RuntimeError")
        : std::runtime_error(message), pythonType_(pythonType) {}

    /// The exception class that PyTorch raises here, which decides what `except` catches.
    const char* pythonType() const { return pythonType_; }

private:
    const char* pythonType_;
};

/// The run cannot go on here although PyTorch could. Loaders report it as unusable input.
class Refusal : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

/// An op, or a combination of its arguments, that the engine lacks.
class Unsupported : public Refusal {
public:
    using Refusal::Refusal;
};

/// Control flow or a shape depends on values that the run does not have.
class NeedsValues : public Refusal {
public:
    using Refusal::Refusal;
};

/// One for each field of Limits.
enum class Limit : std::uint8_t {
    FileBytes,
    Nesting,
    Recursion,
    Steps,
    ScriptBytes,
    Ops,
    TraceBytes,
    LoopNodes,
    TensorBytes,
    UnpackedBytes,
};

/// A stated limit is passed. The message names the limit and the flag that raises it.
class LimitExceeded : public Refusal {
public:
    LimitExceeded(Limit limit, const std::string& message) : Refusal(message), limit_(limit) {}

    Limit limit() const { return limit_; }

private:
    Limit limit_;
};

/// The tensors do not fit in the memory limit; a run on shapes alone would.
class ValuesTooLarge : public LimitExceeded {
public:
    explicit ValuesTooLarge(const std::string& message) : LimitExceeded(Limit::TensorBytes, message) {}
};

class Cancelled : public std::runtime_error {
public:
    Cancelled() : std::runtime_error("cancelled") {}
};

} // namespace retrograde
