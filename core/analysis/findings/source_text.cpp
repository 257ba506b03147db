#include "core/analysis/findings/source_text.h"

#include <algorithm>
#include <cctype>

namespace retrograde {
namespace {

constexpr auto kNowhere = std::string_view::npos;

bool isNamePart(char letter) {
    const auto byte = static_cast<unsigned char>(letter);
    return std::isalnum(byte) != 0 || letter == '_' || letter == '.' || byte >= 0x80;
}

/// Whether the tensor `name` is used with its graph: not through `.item()`, `float()` and the like.
bool mentionsTensor(std::string_view code, std::string_view name) {
    for (std::size_t at = code.find(name); at != kNowhere; at = code.find(name, at + 1)) {
        const std::string_view before = code.substr(0, at);
        const std::string_view after = code.substr(at + name.size());
        const bool startsWord = before.empty() || !(isNamePart(before.back()) || before.ends_with('"') ||
                                                    before.ends_with('\'') || before.ends_with("float("));
        const bool keepsGraph =
            after.empty() || !isNamePart(after.front()) || after.starts_with(".cpu())") || after.starts_with(".to(");
        if (startsWord && keepsGraph) {
            return true;
        }
    }
    return false;
}

} // namespace

std::string_view trimmed(std::string_view text) {
    const std::size_t first = text.find_first_not_of(" \t\r\n");
    return first == kNowhere ? "" : text.substr(first, text.find_last_not_of(" \t\r\n") - first + 1);
}

std::string_view codeOf(const SourceFile& file, const Span& span) {
    const std::string_view line = file.line(span.line);
    const bool hasColumns = span.column >= 0 && span.endColumn >= 0;
    const std::string_view after = hasColumns && span.endLine == span.line
                                       ? trimmed(line.substr(std::min<std::size_t>(span.endColumn, line.size())))
                                       : "";
    if (hasColumns && (!after.starts_with('=') || after.starts_with("=="))) {
        return trimmed(file.excerpt(span));
    }
    return trimmed(line.substr(0, line.find(" #")));
}

std::string_view assignedName(const SourceFile& file, const Span& span) {
    const std::string_view first = file.line(span.line);
    const std::string_view last = file.line(span.endLine);
    if (span.column < 0 || span.endColumn < 0 || static_cast<std::size_t>(span.column) > first.size() ||
        static_cast<std::size_t>(span.endColumn) > last.size()) {
        return {};
    }
    const std::string_view before = trimmed(first.substr(0, span.column));
    const std::string_view after = trimmed(last.substr(span.endColumn));
    if (!before.ends_with('=') || !(after.empty() || after.starts_with('#'))) {
        return {};
    }
    const std::string_view name = trimmed(before.substr(0, before.size() - 1));
    return std::all_of(name.begin(), name.end(), isNamePart) ? name : "";
}

int findStore(const SourceFile& file, int fromLine, std::string_view name) {
    for (int number = fromLine; number <= file.lineCount() && !name.empty(); ++number) {
        const std::string_view line = file.line(number);
        const std::string_view code = trimmed(line.substr(0, line.find('#')));
        if (number > fromLine && (code.starts_with("def ") || code.starts_with("class "))) {
            break;
        }
        for (const std::string_view store : {".append(", ".appendleft(", ".extend(", ".insert(", ".add(", ".update(",
                                             ".put(", ".setdefault(", "] = ", "+= [", "+= ("}) {
            const std::size_t at = code.find(store);
            if (at != kNowhere && mentionsTensor(code.substr(at + store.size()), name)) {
                return number;
            }
        }
    }
    return 0;
}

} // namespace retrograde
