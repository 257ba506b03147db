// Models that come as a file and not as a script: torch.export archives and ONNX. Nothing here runs outside code.
#pragma once

#include "core/load/run_options.h"
#include "core/trace/trace.h"

namespace retrograde {

/// A size that the user may choose, through RunOptions::dynamicSizes.
struct DynamicSize {
    std::string name;
    /// Used when nothing else sets it.
    std::int64_t usual = 0;
    std::int64_t least = 0;
    std::int64_t most = INT64_MAX;
};

/// `offset`, plus `factor` times the dynamic size of this name if there is one.
struct DeclaredSize {
    std::int64_t offset = 0;
    std::string name;
    std::int64_t factor = 1;
};

struct DeclaredInput {
    std::string name;
    DType dtype = DType::Float32;
    std::vector<DeclaredSize> sizes;

    /// "float32[batch, 3, 224, 224]"
    std::string typeText() const;
};

/// What the user can choose for a run.
struct ModelInterface {
    std::vector<DeclaredInput> inputs;
    std::vector<DynamicSize> dynamicSizes;
    /// The model's own name for each output, or "output_N". RunOptions::loss takes either.
    std::vector<std::string> outputs;
};

/// Whether the file's extension is that of an exported model, or of a checkpoint or array file that is easily taken
/// for one. The functions below say what such a file is when they cannot open it.
bool looksExported(const std::string& path);

/// These two throw InputError.
ModelInterface describeExported(const std::string& path, const Limits& limits = {});
/// Runs the forward, and a backward from the loss.
std::shared_ptr<Trace> runExported(const std::string& path, const RunOptions& options);

} // namespace retrograde
