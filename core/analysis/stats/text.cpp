#include "core/analysis/findings/wording.h"
#include "core/analysis/stats/render.h"
#include "core/trace/iterations.h"
#include "core/trace/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace retrograde::stats {
namespace {

constexpr std::size_t kMostLines = 48;
constexpr std::size_t kMostMemoryLines = 12;
constexpr int kBarWidth = 10;

std::string figure(std::optional<double> number) {
    return number ? fmt::format("{:.3g}", std::isnan(*number) ? NAN : *number) : "-";
}

bool has(const Line& line, Mark mark) {
    return std::ranges::count(line.marks, mark) > 0;
}

/// "first → last" of a figure that some rows have. Empty if none has.
template <class Read>
std::string endsOf(const Stats& stats, Read read) {
    const auto hasIt = [&](const LedgerRow* row) { return read(*row).has_value(); };
    const auto first = std::ranges::find_if(stats.rows, hasIt);
    if (first == stats.rows.end()) {
        return {};
    }
    const std::string from = figure(read(**first));
    const std::string to = figure(read(**std::find_if(stats.rows.rbegin(), stats.rows.rend(), hasIt)));
    return from == to ? from : from + " → " + to;
}

std::optional<double> largestRate(const Ledger& ledger, const LedgerRow& row) {
    std::optional<double> largest;
    for (std::size_t i = 0; i < row.values.size(); ++i) {
        largest = ledger.actsOf(row)[i].kind == ActKind::Updated ? std::max(largest, row.values[i]) : largest;
    }
    return largest;
}

std::string labelled(std::string_view label, const std::string& text) {
    return text.empty() ? "" : fmt::format("{:<15}{}\n", label, text);
}

std::string overview(const Stats& stats) {
    const Ledger& ledger = *stats.ledger;
    const auto withTrend = [](const std::string& course, const Trend& trend) {
        return course.empty() || trend.size() < 2 ? course : fmt::format("{:<21} {}", course, sparkline(trend));
    };
    std::string text = fmt::format("{}, {} with {}\n\n", counted(stats.rows.size(), "iteration"),
                                   counted(stats.whole.leaves.size(), "parameter"),
                                   counted(static_cast<std::size_t>(stats.whole.elements), "element"));
    text += labelled("Loss",
                     withTrend(endsOf(stats, [&](const LedgerRow& row) { return ledger.lossOf(row); }), stats.loss));
    const auto isSkipped = [&](const LedgerRow& row) {
        return std::ranges::count(ledger.actsOf(row), ActKind::Skipped, &Act::kind) > 0;
    };
    const auto norm = [&](const LedgerRow& row) {
        return isSkipped(row) ? std::nullopt : ledger.gradNormOf(row, stats.whole.leaves);
    };
    text += labelled("Gradient norm", withTrend(endsOf(stats, norm), stats.whole.trend));
    text += labelled("Learning rate", endsOf(stats, [&](const LedgerRow& row) { return largestRate(ledger, row); }));
    if (const std::string scale = endsOf(stats, [](const LedgerRow& row) { return row.scale; }); !scale.empty()) {
        const auto skipped = static_cast<std::size_t>(std::ranges::count_if(ledger.rows, isSkipped));
        text += labelled("Loss scale", fmt::format("{}, {} skipped", scale, counted(skipped, "update")));
    }
    const auto graphs = [](const LedgerRow& row) {
        return row.liveGraphs > 0 ? std::optional<double>(*row.liveGraphs) : std::nullopt;
    };
    text += labelled("Older graphs", endsOf(stats, graphs));
    const std::vector<NonFiniteIteration> spoiled = nonFiniteIterations(ledger);
    if (const auto first = std::ranges::find(spoiled, false, &NonFiniteIteration::isHandled); first != spoiled.end()) {
        static constexpr std::array kWhat{"the loss", "a gradient", "a weight"};
        text += labelled("Non-finite", fmt::format("{}, first in iteration {}",
                                                   kWhat.at(static_cast<std::size_t>(first->what)), first->iteration));
    }
    return text;
}

/// The outermost lines that have a mark, with the most extreme first.
std::string outliers(const Stats& stats, Mark mark) {
    std::vector<const Line*> marked;
    for (const Line& line : stats.lines) {
        const bool isCovered = !marked.empty() && line.path.starts_with(marked.back()->path + ".");
        if (has(line, mark) && !isCovered) {
            marked.push_back(&line);
        }
    }
    const bool hasFigure = mark == Mark::Smallest || mark == Mark::Largest || mark == Mark::Growing;
    const auto figureOf = [&](const Line* line) {
        return (mark == Mark::Growing ? line->growth : line->gradNorm).value_or(0);
    };
    if (hasFigure) {
        std::ranges::stable_sort(
            marked, {}, [&](const Line* line) { return mark == Mark::Smallest ? figureOf(line) : -figureOf(line); });
    }
    std::string text;
    for (const Line* line : std::span(marked).first(std::min<std::size_t>(marked.size(), 3))) {
        const std::string amount =
            hasFigure ? fmt::format("  {}{:.3g}", mark == Mark::Growing ? "×" : "", figureOf(line)) : "";
        text += labelled(text.empty() ? capitalized(markName(mark)) : "", printable(line->path) + amount);
    }
    return text + labelled("", marked.size() > 3 ? fmt::format("and {} more", marked.size() - 3) : "");
}

/// Every line down to the depth that fits, and below that the way to the smallest and the largest gradients.
std::vector<const Line*> linesToShow(const Stats& stats, bool listsAll) {
    int depth = 0;
    const auto countTo = [&](int limit) {
        return static_cast<std::size_t>(
            std::ranges::count_if(stats.lines, [&](const Line& line) { return line.depth <= limit; }));
    };
    while (countTo(depth) < stats.lines.size() && (listsAll || countTo(depth + 1) <= kMostLines)) {
        ++depth;
    }
    std::vector<bool> isOpen(stats.lines.size());
    std::vector<std::size_t> parents(stats.lines.size());
    std::vector<std::size_t> trail;
    for (std::size_t i = 0; i < stats.lines.size(); ++i) {
        const Line& line = stats.lines[i];
        trail.resize(static_cast<std::size_t>(line.depth));
        parents[i] = trail.empty() ? i : trail.back();
        if (has(line, Mark::Smallest) || has(line, Mark::Largest)) {
            for (const std::size_t ancestor : trail) {
                isOpen[ancestor] = true;
            }
        }
        trail.push_back(i);
    }
    std::vector<const Line*> shown;
    for (std::size_t i = 0; i < stats.lines.size(); ++i) {
        if (stats.lines[i].depth <= depth || isOpen[parents[i]]) {
            shown.push_back(&stats.lines[i]);
        }
    }
    return shown;
}

std::string bar(double share) {
    const int length = 1 + static_cast<int>(std::lround((kBarWidth - 1) * std::clamp(share, 0.0, 1.0)));
    std::string text;
    for (int i = 0; i < length; ++i) {
        text += "■";
    }
    return text;
}

std::string trimmed(std::string line) {
    line.erase(line.find_last_not_of(' ') + 1);
    return line + "\n";
}

std::string table(const Stats& stats, bool listsAll) {
    const std::vector<const Line*> shown = linesToShow(stats, listsAll);
    const auto labelOf = [](const Line* line) {
        return std::string(2 * static_cast<std::size_t>(line->depth), ' ') + printable(line->label);
    };
    std::size_t width = 6;
    double low = INFINITY;
    double high = -INFINITY;
    for (const Line* line : shown) {
        width = std::max(width, std::min<std::size_t>(labelOf(line).size(), 60));
        if (line->gradNorm > 0.0) {
            low = std::min(low, std::log10(*line->gradNorm));
            high = std::max(high, std::log10(*line->gradNorm));
        }
    }
    const bool hasTrend = stats.whole.trend.size() > 1;
    const std::size_t trendWidth = hasTrend ? std::max<std::size_t>(stats.whole.trend.size(), 5) : 1;
    const auto format = [&](const auto&... cells) {
        return trimmed(fmt::format("{3:<{0}}  {4:>9} {5:<{1}}  {6:<{2}}  {7:>8}  {8:>8}  {9:>5}  {10}", width,
                                   kBarWidth, trendWidth, cells...));
    };
    std::string text = format("Medians", "Gradient", "", hasTrend ? "Trend" : "", "Weight", "Update", "Zeros", "");
    for (const Line* line : shown) {
        const std::string size =
            line->gradNorm > 0.0 ? bar(1 - (high - std::log10(*line->gradNorm)) / std::max(high - low, 2.0)) : "";
        text += format(labelOf(line), figure(line->gradNorm), size, hasTrend ? sparkline(line->trend) : "",
                       figure(line->weightNorm), line->updateRatio ? fmt::format("{:.1e}", *line->updateRatio) : "-",
                       line->zeros ? fmt::format("{:.0f}%", 100 * *line->zeros) : "-", marksText(*line));
    }
    text += "Gradient and Weight are norms, the bars have a log scale, and Update is relative to the weight.\n";
    if (shown.size() < stats.lines.size()) {
        text += fmt::format("--all shows the other {}.\n", counted(stats.lines.size() - shown.size(), "line"));
    }
    return text;
}

std::string memoryText(const Trace& trace, const Stats& stats, bool listsAll) {
    const PeakMemory& memory = stats.memory;
    if (!memory.event) {
        const auto saved =
            std::ranges::max_element(stats.rows, {}, [](const LedgerRow* row) { return row->savedBytes; });
        const bool knowsSaved = saved != stats.rows.end() && (*saved)->savedBytes;
        return "The peak of memory is not known, since no ops were kept." +
               (knowsSaved ? " Forward saves " + bytesText(*(*saved)->savedBytes) + " for backward.\n" : "\n");
    }
    const std::optional<std::int64_t> iteration = iterationAt(trace, memory.event);
    std::string text = fmt::format("Memory peaks at {}{}, without parameters and inputs\n", bytesText(memory.bytes),
                                   iteration ? fmt::format(" in iteration {}", *iteration) : "");
    const auto add = [&](std::int64_t bytes, const std::string& what) {
        if (bytes > (listsAll ? 0 : memory.bytes / 200)) {
            text += fmt::format("{:>10} {:>4.0f}%  {}\n", bytesText(bytes),
                                100 * static_cast<double>(bytes) / static_cast<double>(memory.bytes), what);
        }
    };
    std::vector<ModuleMemory> modules = memory.byModule;
    std::ranges::stable_sort(modules, std::greater(), &ModuleMemory::totalBytes);
    // A container that holds just what its one child does says nothing more.
    std::erase_if(modules, [&](const ModuleMemory& module) {
        return std::ranges::any_of(memory.byModule, [&](const ModuleMemory& other) {
            return other.totalBytes == module.totalBytes && other.module.starts_with(module.module + ".");
        });
    });
    modules.resize(listsAll ? modules.size() : std::min(modules.size(), kMostMemoryLines));
    // Each goes under the nearest module around it, and the largest of each level comes first.
    const std::function<void(const std::string&, std::size_t)> addUnder = [&](const std::string& parent,
                                                                              std::size_t depth) {
        for (const ModuleMemory& module : modules) {
            const auto isBetween = [&](const ModuleMemory& other) {
                return other.module.size() > parent.size() && module.module.starts_with(other.module + ".");
            };
            const bool isInside = parent.empty() || module.module.starts_with(parent + ".");
            if (isInside && depth < 32 && std::ranges::none_of(modules, isBetween)) {
                add(module.totalBytes, std::string(2 * depth, ' ') + printable(module.module));
                addUnder(module.module, depth + 1);
            }
        }
    };
    addUnder("", 0);
    add(memory.outsideModules, modules.empty() ? "results of forward" : "results outside modules");
    add(memory.gradients, "gradients");
    add(memory.updates, "the optimizer's state and temporaries");
    return text;
}

/// Ranks that got as far and ended alike share a line.
std::string jobText(const Stats& stats) {
    if (!stats.job || !stats.job->own->rank) {
        return {};
    }
    std::map<std::tuple<std::int64_t, std::int64_t, Process::Ending>, std::vector<int>> alike;
    for (const auto& process : stats.job->processes) {
        if (process->rank) {
            alike[{process->iterations, process->collectiveCount(), process->ending}].push_back(*process->rank);
        }
    }
    std::string text;
    for (const auto& [how, ranks] : alike) {
        const auto [iterations, collectives, ending] = how;
        text += fmt::format("{}: {}, {}, {}.\n", capitalized(ranksText(ranks)), counted(iterations, "iteration"),
                            counted(collectives, "collective"), endingName(ending));
    }
    if (const std::vector<int> missing = stats.job->missingRanks(); !missing.empty()) {
        text += fmt::format("No file of {} was given.\n", ranksText(missing));
    }
    return text +
           fmt::format("The figures are those of rank {}; --rank picks another.\n\n", stats.job->own->rank.value_or(0));
}

} // namespace

