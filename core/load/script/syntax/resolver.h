#pragma once

#include "core/load/script/syntax/tree.h"

namespace retrograde::script {

/// Gives every name its slot, by Python's scoping rules. A closure captures only the variables that it names, so that
/// it keeps no more tensors alive than it would in Python. Throws python::ParseError.
void resolveNames(Module& module);

} // namespace retrograde::script
