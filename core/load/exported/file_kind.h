#pragma once

#include "core/autograd/options.h"

#include <string>

namespace retrograde::exported {

enum class Format : std::uint8_t { Pt2, Onnx };

/// Goes by the file's contents and its extension. Throws an InputError that says what the file is, and what to do,
/// if it is neither format or if the two disagree.
Format formatOf(const std::string& path, const Limits& limits);

} // namespace retrograde::exported
