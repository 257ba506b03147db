// Debian's one small library for this, libdtl, does not compile under Clang 19.

#include "core/analysis/fixes/diff.h"

#include <fmt/core.h>

#include <algorithm>

namespace retrograde::fixes {
namespace {

std::vector<std::string_view> linesOf(std::string_view text) {
    std::vector<std::string_view> lines;
    while (!text.empty()) {
        lines.push_back(text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1));
        text.remove_prefix(lines.back().size());
    }
    return lines;
}

using Lines = std::vector<std::string_view>;

/// Myers' search for the fewest edits. Round `d` says how many old lines can be passed with `d` edits, for each number
/// of those that are removals. The last round ends with the path that passes all.
std::vector<std::vector<std::size_t>> searchEdits(const Lines& before, const Lines& after) {
    std::vector<std::vector<std::size_t>> rounds;
    for (std::size_t edits = 0;; ++edits) {
        rounds.emplace_back();
        for (std::size_t removed = 0; removed <= edits; ++removed) {
            const std::size_t added = edits - removed;
            std::size_t old = added > 0 ? rounds[edits - 1][removed] : 0;
            if (removed > 0) {
                old = std::max(old, rounds[edits - 1][removed - 1] + 1);
            }
            std::size_t now = old - removed + added;
            for (; old < before.size() && now < after.size() && before[old] == after[now]; ++now) {
                ++old;
            }
            rounds.back().push_back(old);
            if (old == before.size() && now == after.size()) {
                return rounds;
            }
        }
    }
}

/// A range without lines is named by the line before it.
std::string rangeText(std::size_t first, std::size_t end) {
    return fmt::format("{},{}", end == first ? first - 1 : first, end - first);
}

} // namespace

Diff::Diff(std::string_view before, std::string_view after) {
    const Lines oldLines = linesOf(before);
    const Lines newLines = linesOf(after);
    const auto rounds = searchEdits(oldLines, newLines);
    std::size_t old = oldLines.size();
    std::size_t now = newLines.size();
    std::size_t removed = rounds.back().size() - 1;
    const auto keepUntil = [&](std::size_t line) {
        for (; old > line; --now) {
            rows_.push_back({' ', oldLines[--old]});
        }
    };
    for (std::size_t edits = rounds.size() - 1; edits > 0; --edits) {
        const std::vector<std::size_t>& earlier = rounds[edits - 1];
        // Of two equal paths, the one that removes first and adds last.
        if (removed == 0 || (removed < edits && earlier[removed] > earlier[removed - 1])) {
            keepUntil(earlier[removed]);
            rows_.push_back({'+', newLines[--now]});
        } else {
            keepUntil(earlier[--removed] + 1);
            rows_.push_back({'-', oldLines[--old]});
        }
    }
    keepUntil(0);
    std::ranges::reverse(rows_);
}

std::vector<bool> Diff::shownRows(std::size_t context) const {
    std::vector<bool> shown(rows_.size());
    for (std::size_t row = 0; row < rows_.size(); ++row) {
        if (rows_[row].mark != ' ') {
            std::fill(shown.begin() + (row - std::min(row, context)),
                      shown.begin() + std::min(row + context + 1, rows_.size()), true);
        }
    }
    return shown;
}

std::string Diff::unified(const std::string& fileName, std::size_t context) const {
    // A tab ends a name that has spaces in it.
    std::string text =
        fmt::format("--- a/{0}{1}\n+++ b/{0}{1}\n", fileName, fileName.find(' ') != std::string::npos ? "\t" : "");
    const std::vector<bool> shown = shownRows(context);
    std::size_t oldLine = 1;
    std::size_t newLine = 1;
    for (std::size_t row = 0; row < rows_.size();) {
        if (!shown[row]) {
            ++row;
            ++oldLine;
            ++newLine;
            continue;
        }
        const auto [oldStart, newStart] = std::pair(oldLine, newLine);
        std::string body;
        for (; row < rows_.size() && shown[row]; ++row) {
            const auto& [mark, line] = rows_[row];
            oldLine += mark != '+' ? 1 : 0;
            newLine += mark != '-' ? 1 : 0;
            body += fmt::format("{}{}{}", mark, line, line.ends_with('\n') ? "" : "\n\\ No newline at end of file\n");
        }
        text += fmt::format("@@ -{} +{} @@\n{}", rangeText(oldStart, oldLine), rangeText(newStart, newLine), body);
    }
    return text;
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
