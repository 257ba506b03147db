#include "views/report/overview_section.h"

#include "core/analysis/findings/wording.h"
#include "core/analysis/stats/render.h"
#include "core/analysis/stats/saved_bytes.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde::report {
namespace {

Text figure(std::optional<double> number) {
    return number ? plain(QString::number(*number, 'g', 3)) : Text();
}

Text plainCell(const std::string& text) {
    return plain(QString::fromStdString(text));
}

/// The depth down to which all lines fit.
int depthToShow(const std::vector<stats::Line>& lines, std::size_t mostLines) {
    const auto countTo = [&](int depth) {
        return static_cast<std::size_t>(
            std::ranges::count_if(lines, [&](const stats::Line& line) { return line.depth <= depth; }));
    };
    int depth = 0;
    while (countTo(depth) < lines.size() && countTo(depth + 1) <= mostLines) {
        ++depth;
    }
    return depth;
}

Grid gridOf(const Trace& trace, const stats::Stats& stats, const Quoter& quoter, bool withValues,
            std::size_t mostLines) {
    Grid grid{{QStringLiteral("Module"), QStringLiteral("Class"), QStringLiteral("Elements"), QStringLiteral("Saved")}};
    if (withValues) {
        grid.headers << QStringLiteral("Gradient") << QStringLiteral("Trend") << QStringLiteral("Update")
                     << QStringLiteral("Stands out");
    }
    const std::map<std::string, std::int64_t> savedBytes = stats::savedBytesByModule(trace);
    const int depth = depthToShow(stats.lines, mostLines);
    for (const stats::Line& line : stats.lines) {
        const bool standsOut = withValues && !line.marks.empty();
        if ((line.depth > depth && !standsOut) || grid.rows.size() >= 2 * mostLines) {
            continue;
        }
        const auto saved = savedBytes.find(line.path);
        Grid::Row row{{code(quoter.verbatim(line.path)),
                       plain(quoter.verbatim(trace.sources().classOf(Symbol(line.path)).str())),
                       plain(QString::number(line.elements)),
                       saved == savedBytes.end() ? Text() : plainCell(bytesText(saved->second))},
                      standsOut};
        if (withValues) {
            row.cells.insert(row.cells.end(), {figure(line.gradNorm),
                                               plainCell(line.trend.size() > 1 ? stats::sparkline(line.trend) : ""),
                                               figure(line.updateRatio), plainCell(stats::marksText(line))});
        }
        grid.rows.push_back(std::move(row));
    }
    if (grid.rows.size() < stats.lines.size()) {
        grid.rows.push_back({{plainCell(counted(stats.lines.size() - grid.rows.size(), "line") + " left out")}});
    }
    return grid;
}

} // namespace

std::optional<Section> overviewSection(const Trace& trace, const Quoter& quoter, bool withValues,
                                       std::size_t mostLines) {
    if (!stats::isTraining(trace)) {
        return std::nullopt;
    }
    const stats::Stats stats = stats::statsOf(trace);
    std::string text =
        counted(stats.rows.size(), "iteration") + ", with " + counted(stats.whole.leaves.size(), "parameter") + ".";
    if (withValues && stats.loss.size() > 1 && stats.loss.front() && stats.loss.back()) {
        text += fmt::format(" The loss goes from {:.4g} to {:.4g}: {}.", stats.loss.front().value_or(0),
                            stats.loss.back().value_or(0), stats::sparkline(stats.loss));
    }
    if (stats.memory.event) {
        text += " Memory peaks at " + bytesText(stats.memory.bytes) + ", without parameters and inputs.";
    }
    Section section{Section::Kind::Overview, QStringLiteral("The model over the run"), {Paragraph{plainCell(text)}}};
    if (!stats.lines.empty()) {
        section.elements.emplace_back(gridOf(trace, stats, quoter, withValues, mostLines));
    }
    if (!stats.lines.empty() && withValues) {
        section.elements.emplace_back(
            Paragraph{plainCell("Gradient is the median of its norm, and Update is relative to the weight."), true});
    }
    return section;
}

} // namespace retrograde::report
