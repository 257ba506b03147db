#include "core/analysis/fixes/patches.h"

#include "core/analysis/findings/location.h"
#include "core/analysis/fixes/changes.h"
#include "core/analysis/fixes/patches/writer.h"

#include <algorithm>

namespace retrograde::fixes {

void Patch::add(FileId file, const Replacements& more) {
    Replacements& all = replacements[file];
    for (const Replacement& replacement : more) {
        if (std::ranges::find(all, replacement) == all.end()) {
            all.push_back(replacement);
        }
    }
}

void Patch::add(const Patch& more) {
    isGuess = isGuess || more.isGuess;
    for (const auto& [file, some] : more.replacements) {
        add(file, some);
    }
}

std::vector<Patch> patchesFor(const Trace& trace, const Remedy& remedy) {
    std::vector<std::pair<FileId, Ways>> written;
    std::size_t mostWays = 0;
    for (const Edit& edit : remedy.edits) {
        const FileId file = locate(trace, edit.stack).file;
        if (!file || (trace.inputKind != InputKind::ModelFile && !isPatchable(trace.sources().file(file)))) {
            return {};
        }
        Ways ways = Writer(trace, SourceMap(trace.sources(), file), edit).run();
        if (ways.empty()) {
            return {};
        }
        mostWays = std::max(mostWays, ways.size());
        written.emplace_back(file, std::move(ways));
    }
    // The edits of one remedy are alike, so the n-th way to write one goes with the n-th way to write the others.
    std::vector<Patch> patches(mostWays);
    for (std::size_t n = 0; n < mostWays; ++n) {
        for (const auto& [file, ways] : written) {
            const Way& way = ways[std::min(n, ways.size() - 1)];
            patches[n].isGuess = patches[n].isGuess || way.isGuess;
            patches[n].add(file, way.replacements);
        }
    }
    return patches;
}

std::optional<std::map<FileId, std::string>> patchedTexts(const Sources& sources, const Patch& patch) {
    std::map<FileId, std::string> texts;
    for (const auto& [file, replacements] : patch.replacements) {
        std::optional<std::string> text = python::applyReplacements(sources.file(file).text(), replacements);
        if (!text || *text == sources.file(file).text() ||
            python::ParsedFile(SourceFile("", *text, true)).statements().empty()) {
            return std::nullopt;
        }
        texts[file] = std::move(*text);
    }
    return texts;
}

} // namespace retrograde::fixes
