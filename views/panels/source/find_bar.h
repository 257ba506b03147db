#pragma once

#include <QLineEdit>

class QPlainTextEdit;

namespace retrograde {

/// Finds text in an editor. Ctrl+F there brings it up, and Escape puts it away.
class FindBar : public QLineEdit {
    Q_OBJECT

public:
    explicit FindBar(QPlainTextEdit& editor);

private:
    bool eventFilter(QObject* watched, QEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;

    void findNext(bool backward);

    QPlainTextEdit& editor_;
};

} // namespace retrograde
