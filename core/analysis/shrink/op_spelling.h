#pragma once

#include "core/analysis/shrink/sketch.h"

#include <functional>

namespace retrograde::shrinking {

using Namer = std::function<std::string(Register)>;

/// An op as a person would call it, or else by its exact overload under `torch.ops`.
std::string spellOp(const Statement& statement, const Namer& nameOf);

std::string spellOperand(const Operand& operand, const Namer& nameOf);
std::string joined(const std::vector<std::string>& items);

} // namespace retrograde::shrinking
