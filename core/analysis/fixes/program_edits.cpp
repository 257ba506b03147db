#include "core/analysis/fixes/program_edits.h"

#include "core/analysis/fixes/edits/editor.h"

#include <algorithm>

namespace retrograde::fixes {

std::shared_ptr<Program> editProgram(const Trace& trace, const Remedy& remedy) {
    Editor editor(trace);
    const bool applied =
        std::all_of(remedy.edits.begin(), remedy.edits.end(), [&](const Edit& edit) { return editor.apply(edit); });
    if (!applied || remedy.edits.empty()) {
        return nullptr;
    }
    if (remedy.edits[0].kind == EditKind::ClampOperand) {
        editor.forgetSpoiledValues();
    }
    return editor.finish();
}

} // namespace retrograde::fixes
