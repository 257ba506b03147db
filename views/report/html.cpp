#include "core/analysis/findings/wording.h"
#include "views/report/sheet.h"
#include "views/report/writers.h"

#include <QCryptographicHash>
#include <QFile>

// Q_INIT_RESOURCE works only outside namespaces.
static void linkTemplates() {
    Q_INIT_RESOURCE(report);
}

namespace retrograde::report {
namespace {

QString templateNamed(const QString& name) {
    linkTemplates();
    QFile file(QStringLiteral(":/report/") + name);
    if (!file.open(QIODevice::ReadOnly)) {
        throw std::logic_error("the program was built without its report templates");
    }
    return QString::fromUtf8(file.readAll());
}

QString severityText(Severity severity) {
    return QString::fromStdString(std::string(severityName(severity)));
}

/// Each character gets the colour of the last mark that covers it.
QString markedSource(const Excerpt::Line& line) {
    const auto markAt = [&](qsizetype at) {
        const auto covers = [&](const Excerpt::Mark& mark) { return mark.first <= at && at < mark.end; };
        return std::find_if(line.marks.rbegin(), line.marks.rend(), covers);
    };
    QString html;
    for (qsizetype first = 0, end = 0; first < line.text.size(); first = end) {
        const auto mark = markAt(first);
        while (end < line.text.size() && markAt(end) == mark) {
            ++end;
        }
        const QString text = line.text.mid(first, end - first).toHtmlEscaped();
        html += mark == line.marks.rend()
                    ? text
                    : QStringLiteral(R"(<mark class="%1">%2</mark>)").arg(roleName(mark->role), text);
    }
    return html;
}

/// The style sheet knows the states by these words.
QString stateWord(NodeState state) {
    constexpr const char* kWords[] = {"future", "",      "waiting", "ready",    "running",
                                      "done",   "freed", "failed",  "unreached"};
    return QString::fromLatin1(kWords[static_cast<std::size_t>(state)]);
}

QString statesAt(const Neighbourhood& part, StepId step) {
    QStringList states;
    for (int box = 0; box < std::ssize(part.scene.boxes); ++box) {
        states.append(stateWord(part.lookAt(box, step).state));
    }
    return states.join(u',');
}

class Page {
public:
    explicit Page(const Options& options) : options_(options) {}

    QString body(const Contents& contents) {
        add(u"<header><p class=product>Retrograde report</p><h1>%1</h1><p class=summary>%2</p></header>\n",
            contents.title.toHtmlEscaped(), contents.summary.toHtmlEscaped());
        if (!contents.gaps.empty()) {
            writeGaps(contents.gaps);
        }
        if (contents.chapters.size() > 1) {
            writeIndex(contents.chapters);
        }
        int number = 0;
        for (const Chapter& chapter : contents.chapters) {
            write(chapter, ++number);
        }
        html_ += u"<article>";
        for (const Section& section : contents.closing) {
            write(section);
        }
        return html_ + QStringLiteral("</article>\n");
    }

private:
    /// All the arguments go in at once, so a "%1" in one of them stays as it is.
    template <class... Strings>
    void add(QStringView pattern, const Strings&... strings) {
        html_ += pattern.arg(strings...);
    }

    void writeGaps(const std::vector<Text>& gaps) {
        add(u"<section class=\"verdict warning gaps\"><h3>%1</h3><ul>", kGapsTitle);
        for (const Text& gap : gaps) {
            add(u"<li>%1</li>\n", inlineHtml(gap));
        }
        html_ += u"</ul></section>\n";
    }

    void writeIndex(const std::vector<Chapter>& chapters) {
        html_ += u"<nav><ol>";
        int number = 0;
        for (const Chapter& chapter : chapters) {
            add(u"<li><span class=\"badge %1\">%1</span> <a href=\"#finding-%2\">%3</a></li>\n",
                severityText(chapter.severity), QString::number(++number), inlineHtml(chapter.verdict));
        }
        html_ += u"</ol></nav>\n";
    }

    void write(const Chapter& chapter, int number) {
        add(u"<article id=\"finding-%1\"><div class=\"verdict %2\"><p><span class=\"badge %2\">%2</span> "
            "<span class=kind>%3</span> <span class=place>%4</span></p><h2>%5</h2></div>\n",
            QString::number(number), severityText(chapter.severity), chapter.kind.toHtmlEscaped(),
            chapter.location.toHtmlEscaped(), inlineHtml(chapter.verdict));
        for (const Section& section : chapter.sections) {
            write(section);
        }
        html_ += u"</article>\n";
    }

    void write(const Section& section) {
        add(u"<details%1><summary><h3>%2</h3></summary>\n",
            section.kind == Section::Kind::Stacks ? QString() : QStringLiteral(" open"), section.title.toHtmlEscaped());
        for (const Element& element : section.elements) {
            std::visit([this](const auto& each) { this->write(each); }, element);
        }
        html_ += u"</details>\n";
    }

