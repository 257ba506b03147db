#include "core/analysis/findings/wording.h"
#include "views/document/theme.h"
#include "views/report/sheet.h"
#include "views/report/writers.h"

#include <QAbstractTextDocumentLayout>
#include <QBuffer>
#include <QPainter>
#include <QPdfWriter>
#include <QTextBlock>
#include <QTextCursor>
#include <QTextDocument>

#include <algorithm>

namespace retrograde::report {
namespace {

/// At this resolution a unit of the page is a pixel of the window.
constexpr int kDotsPerInch = 96;
constexpr double kFooterHeight = 28;

constexpr const char16_t* kStyleSheet = uR"(
    h3 { font-size: medium; margin-top: 4px; margin-bottom: 6px; }
    p { margin-top: 6px; margin-bottom: 6px; }
    code, .source { font-family: 'DejaVu Sans Mono', monospace; }
    .source { white-space: pre-wrap; font-size: 11px; }
    .aside { color: #626b77; }
    .cell { font-size: 10px; border-bottom: 1px solid #d3d7dd; padding: 3px 6px; }
)";

/// Stands in for the document's images, and paints the sheet that each one names, as vectors.
class SheetPainter : public QObject, public QTextObjectInterface {
    Q_OBJECT
    Q_INTERFACES(QTextObjectInterface)

public:
    QSizeF intrinsicSize(QTextDocument* document, int /*position*/, const QTextFormat& format) override {
        // Leaves room for a heading above and a caption below.
        const QSizeF room = document->pageSize() - QSizeF(2, 110);
        const QSizeF size = sheetOf(format).size();
        return size * std::min({0.75, room.width() / size.width(), room.height() / size.height()});
    }

    void drawObject(QPainter* painter, const QRectF& rect, QTextDocument* /*document*/, int /*position*/,
                    const QTextFormat& format) override {
        const Sheet& sheet = sheetOf(format);
        const double scale = rect.width() / sheet.size().width();
        painter->save();
        painter->translate(rect.topLeft());
        painter->scale(scale, scale);
        sheet.paint(*painter);
        painter->restore();
    }

    std::vector<Sheet> sheets;

private:
    const Sheet& sheetOf(const QTextFormat& format) const { return sheets.at(format.toImageFormat().name().toUInt()); }
};

/// Writes the subset of HTML that QTextDocument lays out.
class Manuscript {
public:
    Manuscript(std::vector<Sheet>& sheets, const Options& options) : sheets_(sheets), options_(options) {}

    QString html(const Contents& contents) {
        add(u"<p class=aside>Retrograde report</p><p style='font-size:22px; margin:0'><b>%1</b></p><p>%2</p>",
            contents.title.toHtmlEscaped(), contents.summary.toHtmlEscaped());
        if (!contents.gaps.empty()) {
            writeGaps(contents.gaps);
        }
        for (const Chapter& chapter : contents.chapters) {
            write(chapter);
        }
        for (const Section& section : contents.closing) {
            write(section);
        }
        return html_;
    }

private:
    template <class... Strings>
    void add(QStringView pattern, const Strings&... strings) {
        html_ += pattern.arg(strings...);
    }

    void writeGaps(const std::vector<Text>& gaps) {
        add(u"<table width=100% cellspacing=0 cellpadding=10 style='margin-top:12px'><tr><td width=4 bgcolor=%1 "
            u"style='padding:0'></td>"
            "<td bgcolor=%2><p style='margin:0'><font color=%1><b>%3</b></font></p>",
            theme_.amber.ink.name(), theme_.amber.fill.name(), kGapsTitle);
        for (const Text& gap : gaps) {
            add(u"<p style='margin-bottom:0'>%1</p>", inlineHtml(gap));
        }
        html_ += u"</td></tr></table>";
    }

    void write(const Chapter& chapter) {
        const Tint& tint = theme_.tint(chapter.severity);
        add(u"<table width=100% cellspacing=0 cellpadding=10 style='margin-top:18px'><tr><td width=4 bgcolor=%1 "
            "style='padding:0'></td><td bgcolor=%2><p style='margin:0'><font color=%1><b>%3</b></font> &nbsp; "
            "<code>%4</code> &nbsp; %5</p><p style='font-size:15px; margin-bottom:0'>%6</p></td></tr></table>",
            tint.ink.name(), tint.fill.name(),
            QString::fromStdString(std::string(severityName(chapter.severity))).toUpper(), chapter.kind.toHtmlEscaped(),
            chapter.location.toHtmlEscaped(), inlineHtml(chapter.verdict));
        for (const Section& section : chapter.sections) {
            write(section);
        }
    }

    void write(const Section& section) {
        // A block between two tables loses its margins, so a blank line makes the space above.
        add(u"<p style='font-size:4px'>&nbsp;</p><h3>%1</h3>", section.title.toHtmlEscaped());
        for (const Element& element : section.elements) {
            std::visit([this](const auto& each) { this->write(each); }, element);
        }
    }

    void write(const Paragraph& paragraph) {
        add(paragraph.isAside ? u"<p class=aside>%1</p>" : u"<p>%1</p>", inlineHtml(paragraph.text));
    }

    void writeSourceRow(const QString& margin, const QString& html) {
        add(u"<tr><td class=source width=44 align=right style='padding-right:10px'><font color=%1>%2</font></td>"
            "<td class=source>%3</td></tr>",
            theme_.mutedText.name(), margin, html);
    }

    void write(const Excerpt::Line& line) {
        QString source = line.text.toHtmlEscaped();
        if (!line.marks.empty()) {
            const Excerpt::Mark& mark = line.marks.back();
            source = QStringLiteral("%1<span style='background:%2'>%3</span>%4")
                         .arg(line.text.left(mark.first).toHtmlEscaped(), theme_.tint(mark.role).fill.name(),
                              line.text.mid(mark.first, mark.end - mark.first).toHtmlEscaped(),
                              line.text.mid(mark.end).toHtmlEscaped());
        }
        writeSourceRow(line.number > 0 ? QString::number(line.number) : QString(), source);
        for (const Excerpt::Mark& mark : line.marks) {
            constexpr qsizetype kDeepestIndent = 48;
            constexpr double kCharacterWidth = 6.62;
            const int indent = qRound(kCharacterWidth * static_cast<double>(std::min(mark.first, kDeepestIndent)));
            writeSourceRow(
                {},
                QStringLiteral("<p style='margin:0 0 2px %1px; color:%2; font-family:sans-serif'><b>↑ %3</b> %4</p>")
                    .arg(QString::number(indent), theme_.tint(mark.role).ink.name(),
                         mark.number > 0 ? QString::number(mark.number) : QString(), inlineHtml(mark.label)));
        }
    }

    void write(const Excerpt& excerpt) {
        add(u"<table width=100% cellspacing=0 cellpadding=2 bgcolor=%1 style='margin-bottom:6px'><thead><tr>"
            "<td colspan=2 bgcolor=%2 class=source style='padding:4px 8px'>%3</td></tr></thead>",
            theme_.faded.fill.name(), theme_.grey.fill.name(), excerpt.path.toHtmlEscaped());
        for (const Excerpt::Line& line : excerpt.lines) {
            if (line.followsGap) {
                writeSourceRow(QStringLiteral("…"), {});
            }
            write(line);
        }
        html_ += u"</table>";
    }

    void write(const Listing& listing) {
        const Tint tints[] = {
            {theme_.faded.fill, theme_.text}, theme_.green, theme_.red, {theme_.faded.fill, theme_.mutedText}};
        html_ += u"<table width=100% cellspacing=0 style='margin-bottom:6px'>";
        for (const QString& line : listing.text.trimmed().split(u'\n')) {
            const Tint& tint = tints[static_cast<std::size_t>(listing.kindOf(line))];
            add(u"<tr><td class=source bgcolor=%1 style='color:%2; padding:1px 8px'>%3</td></tr>", tint.fill.name(),
                tint.ink.name(), line.toHtmlEscaped());
        }
        html_ += u"</table>";
    }

    void write(const Grid& grid) {
        html_ += u"<table width=100% cellspacing=0 style='border-collapse:collapse; margin-bottom:6px'><thead><tr>";
        for (const QString& header : grid.headers) {
            add(u"<th class=cell align=left>%1</th>", header.toHtmlEscaped());
        }
        html_ += u"</tr></thead>";
        for (const Grid::Row& row : grid.rows) {
            add(u"<tr bgcolor=%1>", (row.isKey ? theme_.amber.fill : theme_.base).name());
            for (const Text& cell : row.cells) {
                add(u"<td class=cell colspan=%1>%2</td>",
                    QString::number(row.cells.size() == 1 ? grid.headers.size() : 1), inlineHtml(cell));
            }
            html_ += u"</tr>";
        }
        html_ += u"</table>";
    }

    void write(const Figure& figure) {
        add(u"<p align=center><img src=%1></p><p class=aside>%2</p>", QString::number(sheets_.size()),
            figure.part.caption.toHtmlEscaped());
        sheets_.emplace_back(figure.part.scene, Text(), options_);
        if (!figure.steps.rows.empty()) {
            write(figure.steps);
        }
    }

    const Theme& theme_ = Theme::light();
    std::vector<Sheet>& sheets_;
    const Options& options_;
    QString html_;
};

/// QTextDocument has no "keep with next", so a heading that ends a page is sent to the following one.
void keepHeadingsWithText(QTextDocument& document) {
    constexpr double kRoomForSomeText = 70;
    const double pageHeight = document.pageSize().height();
    const auto pageOf = [&](double y) { return static_cast<int>(y / pageHeight); };
    for (QTextBlock block = document.begin(); block.isValid(); block = block.next()) {
        if (block.blockFormat().headingLevel() == 0) {
            continue;
        }
        const QRectF heading = document.documentLayout()->blockBoundingRect(block);
        const QRectF next = document.documentLayout()->blockBoundingRect(block.next());
        if (pageOf(heading.top()) != pageOf(std::max(next.bottom(), heading.bottom() + kRoomForSomeText))) {
            QTextBlockFormat format;
            format.setPageBreakPolicy(QTextFormat::PageBreak_AlwaysBefore);
            QTextCursor(block).mergeBlockFormat(format);
            document.markContentsDirty(0, document.characterCount());
        }
    }
}

void printPages(QPdfWriter& writer, QTextDocument& document) {
    const QSizeF size = document.pageSize();
    QPainter painter(&writer);
    for (int page = 0; page < document.pageCount(); ++page) {
        if (page > 0) {
            writer.newPage();
        }
        // The application's palette may be a dark one.
        QAbstractTextDocumentLayout::PaintContext context;
        context.palette.setColor(QPalette::Text, Theme::light().text);
        context.clip = QRectF({0, page * size.height()}, size);
        painter.save();
        painter.translate(-context.clip.topLeft());
        painter.setClipRect(context.clip);
        document.documentLayout()->draw(&painter, context);
        painter.restore();

        painter.setFont(document.defaultFont());
        painter.setPen(Theme::light().mutedText);
        painter.drawText(QRectF(0, size.height(), size.width(), kFooterHeight), Qt::AlignHCenter | Qt::AlignBottom,
                         QStringLiteral("%1 / %2").arg(page + 1).arg(document.pageCount()));
    }
}

} // namespace

QByteArray pdfOf(const Contents& contents, const Options& options) {
    QBuffer buffer;
    buffer.open(QIODevice::WriteOnly);
    QPdfWriter writer(&buffer);
    writer.setResolution(kDotsPerInch);
    writer.setPageLayout({QPageSize(QPageSize::A4), QPageLayout::Portrait, {18, 16, 18, 10}, QPageLayout::Millimeter});
    writer.setTitle(contents.title);
    writer.setCreator(QStringLiteral("Retrograde"));

    QFont font(QStringLiteral("DejaVu Sans"));
    font.setPixelSize(12);
    font.setHintingPreference(QFont::PreferNoHinting);
    // Ligatures would hide "float" and "finds" from a search.
    font.setStyleStrategy(QFont::PreferNoShaping);
    SheetPainter sheetPainter;
    QTextDocument document;
    document.documentLayout()->setPaintDevice(&writer);
    document.documentLayout()->registerHandler(QTextFormat::ImageObject, &sheetPainter);
    document.setDefaultFont(font);
    document.setUseDesignMetrics(true);
    document.setDocumentMargin(0);
    document.setDefaultStyleSheet(QString::fromUtf16(kStyleSheet));
    document.setHtml(Manuscript(sheetPainter.sheets, options).html(contents));
    document.setPageSize(QSizeF(writer.width(), writer.height() - kFooterHeight));
    keepHeadingsWithText(document);
    printPages(writer, document);
    return buffer.data();
}

} // namespace retrograde::report

#include "pdf.moc"
