#include "core/analysis/diagnosis/terminal.h"

#include "core/analysis/findings/source_text.h"
#include "core/analysis/findings/wording.h"
#include "core/python/text.h"
#include "core/trace/job.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace retrograde {
namespace {

/// A longer source line is shown from a little before its underline.
constexpr std::size_t kLongestLine = 200;
constexpr std::size_t kMostCallers = 3;

constexpr std::string_view kBold = "1";
constexpr std::string_view kRed = "1;31";
constexpr std::string_view kGreen = "1;32";
constexpr std::string_view kYellow = "1;33";
constexpr std::string_view kBlue = "1;34";
constexpr std::string_view kCyan = "1;36";
constexpr std::string_view kRemoved = "31";
constexpr std::string_view kAdded = "32";

std::size_t columnsOf(std::string_view text) {
    return python::characterCount(text);
}

/// The start of the first character at or after an offset.
std::size_t boundaryAt(std::string_view line, std::size_t offset) {
    std::size_t at = 0;
    while (at < std::min(offset, line.size())) {
        at += python::firstCharacter(line.substr(at)).size();
    }
    return at;
}

std::string_view severityColour(Severity severity) {
    if (severity == Severity::Error) {
        return kRed;
    }
    return severity == Severity::Warning ? kYellow : kCyan;
}

/// A source line in three printable parts, of which the middle is underlined.
struct Excerpt {
    std::string before;
    std::string marked;
    std::string after;
};

Excerpt excerptOf(const SourceFile& file, const Span& span) {
    const std::string_view line = file.line(span.line);
    std::size_t begin = std::min(line.find_first_not_of(" \t"), line.size());
    std::size_t end = begin + trimmed(withoutComment(file, span.line)).size();
    if (span.column >= 0) {
        begin = std::min<std::size_t>(span.column, line.size());
        if (span.endLine == span.line && span.endColumn >= 0) {
            end = std::min<std::size_t>(span.endColumn, line.size());
        }
        end = std::max(begin, end);
    }

    const std::size_t from = line.size() > kLongestLine && begin > kLongestLine / 2 ? boundaryAt(line, begin - 20) : 0;
    const std::size_t to = boundaryAt(line, from + kLongestLine);
    end = std::min(end, to);
    return {(from > 0 ? "..." : "") + printable(line.substr(from, begin - from)),
            printable(line.substr(begin, end - begin)),
            printable(line.substr(end, to - end)) + (to < line.size() ? "..." : "")};
}

/// The stretches between which a line may break. Code stays in one piece.
std::vector<std::string> wordsOf(const Message& message) {
    std::vector<std::string> words(1);
    for (const Piece& piece : message.pieces()) {
        const std::string text = printable(piece.text);
        if (piece.kind == PieceKind::Code) {
            words.back() += "`" + text + "`";
            continue;
        }
        for (const char letter : text) {
            if (letter == ' ') {
                words.emplace_back();
            } else {
                words.back() += letter;
            }
        }
    }
    return words;
}

class Printer {
public:
    Printer(const Trace& trace, const TerminalStyle& style) : trace_(trace), style_(style) {}

    std::string take() { return std::move(text_); }

    void print(const Finding& finding) {
        int lastLine = 0;
        for (const StoryStep& step : finding.story) {
            lastLine =
                std::max({lastLine, locate(trace_, step.stack).span.line, locateCode(trace_, step.stack).span.line});
        }
        gutter_ = std::to_string(lastLine).size();
        const std::string head = fmt::format("{}[{}]", severityName(finding.severity), kindId(finding.kind));
        text_ += paint(severityColour(finding.severity), head) + paint(kBold, ":");
        wrap(finding.message, head.size() + 1, gutter_ + 1, kBold);

        shown_ = {};
        if (const Location cause = locateCode(trace_, finding.causedAt)) {
            printPlace("-->", cause);
        }
        for (const StoryStep& step : finding.story) {
            printStep(finding, step);
        }
        if (!finding.story.empty() && !(finding.notes.empty() && finding.fixes.empty())) {
            printRow("", "");
        }
        for (const Message& note : finding.notes) {
            printRemark("note", kBold, note);
        }
        for (const Fix& fix : finding.fixes) {
            printFix(fix, &fix == &finding.fixes.front());
        }
    }

