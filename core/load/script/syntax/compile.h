#pragma once

#include "core/load/script/syntax/tree.h"

namespace retrograde::script {

/// Makes `module.source` ready to run: parses it, holds it to the subset and resolves its names. Throws Rejection.
void compile(Module& module, int maxNesting);

} // namespace retrograde::script
