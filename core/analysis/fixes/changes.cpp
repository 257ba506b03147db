#include "core/analysis/fixes/changes.h"

#include "core/analysis/fixes/diff.h"
#include "core/analysis/fixes/saved_text.h"
#include "core/load/formats/files.h"
#include "core/load/input_error.h"

#include <algorithm>
#include <filesystem>

namespace retrograde::fixes {
namespace {

namespace fs = std::filesystem;

/// `patch` refuses to follow a link.
fs::path resolved(const std::string& path) {
    std::error_code failure;
    const fs::path real = fs::weakly_canonical(path, failure);
    return failure ? fs::path(path) : real;
}

bool holds(const fs::path& folder, const fs::path& file) {
    return std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first == folder.end();
}

std::vector<const SourceFile*> patchableFiles(const Trace& trace) {
    std::vector<const SourceFile*> files;
    for (FileId id(0); id.index < trace.sources().fileCount(); ++id.index) {
        if (isPatchable(trace.sources().file(id))) {
            files.push_back(&trace.sources().file(id));
        }
    }
    return files;
}

/// Its context leaves out the lines that would have other bytes in the file than in the patch.
std::string diffOf(const FileChange& change) {
    const Diff diff(change.before, change.after);
    const std::optional<std::string> before = encodedSource(change.before);
    const std::optional<std::string> after = encodedSource(change.after);
    if (before && after && *before != change.before) {
        const Diff saved(*before, *after);
        for (std::size_t context = Diff::kUsualContext + 1; context-- > 0;) {
            if (std::string text = diff.unified(change.name, context); text == saved.unified(change.name, context)) {
                return text;
            }
        }
    }
    return diff.unified(change.name);
}

std::string bytesOf(const FileChange& change, const std::string& text) {
    std::optional<std::string> bytes = encodedSource(text);
    if (!bytes) {
        throw InputError(change.path, "the patch cannot be written in the encoding that this file declares");
    }
    return std::move(*bytes);
}

} // namespace

bool isPatchable(const SourceFile& file) {
    const std::string& path = file.path();
    const bool isInstalled =
        path.find("/site-packages/") != std::string::npos || path.find("/dist-packages/") != std::string::npos;
    // A notebook's cell has a name such as <ipython-input-3>.
    return file.isUser() && !isInstalled && !file.text().empty() && path.starts_with('/');
}

std::string patchFolder(const Trace& trace) {
    std::vector<fs::path> paths;
    for (const SourceFile* file : patchableFiles(trace)) {
        paths.push_back(resolved(file->path()));
    }
    const auto holdsAll = [&](const fs::path& folder) {
        return std::ranges::all_of(paths, [&](const fs::path& path) { return holds(folder, path); });
    };
    std::error_code failure;
    const fs::path working = fs::current_path(failure);
    const bool isInProject = !failure && working.has_relative_path() &&
                             std::ranges::any_of(paths, [&](const fs::path& path) { return holds(working, path); });
    if (isInProject || paths.empty()) {
        return working.string();
    }
    fs::path folder = paths.front().parent_path();
    while (!holdsAll(folder) && folder.has_relative_path()) {
        folder = folder.parent_path();
    }
    return folder.string();
}

FileChange changeOf(const Trace& trace, FileId file, const std::string& text) {
    const SourceFile& source = trace.sources().file(file);
    FileChange change{.path = source.path(),
                      .name = resolved(source.path()).lexically_relative(patchFolder(trace)).string(),
                      .before = source.text(),
                      .after = text};
    if (std::optional<std::string> saved = readSource(source.path()); saved && asPythonReads(*saved) == source.text()) {
        change.after = inStyleOf(*saved, text);
        change.before = std::move(*saved);
    }
    return change;
}

Changes combined(Changes first, const Changes& next) {
    for (const FileChange& change : next) {
        const auto same = std::ranges::find(first, change.path, &FileChange::path);
        if (same == first.end()) {
            first.push_back(change);
        } else {
            same->after = inStyleOf(same->before, change.after);
        }
    }
    return first;
}

Changes reversed(Changes changes) {
    for (FileChange& change : changes) {
        std::swap(change.before, change.after);
    }
    return changes;
}

std::string unifiedDiff(const Changes& changes) {
    std::string text;
    for (const FileChange& change : changes) {
        text += diffOf(change);
    }
    return text;
}

void applyChanges(const Changes& changes) {
    for (const FileChange& change : changes) {
        if (readFile(change.path) != bytesOf(change, change.before)) {
            throw InputError(change.path, "it has changed since the patch was made, so nothing was written");
        }
        bytesOf(change, change.after);
    }
    std::size_t written = 0;
    try {
        for (; written < changes.size(); ++written) {
            writeFileAtomically(changes[written].path, bytesOf(changes[written], changes[written].after));
        }
    } catch (const InputError&) {
        while (written-- > 0) {
            writeFileAtomically(changes[written].path, bytesOf(changes[written], changes[written].before));
        }
        throw;
    }
}

SourceStatus compareSources(const Trace& trace) {
    SourceStatus status;
    for (const SourceFile* file : patchableFiles(trace)) {
        const std::optional<std::string> saved = readSource(file->path());
        if (!saved) {
            status.missing.push_back(file->path());
        } else if (asPythonReads(*saved) != file->text()) {
            status.changed.push_back(file->path());
        }
    }
    return status;
}

} // namespace retrograde::fixes
