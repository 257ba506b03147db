#include "core/analysis/findings/source_text.h"

#include <algorithm>
#include <cctype>
#include <string>
#include <vector>

namespace retrograde {
namespace {

constexpr auto kNowhere = std::string_view::npos;

bool isNamePart(char letter) {
    const auto byte = static_cast<unsigned char>(letter);
    return std::isalnum(byte) != 0 || letter == '_' || letter == '.' || byte >= 0x80;
}

/// Whether the text that follows a tensor leaves it its graph.
bool keepsGraph(std::string_view after) {
    return after.empty() || !isNamePart(after.front()) || after.starts_with(".cpu())") ||
           after.starts_with(".clone())") || after.starts_with(".to(");
}

/// Whether the tensor `name` is used with its graph: not through `.item()`, `float()` and the like.
bool mentionsTensor(std::string_view code, std::string_view name) {
    for (std::size_t at = code.find(name); at != kNowhere; at = code.find(name, at + 1)) {
        const std::string_view before = code.substr(0, at);
        const std::string_view after = code.substr(at + name.size());
        const bool startsWord = before.empty() || !(isNamePart(before.back()) || before.ends_with('"') ||
                                                    before.ends_with('\'') || before.ends_with("float("));
        if (startsWord && keepsGraph(after)) {
            return true;
        }
    }
    return false;
}

/// Where the stored value starts in `history.append(value)`, `cache[key] = value` and the like.
std::size_t storedValueAt(std::string_view code) {
    std::size_t found = kNowhere;
    for (const std::string_view store : {".append(", ".appendleft(", ".extend(", ".insert(", ".add(", ".update(",
                                         ".put(", ".setdefault(", "] =", "]=", "+= [", "+= ("}) {
        if (const std::size_t at = code.find(store);
            at != kNowhere && !code.substr(at + store.size()).starts_with('=')) {
            found = std::min(found, at + store.size());
        }
    }
    return found;
}

int nestingOf(char letter) {
    return letter == '(' || letter == '[' || letter == '{'   ? 1
           : letter == ')' || letter == ']' || letter == '}' ? -1
                                                             : 0;
}

/// A line without its comment, and the lines after it that close its brackets.
std::string statementAt(const SourceFile& file, int first) {
    constexpr int kMostLines = 16;
    std::string code;
    int depth = 0;
    for (int number = first; number <= file.lineCount() && number < first + kMostLines; ++number) {
        const std::string_view line = file.line(number);
        for (const char letter : trimmed(line.substr(0, line.find('#')))) {
            depth += nestingOf(letter);
            code += letter;
        }
        if (depth <= 0) {
            break;
        }
        code += ' ';
    }
    return code;
}

/// The arguments or parameters in `code`, which starts after the opening bracket.
std::vector<std::string_view> listItems(std::string_view code) {
    std::vector<std::string_view> items;
    std::size_t start = 0;
    int depth = 0;
    for (std::size_t at = 0; at < code.size() && depth >= 0; ++at) {
        depth += nestingOf(code[at]);
        if (depth < 0 || (depth == 0 && code[at] == ',')) {
            items.push_back(trimmed(code.substr(start, at - start)));
            start = at + 1;
        }
    }
    return items;
}

std::string_view firstName(std::string_view code) {
    return code.substr(0, std::find_if_not(code.begin(), code.end(), isNamePart) - code.begin());
}

/// "c" for `x = a.b.c`.
std::string_view lastName(std::string_view code) {
    const auto start = std::find_if(code.rbegin(), code.rend(), [](char c) { return c == '.' || !isNamePart(c); });
    return code.substr(code.rend() - start);
}

int searchStore(const SourceFile& file, int fromLine, std::string_view name, int callsLeft);

/// Follows the tensor `name` into the function of this file that a statement passes it to.
int searchCallee(const SourceFile& file, std::string_view code, std::string_view name, int callsLeft) {
    const std::size_t open = code.find('(');
    if (open == kNowhere || !mentionsTensor(code.substr(open), name)) {
        return 0;
    }
    const std::string head = "def " + std::string(lastName(code.substr(0, open))) + "(";
    const std::vector<std::string_view> arguments = listItems(code.substr(open + 1));
    for (int number = 1; number <= file.lineCount(); ++number) {
        if (!trimmed(file.line(number)).starts_with(head)) {
            continue;
        }
        const std::string definition = statementAt(file, number);
        const std::vector<std::string_view> parameters = listItems(std::string_view(definition).substr(head.size()));
        const std::size_t skipped = !parameters.empty() && parameters.front() == "self" ? 1 : 0;
        for (std::size_t i = 0; i < arguments.size() && i + skipped < parameters.size(); ++i) {
            const bool isKeyword = arguments[i].substr(firstName(arguments[i]).size()).starts_with('=');
            const std::string_view parameter = firstName(isKeyword ? arguments[i] : parameters[i + skipped]);
            const int line = mentionsTensor(arguments[i], name) ? searchStore(file, number, parameter, callsLeft) : 0;
            if (line != 0) {
                return line;
            }
        }
    }
    return 0;
}

int searchStore(const SourceFile& file, int fromLine, std::string_view name, int callsLeft) {
    for (int number = fromLine; number <= file.lineCount() && !name.empty(); ++number) {
        const std::string code = statementAt(file, number);
        if (code.starts_with("def ") || code.starts_with("class ")) {
            if (number > fromLine) {
                break;
            }
            continue;
        }
        if (const int line = callsLeft > 0 ? searchCallee(file, code, name, callsLeft - 1) : 0) {
            return line;
        }
        if (const std::size_t at = storedValueAt(code); at != kNowhere && mentionsTensor(code.substr(at), name)) {
            return number;
        }
    }
    return 0;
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
    constexpr int kMostCalls = 2;
    return searchStore(file, fromLine, name, kMostCalls);
}

bool isStoredAtOnce(const SourceFile& file, const Span& span) {
    const std::string_view first = file.line(span.line);
    const std::string_view last = file.line(span.endLine);
    return span.column >= 0 && span.endColumn >= 0 && storedValueAt(first.substr(0, span.column)) != kNowhere &&
           !first.substr(0, span.column).ends_with("float(") &&
           keepsGraph(last.substr(std::min<std::size_t>(span.endColumn, last.size())));
}

int findStoreInto(const SourceFile& file, std::string_view item) {
    const std::string_view container = lastName(item.substr(0, item.find('[')));
    for (int number = 1; number <= file.lineCount() && item.ends_with(']') && !container.empty(); ++number) {
        const std::string_view code = trimmed(file.line(number));
        const std::size_t at = storedValueAt(code);
        if (at != kNowhere && lastName(firstName(code).substr(0, code.find(".append("))) == container) {
            return number;
        }
    }
    return 0;
}

} // namespace retrograde
