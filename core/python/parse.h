#pragma once

#include "core/python/ast.h"

namespace retrograde::python {

/// Parses `module.source` into the module. It reads all of Python, and lets pass some of what Python's compiler would
/// go on to refuse. Text that is not Python as it stands is tried again as something pasted. Throws ParseError.
void parse(Module& module, int maxNesting);

} // namespace retrograde::python
