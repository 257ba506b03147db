#pragma once

#include "views/document/theme.h"

#include <QPlainTextEdit>

#include <functional>

namespace retrograde {

/// Something to point out in the text. Lines count from 1, and columns are UTF-16 positions; without
/// columns a mark covers its whole line.
struct CodeMark {
    int line = 0;
    int column = -1;
    int endColumn = -1;
    Role role = Role::Context;
    /// Its place in the story, or 0.
    int number = 0;
    QString label;

    bool operator==(const CodeMark&) const = default;
};

struct CodeMarks {
    std::vector<CodeMark> story;
    /// Where the run is, and where the selection was made.
    int stepLine = 0;
    CodeMark selected;
    std::vector<int> breakpoints;

    bool operator==(const CodeMarks&) const = default;
};

/// A text editor with a gutter for line numbers, breakpoints and the steps of a story.
class CodeEditor : public QPlainTextEdit {
    Q_OBJECT

public:
    CodeEditor();

    void showDocument(QTextDocument* text, bool editable);
    void setMarks(CodeMarks marks);
    const CodeMarks& marks() const { return marks_; }
    /// Scrolls only if the line is out of view, and leaves a cursor that the user is typing at.
    void reveal(int line);
    /// Supplies plain text for the tool tip of a name such as `x` or `self.weight` on a line.
    void setDescriber(std::function<QString(const QString& name, int line)> describer);
    QWidget* gutter() const { return gutter_; }
    /// The middle of a line's height, in the gutter and the viewport alike.
    int middleOf(int line) const;

Q_SIGNALS:
    void breakpointClicked(int line);
    void storyStepClicked(int number);
    void nameClicked(const QString& name, int line);

private:
    bool eventFilter(QObject* watched, QEvent* event) override;
    bool viewportEvent(QEvent* event) override;
    void resizeEvent(QResizeEvent* event) override;
    void paintEvent(QPaintEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;
    void mouseReleaseEvent(QMouseEvent* event) override;

    QString nameAt(QPoint position) const;
    void layOutGutter();
    int badgeColumns() const;
    int lineAt(int y) const;
    QRectF boxOf(const QTextBlock& block) const;
    QRectF badgeBox(const CodeMark& mark) const;
    QString labelsOn(int line) const;
    void paintGutter();
    void paintLabel(QPainter& painter, const CodeMark& mark) const;
    void clickGutter(QPointF position);

    QWidget* gutter_;
    CodeMarks marks_;
    std::function<QString(const QString&, int)> describer_;
    /// From a reveal until the user scrolls, the cursor stays in view as the panel finds its size.
    bool followsCursor_ = false;
};

} // namespace retrograde
