#include "core/load/load.h"

#include "core/load/exported/exported.h"
#include "core/load/formats/files.h"
#include "core/load/recording/recording.h"
#include "core/load/script/model_file.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

namespace retrograde {
namespace {

std::string extensionOf(const std::string& path) {
    std::string extension = std::filesystem::path(path).extension().string();
    std::transform(extension.begin(), extension.end(), extension.begin(),
                   [](unsigned char letter) { return static_cast<char>(std::tolower(letter)); });
    return extension;
}

} // namespace

TracePtr runFile(const std::string& path, const RunOptions& options) {
    const std::string extension = extensionOf(path);
    if (extension == ".rgz") {
        return runRecording(path, options);
    }
    if (looksExported(path)) {
        return runExported(path, options);
    }
    // One byte past the limit is enough for the loader to refuse the file.
    return runSource(path, readFile(path, std::min(options.limits.fileBytes, INT64_MAX - 1) + 1), options);
}

TracePtr runSource(const std::string& path, const std::string& text, const RunOptions& options) {
    return runModelFile(path, text, options);
}

} // namespace retrograde
