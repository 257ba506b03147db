#pragma once

#include "core/autograd/op.h"

namespace retrograde {

/// Every op that the engine has. Built on first use, and safe to share between threads.
const Registry& builtinOps();

/// What is known of an op, by overload or by name, whether or not the engine has it.
const OpFacts& factsOf(Symbol op);

/// The method that computes what an in-place one stores: "add" for "add_". Empty if there is none, or if the op does
/// not read what it overwrites, as with "zero_".
std::string_view outOfPlaceMethod(std::string_view method);

} // namespace retrograde
