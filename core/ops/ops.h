#pragma once

#include "core/autograd/op.h"

namespace retrograde {

/// Every op that the engine has. Built on first use, and safe to share between threads.
const Registry& builtinOps();

} // namespace retrograde
