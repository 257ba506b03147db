#pragma once

#include "core/load/script/syntax/ast.h"

namespace retrograde::script {

/// Parses `module.source` into the module and resolves its names. Throws Rejection.
void parse(Module& module, int maxNesting);

} // namespace retrograde::script
