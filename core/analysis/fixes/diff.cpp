#include "core/analysis/fixes/diff.h"

#include <dtl/dtl.hpp>
#include <fmt/format.h>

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

char markOf(dtl::edit_t edit) {
    if (edit == dtl::SES_COMMON) {
        return ' ';
    }
    return edit == dtl::SES_ADD ? '+' : '-';
}

/// A range without lines is named by the line before it.
std::string rangeText(std::size_t first, std::size_t end) {
    return fmt::format("{},{}", end == first ? first - 1 : first, end - first);
}

} // namespace

Diff::Diff(std::string_view before, std::string_view after) {
    constexpr bool kRemovedLinesFirst = true;
    dtl::Diff<std::string_view> diff(linesOf(before), linesOf(after), kRemovedLinesFirst);
    diff.compose();
    for (const auto& [line, edit] : diff.getSes().getSequence()) {
        rows_.push_back({markOf(edit.type), line});
    }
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

// libdtl's own hunks do not mark a missing final newline, without which `patch` refuses them.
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
