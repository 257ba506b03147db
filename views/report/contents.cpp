#include "views/report/contents.h"

#include "core/analysis/findings/wording.h"
#include "core/analysis/partition/summary.h"
#include "views/report/appendices.h"
#include "views/report/evidence.h"
#include "views/report/overview_section.h"

#include <algorithm>

namespace retrograde::report {
namespace {

using Kind = Section::Kind;

Text plainOf(const std::string& text) {
    return plain(QString::fromStdString(text));
}

Grid::Row gapOf(std::size_t count, std::string_view noun) {
    return {{plainOf(counted(count, noun) + " left out")}};
}

/// Drops the last column if no row has anything in it.
Grid withoutEmptyColumn(Grid grid) {
    const auto isFull = [&](const Grid::Row& row) { return std::ssize(row.cells) == grid.headers.size(); };
    const auto usesLast = [&](const Grid::Row& row) { return isFull(row) && !flattened(row.cells.back()).isEmpty(); };
    if (std::none_of(grid.rows.begin(), grid.rows.end(), usesLast)) {
        for (Grid::Row& row : grid.rows) {
            row.cells.resize(row.cells.size() - (isFull(row) ? 1 : 0));
        }
        grid.headers.removeLast();
    }
    return grid;
}

class Gatherer {
public:
    Gatherer(const TracePtr& trace, const Options& options, const Room& room)
        : shared_(trace), trace_(*trace), options_(options), room_(room), quoter_(*trace, options.redact) {}

    Contents gather(const std::vector<Finding>& findings) const {
        const QString path = quoter_.path(trace_.path);
        const Coverage coverage = coverageOf(trace_);
        Contents contents{path.mid(path.lastIndexOf(u'/') + 1), QString::fromStdString(summarize(findings, coverage))};
        for (const Coverage::Gap& gap : coverage.gaps) {
            contents.gaps.push_back(quoter_.prose(gap.sentence));
        }
        const std::size_t shown = std::min(findings.size(), room_.findings);
        for (std::size_t index = 0; index < shown; ++index) {
            contents.chapters.push_back(chapterOf(findings[index], index < room_.detailed));
        }
        if (std::optional<Section> overview = overviewSection(trace_, quoter_, !options_.redact, room_.modules)) {
            contents.closing.push_back(std::move(*overview));
        }
        if (findings.empty()) {
            addGraph(nullptr, contents.closing);
        }
        if (const std::optional<std::string> repro = reproOf(trace_, findings, options_)) {
            const Listing script{quoter_.verbatim(*repro), QStringLiteral("python")};
            contents.closing.push_back({Kind::Repro, QStringLiteral("A short script with the same error"), {script}});
        }
        if (options_.partition) {
            contents.closing.push_back(partitionSection());
        }
        contents.closing.push_back(runSection(findings.size() - shown));
        return contents;
    }

private:
    Text place(StackId stack) const { return stack ? quoter_.prose(describePlace(trace_, stack)) : Text(); }

    Chapter chapterOf(const Finding& finding, bool isDetailed) const {
        Chapter chapter{finding.severity, quoter_.verbatim(kindId(finding.kind)), quoter_.prose(finding.message),
                        flattened(place(finding.causedAt ? finding.causedAt : finding.raisedAt))};
        if (finding.iteration) {
            chapter.location += chapter.location.isEmpty() ? QString() : QStringLiteral(", ");
            chapter.location += QStringLiteral("iteration %1").arg(*finding.iteration);
        }
        addStory(finding, chapter.sections);
        addFixes(finding, chapter.sections);
        if (isDetailed) {
            addGraph(&finding, chapter.sections);
            addHistory(finding, chapter.sections);
            addStacks(finding, chapter.sections);
        }
        return chapter;
    }

    void addStory(const Finding& finding, std::vector<Section>& sections) const {
        Section section{Kind::Story, QStringLiteral("What happened")};
        for (Excerpt& excerpt : excerptsOf(trace_, finding, quoter_)) {
            section.elements.emplace_back(std::move(excerpt));
        }
        for (const Message& note : finding.notes) {
            section.elements.emplace_back(Paragraph{quoter_.prose(note)});
        }
        if (!section.elements.empty()) {
            sections.push_back(std::move(section));
        }
    }

