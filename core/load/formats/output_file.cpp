#include "core/load/formats/output_file.h"

#include "core/load/formats/files.h"
#include "core/load/input_error.h"
#include "core/trace/trace.h"

#include <fmt/format.h>

#include <filesystem>

namespace retrograde {
namespace {

namespace fs = std::filesystem;

bool isSameFile(const std::string& first, const std::string& second) {
    std::error_code missing;
    return fs::equivalent(first, second, missing);
}

/// Whether writing would put a new file in the place of one that is there.
bool isReplaced(const std::string& path) {
    std::error_code missing;
    return fs::is_regular_file(path, missing) && !isStream(path);
}

bool holds(const std::string& path, const std::string& text) {
    return !text.empty() && readFile(path, std::ssize(text) + 1) == text;
}

} // namespace

OutputFile::OutputFile(std::string path, FileType type, const std::vector<std::string>& inputs)
    : path_(std::move(path)), type_(type) {
    for (const std::string& input : inputs) {
        if (isSameFile(path_, input)) {
            refuse("an input of this run");
        }
    }
    checkType();
}

void OutputFile::checkSources(const Trace& trace) const {
    if (!isReplaced(path_)) {
        return;
    }
    if (isSameFile(path_, trace.path)) {
        refuse("an input of this run");
    }
    const fs::path name = fs::path(followLinks(path_)).filename();
    for (std::size_t index = 0; index < trace.sources().fileCount(); ++index) {
        const SourceFile& source = trace.sources().file(FileId(index));
        std::error_code missing;
        // A project that has moved keeps the names of its files, and a copy keeps their text.
        const bool hasMoved = source.isUser() && !fs::exists(source.path(), missing);
        const bool isNamesake = hasMoved && fs::path(source.path()).filename() == name;
        if (isSameFile(path_, source.path()) || isNamesake || holds(path_, source.text())) {
            refuse("a source file of this run");
        }
    }
}

void OutputFile::write(const Trace& origin, std::string_view bytes) const {
    checkSources(origin);
    checkType();
    writeFileAtomically(path_, bytes);
}

void OutputFile::checkType() const {
    std::error_code missing;
    const fs::file_status status = fs::status(path_, missing);
    if (!fs::exists(status)) {
        return;
    }
    if (fs::is_directory(status)) {
        refuse("a folder");
    }
    // A recording is read back by its name, so it cannot go down a stream.
    if (isStream(path_) && type_ != FileType::Recording) {
        return;
    }
    if (!isReplaced(path_)) {
        refuse("a device or a pipe");
    }
    const std::string start = readFile(path_, kSignatureBytes);
    std::optional<FileType> found = typeBySignature(start);
    if (!found) {
        found = typeByExtension(followLinks(path_));
    }
    // An empty file with no type is what mktemp makes.
    if (found == type_ || (!found && start.empty())) {
        return;
    }
    refuse(found ? fmt::format("{}, not {}", typeName(*found), typeName(type_))
                 : fmt::format("a file that is not known to be {}", typeName(type_)));
}

void OutputFile::refuse(const std::string& what) const {
    throw InputError(path_, fmt::format("will not be overwritten: it is {}. Choose another name.", what));
}

} // namespace retrograde
