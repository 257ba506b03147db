#include "core/load/formats/file_types.h"

#include "core/load/formats/files.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>

namespace retrograde {
namespace {

using namespace std::string_view_literals;

struct TypeInfo {
    FileType type;
    std::string_view extension;
    std::string_view name;
};

constexpr std::array kTypes{
    TypeInfo{FileType::Recording, ".rgz", "a recording"},
    TypeInfo{FileType::Python, ".py", "a Python script"},
    TypeInfo{FileType::Safetensors, ".safetensors", "a safetensors file"},
    TypeInfo{FileType::Html, ".html", "a web page"},
    TypeInfo{FileType::Markdown, ".md", "a Markdown file"},
    TypeInfo{FileType::Json, ".json", "a JSON file"},
    TypeInfo{FileType::Sarif, ".sarif", "a SARIF log"},
    TypeInfo{FileType::Pdf, ".pdf", "a PDF document"},
    TypeInfo{FileType::Svg, ".svg", "an SVG picture"},
    TypeInfo{FileType::Png, ".png", "a PNG picture"},
    TypeInfo{FileType::Dot, ".dot", "a Graphviz file"},
    TypeInfo{FileType::Zip, ".zip", "a zip archive"},
    TypeInfo{FileType::Pickle, ".pkl", "a pickle"},
    TypeInfo{FileType::NumPy, ".npy", "a NumPy file"},
};

bool hasAt(std::string_view bytes, std::size_t offset, std::string_view mark) {
    return offset <= bytes.size() && bytes.substr(offset).starts_with(mark);
}

} // namespace

std::string_view typeName(FileType type) {
    return std::ranges::find(kTypes, type, &TypeInfo::type)->name;
}

std::string extensionOf(const std::string& path) {
    std::string extension = std::filesystem::path(path).extension().string();
    std::transform(extension.begin(), extension.end(), extension.begin(),
                   [](unsigned char letter) { return static_cast<char>(std::tolower(letter)); });
    return extension;
}

std::optional<FileType> typeByExtension(const std::string& path) {
    const auto* found = std::ranges::find(kTypes, extensionOf(path), &TypeInfo::extension);
    return found == kTypes.end() ? std::nullopt : std::optional(found->type);
}

std::optional<FileType> typeBySignature(std::string_view start) {
    if (start.starts_with("PK\x03\x04") || start.starts_with("PK\x05\x06")) {
        // The name of the first entry, and then its text.
        return hasAt(start, 30, "mimetypeapplication/x-retrograde-recording") ? FileType::Recording : FileType::Zip;
    }
    if (start.starts_with("%PDF-")) {
        return FileType::Pdf;
    }
    if (start.starts_with("\x89PNG")) {
        return FileType::Png;
    }
    if (start.starts_with("\x93NUMPY")) {
        return FileType::NumPy;
    }
    // The high bytes of the header's length, and the start of the header.
    if (hasAt(start, 5, "\0\0\0{"sv)) {
        return FileType::Safetensors;
    }
    // The opcode that names the protocol.
    if (start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) {
        return FileType::Pickle;
    }
    return std::nullopt;
}

bool isRecording(const std::string& path) {
    return typeBySignature(readFile(path, kSignatureBytes)) == FileType::Recording;
}

} // namespace retrograde
