#include "core/analysis/fixes/patches.h"

#include "core/analysis/fixes/patches/writer.h"

#include <algorithm>

namespace retrograde::fixes {

std::vector<Patch> patchesFor(const Trace& trace, const SourceMap& map, const Remedy& remedy) {
    std::vector<Patches> ways;
    std::size_t mostWays = 0;
    for (const Edit& edit : remedy.edits) {
        ways.push_back(Writer(trace, map, edit).run());
        if (ways.back().empty()) {
            return {};
        }
        mostWays = std::max(mostWays, ways.back().size());
    }
    // The edits of one remedy are alike, so the n-th way to write one goes with the n-th way to write the others.
    Patches patches(mostWays);
    for (std::size_t n = 0; n < mostWays; ++n) {
        Replacements& all = patches[n].replacements;
        for (const Patches& own : ways) {
            const Patch& way = own[std::min(n, own.size() - 1)];
            patches[n].isGuess = patches[n].isGuess || way.isGuess;
            for (const Replacement& replacement : way.replacements) {
                if (std::find(all.begin(), all.end(), replacement) == all.end()) {
                    all.push_back(replacement);
                }
            }
        }
    }
    return patches;
}

} // namespace retrograde::fixes
