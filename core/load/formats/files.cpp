#include "core/load/formats/files.h"

#include "core/load/input_error.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>

namespace retrograde {
namespace {

namespace fs = std::filesystem;
using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

std::string lastError() {
    return std::generic_category().message(errno);
}

bool writeAll(const File& file, std::string_view bytes) {
    return file && std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size() &&
           std::fflush(file.get()) == 0;
}

/// /dev/stdout leads to such a name.
bool namesDescriptor(const fs::path& path) {
    const fs::path folder = path.lexically_normal().parent_path();
    return folder == "/proc/self/fd" || folder == "/dev/fd";
}

} // namespace

std::string readFile(const std::string& path, std::int64_t atMost) {
    std::error_code error;
    const fs::file_status status = fs::status(path, error);
    if (error) {
        throw InputError(path, "cannot be read: " + error.message());
    }
    if (!fs::is_regular_file(status)) {
        throw InputError(path, fs::is_directory(status) ? "is a folder, not a file" : "is not a regular file");
    }
    const File file(std::fopen(path.c_str(), "rb"), std::fclose);
    const std::uintmax_t size = fs::file_size(path, error);
    if (!file || error) {
        throw InputError(path, "cannot be read: " + lastError());
    }
    std::string bytes(std::min(size, static_cast<std::uintmax_t>(atMost)), '\0');
    bytes.resize(std::fread(bytes.data(), 1, bytes.size(), file.get()));
    if (std::ferror(file.get()) != 0) {
        throw InputError(path, "cannot be read: " + lastError());
    }
    return bytes;
}

std::string followLinks(const std::string& path) {
    constexpr int kMostLinks = 40;
    fs::path target = path;
    for (int followed = 0; followed < kMostLinks; ++followed) {
        std::error_code isNoLink;
        const fs::path next = fs::read_symlink(target, isNoLink);
        if (isNoLink || namesDescriptor(target)) {
            return target.string();
        }
        target = target.parent_path() / next;
    }
    throw InputError(path, "cannot be written: its links go round in a circle");
}

bool isStream(const std::string& path) {
    std::error_code missing;
    const fs::file_status status = fs::status(path, missing);
    return fs::is_character_file(status) || fs::is_fifo(status) || namesDescriptor(followLinks(path));
}

void writeFileAtomically(const std::string& path, std::string_view bytes) {
    if (isStream(path)) {
        // Appending spares what a file behind /dev/stdout already holds.
        if (!writeAll(File(std::fopen(path.c_str(), "ab"), std::fclose), bytes)) {
            throw InputError(path, "cannot be written: " + lastError());
        }
        return;
    }
    std::error_code error;
    const fs::file_status status = fs::status(path, error);
    if (fs::exists(status) && !fs::is_regular_file(status)) {
        throw InputError(path, "cannot be written: it is not a regular file");
    }
    const std::string target = followLinks(path);
    static std::atomic<int> serial = 0;
    const std::string draft = target + ".part" + std::to_string(getpid()) + "-" + std::to_string(++serial);
    const File file(std::fopen(draft.c_str(), "wbx"), std::fclose);
    if (file && fs::exists(status)) {
        fs::permissions(draft, status.permissions(), error);
    }
    if (!writeAll(file, bytes) || fsync(fileno(file.get())) != 0 || std::rename(draft.c_str(), target.c_str()) != 0) {
        const std::string reason = lastError();
        fs::remove(draft, error);
        throw InputError(path, "cannot be written: " + reason);
    }
}

} // namespace retrograde
