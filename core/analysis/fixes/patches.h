#pragma once

#include "core/analysis/fixes/remedy.h"
#include "core/python/source_map.h"

#include <map>

namespace retrograde::fixes {

struct Patch {
    std::map<FileId, python::Replacements> replacements;
    /// The run does not say which piece of the line is the tensor, so only a trial can tell if this is the one.
    bool isGuess = false;

    /// Leaves out what it has already.
    void add(FileId file, const python::Replacements& more);
    void add(const Patch& more);
};

/// The ways to write a remedy into the user's own files, the likeliest first. None if the code has no form that we
/// know, or is not the user's.
std::vector<Patch> patchesFor(const Trace& trace, const Remedy& remedy);

/// The new text of each file. Nothing if replacements overlap, or if the result is the same or is not Python.
std::optional<std::map<FileId, std::string>> patchedTexts(const Sources& sources, const Patch& patch);

} // namespace retrograde::fixes
