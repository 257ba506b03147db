#include "core/load/exported/pt2/tracebacks.h"

#include <algorithm>
#include <charconv>

namespace retrograde::exported::pt2 {
namespace {

/// Bounds the blank lines that a file is padded with.
constexpr int kMostLines = 200'000;

struct Entry {
    std::string_view path;
    int line = 0;
    std::string_view function;
    std::string_view code;
};

/// Reads `File "PATH", line N, in FUNCTION`.
std::optional<Entry> parseHeading(std::string_view text) {
    constexpr std::string_view kFile = "File \"";
    constexpr std::string_view kLine = "\", line ";
    constexpr std::string_view kFunction = ", in ";
    const std::size_t line = text.rfind(kLine);
    const std::size_t function = text.find(kFunction, line);
    if (!text.starts_with(kFile) || function == std::string_view::npos || line < kFile.size()) {
        return std::nullopt;
    }
    Entry entry{text.substr(kFile.size(), line - kFile.size()), 0, text.substr(function + kFunction.size())};
    std::from_chars(text.data() + line + kLine.size(), text.data() + function, entry.line);
    return entry.line > 0 && entry.line <= kMostLines ? std::optional(entry) : std::nullopt;
}

/// Outermost first.
std::vector<Entry> parseTraceback(std::string_view text) {
    std::vector<Entry> entries;
    while (!text.empty()) {
        std::string_view line = text.substr(0, text.find('\n'));
        text.remove_prefix(std::min(line.size() + 1, text.size()));
        line.remove_prefix(std::min(line.find_first_not_of(' '), line.size()));
        if (const auto entry = parseHeading(line)) {
            entries.push_back(*entry);
        } else if (!entries.empty() && entries.back().code.empty()) {
            entries.back().code = line;
        }
    }
    return entries;
}

using QuotedLines = std::map<std::string_view, std::map<int, std::string_view>>;

void collectLines(const Graph& graph, QuotedLines& files) {
    for (const Node& node : graph.nodes) {
        for (const Entry& entry : parseTraceback(node.stackTrace)) {
            files[entry.path].emplace(entry.line, entry.code);
        }
        for (const NamedOperand& input : node.inputs) {
            if (input.operand.graph) {
                collectLines(*input.operand.graph, files);
            }
        }
    }
}

bool isInstalled(std::string_view path) {
    return path.find("site-packages") != std::string_view::npos ||
           path.find("dist-packages") != std::string_view::npos || path.starts_with("<eval_with_key>");
}

bool isPyTorch(std::string_view path) {
    return isInstalled(path) && (path.find("packages/torch/") != std::string_view::npos || path.starts_with('<'));
}

} // namespace

Tracebacks::Tracebacks(const Graph& graph, Sources& sources, FileId listing) : sources_(sources), listing_(listing) {
    QuotedLines quoted;
    collectLines(graph, quoted);
    // A model that comes whole from a library, such as torchvision, counts as the user's own code.
    const bool isLibraryModel =
        std::all_of(quoted.begin(), quoted.end(), [](const auto& file) { return isInstalled(file.first); });
    for (const auto& [path, lines] : quoted) {
        std::string text;
        int count = 0;
        for (const auto& [number, code] : lines) {
            text.append(number - 1 - count, '\n').append(code).push_back('\n');
            count = number;
        }
        files_.emplace(path, sources.addFile(std::string(path), std::move(text),
                                             isLibraryModel ? !isPyTorch(path) : !isInstalled(path)));
    }
}

StackId Tracebacks::stackOf(const Node& node) const {
    const Symbol module = node.module.empty() ? Symbol() : Symbol(node.module);
    if (!module.empty()) {
        sources_.setClassOf(module, Symbol(node.moduleClass));
    }
    const auto frame = [&](FileId file, int line, std::string_view function, StackId caller) {
        return sources_.intern({file, {.line = line, .endLine = line}, Symbol(function), caller, module});
    };
    StackId stack = frame(listing_, node.line, "<model>", {});
    for (const Entry& entry : parseTraceback(node.stackTrace)) {
        stack = frame(files_.find(entry.path)->second, entry.line, entry.function, stack);
    }
    return stack;
}

} // namespace retrograde::exported::pt2
