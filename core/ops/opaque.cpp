// What the analyses know about ops that the engine lacks, and that a recording holds with their results.

#include "core/autograd/op.h"
#include "core/ops/families.h"

namespace retrograde {

void ops::describeOpaqueOps(Registry& registry) {
    registry.describe("_foreach_*", {.tags = kMultiTensor});
    registry.describe("c10d::*", {.tags = kCollective});
    registry.describe("_fused_*", {.tags = kMultiTensor});

    registry.describe("miopen_batch_norm", {.tags = kDeviceOnly, .statistics = RunningStatistics{}});
    registry.describe("_batch_norm_impl_index", {.statistics = RunningStatistics{}});
    registry.describe("_batch_norm_with_update*", {.statistics = RunningStatistics{.training = std::nullopt}});

    for (const char* name : {"_masked_softmax", "_sparse_softmax", "_sparse_log_softmax"}) {
        registry.describe(name, {.tags = kSoftmax});
    }
    registry.describe("_cudnn_ctc_loss", {.tags = kDeviceOnly, .hazard = Hazard::CtcLengths});
    registry.describe("linalg_eig", {.hazard = Hazard::RepeatedSpectrum});
    registry.describe("split_copy", {.tags = kSplits});

    for (const char* name : {"cudnn_conv*", "cudnn_grid*", "cudnn_affine*", "miopen_conv*", "miopen_rnn", "_mps_*",
                             "_lstm_mps", "_flash_attention_forward", "_efficient_attention_forward"}) {
        registry.describe(name, {.tags = kDeviceOnly});
    }
}

} // namespace retrograde