    void addFixes(const Finding& finding, std::vector<Section>& sections) const {
        if (finding.fixes.empty()) {
            return;
        }
        Section section{Kind::Fixes, QStringLiteral("How to fix it")};
        for (const Fix& fix : finding.fixes) {
            const Message status = standingOf(fix);
            const Message number =
                finding.fixes.size() > 1 ? compose("{}. ", &fix - finding.fixes.data() + 1) : Message();
            section.elements.emplace_back(Paragraph{quoter_.prose(number + fix.summary.sentence())});
            const Message standing = fix.caveat.empty() ? status : status + " " + fix.caveat.sentence();
            section.elements.emplace_back(Paragraph{quoter_.prose(standing), true});
            if (fix.patch) {
                section.elements.emplace_back(
                    Listing{quoter_.verbatim(quoter_.scrubbedPatch(fix)), QStringLiteral("diff")});
            }
        }
        sections.push_back(std::move(section));
    }

    Grid stepGrid(const Finding* finding) const {
        Grid grid{{QStringLiteral("Step"), QStringLiteral("What happens"), QStringLiteral("Line"),
                   QStringLiteral("Gradient norm")}};
        for (const ShownStep& shown : backwardSteps(trace_, finding, room_.steps, !options_.redact)) {
            if (shown.skipped > 0) {
                grid.rows.push_back(gapOf(shown.skipped, "step"));
            }
            const StackId stack = trace_.steps[shown.step].stack;
            grid.rows.push_back(
                {{plain(QString::number(shown.step.index + 1)),
                  quoter_.prose(describeStep(trace_, shown.step) + inModule(trace_, stack)), place(stack),
                  shown.gradientNorm ? plain(QString::number(*shown.gradientNorm, 'g', 4)) : Text()},
                 shown.isKey,
                 shown.step});
        }
        return withoutEmptyColumn(std::move(grid));
    }

    void addGraph(const Finding* finding, std::vector<Section>& sections) const {
        // A note with no place in the run, such as one on a whole model, has no neighbourhood.
        if (finding != nullptr && finding->story.empty() && !finding->node) {
            return;
        }
        Figure figure{neighbourhoodOf(trace_, finding, quoter_, room_.boxes), stepGrid(finding)};
        if (!figure.part.scene.boxes.empty()) {
            sections.push_back(
                {Kind::Graph, QStringLiteral("The graph and the steps of backward"), {std::move(figure)}});
        }
    }

    void addHistory(const Finding& finding, std::vector<Section>& sections) const {
        const StorageHistory history = storageHistory(trace_, finding, room_.storageEvents, !options_.redact);
        if (history.events.empty()) {
            return;
        }
        Grid grid{{QStringLiteral("Version"), QStringLiteral("What happens"), QStringLiteral("Line"),
                   QStringLiteral("Values")}};
        for (const StorageEvent& event : history.events) {
            if (event.skipped > 0) {
                grid.rows.push_back(gapOf(event.skipped, "event"));
            }
            grid.rows.push_back({{plain(QString::number(event.version)),
                                  quoter_.prose(event.description + inModule(trace_, event.stack)), place(event.stack),
                                  plainOf(event.values)},
                                 event.isKey});
        }
        const Paragraph subject{quoter_.prose("The storage of " + describeTensor(trace_, history.tensor) + "."), true};
        sections.push_back(
            {Kind::History, QStringLiteral("Version history"), {subject, withoutEmptyColumn(std::move(grid))}});
    }

    /// A step's callers, innermost first, with the middle of a deep stack left out.
    void addFrames(int number, StackId stack, Grid& grid) const {
        std::vector<StackId> frames = trace_.sources().unwind(stack);
        std::erase_if(frames, [&](StackId id) { return isModuleCall(trace_.sources().frame(id)); });
        constexpr std::size_t kAtEachEnd = 8;
        for (std::size_t depth = 0; depth < frames.size(); ++depth) {
            if (depth == kAtEachEnd && frames.size() > 2 * kAtEachEnd) {
                grid.rows.push_back(gapOf(frames.size() - 2 * kAtEachEnd, "frame"));
                depth = frames.size() - kAtEachEnd;
            }
            const Frame& frame = trace_.sources().frame(frames[depth]);
            const QString file = frame.file ? quoter_.path(trace_.sources().file(frame.file).path()) : QString();

            grid.rows.push_back(
                {{depth == 0 ? plain(QString::number(number)) : Text(),
                  plain(file + u':' + QString::number(frame.span.line)), code(quoter_.verbatim(frame.function.str()))},
                 depth == 0});
        }
    }

