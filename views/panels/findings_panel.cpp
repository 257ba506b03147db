#include "views/panels/findings_panel.h"

#include "core/analysis/findings/wording.h"
#include "views/document/theme.h"
#include "views/panels/common/text.h"

#include <QBoxLayout>
#include <QTextBrowser>

namespace retrograde {
namespace {

/// With more findings than this, the list shows those around the current one.
constexpr int kMostListed = 50;

QString heading(const QString& text) {
    return QStringLiteral("<p class='heading'>%1</p>").arg(text.toUpper().toHtmlEscaped());
}

QString paragraph(const QString& html) {
    return QStringLiteral("<p>%1</p>").arg(html);
}

QString link(const char* action, std::size_t index, const QString& html) {
    return QStringLiteral("<a href='%1:%2'>%3</a>").arg(QLatin1String(action), QString::number(index), html);
}

QString coloured(const QColor& colour, const QString& html) {
    return QStringLiteral("<span style='color:%1'>%2</span>").arg(colour.name(), html);
}

} // namespace

FindingsPanel::FindingsPanel(Document& document) : Panel(document, tr("Findings")), browser_(new QTextBrowser) {
    browser_->setAccessibleName(tr("Details of the finding"));
    browser_->setFrameShape(QFrame::NoFrame);
    browser_->setOpenLinks(false);
    browser_->document()->setDocumentMargin(8);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins(0, 0, 0, 0);
    layout->addWidget(browser_);
    setFocusProxy(browser_);

    connect(browser_, &QTextBrowser::anchorClicked, this, &FindingsPanel::follow);
    for (const auto signal : {&Document::findingChanged, &Document::findingsUpdated}) {
        connect(&document, signal, this, &FindingsPanel::invalidate);
    }
}

void FindingsPanel::setTryingFixes(bool trying) {
    tryingFixes_ = trying;
    invalidate();
}

void FindingsPanel::follow(const QUrl& link) {
    const int index = link.path().toInt();
    if (link.scheme() == u"finding") {
        document().showFinding(index);
    } else if (link.scheme() == u"fix") {
        Q_EMIT fixRequested(index);
    } else if (link.scheme() == u"first") {
        Q_EMIT runFirstRequested(index);
    } else if (link.scheme() == u"stack") {
        document().select({.stack = StackId(index)});
    }
}

void FindingsPanel::refresh() {
    QString html = QStringLiteral("<style>p { margin: 0 0 6px 0; } a { text-decoration: none; color: %2; }"
                                  ".heading { color: %1; font-size: small; font-weight: bold; margin: 8px 0 3px 0; }"
                                  "</style>")
                       .arg(Theme::of(palette()).mutedText.name(), Theme::of(palette()).accent.name());
    if (const Finding* finding = document().finding()) {
        html += listHtml() + fixesHtml(*finding) + heading(tr("Why: %1").arg(toQString(kindId(finding->kind))));
        if (finding->notes.empty() || plainText(finding->message).size() > kLongestVerdict) {
            html += paragraph(toHtml(finding->message));
        }
        for (const Message& note : finding->notes) {
            html += paragraph(toHtml(note));
        }
        html += racesHtml(*finding);
    }
    if (document().trace()) {
        html += gapsHtml() + runHtml();
    }
    // Stepping changes none of this, and setting it again would lose the scroll position.
    if (html != shown_) {
        shown_ = html;
        browser_->setHtml(html);
    }
}

QString FindingsPanel::listHtml() const {
    const std::vector<Finding>& findings = document().findings();
    if (findings.size() < 2) {
        return {};
    }
    const Theme& theme = Theme::of(palette());
    const int first = std::max(0, document().findingIndex() - kMostListed / 2);
    QString rows;
    for (int i = first; i < std::min<int>(first + kMostListed, static_cast<int>(findings.size())); ++i) {
        const Finding& finding = findings[i];
        const StackId stack = finding.causedAt ? finding.causedAt : finding.raisedAt;
        const Location location = locate(trace(), stack);
        const QString place = locateInner(trace(), stack) ? placeText(trace(), stack).toHtmlEscaped()
                                                          : tr("line %1").arg(location.span.line);
        const QString kind = toQString(kindId(finding.kind)).toHtmlEscaped();
        rows +=
            QStringLiteral("%1 %2 %3<br>")
                .arg(coloured(theme.tint(finding.severity).ink, glyph(finding.severity)),
                     i == document().findingIndex() ? QStringLiteral("<b>%1</b>").arg(kind) : link("finding", i, kind),
                     location ? coloured(theme.mutedText, place) : QString());
    }
    rows.chop(static_cast<int>(std::size("<br>")) - 1);
    return heading(toQString(counted(findings.size(), "finding"))) + paragraph(rows);
}

QString FindingsPanel::fixesHtml(const Finding& finding) const {
    const Theme& theme = Theme::of(palette());
    if (finding.fixes.empty()) {
        return tryingFixes_ ? heading(tr("Fixes")) + paragraph(coloured(theme.mutedText, tr("Trying fixes…")))
                            : QString();
    }
    QString html = heading(tr("Fixes"));
    for (std::size_t i = 0; i < finding.fixes.size(); ++i) {
        const Fix& fix = finding.fixes[i];
        QString text = toHtml(fix.summary) + QStringLiteral("<br>");
        if (!fix.caveat.empty()) {
            text += coloured(theme.mutedText, toHtml(fix.caveat)) + QStringLiteral("<br>");
        }
        text += fix.verified ? coloured(theme.green.ink, tr("✓ ") + toHtml(standingOf(fix)))
                             : coloured(theme.amber.ink, toHtml(standingOf(fix)));
        if (fix.patch) {
            text += u' ' + link("fix", i, fix.patchedSource ? tr("Preview and apply…") : tr("Show the patch…"));
        }
        html += paragraph(text);
    }
    return html;
}

QString FindingsPanel::racesHtml(const Finding& finding) const {
    if (finding.racesWith.empty()) {
        return {};
    }
    const auto choice = [&](std::size_t index) {
        const Finding& rival = document().findings()[index];
        const std::string node = rival.node ? trace().nodes[rival.node].name.str() : std::string(kindId(rival.kind));
        return paragraph(link("first", index, tr("Replay with %1 first").arg(toHtml(asCode(node)))));
    };
    QString html =
        heading(tr("Race")) +
        paragraph(tr("These errors do not depend on each other, so on several devices either may come first.")) +
        choice(document().findingIndex());
    for (std::size_t i = 0; i < std::min<std::size_t>(finding.racesWith.size(), kMostListed); ++i) {
        html += choice(finding.racesWith[i]);
    }
    return html;
}

QString FindingsPanel::gapsHtml() const {
    const Coverage& coverage = document().coverage();
    if (coverage.complete()) {
        return {};
    }
    const QString mark = coloured(Theme::of(palette()).amber.ink, glyph(Severity::Warning)) + u' ';
    QString html = heading(tr("Not examined"));
    for (const Coverage::Gap& gap : coverage.gaps) {
        const QString way = gap.stack ? u' ' + link("stack", gap.stack.index, tr("Show the line")) : QString();
        html += paragraph(mark + toHtml(gap.sentence) + way);
    }
    return html;
}

QString FindingsPanel::runHtml() const {
    const Theme& theme = Theme::of(palette());
    QString html = heading(tr("This run")) +
                   paragraph(toQString(listText(std::vector{counted(trace().steps.size(), "step"),
                                                            counted(trace().nodes.size(), "node"),
                                                            counted(trace().slots.size(), "saved tensor"),
                                                            counted(trace().calls.size(), "backward call")}) +
                                       "."));
    for (const std::string& remark : trace().remarks) {
        html += paragraph(toQString(remark).toHtmlEscaped());
    }
    if (const auto& replay = trace().replay) {
        html +=
            paragraph(replay->agrees ? coloured(theme.green.ink, tr("✓ The replay agrees with what PyTorch did."))
                                     : coloured(theme.amber.ink, tr("▲ The replay differs from what PyTorch did.")));
        if (replay->worstGradientError) {
            html += paragraph(tr("Its gradients differ from the recorded ones by at most %1, relatively.")
                                  .arg(numberText(*replay->worstGradientError, 2)));
        }
        if (!replay->opaqueOps.empty()) {
            html += paragraph(tr("Taken from the recording and not computed: %1.")
                                  .arg(toQString(listText(replay->opaqueOps, 8)).toHtmlEscaped()));
        }
    }
    QStringList versions;
    for (const auto& [name, version] : trace().versions) {
        versions.append(toQString(name) + u' ' + toQString(version));
    }
    return html + paragraph(coloured(theme.mutedText, versions.join(QStringLiteral(" · ")).toHtmlEscaped()));
}

} // namespace retrograde
