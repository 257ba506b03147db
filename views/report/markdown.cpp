#include "core/analysis/findings/wording.h"
#include "views/report/writers.h"

#include <QRegularExpression>

#include <algorithm>
#include <numeric>

namespace retrograde::report {
namespace {

/// Backticks that outnumber any run of them in the text.
QString fenceFor(const QString& text, qsizetype atLeast) {
    qsizetype run = 0;
    for (const QChar character : text) {
        run = character == u'`' ? run + 1 : 0;
        atLeast = std::max(atLeast, run + 1);
    }
    return {atLeast, u'`'};
}

QString codeSpan(const QString& text) {
    const QString fence = fenceFor(text, 1);
    const QString padding = fence.size() > 1 ? QStringLiteral(" ") : QString();
    return text.isEmpty() ? text : fence + padding + text + padding + fence;
}

QString fenced(const QString& text, const QString& language) {
    const QString fence = fenceFor(text, 3);
    return fence + language + u'\n' + text + (text.endsWith(u'\n') ? QString() : QStringLiteral("\n")) + fence;
}

QString backslashed(QString text) {
    // An underscore inside a word starts no emphasis.
    static const QRegularExpression markup(QStringLiteral(R"((?=[\\`*\[\]<>&~$#]|(?<![a-zA-Z\d])_|_(?![a-zA-Z\d])))"));
    return text.replace(markup, QStringLiteral("\\"));
}

/// GitHub turns mentions, issue numbers and addresses into links whatever the escapes, except in code.
QString escaped(const QString& text) {
    static const QRegularExpression linking(QStringLiteral(R"(\S*(?:@\w|#\d|://|www\.)\S*)"));
    QString result;
    qsizetype done = 0;
    for (const QRegularExpressionMatch& word : linking.globalMatch(text)) {
        result += backslashed(text.mid(done, word.capturedStart() - done)) + codeSpan(word.captured());
        done = word.capturedEnd();
    }
    return result + backslashed(text.mid(done));
}

/// On one line, so that nothing in the text can start a block.
QString inlineText(const Text& text) {
    QString result;
    for (const Phrase& phrase : text) {
        const QString line = QString(phrase.text).replace(u'\n', u' ');
        const QString piece = phrase.isCode ? codeSpan(line) : escaped(line);
        // Two code spans that touch would read as one fence.
        result += result.endsWith(u'`') && piece.startsWith(u'`') ? u' ' + piece : piece;
    }
    return result.trimmed();
}

/// Blanks or carets as wide as the text is in a fixed-width font.
QString underlay(const QString& text, QChar fill) {
    QString result;
    for (const char32_t point : text.toUcs4()) {
        const QChar::Script script = QChar::script(point);
        const bool isWide = script == QChar::Script_Han || script == QChar::Script_Hangul ||
                            script == QChar::Script_Hiragana || script == QChar::Script_Katakana || point >= 0x1f300;
        result += point == U'\t' ? QStringLiteral("\t") : QString(QChar::isMark(point) ? 0 : isWide ? 2 : 1, fill);
    }
    return result;
}

QString written(const Paragraph& paragraph) {
    static const QRegularExpression listMarker(QStringLiteral(R"(^(?:\d+(?=[.)])|(?=[-+=])))"));
    QString text = inlineText(paragraph.text);
    if (const QRegularExpressionMatch marker = listMarker.match(text); marker.hasMatch()) {
        text.insert(marker.capturedEnd(), u'\\');
    }
    return text;
}

QString written(const Excerpt& excerpt) {
    const qsizetype digits = QString::number(excerpt.lines.back().number).size();
    const QString margin = QString(digits, u' ') + QStringLiteral(" | ");
    QString text;
    for (const Excerpt::Line& line : excerpt.lines) {
        text += line.followsGap ? QStringLiteral("...\n") : QString();
        if (line.number > 0) {
            text += QString::number(line.number).rightJustified(digits) + QStringLiteral(" | ") + line.text + u'\n';
        }
        for (const Excerpt::Mark& mark : line.marks) {
            text += margin + underlay(line.text.left(mark.first), u' ') +
                    underlay(line.text.mid(mark.first, mark.end - mark.first), u'^') +
                    (mark.number > 0 ? QStringLiteral(" (%1) ").arg(mark.number) : QStringLiteral(" ")) +
                    flattened(mark.label).replace(u'\n', u' ') + u'\n';
        }
    }
    return QStringLiteral("In %1:\n\n").arg(inlineText(code(excerpt.path))) + fenced(text, QStringLiteral("text"));
}

QString written(const Listing& listing) {
    return fenced(listing.text, listing.language);
}

QString written(const Grid& grid) {
    QString table = QStringLiteral("| %1 |\n|").arg(grid.headers.join(QStringLiteral(" | "))) +
                    QStringLiteral(" --- |").repeated(grid.headers.size());
    for (const Grid::Row& row : grid.rows) {
        table += row.cells.size() == 1 ? QStringLiteral("\n| |") : QStringLiteral("\n|");
        for (const Text& cell : row.cells) {
            const QString text = inlineText(cell).replace(u'|', QStringLiteral("\\|"));
            const bool isBold = row.isKey && &cell == &row.cells.front() && !text.isEmpty();
            table += (isBold ? QStringLiteral(" **%1** |") : QStringLiteral(" %1 |")).arg(text);
        }
    }
    return table;
}

QString written(const Figure& figure) {
    QString text = fenced(mermaidOf(figure.part.scene), QStringLiteral("mermaid")) + QStringLiteral("\n\n") +
                   escaped(figure.part.caption);
    return figure.steps.rows.empty() ? text : text + QStringLiteral("\n\n") + written(figure.steps);
}

QString written(const Section& section) {
    QString body;
    for (const Element& element : section.elements) {
        body += std::visit([](const auto& each) { return written(each); }, element) + QStringLiteral("\n\n");
    }
    using enum Section::Kind;
    if (section.kind == Story) {
        return body;
    }
    const bool isFolded = section.kind == History || section.kind == Graph || section.kind == Stacks;
    return (isFolded ? QStringLiteral("<details><summary>%1</summary>\n\n%2</details>\n\n")
                     : QStringLiteral("#### %1\n\n%2"))
        .arg(section.title, body);
}

QString written(const Chapter& chapter) {
    const QString severity = QString::fromStdString(capitalized(std::string(severityName(chapter.severity))));
    const QString where =
        chapter.location.isEmpty() ? QString() : QStringLiteral(" · ") + inlineText(plain(chapter.location));
    return QStringLiteral("### %1: %2%3\n\n%4\n\n")
        .arg(severity, codeSpan(chapter.kind), where, written(Paragraph{chapter.verdict}));
}

/// Under the summary, which it qualifies. A run with very many gaps must leave room for its findings.
QString writtenGaps(const std::vector<Text>& gaps) {
    constexpr qsizetype kLongest = 4000;
    if (gaps.empty()) {
        return {};
    }
    QString text = QStringLiteral("**%1:**\n\n").arg(kGapsTitle);
    std::size_t shown = 0;
    for (; shown < gaps.size() && text.size() < kLongest; ++shown) {
        text += QStringLiteral("- %1\n").arg(written(Paragraph{gaps[shown]}));
    }
    if (shown < gaps.size()) {
        text += QStringLiteral("- And %1 more, which the HTML report lists.\n").arg(gaps.size() - shown);
    }
    return text + u'\n';
}

/// A part that is kept or left out whole.
struct Part {
    QByteArray text;
    QString name;
    /// The lowest ranks are kept first.
    int rank = 0;
    /// The part without which it makes no sense, or -1.
    int parent = -1;
    bool isKept = false;
};

/// The first finding and what belongs to the run come before the verdicts of the others, and then their details.
std::vector<Part> partsOf(const Contents& contents) {
    constexpr int kLater = 100;
    std::vector<Part> parts;
    const auto addSections = [&](const std::vector<Section>& sections, int rank, int parent) {
        for (const Section& section : sections) {
            parts.push_back(
                {written(section).toUtf8(), section.title, rank + 1 + static_cast<int>(section.kind), parent});
        }
    };
    for (const Chapter& chapter : contents.chapters) {
        const int rank = parts.empty() ? 0 : kLater;
        parts.push_back({written(chapter).toUtf8(), QStringLiteral("Further findings"), rank});
        addSections(chapter.sections, rank, static_cast<int>(parts.size()) - 1);
    }
    addSections(contents.closing, 0, -1);
    return parts;
}

} // namespace

QByteArray markdownOf(const Contents& contents) {
    constexpr qsizetype kRoomForApology = 512;
    QByteArray text = QStringLiteral("## %1: %2\n\n").arg(inlineText(code(contents.title)), contents.summary).toUtf8();
    text += writtenGaps(contents.gaps).toUtf8();
    std::vector<Part> parts = partsOf(contents);
    std::vector<std::size_t> order(parts.size());
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(), [&](auto a, auto b) { return parts[a].rank < parts[b].rank; });

    qsizetype room = kLongestMarkdown - kRoomForApology - text.size();
    QStringList leftOut;
    for (const std::size_t index : order) {
        Part& part = parts[index];
        part.isKept = part.text.size() <= room && (part.parent < 0 || parts[part.parent].isKept);
        if (part.isKept) {
            room -= part.text.size();
        } else if (!leftOut.contains(part.name)) {
            leftOut.append(part.name);
        }
    }
    for (const Part& part : parts) {
        text += part.isKept ? part.text : QByteArray();
    }
    if (!leftOut.isEmpty()) {
        text += QStringLiteral("*Some sections are left out to fit a GitHub issue (%1). The HTML report has them.*\n\n")
                    .arg(leftOut.join(QStringLiteral("; ")))
                    .toUtf8();
    }
    return text.chopped(1);
}

} // namespace retrograde::report
