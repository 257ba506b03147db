// Finds the code in text that was pasted from a document or from a terminal.

#include "core/python/source.h"

#include <algorithm>

namespace retrograde::python {
namespace {

constexpr std::string_view kIndentBlanks(" \t\0", 3);

std::string_view trimmed(std::string_view line) {
    const size_t first = line.find_first_not_of(kIndentBlanks);
    return first == std::string_view::npos ? "" : line.substr(first, line.find_last_not_of(kIndentBlanks) - first + 1);
}

bool isFence(std::string_view line) {
    return trimmed(line).starts_with("```") || trimmed(line).starts_with("~~~");
}

bool opensPythonBlock(std::string_view fence) {
    fence = trimmed(fence);
    const std::string_view language = trimmed(fence.substr(std::min(fence.find_first_not_of("`~"), fence.size())));
    return language.empty() || language.starts_with("py") || language.starts_with("Py");
}

bool hasPrompt(std::string_view line, std::string_view prompt) {
    line = trimmed(line);
    return line.starts_with(prompt) && (line.size() == prompt.size() || line[prompt.size()] == ' ');
}

/// Follows triple quotes from line to line: a fence or a prompt within a docstring is only text.
class DocstringTracker {
public:
    bool inside() const { return !quotes_.empty(); }

    void read(std::string_view line) {
        for (size_t at = 0; at < line.size(); ++at) {
            const std::string_view three = line.substr(at, 3);
            if (!inside() && line[at] == '#') {
                return;
            }
            if (inside() ? three == quotes_ : three == "\"\"\"" || three == "'''") {
                quotes_ = inside() ? "" : three;
                at += 2;
            }
        }
    }

private:
    std::string_view quotes_;
};

} // namespace

bool Source::blankPastedText() {
    const std::string before = code_;
    blankMarkdown();
    blankPrompts();
    return code_ != before;
}

std::string_view Source::codeOf(uint32_t number) const {
    const Span span = line(number);
    return std::string_view(code_).substr(span.begin, span.end - span.begin);
}

void Source::blank(uint32_t begin, uint32_t end) {
    std::fill(code_.begin() + begin, code_.begin() + end, kFiller);
}

void Source::blankMarkdown() {
    std::vector<uint32_t> fences;
    DocstringTracker docstring;
    for (uint32_t number = 1; number <= lineCount(); ++number) {
        if (!docstring.inside() && isFence(codeOf(number))) {
            fences.push_back(number);
        } else {
            docstring.read(codeOf(number));
        }
    }
    // A fence with no partner is what is left of a careless selection: the rest is all code.
    std::vector<bool> isCode(lineCount() + 1, fences.size() < 2);
    for (size_t open = 0; open < fences.size(); open += 2) {
        const uint32_t close = open + 1 < fences.size() ? fences[open + 1] : lineCount() + 1;
        if (opensPythonBlock(codeOf(fences[open]))) {
            std::fill(isCode.begin() + fences[open] + 1, isCode.begin() + close, true);
        }
        isCode[fences[open]] = false;
    }
    for (uint32_t number = 1; number <= lineCount(); ++number) {
        if (!isCode[number]) {
            blank(line(number).begin, line(number).end);
        }
    }
}

void Source::blankPrompts() {
    bool isTranscript = false;
    DocstringTracker docstring;
    for (uint32_t number = 1; number <= lineCount() && !isTranscript; ++number) {
        isTranscript = !docstring.inside() && hasPrompt(codeOf(number), ">>>");
        docstring.read(codeOf(number));
    }
    for (uint32_t number = 1; isTranscript && number <= lineCount(); ++number) {
        const std::string_view code = codeOf(number);
        const Span span = line(number);
        const bool typed = hasPrompt(code, ">>>") || hasPrompt(code, "...");
        const auto promptEnd = static_cast<uint32_t>(span.begin + code.find_first_not_of(kIndentBlanks) + 4);
        blank(span.begin, typed ? std::min(promptEnd, span.end) : span.end);
    }
}

} // namespace retrograde::python
