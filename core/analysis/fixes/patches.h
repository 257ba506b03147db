#pragma once

#include "core/analysis/fixes/remedy.h"
#include "core/python/source_map.h"

namespace retrograde::fixes {

using python::applyReplacements;
using python::Replacement;
using python::Replacements;
using python::SourceMap;

struct Patch {
    Replacements replacements;
    /// The run does not say which piece of the line is the tensor, so only a trial can tell if this is the one.
    bool isGuess = false;
};

/// The ways to write a remedy into the user's source, the likeliest first. None if the code has no form that we know.
std::vector<Patch> patchesFor(const Trace& trace, const SourceMap& map, const Remedy& remedy);

} // namespace retrograde::fixes
