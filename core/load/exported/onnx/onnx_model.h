#pragma once

#include "core/load/exported/model.h"

namespace retrograde::exported {

/// Throws InputError or Refusal.
std::unique_ptr<Model> readOnnx(const std::string& path, const Limits& limits);

} // namespace retrograde::exported
