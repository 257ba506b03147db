#include "views/panels/verdict_bar.h"

#include "core/analysis/findings/wording.h"
#include "views/panels/common/badge.h"
#include "views/panels/common/text.h"

#include <QBoxLayout>
#include <QEvent>
#include <QLabel>
#include <QPainter>
#include <QPushButton>

namespace retrograde {
namespace {

/// A line number alone will do only if the whole story is in one file of the user's.
bool needsFileNames(const Trace& trace, const std::vector<StoryStep>& story) {
    return std::any_of(story.begin(), story.end(), [&](const StoryStep& step) {
        const bool isElsewhere = step.stack && locate(trace, step.stack).file != locate(trace, story.back().stack).file;
        return isElsewhere || locateInner(trace, step.stack);
    });
}

/// One step of the story: what happened, above where.
class StoryLink : public QAbstractButton {
public:
    StoryLink(const Trace& trace, const StoryStep& step, int number, bool namesFile)
        : role_(step.role), number_(number), code_(toQString(codeAt(trace, step.stack))) {
        const Location location = locate(trace, step.stack);
        const QString place = location ? placeText(trace, step.stack) : QString();
        if (location) {
            place_ = namesFile ? toQString(locationText(locateCode(trace, step.stack)))
                               : tr("line %1").arg(location.span.line);
        }
        label_ = plainText(step.label);
        setAccessibleName(tr("Step %1 of the story: %2, %3").arg(QString::number(number), label_, place));
        setToolTip(plainToolTip(tr("%1\n%2  %3").arg(label_, place, code_) +
                                (number <= 9 ? tr("\nAlt+%1").arg(number) : QString())));
        setCheckable(true);
        setCursor(Qt::PointingHandCursor);
        setFocusPolicy(Qt::TabFocus);
        setAttribute(Qt::WA_Hover);
        setSizePolicy(QSizePolicy::Maximum, QSizePolicy::Fixed);
    }

    QSize sizeHint() const override {
        const int where =
            fontMetrics().horizontalAdvance(place_) + kPadding + QFontMetrics(codeFont()).horizontalAdvance(code_);
        const int text = std::max(fontMetrics().horizontalAdvance(label_), std::min(where, kWidestPlace));
        return {textLeft() + text + kPadding + 2, (labelLines_ + 1) * fontMetrics().height() + 8};
    }
    void setLabelLines(int lines) {
        if (std::exchange(labelLines_, lines) != lines) {
            updateGeometry();
        }
    }
    QSize minimumSizeHint() const override { return {textLeft(), sizeHint().height()}; }

private:
    static constexpr int kPadding = 7;
    static constexpr int kWidestPlace = 380;

    int badgeSize() const { return fontMetrics().height() + 3; }
    int textLeft() const { return badgeSize() + 2 * kPadding; }
    /// Which link is current follows from the document's step.
    void nextCheckState() override {}

    void paintEvent(QPaintEvent* /*event*/) override {
        const Theme& theme = Theme::of(palette());
        const Tint& tint = theme.tint(role_);
        QPainter painter(this);
        painter.setRenderHint(QPainter::Antialiasing);
        const bool isLit = isChecked() || underMouse() || hasFocus();
        painter.setPen(
            QPen(isLit ? tint.ink : theme.border, isChecked() ? 2 : 1, hasFocus() ? Qt::DashLine : Qt::SolidLine));
        painter.setBrush(isChecked() ? tint.fill : theme.base);
        painter.drawRoundedRect(QRectF(rect()).adjusted(1, 1, -1, -1), 5, 5);
        paintBadge(painter, QRectF(kPadding, (height() - badgeSize()) / 2.0, badgeSize(), badgeSize()), number_, role_,
                   theme);

        QRect line(textLeft(), 4, width() - textLeft() - kPadding, fontMetrics().height());
        painter.setPen(theme.text);
        QString rest = label_;
        for (int left = labelLines_; left > 0; --left) {
            const QString fitting = fontMetrics().elidedText(rest, Qt::ElideRight, line.width());
            const qsizetype space = left > 1 && fitting != rest ? fitting.lastIndexOf(u' ') : -1;
            painter.drawText(line, Qt::AlignLeft, space > 0 ? rest.left(space) : fitting);
            rest = space > 0 ? rest.mid(space + 1) : QString();
            line.translate(0, line.height());
        }
        painter.setPen(theme.accent);
        painter.drawText(line, Qt::AlignLeft, fontMetrics().elidedText(place_, Qt::ElideLeft, line.width()));
        line.setLeft(line.left() + fontMetrics().horizontalAdvance(place_) + kPadding);
        painter.setPen(theme.mutedText);
        painter.setFont(codeFont());
        painter.drawText(line, Qt::AlignLeft, painter.fontMetrics().elidedText(code_, Qt::ElideRight, line.width()));
    }

