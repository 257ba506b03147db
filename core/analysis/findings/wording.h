#pragma once

// How the program speaks of a run. The window, the terminal and the reports share these words.

#include "core/analysis/findings/coverage.h"
#include "core/analysis/findings/finding.h"
#include "core/analysis/findings/location.h"

#include <string_view>

namespace retrograde {

/// "add_" for "add_.Tensor".
std::string opName(Symbol overload);
/// The variable or parameter name; empty if it has none.
std::string tensorName(const Trace& trace, TensorId tensor);
/// For tables and labels, never empty: its name, else "w.t()", "w.grad", "exp result"...
std::string tensorLabel(const Trace& trace, TensorId tensor);
/// For sentences: "`w`", "a view of `w`", "the result of `exp`".
Message describeTensor(const Trace& trace, TensorId tensor);
/// "float32[2, 3]"
std::string typeText(const Layout& layout);
/// "[1, 2]" for a row-major position.
std::string positionText(const Shape& sizes, std::int64_t position);
/// "`loss.backward()`", else "`backward()`" or "`grad()`".
Message describeCall(const Trace& trace, CallId call);
/// One line with no full stop: "`y = exp(x)`", "`MulBackward0` runs".
Message describeStep(const Trace& trace, StepId step);

/// "error", "warning" or "note".
std::string_view severityName(Severity severity);
/// "1 error and 2 warnings". Notes are not counted. With neither, "No problems found" if the coverage is complete,
/// and else that part of the run was not examined.
std::string summarize(const std::vector<Finding>& findings, const Coverage& coverage);
/// "1 node", "1,200 nodes".
std::string counted(std::size_t count, std::string_view noun);
/// "512 B", "1.5 MB", in powers of 1024.
std::string bytesText(std::int64_t bytes);
/// "a", "a and b", "a, b and c"; beyond `atMost`, "a, b and 3 more".
Message listText(const std::vector<Message>& items, std::size_t atMost = 4);
std::string listText(const std::vector<std::string>& items, std::size_t atMost = 4);
inline Message asCode(std::string_view text) {
    return Message::code(text);
}
/// The user's text on one line, with nothing that a terminal would act on.
std::string printable(std::string_view text);
std::string capitalized(std::string text);

} // namespace retrograde
