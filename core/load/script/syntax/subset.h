#pragma once

#include "core/load/script/syntax/tree.h"

namespace retrograde::script {

/// Throws Rejection for the first piece of syntax that the interpreter does not run, whether or not a run would reach
/// it.
void checkSubset(const Module& module);

} // namespace retrograde::script
