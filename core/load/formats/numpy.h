#pragma once

#include "core/load/formats/safetensors.h"

#include <cstdint>

namespace retrograde {

/// These throw an InputError that names `path`. Arrays of Python objects are refused, never unpickled.
Array parseNpy(std::string_view bytes, const std::string& path);
NamedArrays readNpz(const std::string& path, std::int64_t unpackedLimit);

/// The bytes of an .npy file. bfloat16, which NumPy lacks, becomes float32.
std::string npyBytes(const Array& array);

} // namespace retrograde
