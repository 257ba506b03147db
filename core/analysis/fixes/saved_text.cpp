#include "core/analysis/fixes/saved_text.h"

#include "core/analysis/fixes/diff.h"
#include "core/load/formats/files.h"
#include "core/load/input_error.h"

#include <iconv.h>

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <vector>

namespace retrograde::fixes {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::int64_t kLargestSource = 64 << 20;

/// What a comment such as `# coding: latin-1` in the first two lines names. Empty for UTF-8.
std::string declaredEncoding(std::string_view text) {
    for (int number = 0; number < 2 && !text.empty(); ++number) {
        std::string_view line = text.substr(0, text.find_first_of("\r\n"));
        text.remove_prefix(std::min(text.find('\n'), text.size() - 1) + 1);
        line.remove_prefix(std::min(line.find_first_not_of(" \t\f"), line.size()));
        if (!line.empty() && line.front() != '#') {
            break;
        }
        const std::size_t word = std::min(line.find("coding:"), line.find("coding="));
        if (word == std::string_view::npos) {
            continue;
        }
        std::string name;
        for (const unsigned char letter : line.substr(word + std::string_view("coding:").size())) {
            if (std::isalnum(letter) != 0 || letter == '-' || letter == '_') {
                name += letter == '_' ? '-' : static_cast<char>(std::tolower(letter));
            } else if (!name.empty()) {
                break;
            }
        }
        return name.starts_with("utf") ? "" : name;
    }
    return {};
}

std::optional<std::string> converted(std::string text, const std::string& from, const std::string& to) {
    constexpr std::size_t kMostGrowth = 4;
    const iconv_t converter = iconv_open(to.c_str(), from.c_str());
    if (reinterpret_cast<std::intptr_t>(converter) == -1) {
        return std::nullopt;
    }
    std::string result(kMostGrowth * text.size(), '\0');
    char* input = text.data();
    char* output = result.data();
    std::size_t inputLeft = text.size();
    std::size_t outputLeft = result.size();
    const bool isExact = iconv(converter, &input, &inputLeft, &output, &outputLeft) == 0;
    iconv_close(converter);
    result.resize(result.size() - outputLeft);
    return isExact ? std::optional(result) : std::nullopt;
}

enum class Direction : std::uint8_t { Decode, Encode };

std::optional<std::string> recoded(const std::string& text, Direction direction) {
    const std::string declared = declaredEncoding(text);
    if (declared.empty()) {
        return text;
    }
    // Python's "latin-1" is iconv's "latin1", and its "shift_jis" is "shift-jis".
    std::string joined = declared;
    std::erase(joined, '-');
    for (const std::string& name : {declared, joined}) {
        auto result = direction == Direction::Decode ? converted(text, name, "UTF-8") : converted(text, "UTF-8", name);
        if (result) {
            return result;
        }
    }
    return std::nullopt;
}

std::vector<std::string_view> lineEndsOf(std::string_view text) {
    std::vector<std::string_view> ends;
    for (std::size_t at = text.find_first_of("\r\n"); at != std::string_view::npos;) {
        ends.push_back(text.substr(at, text.substr(at, 2) == "\r\n" ? 2 : 1));
        at = text.find_first_of("\r\n", at + ends.back().size());
    }
    return ends;
}

} // namespace

std::optional<std::string> readSource(const std::string& path) {
    try {
        return recoded(readFile(path, kLargestSource), Direction::Decode);
    } catch (const InputError&) {
        return std::nullopt;
    }
}

std::optional<std::string> encodedSource(const std::string& text) {
    return recoded(text, Direction::Encode);
}

std::string asPythonReads(std::string_view text) {
    if (text.starts_with(kByteOrderMark)) {
        text.remove_prefix(kByteOrderMark.size());
    }
    std::string plain;
    for (std::size_t at = 0; at < text.size(); ++at) {
        if (text.substr(at, 2) != "\r\n") {
            plain += text[at] == '\r' ? '\n' : text[at];
        }
    }
    return plain;
}

std::string inStyleOf(std::string_view saved, std::string_view text) {
    const std::vector<std::string_view> ends = lineEndsOf(saved);
    const std::string before = asPythonReads(saved);
    const std::string after = asPythonReads(text);
    std::string result(saved.starts_with(kByteOrderMark) ? kByteOrderMark : "");
    std::size_t oldLines = 0;
    const Diff diff(before, after);
    for (const auto& [mark, line] : diff.rows()) {
        oldLines += mark != '+' ? 1 : 0;
        if (mark == '-') {
            continue;
        }
        result += line;
        // A new line ends as the one before it does.
        if (line.ends_with('\n') && !ends.empty()) {
            result.pop_back();
            result += ends[std::clamp<std::size_t>(oldLines, 1, ends.size()) - 1];
        }
    }
    return result;
}

} // namespace retrograde::fixes
