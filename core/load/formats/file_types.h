#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace retrograde {

/// The types of file that the program reads or writes, and those that it must not take for them.
enum class FileType : std::uint8_t {
    Recording,
    Python,
    Safetensors,
    Html,
    Markdown,
    Json,
    Sarif,
    Pdf,
    Svg,
    Png,
    Dot,
    /// Any zip but a recording: a checkpoint, a .pt2 or an .npz.
    Zip,
    Pickle,
    NumPy,
};

/// With its article: "a recording".
std::string_view typeName(FileType type);

/// In lower case, with its dot. Empty if there is none.
std::string extensionOf(const std::string& path);
std::optional<FileType> typeByExtension(const std::string& path);

/// How much of a file's start typeBySignature() looks at.
inline constexpr std::int64_t kSignatureBytes = 128;
/// None for text, which has no signature.
std::optional<FileType> typeBySignature(std::string_view start);

/// By its content, whatever its name. Throws InputError if it cannot be read.
bool isRecording(const std::string& path);

} // namespace retrograde
