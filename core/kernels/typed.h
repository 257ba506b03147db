// Private to the kernels: from the untyped arrays of layers.h to templates.
#pragma once

#include "core/kernels/layers.h"

#include <type_traits>

namespace retrograde {

template <class T, class Argument>
auto typed(Argument argument) {
    if constexpr (std::is_same_v<Argument, void*>) {
        return static_cast<T*>(argument);
    } else if constexpr (std::is_same_v<Argument, const void*>) {
        return static_cast<const T*>(argument);
    } else {
        return argument;
    }
}

/// Calls the float or the double instance of a kernel, with every void pointer cast to match.
template <auto Single, auto Double, class... Arguments>
auto callTyped(RgType type, Arguments... arguments) {
    return type == RG_F32 ? Single(typed<float>(arguments)...) : Double(typed<double>(arguments)...);
}

} // namespace retrograde
