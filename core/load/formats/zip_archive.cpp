#include "core/load/formats/zip_archive.h"

#include "core/load/formats/files.h"
#include "core/load/input_error.h"

#include <fmt/format.h>
#include <zip.h>

#include <utility>

namespace retrograde {
namespace {

std::string whyNotOpened(const std::string& path, int code) {
    const std::string start = readFile(path, 4);
    if (code == ZIP_ER_NOZIP) {
        return start.starts_with("PK") ? "is truncated: the zip archive's index is missing" : "is not a zip archive";
    }
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    std::string reason = fmt::format("is a corrupt zip archive ({})", zip_error_strerror(&error));
    zip_error_fini(&error);
    return reason;
}

} // namespace

ZipArchive::ZipArchive(std::string path, std::int64_t unpackedLimit)
    : path_(std::move(path)), archive_(nullptr, zip_discard) {
    if (readFile(path_, 1).empty()) {
        throw InputError(path_, "is empty");
    }
    int code = 0;
    archive_.reset(zip_open(path_.c_str(), ZIP_RDONLY, &code));
    if (!archive_) {
        throw InputError(path_, whyNotOpened(path_, code));
    }
    auto room = static_cast<zip_uint64_t>(unpackedLimit);
    for (zip_int64_t i = 0, count = zip_get_num_entries(archive_.get(), 0); i < count; ++i) {
        zip_stat_t entry;
        if (zip_stat_index(archive_.get(), i, 0, &entry) != 0) {
            throw InputError(path_, fmt::format("is a corrupt zip archive ({})", zip_strerror(archive_.get())));
        }
        if (entry.size > room) {
            throw InputError(
                path_,
                fmt::format("unpacks to more than the limit of {} bytes; raise it with --max-unpacked", unpackedLimit));
        }
        room -= entry.size;
        names_.emplace_back(entry.name);
    }
}

bool ZipArchive::contains(const std::string& name) const {
    return zip_name_locate(archive_.get(), name.c_str(), 0) >= 0;
}

std::string ZipArchive::read(const std::string& name) const {
    std::string bytes;
    Reader reader(*this, name);
    for (std::string_view piece = reader.next(); !piece.empty(); piece = reader.next()) {
        bytes += piece;
    }
    return bytes;
}

ZipArchive::Reader::Reader(const ZipArchive& archive, std::string name)
    : archive_(archive), name_(std::move(name)), file_(nullptr, zip_fclose) {
    zip_stat_t entry;
    if (zip_stat(archive.archive_.get(), name_.c_str(), 0, &entry) != 0) {
        throw InputError(archive.path(), fmt::format("has no entry {}", name_));
    }
    file_.reset(zip_fopen_index(archive.archive_.get(), entry.index, 0));
    if (!file_) {
        reportCorrupt(zip_strerror(archive.archive_.get()));
    }
    left_ = entry.size;
    piece_.resize(std::min<std::uint64_t>(left_ + 1, 1 << 18));
}

std::string_view ZipArchive::Reader::next() {
    const zip_int64_t count = zip_fread(file_.get(), piece_.data(), piece_.size());
    if (count < 0) {
        reportCorrupt(zip_file_strerror(file_.get()));
    }
    // The limit was checked against the declared sizes, so they must hold.
    if (std::cmp_greater(count, left_)) {
        reportCorrupt("it is larger than the index says");
    }
    left_ -= static_cast<std::uint64_t>(count);
    return std::string_view(piece_).substr(0, static_cast<std::size_t>(count));
}

void ZipArchive::Reader::reportCorrupt(const char* reason) const {
    throw InputError(archive_.path(), fmt::format("is corrupt: {} cannot be unpacked ({})", name_, reason));
}

} // namespace retrograde
