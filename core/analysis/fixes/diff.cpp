#include "core/analysis/fixes/diff.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>

namespace retrograde::fixes {
namespace {

using Lines = std::span<const std::string_view>;

constexpr std::size_t kContext = 3;

std::vector<std::string_view> linesOf(std::string_view text) {
    std::vector<std::string_view> lines;
    while (!text.empty()) {
        lines.push_back(text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1));
        text.remove_prefix(lines.back().size());
    }
    return lines;
}

/// The fewest lines to drop from the front of each text for them to agree again. Patches are small, so this is quick.
std::pair<std::size_t, std::size_t> resynchronize(Lines before, Lines after) {
    for (std::size_t total = 1;; ++total) {
        for (std::size_t removed = total - std::min(total, after.size()); removed <= std::min(total, before.size());
             ++removed) {
            const std::size_t added = total - removed;
            if (removed == before.size() ? added == after.size()
                                         : added < after.size() && before[removed] == after[added]) {
                return {removed, added};
            }
        }
    }
}

} // namespace

Diff::Diff(std::string_view before, std::string_view after) {
    const std::vector<std::string_view> oldLines = linesOf(before);
    const std::vector<std::string_view> newLines = linesOf(after);
    Lines left = oldLines;
    Lines right = newLines;
    const auto take = [&](Lines& lines, std::size_t count, char mark) {
        for (const std::string_view line : lines.first(count)) {
            rows_.push_back({mark, line});
        }
        lines = lines.subspan(count);
    };
    while (!left.empty() || !right.empty()) {
        if (!left.empty() && !right.empty() && left[0] == right[0]) {
            take(left, 1, ' ');
            right = right.subspan(1);
        } else {
            const auto [removed, added] = resynchronize(left, right);
            take(left, removed, '-');
            take(right, added, '+');
        }
    }
}

std::string Diff::unified(const std::string& fileName) const {
    std::vector<bool> shown(rows_.size());
    for (std::size_t row = 0; row < rows_.size(); ++row) {
        if (rows_[row].mark != ' ') {
            std::fill(shown.begin() + (row - std::min(row, kContext)),
                      shown.begin() + std::min(row + kContext + 1, rows_.size()), true);
        }
    }
    // A tab ends a name that has spaces in it.
    std::string text =
        fmt::format("--- a/{0}{1}\n+++ b/{0}{1}\n", fileName, fileName.find(' ') != std::string::npos ? "\t" : "");
    std::size_t oldLine = 1;
    std::size_t newLine = 1;
    for (std::size_t row = 0; row < rows_.size();) {
        const auto [oldStart, newStart] = std::pair(oldLine, newLine);
        const bool isHunk = shown[row];
        std::string body;
        for (; row < rows_.size() && shown[row] == isHunk; ++row) {
            const auto& [mark, line] = rows_[row];
            oldLine += mark != '+' ? 1 : 0;
            newLine += mark != '-' ? 1 : 0;
            body += isHunk ? fmt::format("{}{}{}", mark, line,
                                         line.ends_with('\n') ? "" : "\n\\ No newline at end of file\n")
                           : "";
        }
        text += isHunk ? fmt::format("@@ -{},{} +{},{} @@\n{}", oldStart, oldLine - oldStart, newStart,
                                     newLine - newStart, body)
                       : "";
    }
    return text;
}

std::vector<std::string> Diff::addedLines() const {
    std::vector<std::string> lines;
    for (const auto& [mark, line] : rows_) {
        if (const std::size_t first = line.find_first_not_of(" \t\r\n");
            mark == '+' && first != std::string_view::npos) {
            lines.emplace_back(line.substr(first, line.find_last_not_of(" \t\r\n") - first + 1));
        }
    }
    return lines;
}

int Diff::lineAfter(int lineBefore) const {
    int newLine = 1;
    for (const Row& row : rows_) {
        if (row.mark != '+' && --lineBefore <= 0) {
            break;
        }
        newLine += row.mark != '-' ? 1 : 0;
    }
    return newLine;
}

} // namespace retrograde::fixes
