#include "views/panels/source/find_bar.h"

#include <QKeyEvent>
#include <QPlainTextEdit>

namespace retrograde {

FindBar::FindBar(QPlainTextEdit& editor) : editor_(editor) {
    setAccessibleName(tr("Find in source"));
    setPlaceholderText(tr("Find. Enter goes to the next match, Shift+Enter back."));
    hide();
    editor.installEventFilter(this);
    installEventFilter(this);
    connect(this, &QLineEdit::textEdited, this, [this] {
        QTextCursor start = editor_.textCursor();
        start.setPosition(start.selectionStart());
        editor_.setTextCursor(start);
        findNext(false);
    });
}

bool FindBar::eventFilter(QObject* /*watched*/, QEvent* event) {
    const bool isKey = event->type() == QEvent::ShortcutOverride || event->type() == QEvent::KeyPress;
    if (!isKey || !static_cast<QKeyEvent*>(event)->matches(QKeySequence::Find)) {
        return false;
    }
    // Accepting the override keeps the key from the window, which would search the graph.
    event->accept();
    if (event->type() == QEvent::KeyPress) {
        show();
        setFocus();
        selectAll();
    }
    return true;
}

void FindBar::keyPressEvent(QKeyEvent* event) {
    if (event->matches(QKeySequence::Cancel)) {
        editor_.setFocus();
        hide();
    } else if (event->key() == Qt::Key_Return || event->key() == Qt::Key_Enter) {
        findNext(event->modifiers().testFlag(Qt::ShiftModifier));
    } else {
        QLineEdit::keyPressEvent(event);
    }
}

void FindBar::findNext(bool backward) {
    const QTextDocument::FindFlags flags = backward ? QTextDocument::FindBackward : QTextDocument::FindFlags();
    if (editor_.find(text(), flags)) {
        return;
    }
    const QTextDocument& whole = *editor_.document();
    if (const QTextCursor match = whole.find(text(), backward ? whole.characterCount() - 1 : 0, flags);
        !match.isNull()) {
        editor_.setTextCursor(match);
    }
}

} // namespace retrograde
