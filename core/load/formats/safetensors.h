#pragma once

#include "core/tensor/array.h"

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace retrograde {

using NamedArrays = std::vector<std::pair<std::string, Array>>;

/// Throws an InputError that names `path` if the bytes are not valid safetensors.
NamedArrays parseSafetensors(std::string_view bytes, const std::string& path);
/// Every array must have values.
std::string encodeSafetensors(const NamedArrays& arrays);

} // namespace retrograde
