#pragma once

// How the program speaks of a run. The window, the terminal and the reports share these words.
// As in a Finding, `backticks` mark names and code.

#include "core/analysis/findings/finding.h"
#include "core/trace/trace.h"

#include <string_view>

namespace retrograde {

/// The innermost frame of a stack that is in the user's own code.
struct Location {
    FileId file;
    /// As the run knows it.
    std::string path;
    Span span;
    Symbol function;

    explicit operator bool() const { return static_cast<bool>(file); }
    bool onSameLineAs(const Location& other) const { return file == other.file && span.line == other.span.line; }
};

/// Empty for no stack.
Location locate(const Trace& trace, StackId stack);
/// "train.py:27", without the folder; "an unknown line" for no stack.
std::string locationText(const Trace& trace, StackId stack);
/// The user's code at a stack, such as "optimizer.step()". Empty if it is not at hand or is long.
std::string codeAt(const Trace& trace, StackId stack);

/// "add_" for "add_.Tensor".
std::string opName(Symbol overload);
/// The variable or parameter name, with no backticks; empty if it has none.
std::string tensorName(const Trace& trace, TensorId tensor);
/// For tables and labels, with no backticks, never empty: its name, else "w.t()", "exp result", "tensor 12"...
std::string tensorLabel(const Trace& trace, TensorId tensor);
/// For sentences: "`w`", "a view of `w`", "the result of `exp`".
std::string describeTensor(const Trace& trace, TensorId tensor);
/// "float32[2, 3]"
std::string typeText(const Layout& layout);
/// "[1, 2]" for a row-major position.
std::string positionText(const Shape& sizes, std::int64_t position);
/// "`loss.backward()`", else "`backward()`" or "`grad()`".
std::string describeCall(const Trace& trace, CallId call);
/// One line with no full stop: "`y` = `exp`(`x`)", "`MulBackward0` runs".
std::string describeStep(const Trace& trace, StepId step);

/// "error", "warning" or "note".
std::string_view severityName(Severity severity);
/// "1 error and 2 warnings", or "No problems found". Notes are not counted.
std::string summarize(const std::vector<Finding>& findings);
/// "1 node", "1,200 nodes".
std::string counted(std::size_t count, std::string_view noun);
/// "512 B", "1.5 MB", in powers of 1024.
std::string bytesText(std::int64_t bytes);
/// "a", "a and b", "a, b and c"; beyond `atMost`, "a, b and 3 more".
std::string listText(const std::vector<std::string>& items, std::size_t atMost = 4);
/// In backticks.
std::string asCode(std::string_view text);
/// The user's text on one line, with nothing that a terminal would act on.
std::string printable(std::string_view text);
std::string capitalized(std::string text);

} // namespace retrograde
