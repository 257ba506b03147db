#pragma once

// Where in the source a stack is. The user's own line always counts; where that line calls into an installed
// package, so does the package's line.

#include "core/analysis/findings/message.h"
#include "core/trace/trace.h"

#include <compare>

namespace retrograde {

struct Location {
    FileId file;
    /// As the run knows it.
    std::string path;
    Span span;
    Symbol function;

    explicit operator bool() const { return static_cast<bool>(file); }
    bool onSameLineAs(const Location& other) const { return file == other.file && span.line == other.span.line; }
};

/// The innermost frame in the user's own code. Empty for no stack.
Location locate(const Trace& trace, StackId stack);
/// The innermost frame outside PyTorch and the standard library, if that is in an installed package. Else empty.
Location locateInner(const Trace& trace, StackId stack);
/// Where the code that did the work can be read: the inner line if its source is at hand, else the user's.
Location locateCode(const Trace& trace, StackId stack);

/// Whether a frame is one of the two through which every call of an nn.Module passes, and which say nothing.
bool isModuleCall(const Frame& frame);

/// Equal for stacks that are shown as one line, the inner one included.
struct LineKey {
    FileId file;
    int line = 0;
    FileId innerFile;
    int innerLine = 0;

    auto operator<=>(const LineKey&) const = default;
};

LineKey lineKey(const Trace& trace, StackId stack);
bool onSameLine(const Trace& trace, StackId a, StackId b);

/// "train.py:27", without the folder; "an unknown line" for none.
std::string locationText(const Location& place);
/// The same, for the user's line.
std::string locationText(const Trace& trace, StackId stack);
/// For sentences: "train.py:27", or "models.py:12 (from train.py:27)".
Message describePlace(const Trace& trace, StackId stack);
/// The code at locateCode(), such as "optimizer.step()". Empty if it is not at hand or is long.
std::string codeAt(const Trace& trace, StackId stack);

} // namespace retrograde
