// What the analyses know about ops that the engine lacks, and that a recording holds with their results.

#include "core/ops/opaque.h"

#include "core/autograd/op.h"
#include "core/ops/families.h"

#include <algorithm>
#include <map>

namespace retrograde {
namespace {

/// The CPU's fused LSTM layer takes a sequence, two weights, two biases and two states.
bool fitsLstmLayer(const OpaqueCall& call) {
    constexpr std::int64_t kGates = 4;
    if (call.tensors.empty() || call.tensors[0].size() != 3 || call.results.size() < 3) {
        return false;
    }
    const Shape& input = call.tensors[0];
    const std::int64_t hidden = call.sizes[0];
    const Shape inputWeight{kGates * hidden, input[2]};
    const Shape stateWeight{kGates * hidden, hidden};
    const Shape bias{kGates * hidden};
    const Shape state{input[1], hidden};
    const std::vector<Shape> biased{input, inputWeight, stateWeight, bias, bias, state, state};
    // Without biases, PyTorch passes zeros in the shapes of the weights.
    const std::vector<Shape> unbiased{input, inputWeight, stateWeight, inputWeight, stateWeight, state, state};
    const std::vector<Shape> results{Shape{input[0], input[1], hidden}, state, state};
    const auto agrees = [](const Shape& wanted, const std::optional<Shape>& got) { return !got || *got == wanted; };
    return (call.tensors == biased || call.tensors == unbiased) &&
           std::equal(results.begin(), results.end(), call.results.begin(), agrees);
}

} // namespace

const OpaqueShapeRule* opaqueShapeRule(Symbol overload) {
    static const std::map<std::string_view, OpaqueShapeRule> rules{
        {"mkldnn_rnn_layer", {.sizeArguments = {10}, .fits = fitsLstmLayer}},
    };
    const auto found = rules.find(overload.str());
    return found == rules.end() ? nullptr : &found->second;
}

void ops::describeOpaqueOps(Registry& registry) {
    registry.describe("_foreach_*", {.tags = kMultiTensor});
    registry.describe("_fused_*", {.tags = kMultiTensor});

    registry.describe("miopen_batch_norm", {.tags = kDeviceOnly, .statistics = RunningStatistics{}});
    registry.describe("_batch_norm_impl_index", {.statistics = RunningStatistics{}});
    registry.describe("_batch_norm_with_update*", {.statistics = RunningStatistics{.training = std::nullopt}});

    for (const char* name : {"_masked_softmax", "_sparse_softmax", "_sparse_log_softmax"}) {
        registry.describe(name, {.tags = kSoftmax});
    }
    registry.describe("_ctc_loss", {.hazard = Hazard::CtcLengths});
    registry.describe("_cudnn_ctc_loss", {.tags = kDeviceOnly, .hazard = Hazard::CtcLengths});
    for (const char* name : {"_linalg_svd", "_linalg_eigh", "linalg_eig"}) {
        registry.describe(name, {.hazard = Hazard::RepeatedSpectrum});
    }
    for (const char* name : {"linalg_inv_ex", "_linalg_solve_ex", "_linalg_slogdet", "linalg_cholesky_ex"}) {
        registry.describe(name, {.hazard = Hazard::SingularMatrix});
    }

    for (const char* name : {"split_copy", "split_with_sizes_copy", "unbind_copy"}) {
        registry.describe(name, {.tags = kSplits});
    }

    for (const char* name : {"cudnn_conv*", "cudnn_grid*", "cudnn_affine*", "miopen_conv*", "miopen_rnn", "_mps_*",
                             "_lstm_mps", "_flash_attention_forward", "_efficient_attention_forward"}) {
        registry.describe(name, {.tags = kDeviceOnly});
    }
}

} // namespace retrograde
