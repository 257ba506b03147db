// Edits to a backward call, and to what a custom backward returns.

#include "core/analysis/fixes/edits/editor.h"

#include <algorithm>

namespace retrograde::fixes {

bool Editor::changeFlags(const Edit& edit, InstructionId id) {
    auto call = readOperands<operands::Backward>(at(id).operands);
    if (edit.kind == EditKind::AllowUnused) {
        call.allowUnused = true;
    } else {
        call.retainGraph = edit.kind != EditKind::ReleaseGraph;
        call.createGraph = call.createGraph || edit.kind == EditKind::CreateGraph;
    }
    at(id).operands = packOperands(call);
    return true;
}

bool Editor::changeRoot(const Edit& edit, InstructionId id) {
    const std::vector<TensorId>& roots = trace_.calls[edit.call].roots;
    const auto position = static_cast<std::size_t>(std::ranges::find(roots, edit.tensor) - roots.begin());
    auto call = readOperands<operands::Backward>(at(id).operands);
    if (position >= call.roots.size()) {
        return false;
    }
    call.seeds.resize(call.roots.size());
    Register& root = call.roots[position];
    Register& seed = call.seeds[position];
    if (edit.kind == EditKind::SeedOnes) {
        seed = temporary(id, "ones_like", {root});
    } else if (edit.kind != EditKind::ReshapeSeed) {
        root = temporary(id, edit.kind == EditKind::SumRoot ? "sum" : "mean", {root});
    } else if (seed) {
        const Layout& layout = trace_.layoutOf(edit.tensor);
        const bool hasEnough = trace_.layoutOf(edit.seed).numel() == layout.numel();
        seed = temporary(id, hasEnough ? "reshape" : "expand", {seed, layout.sizes});
    }
    at(id).operands = packOperands(call);
    return true;
}

bool Editor::padGradients(const Edit& edit) {
    const std::size_t wanted = trace_.functions[edit.function].inputs.size();
    bool padded = false;
    for (Block& block : program_->blocks) {
        if (isSamePlace(block.returnedAt, edit.stack) && block.results.size() < wanted) {
            block.results.resize(wanted);
            padded = true;
        }
    }
    return padded;
}

} // namespace retrograde::fixes