    void printSummary(const std::vector<Finding>& findings) {
        for (const std::string& remark : trace_.remarks) {
            printAside("note", kCyan, Message::quoted(remark));
        }
        const Coverage coverage = coverageOf(trace_);
        for (const Coverage::Gap& gap : coverage.gaps) {
            printAside("coverage", kYellow, gap.sentence);
        }
        const auto outermost =
            std::count_if(trace_.calls.begin(), trace_.calls.end(), [](const CallRecord& call) { return !call.outer; });
        const auto ops = std::count_if(trace_.ops.begin(), trace_.ops.end(),
                                       [](const OpRecord& op) { return op.phase == Phase::Program; });
        const bool clean = coverage.complete() && (findings.empty() || findings.front().severity == Severity::Note);
        text_ += paint(clean ? kGreen : kBold, summarize(findings, coverage));
        if (trace_.job && trace_.job->processes.size() > 1) {
            text_ += fmt::format(" in the job of {} ({}).\n", printable(trace_.path),
                                 counted(trace_.job->processes.size(), "file"));
            return;
        }
        text_ += fmt::format(" in {} ({}, {}).\n", printable(trace_.path), counted(ops, "op"),
                             outermost == 0 ? "no backward call" : counted(outermost, "backward call"));
    }

    void printBlankLine() { text_ += '\n'; }

private:
    std::string paint(std::string_view colour, std::string_view text) const {
        if (!style_.colour || colour.empty() || text.empty()) {
            return std::string(text);
        }
        return fmt::format("\x1b[{}m{}\x1b[0m", colour, text);
    }

    void printAside(std::string_view word, std::string_view colour, const Message& message) {
        text_ += paint(colour, word) + paint(kBold, ":");
        wrap(message, word.size() + 1, word.size() + 2, {});
    }

    /// Appends a message after `column`, and ends the line.
    void wrap(const Message& message, std::size_t column, std::size_t indent, std::string_view colour) {
        std::string line;
        for (const std::string& word : wordsOf(message)) {
            if (!line.empty() && column + 1 + columnsOf(word) > static_cast<std::size_t>(style_.width)) {
                text_ += paint(colour, line) + "\n" + std::string(indent - 1, ' ');
                line.clear();
                column = indent - 1;
            }
            line += ' ';
            line += word;
            column += 1 + columnsOf(word);
        }
        text_ += paint(colour, line) + "\n";
    }

    void printRow(const std::string& number, const std::string& content) {
        text_ += paint(kBlue, fmt::format("{:>{}} |", number, gutter_)) + (content.empty() ? "" : " ") + content + "\n";
    }

    void printPlace(std::string_view arrow, const Location& place) {
        text_ += std::string(gutter_, ' ') + paint(kBlue, arrow) + " " + printable(place.path);
        if (place.span.line > 0) {
            text_ += fmt::format(":{}", place.span.line);
        }
        if (place.span.column >= 0) {
            const std::string_view line = trace_.sources().file(place.file).line(place.span.line);
            text_ += fmt::format(":{}", columnsOf(line.substr(0, place.span.column)) + 1);
        }
        text_ += '\n';
        printRow("", "");
        shown_ = {place.file};
    }

    void printStep(const Finding& finding, const StoryStep& step) {
        const Location place = locateCode(trace_, step.stack);
        const std::string_view line = place ? trace_.sources().file(place.file).line(place.span.line) : "";
        const bool isCause = step.role == Role::Cause ||
                             (step.role == Role::Failed && step.stack == finding.causedAt && !hasCauseStep(finding));
        const std::string_view colour = isCause ? severityColour(finding.severity) : kBlue;
        if (trimmed(line).empty()) {
            const std::string where = place ? locationText(trace_, step.stack) + ": " : "";
            printRow("", paint(colour, printable(where + step.label.text())));
            return;
        }
        if (place.file != shown_.file) {
            printPlace(":::", place);
        }
        const Excerpt excerpt = excerptOf(trace_.sources().file(place.file), place.span);
        if (!place.onSameLineAs(shown_) || line.size() > kLongestLine) {
            if (shown_.span.line > 0 && place.span.line != shown_.span.line + 1) {
                text_ += paint(kBlue, fmt::format("{:>{}} :", "", gutter_)) + "\n";
            }
            printRow(std::to_string(place.span.line), excerpt.before + excerpt.marked + excerpt.after);
        }
        shown_ = place;
        const std::string margin(columnsOf(excerpt.before), ' ');
        const std::string underline(std::max<std::size_t>(columnsOf(excerpt.marked), 1), isCause ? '^' : '-');
        const std::string label = printable(step.label.text());
        const std::size_t needed = gutter_ + 4 + margin.size() + underline.size() + columnsOf(label);
        if (needed <= static_cast<std::size_t>(style_.width)) {
            printRow("", margin + paint(colour, underline + " " + label));
        } else {
            printRow("", margin + paint(colour, underline));
            printRow("", margin + paint(colour, label));
        }
        if (const std::string context = contextOf(step, isCause, finding); !context.empty()) {
            printRow("", margin + printable(context));
        }
    }

    static bool hasCauseStep(const Finding& finding) {
        return std::any_of(finding.story.begin(), finding.story.end(),
                           [](const StoryStep& step) { return step.role == Role::Cause; });
    }

