#pragma once

#include "core/python/source.h"

namespace retrograde::python {

/// Whether this thread has too little stack left to go one level deeper. The parser and the interpreter recurse over
/// the user's text, and a user may raise the limits on nesting and recursion past what the stack holds.
bool stackIsLow();

/// Throws ParseError, for the code at `span`, if the stack is low.
void requireStack(Span span);

} // namespace retrograde::python
