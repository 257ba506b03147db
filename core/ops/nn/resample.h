// Average pooling, upsampling and padding are all separable linear maps: along each spatial dimension in turn, an
// output element is a weighted sum of a few inputs. Their derivatives are the transposes of the same maps.
#pragma once

#include "core/ops/nn/support.h"

namespace retrograde::nn {

struct Tap {
    Int source;
    double weight;
};
using Taps = std::vector<Tap>;

struct AxisMap {
    Int inputSize = 0;
    Int outputSize = 0;
    /// Appends the taps of one output position. It is only called when there are values.
    std::function<void(Int output, Taps&)> addTaps;
};
/// One for each of a tensor's last dimensions.
using AxisMaps = std::vector<AxisMap>;

/// The result is contiguous.
Array resample(const Array& input, const AxisMaps& maps);
Array resampleTransposed(const Array& output, const AxisMaps& maps);

/// Requires `rank` spatial dimensions, none of them empty, after a channel and perhaps a batch dimension.
void checkImages(const Arguments& op, const Shape& sizes, Int rank);

/// A linear op `name(self, parameters)` whose derivative is `name_backward(grad_output, self, parameters)`.
struct LinearImageOp {
    std::string name;
    /// Without "Backward0".
    std::string node;
    std::string parameters;
    /// Checks the arguments, and gives the maps for `self`.
    std::function<AxisMaps(const Arguments&)> maps;
    std::function<Values(Sampler&)> sample;
    /// Set for an adaptive op, whose backward takes no parameters: the gradient gives the output's last sizes.
    Int adaptiveRank = 0;
};
void defineLinearImageOp(Registry& registry, const LinearImageOp& op);

} // namespace retrograde::nn
