#pragma once

#include "core/autograd/options.h"

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace retrograde {

struct RunOptions : EngineOptions {
    /// Receives what a model file prints, on the thread that runs it. May be empty.
    std::function<void(std::string_view)> print;

    /// For a recording: the other files of its job.
    std::vector<std::string> otherFiles;
    /// The rank whose run is to be shown. By default it is the likeliest to be at fault.
    std::optional<int> rank;

    // For exported models.
    /// An .npy, .npz or safetensors file; without one the inputs are seeded random values.
    std::string inputsPath;
    /// Values for dynamic sizes, by their name in the model.
    std::map<std::string, std::int64_t> dynamicSizes;
    /// Which output is the loss; empty for the sum of all floating outputs.
    std::string loss;
};

} // namespace retrograde
