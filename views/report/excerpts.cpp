#include "core/analysis/findings/wording.h"
#include "views/report/contents.h"

#include <algorithm>
#include <map>
#include <set>

namespace retrograde::report {
namespace {

constexpr int kContextLines = 1;
constexpr qsizetype kLongestLine = 240;

struct Told {
    int number;
    Role role;
    Span span;
    Message label;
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

/// A line in a module runs for many of them, so the label says for which, unless it names it already.
Message labelOf(const Trace& trace, const StoryStep& step) {
    const Symbol module = trace.sources().moduleOf(step.stack);
    const std::vector<Piece>& pieces = step.label.pieces();
    if (module.empty() || std::ranges::find(pieces, Piece{PieceKind::Code, module.str()}) != pieces.end()) {
        return step.label;
    }
    return compose("{} (in `{}`)", step.label, module.str());
}

using MarksByFile = std::vector<std::pair<FileId, std::vector<Told>>>;

void addMark(MarksByFile& files, FileId file, Told told) {
    auto entry = std::find_if(files.begin(), files.end(), [&](const auto& seen) { return seen.first == file; });
    if (entry == files.end()) {
        entry = files.insert(entry, {file, {}});
    }
    entry->second.push_back(std::move(told));
}

/// A step in an installed package is marked there, and the user's line says where it leads.
MarksByFile marksOf(const Trace& trace, const Finding& finding) {
    MarksByFile files;
    std::set<std::tuple<FileId, int, FileId>> calls;
    int number = 0;
    for (const StoryStep& step : finding.story) {
        const Location own = locate(trace, step.stack);
        const Location inner = locateInner(trace, step.stack);
        const Location code = locateCode(trace, step.stack);
        Message label = labelOf(trace, step);
        if (inner && code.file != inner.file) {
            label += compose(" (at {})", Message::path(locationText(inner)));
        } else if (inner && calls.emplace(own.file, own.span.line, inner.file).second) {
            addMark(files, own.file, {0, Role::Context, own.span, "calls into " + Message::path(inner.path)});
        }
        addMark(files, code.file, {++number, step.role, code.span, label});
    }
    return files;
}

} // namespace

std::vector<Excerpt> excerptsOf(const Trace& trace, const Finding& finding, const Quoter& quoter) {
    const MarksByFile files = marksOf(trace, finding);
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
