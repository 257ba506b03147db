#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct zip;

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
    void stream(const std::string& name, const std::function<void(std::string_view)>& receive) const;

private:
    std::string path_;
    std::unique_ptr<zip, void (*)(zip*)> archive_;
    std::vector<std::string> names_;
};

} // namespace retrograde