    /// A line in a module or a helper runs for many callers, so this says for which.
    std::string contextOf(const StoryStep& step, bool isCause, const Finding& finding) const {
        const Sources& sources = trace_.sources();
        std::vector<std::string> parts;
        if (const Symbol module = sources.moduleOf(step.stack); !module.empty() && step.role != Role::Context) {
            parts.push_back(compose("in module `{}`", module.str()).text());
        }
        if (const Location inner = locateInner(trace_, step.stack); inner && step.role != Role::Context) {
            const bool isShown = inner.onSameLineAs(locateCode(trace_, step.stack));
            parts.push_back(isShown ? "called from " + ownLine(step.stack) : "inside " + locationText(inner));
        }
        std::string callers;
        std::size_t count = 0;
        for (StackId at = sources.frame(sources.userFrame(step.stack)).caller; at && isCause && count < kMostCallers;
             at = sources.frame(at).caller) {
            const bool isShown = std::any_of(finding.story.begin(), finding.story.end(), [&](const StoryStep& other) {
                return locate(trace_, other.stack).onSameLineAs(locate(trace_, at));
            });
            if (isShown) {
                break;
            }
            if (sources.frame(at).file && sources.file(sources.frame(at).file).isUser()) {
                callers += (count++ == 0 ? "called from " : ", from ") + locationText(trace_, at);
            }
        }
        if (!callers.empty()) {
            parts.push_back(callers);
        }
        if (parts.empty()) {
            return {};
        }
        return fmt::format("({})", fmt::join(parts, ", "));
    }

    /// "train.py:20, `trainer.fit()`"
    std::string ownLine(StackId stack) const {
        const Location own = locate(trace_, stack);
        const std::string_view code = codeOf(trace_.sources().file(own.file), own.span);
        const bool fits = !code.empty() && code.size() < kLongestLine / 4;
        return fits ? compose("{}, `{}`", locationText(own), code).text() : locationText(own);
    }

    void printRemark(std::string_view word, std::string_view colour, const Message& prose) {
        text_ += std::string(gutter_ + 1, ' ') + paint(kBlue, "=") + " " + paint(colour, word) + ":";
        const std::size_t column = gutter_ + word.size() + 4;
        wrap(prose, column, column + 1, {});
    }

    void printFix(const Fix& fix, bool withPatch) {
        Message prose = fix.summary.sentence();
        prose += " " + standingOf(fix);
        printRemark("help", kGreen, fix.caveat.empty() ? prose : prose + " " + fix.caveat);
        if (withPatch && fix.patch) {
            printPatch(*fix.patch);
        }
    }

    /// The changed lines. A recording has many files, so each change has its place, and a new line the one above it.
    void printPatch(std::string_view rest) {
        const bool showsPlaces = trace_.inputKind != InputKind::ModelFile;
        const std::string margin(gutter_ + 9, ' ');
        std::string file;
        std::string above;
        int number = 0;
        for (bool isInChange = false; !rest.empty();) {
            std::string_view line = rest.substr(0, rest.find('\n'));
            rest.remove_prefix(std::min(line.size() + 1, rest.size()));
            line.remove_suffix(line.ends_with('\r') ? 1 : 0);
            if (line.starts_with("--- a/") || line.starts_with("+++ b/")) {
                file = printable(trimmed(line.substr(6)));
            } else if (line.starts_with("@@ -")) {
                number = std::stoi(std::string(line.substr(4)));
                isInChange = false;
            } else if (line.starts_with(' ')) {
                above = printable(line.substr(1));
                ++number;
                isInChange = false;
            } else if (line.starts_with('+') || line.starts_with('-')) {
                const bool isAdded = line.front() == '+';
                if (showsPlaces && !isInChange) {
                    text_ += fmt::format("{}{}:{}\n", margin, file, std::max(number - (isAdded ? 1 : 0), 1));
                    text_ += isAdded && !trimmed(above).empty() ? margin + "  " + above + "\n" : "";
                }
                text_ += margin + paint(isAdded ? kAdded : kRemoved, line.front() + (" " + printable(line.substr(1))));
                text_ += "\n";
                number += isAdded ? 0 : 1;
                isInChange = true;
            }
        }
    }

    const Trace& trace_;
    const TerminalStyle& style_;
    std::string text_;
    std::size_t gutter_ = 1;
    /// The source line that was printed last.
    Location shown_;
};

} // namespace

std::string renderFinding(const Trace& trace, const Finding& finding, const TerminalStyle& style) {
    Printer printer(trace, style);
    printer.print(finding);
    return printer.take();
}

std::string renderFindings(const Trace& trace, const std::vector<Finding>& findings, const TerminalStyle& style) {
    Printer printer(trace, style);
    for (const Finding& finding : findings) {
        printer.print(finding);
        printer.printBlankLine();
    }
    printer.printSummary(findings);
    return printer.take();
}

} // namespace retrograde
