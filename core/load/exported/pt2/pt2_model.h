#pragma once

#include "core/load/exported/model.h"

namespace retrograde::exported {

/// Reads the graph of a torch.export archive. Throws InputError or Refusal.
std::unique_ptr<Model> readPt2(const std::string& path, const Limits& limits);

} // namespace retrograde::exported
