#include "core/analysis/findings/wording.h"
#include "views/report/contents.h"
#include "views/report/evidence.h"

#include <algorithm>
#include <map>

namespace retrograde::report {
namespace {

constexpr int kContextLines = 1;
constexpr qsizetype kLongestLine = 240;

struct Told {
    int number;
    Role role;
    Span span;
    std::string label;
};

/// Columns are bytes of the file, and quoting can change a line's length, so they are measured on quoted text.
Excerpt::Mark markOf(const Told& told, std::string_view raw, const QString& line, const Quoter& quoter) {
    Excerpt::Mark mark{told.number, told.role, quoter.prose(told.label), 0, line.size()};
    const auto offsetOf = [&](int column) {
        return std::min(line.size(), quoter.verbatim(raw.substr(0, static_cast<std::size_t>(column))).size());
    };
    if (told.span.column >= 0) {
        mark.first = offsetOf(told.span.column);
    }
    while (mark.first < line.size() && line[mark.first].isSpace()) {
        ++mark.first;
    }
    if (told.span.endLine == told.span.line && told.span.endColumn >= 0) {
        mark.end = std::max(mark.first, offsetOf(told.span.endColumn));
    }
    return mark;
}

/// Cuts a very long line down to the part round its first mark.
void shorten(Excerpt::Line& line) {
    if (line.text.size() <= kLongestLine) {
        return;
    }
    const auto whole = [&](qsizetype at) {
        return at < line.text.size() && line.text[at].isLowSurrogate() ? at - 1 : at;
    };
    const qsizetype marked = line.marks.empty() ? 0 : line.marks.front().first;
    const qsizetype from = whole(marked < kLongestLine / 2 ? 0 : marked - kLongestLine / 4);
    const qsizetype to = whole(std::min(line.text.size(), from + kLongestLine));
    const QString lead = from > 0 ? QStringLiteral("…") : QString();
    line.text = lead + line.text.mid(from, to - from) + (to < line.text.size() ? QStringLiteral("…") : QString());
    for (Excerpt::Mark& mark : line.marks) {
        mark.first = std::clamp(mark.first, from, to) - from + lead.size();
        mark.end = std::clamp(mark.end, from, to) - from + lead.size();
    }
}

/// The lines of the story and those round them. A gap of one line is filled, since its marker would be as tall.
std::map<int, std::vector<Told>> linesToShow(const SourceFile& file, const std::vector<Told>& story) {
    std::map<int, std::vector<Told>> lines;
    for (const Told& told : story) {
        lines[told.span.line].push_back(told);
        for (int near = told.span.line - kContextLines; near <= told.span.line + kContextLines; ++near) {
            if (!file.line(near).empty()) {
                lines[near];
            }
        }
    }
    for (const auto& [number, marks] : lines) {
        if (lines.contains(number + 2) && number < file.lineCount()) {
            lines[number + 1];
        }
    }
    return lines;
}

Excerpt excerptOf(const SourceFile& file, const std::vector<Told>& story, const Quoter& quoter) {
    Excerpt excerpt{quoter.path(file.path())};
    for (const auto& [number, marks] : linesToShow(file, story)) {
        Excerpt::Line line{number, quoter.verbatim(file.line(number))};
        line.followsGap = !excerpt.lines.empty() && excerpt.lines.back().number + 1 != number;
        for (const Told& told : marks) {
            line.marks.push_back(markOf(told, file.line(number), line.text, quoter));
        }
        shorten(line);
        excerpt.lines.push_back(std::move(line));
    }
    return excerpt;
}

} // namespace

std::vector<Excerpt> excerptsOf(const Trace& trace, const Finding& finding, const Quoter& quoter) {
    std::vector<std::pair<FileId, std::vector<Told>>> files;
    int number = 0;
    for (const StoryStep& step : finding.story) {
        const Location place = locate(trace, step.stack);
        auto file =
            std::find_if(files.begin(), files.end(), [&](const auto& seen) { return seen.first == place.file; });
        if (file == files.end()) {
            file = files.insert(file, {place.file, {}});
        }
        const std::string module = inModule(trace, step.stack);
        const bool addsModule = !module.empty() && step.label.find(module.substr(1)) == std::string::npos;
        const std::string label = addsModule ? step.label + " (" + module.substr(1) + ")" : step.label;
        file->second.push_back({++number, step.role, place.span, label});
    }
    const SourceFile unknown("unknown place", "", false);
    std::vector<Excerpt> excerpts;
    excerpts.reserve(files.size());
    for (const auto& [file, story] : files) {
        excerpts.push_back(excerptOf(file ? trace.sources().file(file) : unknown, story, quoter));
    }
    return excerpts;
}

QString roleName(Role role) {
    constexpr const char* kNames[] = {"made", "saved", "cause", "context", "failed"};
    return QString::fromLatin1(kNames[static_cast<std::size_t>(role)]);
}

} // namespace retrograde::report
