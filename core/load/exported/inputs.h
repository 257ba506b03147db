#pragma once

#include "core/load/exported/model.h"

namespace retrograde::exported {

/// For each of the model's inputs, its array from the user's file, or else a shape alone.
/// Throws InputError or Refusal where the file or the chosen sizes do not fit the model.
std::vector<Array> chooseInputs(const ModelInterface& interface, const RunOptions& options);

/// Values for an input that the user did not give, drawn on the current engine.
Tensor madeUpInput(const DeclaredInput& input, const Shape& sizes);

} // namespace retrograde::exported
