#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct zip;
struct zip_file;

namespace retrograde {

/// Reads a zip file. Every failure is an InputError that names the file and the cause.
class ZipArchive {
public:
    /// Refuses an archive whose entries add up to more than `unpackedLimit` bytes.
    ZipArchive(std::string path, std::int64_t unpackedLimit);

    const std::string& path() const { return path_; }
    const std::vector<std::string>& names() const { return names_; }
    bool contains(const std::string& name) const;
    std::string read(const std::string& name) const;

    /// Hands over an entry piece by piece, for one too large to hold.
    class Reader {
    public:
        Reader(const ZipArchive& archive, std::string name);
        /// Valid until the next call. Empty at the end.
        std::string_view next();

    private:
        [[noreturn]] void reportCorrupt(const char* reason) const;

        const ZipArchive& archive_;
        std::string name_;
        std::unique_ptr<zip_file, int (*)(zip_file*)> file_;
        std::uint64_t left_ = 0;
        std::string piece_;
    };

private:
    std::string path_;
    std::unique_ptr<zip, void (*)(zip*)> archive_;
    std::vector<std::string> names_;
};

} // namespace retrograde
