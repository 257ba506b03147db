#pragma once

#include "core/load/script/runtime/objects.h"

namespace retrograde::script {

using Printer = std::function<void(std::string_view)>;

/// A Namespace of the built-in functions and types. None of them reaches beyond the interpreter, except to `print`.
Value makeBuiltins(Printer print);

/// The `math` module.
Value makeMathModule();

} // namespace retrograde::script
