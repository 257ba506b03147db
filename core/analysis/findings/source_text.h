#pragma once

// The little that findings read from the syntax tree of a source file, where the run itself does not say.
// Of a file that does not parse they get its text, and "no" to every question.

#include "core/program/sources.h"

#include <initializer_list>
#include <string_view>

namespace retrograde {

std::string_view trimmed(std::string_view text);

/// A line from its first byte to where its comment starts.
std::string_view withoutComment(const SourceFile& file, int line);

/// With its `#`: the comment on a line, or else the first on another line of the same statement, apart from its blocks.
std::string_view commentOn(const SourceFile& file, int line);

/// The text of a span. For the target of an assignment that of the statement, and without columns that of the line.
std::string_view codeOf(const SourceFile& file, const Span& span);

/// "self.state" if the span is the whole right side of `self.state = ...`; else empty.
std::string_view assignedName(const SourceFile& file, const Span& span);

/// Whether the statement at a line uses one of these names, alone or as an attribute, as `with torch.no_grad():` and
/// `@no_grad()` use "no_grad". The blocks of the statement do not count.
bool callsAnyOf(const SourceFile& file, int line, std::initializer_list<std::string_view> names);

/// Whether the statement at a line prints, logs or has an f-string.
bool isForDisplay(const SourceFile& file, int line);

bool isRaise(const SourceFile& file, int line);

// In source_stores.cpp.

/// The line that puts the variable `name` itself into a container, as `history.append(name)` and
/// `cache[key] = name` do, or 0. The search starts at a line and stops where its function does. It follows
/// the variable into the functions of the same file that it is passed to.
int findStore(const SourceFile& file, int fromLine, std::string_view name);

/// Whether the span's value goes straight into a container, as in `history.append(step())`.
bool isStoredAtOnce(const SourceFile& file, const Span& span);

/// The line at which the span's value itself is kept on an attribute of its function's first parameter, as in
/// `ctx.result = result`, or 0. The value may pass through one variable, and may stand in a tuple, a list or a dict.
int findAttributeStore(const SourceFile& file, const Span& span);

/// The line that fills the container of an item such as "log.history[1]", or 0.
int findStoreInto(const SourceFile& file, std::string_view item);

} // namespace retrograde
