#include "tests/fuzz/harness.h"

#include "core/analysis/diagnosis/json.h"
#include "core/analysis/diagnosis/terminal.h"
#include "core/analysis/fixes/fixes.h"
#include "core/analysis/shrink/shrink.h"
#include "core/load/input_error.h"
#include "core/load/load.h"

#include <unistd.h>
#include <zip.h>

#include <filesystem>
#include <fstream>

namespace retrograde::fuzz {
namespace {

class Folder {
public:
    Folder() { std::filesystem::create_directories(path_); }
    ~Folder() {
        std::error_code ignored;
        std::filesystem::remove_all(path_, ignored);
    }
    Folder(const Folder&) = delete;
    Folder& operator=(const Folder&) = delete;

    std::string file(std::string_view name) const { return path_ / name; }

private:
    std::filesystem::path path_ =
        std::filesystem::temp_directory_path() / ("retrograde-fuzz-" + std::to_string(getpid()));
};

std::string pathOf(std::string_view name) {
    static const Folder folder;
    return folder.file(name);
}

} // namespace

RunOptions tightOptions() {
    RunOptions options;
    options.limits = {.recursion = 40,
                      .steps = 3000,
                      .scriptBytes = 1 << 20,
                      .ops = 1500,
                      .tensorBytes = 1 << 20,
                      .unpackedBytes = 1 << 20};
    options.historyBytes = 1 << 18;
    return options;
}

std::string writeInput(std::string_view name, std::string_view bytes) {
    std::string path = pathOf(name);
    std::ofstream(path, std::ios::binary) << bytes;
    return path;
}

std::string writeArchive(std::string_view name, std::string_view entries) {
    constexpr std::string_view kMark = "\n=== ";
    std::string path = pathOf(name);
    zip_t* archive = zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
    for (std::size_t start = entries.find(kMark); start != std::string_view::npos;) {
        const std::size_t end = entries.find(kMark, start + 1);
        const std::string_view entry = entries.substr(0, end).substr(start + kMark.size());
        const std::string title(entry.substr(0, entry.find('\n')));
        const std::string_view bytes = entry.substr(std::min(title.size() + 1, entry.size()));
        zip_source_t* source = zip_source_buffer(archive, bytes.data(), bytes.size(), 0);
        if (const zip_int64_t index = zip_file_add(archive, title.c_str(), source, 0); index >= 0) {
            zip_set_file_compression(archive, index, ZIP_CM_STORE, 0);
        } else {
            zip_source_free(source);
        }
        start = end;
    }
    if (zip_close(archive) != 0) {
        zip_discard(archive);
    }
    return path;
}

void examine(const std::string& path) {
    RunOptions options = tightOptions();
    // The file's length picks the mode, so that any mutation may try another.
    std::error_code missing;
    const std::uintmax_t mode = std::filesystem::file_size(path, missing) % 8;
    options.shapesOnly = mode == 1;
    options.keepGoing = mode == 2;
    TracePtr trace;
    try {
        trace = runFile(path, options);
    } catch (const InputError&) {
        return;
    }
    const AnalysisOptions analysis{.engine = options, .gradcheck = mode == 3};
    std::vector<Finding> findings = diagnose(*trace, analysis);
    if (mode >= 6) {
        proposeFixes(*trace, findings, analysis);
    }
    renderFindings(*trace, findings);
    findingsJsonText(*trace, findings);
    if (mode == 4) {
        stateJsonText(*trace);
    }
    if (mode == 5) {
        try {
            shrink(*trace, {options});
        } catch (const CannotShrink&) {
            return;
        }
    }
}

} // namespace retrograde::fuzz