    void addStacks(const Finding& finding, std::vector<Section>& sections) const {
        Grid grid{{QStringLiteral("Story"), QStringLiteral("Frame"), QStringLiteral("Function")}};
        int number = 0;
        for (const StoryStep& step : finding.story) {
            ++number;
            if (step.stack && trace_.sources().frame(step.stack).caller) {
                addFrames(number, step.stack, grid);
            }
        }
        if (!grid.rows.empty()) {
            sections.push_back({Kind::Stacks, QStringLiteral("Call stacks"), {std::move(grid)}});
        }
    }

    Section partitionSection() const {
        const TriedPartition tried = partitionOf(shared_, options_);
        Section section{Kind::Partition, QStringLiteral("Min-cut partition")};
        if (tried.cut) {
            const std::string summary = partition::summaryText(*tried.cut, tried.gradientsMatch);
            section.elements.emplace_back(Listing{quoter_.verbatim(summary), QStringLiteral("text")});
        }
        if (!tried.objection.empty()) {
            section.elements.emplace_back(Paragraph{quoter_.prose(tried.objection.sentence())});
        }
        return section;
    }

    Message replayText() const {
        const ReplayCheck& replay = *trace_.replay;
        Message text = replay.agrees ? "Agrees with what PyTorch did." : "Differs from what PyTorch did.";
        if (!replay.opaqueOps.empty()) {
            text += compose(" Taken as recorded: {}.", listText(replay.opaqueOps, 8));
        }
        return text;
    }

    Section runSection(std::size_t findingsLeftOut) const {
        Grid grid{{QStringLiteral("Of the run"), QStringLiteral("Value")}};
        const auto add = [&](const QString& name, Text value) {
            grid.rows.push_back({{plain(name), std::move(value)}});
        };
        add(QStringLiteral("File"), code(quoter_.path(trace_.path)));
        const auto ops = std::count_if(trace_.ops.begin(), trace_.ops.end(),
                                       [](const OpRecord& op) { return op.phase == Phase::Program; });
        const auto calls =
            std::count_if(trace_.calls.begin(), trace_.calls.end(), [](const CallRecord& call) { return !call.outer; });
        add(QStringLiteral("Size"), plainOf(counted(ops, "op") + ", " + counted(calls, "backward call")));
        if (trace_.replay) {
            add(QStringLiteral("Replay"), quoter_.prose(replayText()));
        } else {
            add(QStringLiteral("Seed"), plain(QString::number(options_.run.seed)));
        }
        for (const auto& [name, version] : versionsOf(trace_)) {
            add(quoter_.verbatim(name), plain(quoter_.verbatim(version)));
        }
        Section section{Kind::Run, QStringLiteral("The run and its versions"), {std::move(grid)}};
        for (const std::string& remark : trace_.remarks) {
            section.elements.emplace_back(Paragraph{quoter_.prose(Message::quoted(remark))});
        }
        if (findingsLeftOut > 0) {
            section.elements.emplace_back(
                Paragraph{plainOf("This report leaves out " + counted(findingsLeftOut, "further finding") +
                                  ". The JSON report has all.")});
        }
        if (options_.redact) {
            section.elements.emplace_back(
                Paragraph{plainOf("Tensor values and the folders of files are left out."), true});
        }
        return section;
    }

    TracePtr shared_;
    const Trace& trace_;
    const Options& options_;
    const Room& room_;
    Quoter quoter_;
};

} // namespace

Listing::Line Listing::kindOf(const QString& line) const {
    if (language != u"diff") {
        return Line::Plain;
    }
    if (line.startsWith(u"--- ") || line.startsWith(u"+++ ") || line.startsWith(u"@@")) {
        return Line::Heading;
    }
    return line.startsWith(u'+') ? Line::Added : line.startsWith(u'-') ? Line::Removed : Line::Plain;
}

Contents gatherContents(const TracePtr& trace, const std::vector<Finding>& findings, const Options& options,
                        const Room& room) {
    return Gatherer(trace, options, room).gather(findings);
}

} // namespace retrograde::report