    Role role_;
    int number_;
    int labelLines_ = 1;
    QString label_;
    QString place_;
    QString code_;
};

} // namespace

VerdictBar::VerdictBar(Document& document)
    : Panel(document, tr("Verdict")), kind_(new QLabel), sentence_(new QLabel), next_(new QPushButton),
      fix_(new QPushButton), gaps_(new QLabel), story_(new QWidget), storyLayout_(new QHBoxLayout(story_)) {
    QFont large = font();
    large.setPointSizeF(large.pointSizeF() * 1.15);
    for (QLabel* label : {kind_, sentence_}) {
        label->setFont(large);
        label->setTextFormat(Qt::RichText);
    }
    sentence_->setAccessibleName(tr("Verdict"));
    sentence_->setWordWrap(true);
    sentence_->setTextInteractionFlags(Qt::TextSelectableByMouse);
    gaps_->setAccessibleName(tr("Not examined"));
    gaps_->setTextFormat(Qt::RichText);
    gaps_->setWordWrap(true);
    gaps_->setTextInteractionFlags(Qt::TextSelectableByMouse);
    next_->setToolTip(tr("Next finding (F4)"));
    storyLayout_->setContentsMargins(0, 0, 0, 0);
    storyLayout_->setSpacing(4);

    auto* top = new QHBoxLayout;
    top->setSpacing(10);
    top->addWidget(kind_);
    top->addWidget(sentence_, 1);
    top->addWidget(next_);
    top->addWidget(fix_);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins(14, 7, 8, 7);
    layout->setSpacing(5);
    layout->addLayout(top);
    layout->addWidget(story_);
    layout->addWidget(gaps_);

    connect(fix_, &QPushButton::clicked, this, [this] { Q_EMIT fixRequested(0); });
    connect(next_, &QPushButton::clicked, this, [&document] {
        document.showFinding((document.findingIndex() + 1) % static_cast<int>(document.findings().size()));
    });
    connect(&document, &Document::findingChanged, this, &VerdictBar::invalidate);
    connect(&document, &Document::findingsUpdated, this, [this] {
        outdated_ = true;
        invalidate();
    });
}

void VerdictBar::changeEvent(QEvent* event) {
    outdated_ = outdated_ || event->type() == QEvent::PaletteChange;
    Panel::changeEvent(event);
}

void VerdictBar::refresh() {
    if (std::exchange(outdated_, false) || storyOf_ != document().findingIndex()) {
        storyOf_ = document().findingIndex();
        showVerdict();
        showStory();
        showGaps();
        update();
    }
    markCurrentLink();
}

const Tint& VerdictBar::tint() const {
    const Theme& theme = Theme::of(palette());
    if (const Finding* finding = document().finding()) {
        return theme.tint(finding->severity);
    }
    if (!document().coverage().complete()) {
        return theme.amber;
    }
    return document().trace() && !trace().calls.empty() ? theme.green : theme.grey;
}

QString VerdictBar::allClearText() const {
    if (trace().calls.empty()) {
        return tr("The run ended without calling backward, so there is only its forward to look at.");
    }
    return tr("%1 ran to the end. F10 steps through the run, and Ctrl+P shows what a partition would recompute.")
        .arg(toQString(counted(trace().calls.size(), "backward call")));
}

void VerdictBar::showVerdict() {
    const Finding* finding = document().finding();
    const auto count = std::ssize(document().findings());
    next_->setVisible(count > 1);
    next_->setText(tr("%1 of %2  ›").arg(document().findingIndex() + 1).arg(count));
    fix_->setVisible(finding != nullptr && !finding->fixes.empty());

    QString kind;
    if (finding != nullptr) {
        kind = glyph(finding->severity) + u' ' + toQString(capitalized(std::string(severityName(finding->severity))));
        if (finding->iteration) {
            kind = tr("%1 in iteration %2").arg(kind, countText(*finding->iteration));
        }
        // Notes come last, so if the first finding is one there is nothing worse.
        if (document().findings().front().severity == Severity::Note && document().coverage().complete()) {
            kind = tr("✓ No problems found.") + u' ' + kind;
        }
        sentence_->setText(toHtml(finding->message, kLongestVerdict));
    } else if (!document().trace()) {
        sentence_->clear();
    } else if (document().coverage().complete()) {
        kind = tr("✓ No problems found");
        sentence_->setText(allClearText());
    } else {
        kind = tr("? Not fully examined");
        sentence_->setText(tr("Nothing was found in the part that was."));
    }
    kind_->setText(QStringLiteral("<b style='color:%1'>%2</b>").arg(tint().ink.name(), kind));
    if (finding != nullptr && !finding->fixes.empty()) {
        const Fix& best = finding->fixes.front();
        fix_->setText(best.verified ? tr("✓ Verified fix…") : tr("Suggested fix…"));
        fix_->setToolTip(plainToolTip(plainText(best.summary)));
    }
}

void VerdictBar::showStory() {
    while (const QLayoutItem* item = storyLayout_->takeAt(0)) {
        delete item->widget();
        delete item;
    }
    const Finding* finding = document().finding();
    story_->setVisible(finding != nullptr && !finding->story.empty());
    const bool namesFile = finding != nullptr && needsFileNames(trace(), finding->story);
    for (int i = 0; finding != nullptr && i < std::ssize(finding->story); ++i) {
        auto* link = new StoryLink(trace(), finding->story[i], i + 1, namesFile);
        connect(link, &QAbstractButton::clicked, this, [this, i] { document().showStoryStep(i); });
        storyLayout_->addWidget(link);
    }
    storyLayout_->addStretch();
    wrapStory();
}

void VerdictBar::resizeEvent(QResizeEvent* /*event*/) {
    wrapStory();
}

/// Labels take a second line where they would be cut short.
void VerdictBar::wrapStory() {
    const auto links = story_->findChildren<QAbstractButton*>();
    const int room = width() - layout()->contentsMargins().left() - layout()->contentsMargins().right();
    int needed = 0;
    for (const QAbstractButton* link : links) {
        needed += link->sizeHint().width() + storyLayout_->spacing();
    }
    for (QAbstractButton* link : links) {
        static_cast<StoryLink*>(link)->setLabelLines(needed > room ? 2 : 1);
    }
}

void VerdictBar::showGaps() {
    const std::vector<Coverage::Gap>& gaps = document().coverage().gaps;
    gaps_->setVisible(!gaps.empty());
    if (gaps.empty()) {
        gaps_->clear();
        return;
    }
    QString html = toHtml(gaps.front().sentence, kLongestVerdict);
    if (gaps.size() > 1) {
        html += tr(" The Findings panel lists %1 more.").arg(gaps.size() - 1);
    }
    gaps_->setText(QStringLiteral("<b style='color:%1'>%2</b> %3")
                       .arg(Theme::of(palette()).amber.ink.name(), tr("Gap in coverage:"), html));
}

void VerdictBar::markCurrentLink() {
    const auto links = story_->findChildren<QAbstractButton*>();
    for (int i = 0; i < links.size(); ++i) {
        links[i]->setChecked(document().finding()->story[i].step == document().step());
    }
}

void VerdictBar::paintEvent(QPaintEvent* /*event*/) {
    const Theme& theme = Theme::of(palette());
    QColor wash = tint().fill;
    wash.setAlphaF(0.45F);
    QPainter painter(this);
    painter.fillRect(rect(), theme.base);
    painter.fillRect(rect(), wash);
    painter.fillRect(0, height() - 1, width(), 1, theme.border);
    painter.fillRect(0, 0, 4, height(), tint().ink);
}

} // namespace retrograde
