#include "core/load/load.h"

#include "core/load/exported/exported.h"
#include "core/load/formats/file_types.h"
#include "core/load/formats/files.h"
#include "core/load/recording/recording.h"
#include "core/load/script/model_file.h"

#include <algorithm>

namespace retrograde {

TracePtr runFile(const std::string& path, const RunOptions& options) {
    // A damaged recording may have only its name to show for it.
    if (isRecording(path) || typeByExtension(path) == FileType::Recording) {
        return runRecording(path, options);
    }
    if (!options.otherFiles.empty()) {
        throw InputError(path, "this is not a recording, and only the recordings of one job can be given together");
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
