#pragma once

// The little that findings read from the text of Python source, where the run itself does not say.

#include "core/program/sources.h"

#include <string_view>

namespace retrograde {

std::string_view trimmed(std::string_view text);

/// The text of a span. For the target of an assignment, or without columns, that of the whole statement.
std::string_view codeOf(const SourceFile& file, const Span& span);

/// "self.state" if the span is the whole right side of `self.state = ...`; else empty.
std::string_view assignedName(const SourceFile& file, const Span& span);

/// The line that puts the variable `name` itself into a container, as `history.append(name)` and
/// `cache[key] = name` do, or 0. The search starts at a line and stops where its function does. It follows
/// the variable into the functions of the same file that it is passed to.
int findStore(const SourceFile& file, int fromLine, std::string_view name);

/// Whether the span's value goes straight into a container, as in `history.append(step())`.
bool isStoredAtOnce(const SourceFile& file, const Span& span);

/// The line that fills the container of an item such as "log.history[1]", or 0.
int findStoreInto(const SourceFile& file, std::string_view item);

} // namespace retrograde
