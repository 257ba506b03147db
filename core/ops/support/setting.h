#pragma once

#include <cstdint>
#include <type_traits>

namespace retrograde::ops {

/// An op's real-valued setting as an element. For integers it saturates, where a cast would be undefined.
template <class T>
T settingAs(double setting) {
    if constexpr (std::is_same_v<T, std::int64_t>) {
        if (!(setting > -0x1p63 && setting < 0x1p63)) {
            return setting > 0 ? INT64_MAX : INT64_MIN;
        }
    }
    return static_cast<T>(setting);
}

} // namespace retrograde::ops
