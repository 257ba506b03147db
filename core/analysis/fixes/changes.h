#pragma once

// Patches as changes to the user's files on disk.

#include "core/analysis/findings/finding.h"
#include "core/trace/trace.h"

namespace retrograde::fixes {

using Changes = std::vector<FileChange>;

/// Whether a patch may change it: it is the user's own, and no part of an installed package, even under `--own`.
bool isPatchable(const SourceFile& file);

/// Where the patches for a recording apply: the working folder if it holds the user's files, else the folder that does.
std::string patchFolder(const Trace& trace);

/// The change that gives a recorded file a new text. It keeps the style of the file on disk, if that is still the
/// recorded one.
FileChange changeOf(const Trace& trace, FileId file, const std::string& text);

/// `next` changes what `first` has left.
Changes combined(Changes first, const Changes& next);
/// What undoes them.
Changes reversed(Changes changes);

/// For `patch -p1`. It is UTF-8, so it does not fit a file whose changed lines have letters in another encoding.
std::string unifiedDiff(const Changes& changes);

/// Writes every file or none. Throws InputError, also if a file no longer has the text that its change starts from.
void applyChanges(const Changes& changes);

struct SourceStatus {
    std::vector<std::string> missing;
    std::vector<std::string> changed;
};

/// How the user's files on disk compare with the recording's.
SourceStatus compareSources(const Trace& trace);

} // namespace retrograde::fixes