    void write(const Paragraph& paragraph) {
        add(paragraph.isAside ? u"<p class=aside>%1</p>\n" : u"<p>%1</p>\n", inlineHtml(paragraph.text));
    }

    void write(const Excerpt& excerpt) {
        add(u"<div class=excerpt><div class=path>%1</div><table>\n", excerpt.path.toHtmlEscaped());
        for (const Excerpt::Line& line : excerpt.lines) {
            html_ += line.followsGap ? u"<tr><th>⋮</th><td></td></tr>\n" : u"";
            if (line.number > 0) {
                add(u"<tr><th>%1</th><td class=source>%2</td></tr>\n", QString::number(line.number),
                    markedSource(line));
            }
            for (const Excerpt::Mark& mark : line.marks) {
                // An invisible copy of the start of the line puts the label under its mark, whatever the characters.
                add(u"<tr><th></th><td><div class=\"label %1\"><span class=indent aria-hidden=true>%2</span>"
                    "<b>%3</b><span>%4</span></div></td></tr>\n",
                    roleName(mark.role), line.text.left(mark.first).toHtmlEscaped(),
                    mark.number > 0 ? QString::number(mark.number) : QStringLiteral("→"), inlineHtml(mark.label));
            }
        }
        html_ += u"</table></div>\n";
    }

    void write(const Listing& listing) {
        html_ += u"<pre>";
        for (const QString& line : listing.text.trimmed().split(u'\n')) {
            const Listing::Line kind = listing.kindOf(line);
            const char16_t* patterns[] = {u"%1\n", u"<ins>%1\n</ins>", u"<del>%1\n</del>", u"<i>%1\n</i>"};
            add(patterns[static_cast<std::size_t>(kind)], line.toHtmlEscaped());
        }
        html_ += u"</pre>\n";
    }

    void write(const Grid& grid, const Neighbourhood* part = nullptr) {
        html_ += u"<div class=grid><table><thead><tr>";
        for (const QString& header : grid.headers) {
            add(u"<th>%1</th>", header.toHtmlEscaped());
        }
        html_ += u"</tr></thead><tbody>\n";
        for (const Grid::Row& row : grid.rows) {
            if (row.cells.size() == 1) {
                add(u"<tr class=gap><td colspan=%1>%2</td></tr>\n", QString::number(grid.headers.size()),
                    inlineHtml(row.cells.front()));
                continue;
            }
            html_ += row.isKey ? u"<tr class=key" : u"<tr";
            if (part != nullptr) {
                add(u" data-states=\"%1\"", statesAt(*part, row.step));
            }
            html_ += u'>';
            for (const Text& cell : row.cells) {
                add(u"<td>%1</td>", inlineHtml(cell));
            }
            html_ += u"</tr>\n";
        }
        html_ += u"</tbody></table></div>\n";
    }

    /// The scene is painted once with no states, and the script shows each step's states in a layer above it.
    void write(const Figure& figure) {
        const graph::Scene& scene = figure.part.scene;
        Sheet sheet(scene, {}, options_);
        sheet.clearStates();
        add(u"<figure><div class=canvas tabindex=0><div class=sheet>%1", sheet.svg());
        for (int index = 0; index < std::ssize(scene.boxes); ++index) {
            const graph::Box& box = scene.boxes[index];
            const QRectF rect = sheet.boxRect(index);
            QStringList tip{box.title, box.detail};
            for (const graph::Note& note : box.notes) {
                tip.append(note.text);
            }
            add(u"<div class=\"box%1\" data-state=\"%2\" style=\"left:%3px;top:%4px;width:%5px;height:%6px\" "
                "title=\"%7\"></div>\n",
                index == scene.focus ? QStringLiteral(" focus") : QString(), stateWord(box.look.state),
                QString::number(rect.x()), QString::number(rect.y()), QString::number(rect.width()),
                QString::number(rect.height()), tip.join(u'\n').toHtmlEscaped());
        }
        html_ += u"</div></div>";
        if (!figure.steps.rows.empty()) {
            write(figure.steps, &figure.part);
        }
        add(u"<figcaption>%1</figcaption></figure>\n", figure.part.caption.toHtmlEscaped());
    }

    const Options& options_;
    QString html_;
};

} // namespace

QByteArray htmlOf(const Contents& contents, const Options& options) {
    const QString script = templateNamed(QStringLiteral("page.js"));
    // The page's policy lets this one script run and nothing load, as a second guard behind the escaping.
    const QByteArray hash = QCryptographicHash::hash(script.toUtf8(), QCryptographicHash::Sha256).toBase64();
    return templateNamed(QStringLiteral("page.html"))
        .arg(QString::fromLatin1(hash), contents.title.toHtmlEscaped(), templateNamed(QStringLiteral("page.css")),
             Page(options).body(contents), script)
        .toUtf8();
}

} // namespace retrograde::report
