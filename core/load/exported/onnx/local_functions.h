#pragma once

#include "core/autograd/options.h"

#include <onnx/onnx_pb.h>

namespace retrograde::exported::onnx {

/// Replaces each call of one of the model's own functions by its body. Throws Refusal.
void inlineLocalFunctions(::onnx::ModelProto& model, const Limits& limits);

} // namespace retrograde::exported::onnx
