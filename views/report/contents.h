#pragma once

// What a report says, apart from how it looks. HTML, Markdown and PDF each render this one value.

#include "views/report/export.h"
#include "views/report/neighbourhood.h"

#include <variant>

namespace retrograde::report {

struct Paragraph {
    Text text;
    bool isAside = false;
};

/// Source lines of one file, with the steps of a story under them.
struct Excerpt {
    struct Mark {
        /// Its place in the story, from 1. It is 0 on the user's call into a package, where the steps are.
        int number = 0;
        Role role = Role::Context;
        Text label;
        /// What it points at in the line's text.
        qsizetype first = 0;
        qsizetype end = 0;
    };
    struct Line {
        /// 0 if unknown.
        int number = 0;
        QString text;
        std::vector<Mark> marks;
        bool followsGap = false;
    };

    QString path;
    std::vector<Line> lines;
};

struct Listing {
    enum class Line : std::uint8_t { Plain, Added, Removed, Heading };

    Line kindOf(const QString& line) const;

    QString text;
    /// "python", "diff" or "text".
    QString language;
};

struct Grid {
    struct Row {
        /// A row with a single cell spans the columns.
        std::vector<Text> cells;
        bool isKey = false;
        /// The step that the row stands for, if any.
        StepId step;
    };

    QStringList headers;
    std::vector<Row> rows;
};

/// The graph round a finding, and the steps that lead to it.
struct Figure {
    Neighbourhood part;
    Grid steps;
};

using Element = std::variant<Paragraph, Excerpt, Listing, Grid, Figure>;

struct Section {
    /// From the most needed to the least. Where space is short, the last go first.
    enum class Kind : std::uint8_t { Story, Fixes, Run, Repro, Partition, Overview, History, Graph, Stacks };

    Kind kind = Kind::Story;
    QString title;
    std::vector<Element> elements;
};

/// One finding.
struct Chapter {
    Severity severity = Severity::Error;
    QString kind;
    Text verdict;
    /// The line to blame, and the iteration if there is one.
    QString location;
    std::vector<Section> sections;
};

struct Contents {
    /// The name of the file that was run.
    QString title;
    QString summary;
    /// A sentence for each part of the run that was not examined. It stands right under the summary.
    std::vector<Text> gaps;
    std::vector<Chapter> chapters;
    /// What belongs to the whole run.
    std::vector<Section> closing;
};

/// How much a format has room for.
struct Room {
    /// Findings with a story, and of those, the ones with a graph, steps and a history too.
    std::size_t findings = 100;
    std::size_t detailed = 10;
    std::size_t boxes = 0;
    std::size_t steps = 0;
    std::size_t storageEvents = 0;
    std::size_t modules = 0;
};

Contents gatherContents(const TracePtr& trace, const std::vector<Finding>& findings, const Options& options,
                        const Room& room);

/// The story as excerpts, one for each file, in the order in which the story comes to them.
std::vector<Excerpt> excerptsOf(const Trace& trace, const Finding& finding, const Quoter& quoter);

/// What stands above the gaps.
inline constexpr QStringView kGapsTitle = u"Not examined";

/// "made", "saved", "cause", "context" or "failed".
QString roleName(Role role);

} // namespace retrograde::report
