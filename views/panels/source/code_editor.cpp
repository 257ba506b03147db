#include "views/panels/source/code_editor.h"

#include "views/panels/common/badge.h"
#include "views/panels/common/text.h"

#include <QApplication>
#include <QPainter>
#include <QRegularExpression>
#include <QScrollBar>
#include <QTextBlock>
#include <QToolTip>

#include <algorithm>

namespace retrograde {
namespace {

constexpr int kIndent = 4;
constexpr int kMostBadgesOnALine = 3;

QTextCursor cursorOver(const QTextDocument& text, const CodeMark& mark) {
    const QTextBlock block = text.findBlockByNumber(mark.line - 1);
    if (!block.isValid() || mark.column < 0) {
        return {};
    }
    const int length = block.length() - 1;
    QTextCursor cursor(block);
    cursor.setPosition(block.position() + std::min(mark.column, length));
    cursor.setPosition(block.position() + (mark.endColumn < 0 ? length : std::min(mark.endColumn, length)),
                       QTextCursor::KeepAnchor);
    return cursor;
}

/// Of several marks on one line, the one that matters most colours it.
int weightOf(Role role) {
    constexpr int kWeights[] = {1, 2, 4, 0, 3};
    return kWeights[static_cast<std::size_t>(role)];
}

} // namespace

CodeEditor::CodeEditor() : gutter_(new QWidget(this)) {
    setAccessibleName(tr("Source code"));
    setFont(codeFont());
    setFrameShape(QFrame::NoFrame);
    setLineWrapMode(QPlainTextEdit::NoWrap);
    // A file dropped here is for the window to open.
    setAcceptDrops(false);
    gutter_->setAccessibleName(tr("Line numbers and breakpoints"));
    gutter_->setCursor(Qt::PointingHandCursor);
    gutter_->installEventFilter(this);
    connect(verticalScrollBar(), &QScrollBar::actionTriggered, this, [this] { followsCursor_ = false; });
    connect(this, &QPlainTextEdit::blockCountChanged, this, &CodeEditor::layOutGutter);
    connect(this, &QPlainTextEdit::updateRequest, gutter_, qOverload<>(&QWidget::update));
}

void CodeEditor::showDocument(QTextDocument* text, bool editable) {
    if (document() != text) {
        setExtraSelections({});
        marks_ = {};
        setDocument(text);
        setTabStopDistance(kIndent * QFontMetricsF(font()).horizontalAdvance(u' '));
        layOutGutter();
    }
    const Qt::TextInteractionFlags flags =
        editable ? Qt::TextEditorInteraction : Qt::TextSelectableByMouse | Qt::TextSelectableByKeyboard;
    if (textInteractionFlags() != flags) {
        setTextInteractionFlags(flags);
    }
}

void CodeEditor::setMarks(CodeMarks marks) {
    marks_ = std::move(marks);
    const Theme& theme = Theme::of(palette());
    QList<QTextEdit::ExtraSelection> selections;
    const auto shadeLine = [&](int line, const QColor& colour) {
        if (const QTextBlock block = document()->findBlockByNumber(line - 1); block.isValid()) {
            QTextCharFormat format;
            format.setBackground(colour);
            format.setProperty(QTextFormat::FullWidthSelection, true);
            selections.append({QTextCursor(block), format});
        }
    };
    std::vector<CodeMark> story = marks_.story;
    std::sort(story.begin(), story.end(),
              [](const CodeMark& a, const CodeMark& b) { return weightOf(a.role) < weightOf(b.role); });
    shadeLine(marks_.selected.line, theme.window);
    for (const CodeMark& mark : story) {
        shadeLine(mark.line, theme.tint(mark.role).fill);
    }
    if (const QTextCursor cursor = cursorOver(*document(), marks_.selected); !cursor.isNull()) {
        QTextCharFormat format;
        format.setUnderlineStyle(QTextCharFormat::SingleUnderline);
        format.setUnderlineColor(theme.accent);
        selections.append({cursor, format});
    }
    setExtraSelections(selections);
    layOutGutter();
    viewport()->update();
    gutter_->update();
}

void CodeEditor::reveal(int line) {
    const QTextBlock block = document()->findBlockByNumber(line - 1);
    if (!block.isValid()) {
        return;
    }
    const bool isInView = line >= lineAt(0) && line < lineAt(0) + viewport()->height() / fontMetrics().lineSpacing();
    if (textCursor().block() != block) {
        setTextCursor(QTextCursor(block));
    }
    followsCursor_ = true;
    if (!isInView) {
        centerCursor();
    }
}

int CodeEditor::badgeColumns() const {
    int most = 1;
    for (const CodeMark& mark : marks_.story) {
        const auto onLine = std::count_if(marks_.story.begin(), marks_.story.end(),
                                          [&](const CodeMark& other) { return other.line == mark.line; });
        most = std::max(most, static_cast<int>(onLine));
    }
    return std::min(most, kMostBadgesOnALine);
}

/// From left to right: breakpoint and arrow, line number, badges.
void CodeEditor::layOutGutter() {
    const int cell = fontMetrics().height();
    const int digits = fontMetrics().horizontalAdvance(QString::number(std::max(10, blockCount())));
    const int width = cell + digits + 4 + badgeColumns() * cell + 2;
    if (viewportMargins().left() != width) {
        setViewportMargins(width, 0, 0, 0);
    }
    gutter_->setGeometry(0, 0, width, contentsRect().height());
}

int CodeEditor::lineAt(int y) const {
    return cursorForPosition({0, y}).blockNumber() + 1;
}

/// Lines do not wrap, so a line's place follows from the first one in view.
QRectF CodeEditor::boxOf(const QTextBlock& block) const {
    const QTextBlock first = firstVisibleBlock();
    const QRectF top = blockBoundingGeometry(first).translated(contentOffset());
    const double height = first.layout()->lineCount() > 0 ? first.layout()->lineAt(0).height() : top.height();
    const double pitch = first.next().isValid() ? top.height() : height;
    return {0, top.top() + (block.blockNumber() - first.blockNumber()) * pitch, 1.0 * viewport()->width(), pitch};
}

int CodeEditor::middleOf(int line) const {
    return qRound(boxOf(document()->findBlockByNumber(line - 1)).center().y());
}

QRectF CodeEditor::badgeBox(const CodeMark& mark) const {
    const auto before = std::count_if(marks_.story.begin(), marks_.story.end(), [&](const CodeMark& other) {
        return other.line == mark.line && other.number < mark.number;
    });
    const int cell = fontMetrics().height();
    const int column = std::min(static_cast<int>(before), kMostBadgesOnALine - 1);
    const double left = gutter_->width() - 2 - (badgeColumns() - column) * cell;
    return {left, middleOf(mark.line) - (cell - 1) / 2.0, cell - 1.0, cell - 1.0};
}

QString CodeEditor::labelsOn(int line) const {
    QStringList labels;
    for (const CodeMark& mark : marks_.story) {
        if (mark.line == line) {
            labels.append(mark.label);
        }
    }
    return labels.join(u'\n');
}

void CodeEditor::paintGutter() {
    const Theme& theme = Theme::of(palette());
    const int cell = fontMetrics().height();
    QPainter painter(gutter_);
    painter.fillRect(gutter_->rect(), theme.base);
    painter.setRenderHint(QPainter::Antialiasing);
    painter.setFont(font());
    for (QTextBlock block = firstVisibleBlock(); block.isValid() && boxOf(block).top() < height();
         block = block.next()) {
        const int line = block.blockNumber() + 1;
        const QRectF box = boxOf(block);
        const QPointF centre(cell / 2.0 + 1, box.center().y());
        const double radius = cell * 0.33;
        painter.setPen(line == marks_.stepLine || line == marks_.selected.line ? theme.text : theme.faded.ink);
        painter.drawText(QRectF(0, box.top(), gutter_->width() - 6 - badgeColumns() * cell, box.height()),
                         Qt::AlignRight | Qt::AlignVCenter, QString::number(line));
        painter.setPen(QPen(theme.base, 1));
        if (std::find(marks_.breakpoints.begin(), marks_.breakpoints.end(), line) != marks_.breakpoints.end()) {
            painter.setBrush(theme.red.ink);
            painter.drawEllipse(centre, radius + 1, radius + 1);
        }
        if (line == marks_.stepLine) {
            painter.setBrush(theme.accent);
            painter.drawPolygon(QPolygonF({centre + QPointF(-radius + 1, -radius), centre + QPointF(radius + 1, 0),
                                           centre + QPointF(-radius + 1, radius)}));
        }
    }
    for (const CodeMark& mark : marks_.story) {
        if (mark.number > 0 && mark.line <= blockCount()) {
            paintBadge(painter, badgeBox(mark), mark.number, mark.role, theme);
        }
    }
}

/// After the end of its line, as far as there is room.
void CodeEditor::paintLabel(QPainter& painter, const CodeMark& mark) const {
    const QTextBlock block = document()->findBlockByNumber(mark.line - 1);
    QRectF room = block.isValid() ? boxOf(block) : QRectF();
    if (!room.intersects(viewport()->rect()) || block.layout()->lineCount() == 0) {
        return;
    }
    constexpr int kGap = 16;
    constexpr int kNarrowest = 70;
    const QTextLine line = block.layout()->lineAt(0);
    room.setLeft(contentOffset().x() + line.x() + line.naturalTextWidth() + kGap);
    if (room.width() >= kNarrowest) {
        painter.setPen(Theme::of(palette()).tint(mark.role).ink);
        painter.drawText(room.adjusted(0, 0, -4, 0), Qt::AlignRight | Qt::AlignVCenter,
                         painter.fontMetrics().elidedText(mark.label, Qt::ElideRight, qRound(room.width()) - 4));
    }
}

void CodeEditor::paintEvent(QPaintEvent* event) {
    QPlainTextEdit::paintEvent(event);
    QPainter painter(viewport());
    QFont italic = QApplication::font();
    italic.setItalic(true);
    painter.setFont(italic);
    for (const CodeMark& mark : marks_.story) {
        const bool isOutweighed = std::any_of(marks_.story.begin(), marks_.story.end(), [&](const CodeMark& other) {
            return other.line == mark.line &&
                   std::pair(weightOf(other.role), other.number) > std::pair(weightOf(mark.role), mark.number);
        });
        if (!isOutweighed) {
            paintLabel(painter, mark);
        }
    }
}

void CodeEditor::clickGutter(QPointF position) {
    for (const CodeMark& mark : marks_.story) {
        if (mark.number > 0 && badgeBox(mark).contains(position)) {
            Q_EMIT storyStepClicked(mark.number);
            return;
        }
    }
    Q_EMIT breakpointClicked(lineAt(qRound(position.y())));
}

bool CodeEditor::eventFilter(QObject* watched, QEvent* event) {
    if (watched == gutter_ && event->type() == QEvent::Paint) {
        paintGutter();
        return true;
    }
    if (watched == gutter_ && event->type() == QEvent::MouseButtonPress) {
        clickGutter(static_cast<QMouseEvent*>(event)->position());
        return true;
    }
    return QPlainTextEdit::eventFilter(watched, event);
}

bool CodeEditor::viewportEvent(QEvent* event) {
    if (event->type() != QEvent::ToolTip) {
        return QPlainTextEdit::viewportEvent(event);
    }
    const auto* help = static_cast<QHelpEvent*>(event);
    const int line = lineAt(help->y());
    const QString value = describer_ ? describer_(nameAt(help->pos()), line) : QString();
    QToolTip::showText(help->globalPos(), plainToolTip(value.isEmpty() ? labelsOn(line) : value), this);
    return true;
}

void CodeEditor::setDescriber(std::function<QString(const QString&, int)> describer) {
    describer_ = std::move(describer);
}

/// The dotted name up to the end of the word at a position. Empty if there is no word.
QString CodeEditor::nameAt(QPoint position) const {
    const QTextCursor cursor = cursorForPosition(position);
    if ((cursorRect(cursor).center() - position).manhattanLength() > fontMetrics().height()) {
        return {};
    }
    static const QRegularExpression dotted(QStringLiteral(R"(\w+(?:\.\w+)*)"),
                                           QRegularExpression::UseUnicodePropertiesOption);
    const int column = cursor.positionInBlock();
    for (const QRegularExpressionMatch& match : dotted.globalMatch(cursor.block().text())) {
        if (match.capturedStart() <= column && column <= match.capturedEnd()) {
            return match.captured().left(match.captured().indexOf(u'.', column - match.capturedStart()));
        }
    }
    return {};
}

void CodeEditor::mouseReleaseEvent(QMouseEvent* event) {
    QPlainTextEdit::mouseReleaseEvent(event);
    const QString name = nameAt(event->position().toPoint());
    if (event->button() == Qt::LeftButton && !textCursor().hasSelection() && !name.isEmpty()) {
        Q_EMIT nameClicked(name, textCursor().blockNumber() + 1);
    }
}

void CodeEditor::resizeEvent(QResizeEvent* event) {
    QPlainTextEdit::resizeEvent(event);
    layOutGutter();
    if (followsCursor_ && event->size().height() != event->oldSize().height() && !hasFocus()) {
        centerCursor();
    }
}

void CodeEditor::keyPressEvent(QKeyEvent* event) {
    const bool isEnter = event->key() == Qt::Key_Return || event->key() == Qt::Key_Enter;
    if (isReadOnly() || (!isEnter && event->key() != Qt::Key_Tab)) {
        QPlainTextEdit::keyPressEvent(event);
        return;
    }
    const QString before = textCursor().block().text().left(textCursor().positionInBlock());
    const QString level = before.startsWith(u'\t') ? QStringLiteral("\t") : QString(kIndent, u' ');
    if (isEnter) {
        const auto code = std::find_if(before.begin(), before.end(), [](QChar c) { return !c.isSpace(); });
        insertPlainText(u'\n' + before.left(code - before.begin()) +
                        (before.trimmed().endsWith(u':') ? level : QString()));
    } else if (!textCursor().hasSelection()) {
        insertPlainText(level);
    }
    ensureCursorVisible();
}

} // namespace retrograde
