#pragma once

#include "views/document/document.h"

#include <QWidget>

class QLabel;
class QTextDocument;

namespace retrograde {

class CodeEditor;
class GraphPanel;
class PythonHighlighter;

/// One half of a comparison: a run's graph above its source, with a document of their own.
class RunSide : public QWidget {
    Q_OBJECT

public:
    explicit RunSide(const QString& letter, QWidget* parent = nullptr);

    Document& document() { return document_; }
    GraphPanel& graph() const { return *graph_; }
    CodeEditor& editor() const { return *editor_; }

protected:
    void changeEvent(QEvent* event) override;

private:
    void showRun();
    void showSource();

    QString letter_;
    Document document_;
    QLabel* title_;
    GraphPanel* graph_;
    CodeEditor* editor_;
    QTextDocument* text_;
    PythonHighlighter* highlighter_;
    FileId file_;
};

} // namespace retrograde