std::string sparkline(const Trend& trend) {
    static constexpr std::array kLevels{"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    const bool isSigned =
        std::ranges::any_of(trend, [](std::optional<double> number) { return number && *number < 0; });
    const auto height = [&](double number) { return isSigned ? number : std::log(number); };
    double low = INFINITY;
    double high = -INFINITY;
    for (const std::optional<double>& number : trend) {
        if (number && std::isfinite(height(*number))) {
            low = std::min(low, height(*number));
            high = std::max(high, height(*number));
        }
    }
    const double range = std::max(high - low, isSigned ? 1e-30 : std::log(2.0));
    std::string text;
    for (const std::optional<double>& number : trend) {
        if (!number || !std::isfinite(*number)) {
            text += number ? "!" : " ";
        } else if (const double share = (height(*number) - low) / range; std::isfinite(share)) {
            text += kLevels.at(static_cast<std::size_t>(std::lround(7 * std::clamp(share, 0.0, 1.0))));
        } else {
            text += "0";
        }
    }
    return text;
}

const char* markName(Mark mark) {
    switch (mark) {
    case Mark::NonFinite:
        return "non-finite";
    case Mark::NoGradient:
        return "no gradient";
    case Mark::Zero:
        return "zero";
    case Mark::Smallest:
        return "smallest";
    case Mark::Largest:
        return "largest";
    case Mark::Growing:
        return "growing";
    case Mark::NotUpdated:
        return "not updated";
    }
    return "";
}

std::string marksText(const Line& line) {
    std::string marks;
    for (const Mark mark : line.marks) {
        marks += (marks.empty() ? "" : ", ") + std::string(markName(mark));
    }
    return marks;
}

std::string statsText(const Trace& trace, const Stats& stats, bool listsAll) {
    if (stats.lines.empty()) {
        return jobText(stats) + "No parameter got a gradient.\n\n" + memoryText(trace, stats, listsAll);
    }
    std::string text = jobText(stats) + overview(stats);
    std::string marked;
    for (const Mark mark :
         {Mark::Smallest, Mark::Largest, Mark::Zero, Mark::Growing, Mark::NoGradient, Mark::NotUpdated}) {
        marked += outliers(stats, mark);
    }
    text += marked.empty() ? "" : "\n" + marked;
    if (!stats.whole.gradNorm && !stats.whole.weightNorm) {
        text += "The run has no values, so it has no norms.\n";
    }
    return text + "\n" + table(stats, listsAll) + "\n" + memoryText(trace, stats, listsAll);
}

} // namespace retrograde::stats
