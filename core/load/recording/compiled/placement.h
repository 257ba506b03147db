#pragma once

#include "core/program/compilation.h"

namespace retrograde::recording {

/// Gives each op of the forward and backward graphs that has no site the likeliest one.
void placeOps(Region& region);

} // namespace retrograde::recording
