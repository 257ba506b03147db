#pragma once

#include "views/panels/common/panel.h"
#include "views/panels/source/code_editor.h"

class QComboBox;
class QLabel;
class QToolButton;

namespace retrograde {

class ModelText;

/// The source of the selection with the story marked in it, under a selector for the frames of its
/// stack. A model file can be edited here; a recording's sources are those that it carries.
class SourcePanel : public Panel {
    Q_OBJECT

public:
    SourcePanel(Document& document, ModelText& model);

    CodeEditor* editor() const { return editor_; }
    /// Points at what kept the model file from running. Lines and columns count from 1.
    void showProblem(int line, int column, const QString& reason);
    void toggleBreakpointAtCursor();
    /// False if the run never comes to the cursor's line.
    bool runToCursor();
    /// Asks for the cursor's line in the user's editor, if its file is on this disk.
    void openInEditor();

Q_SIGNALS:
    void editorRequested(const QString& path, int line);
    /// The user clicked a variable, whose tensor is now selected.
    void tensorChosen();

private:
    void reset() override;
    void refresh() override;

    void listFrames(StackId stack);
    void showFrame(StackId frame);
    QTextDocument* textOf(FileId file);
    bool isModel(FileId file) const;
    std::string shownPath() const;
    CodeMark markAt(StackId frame) const;
    CodeMark markIn(StackId stack) const;
    void updateMarks();
    void updateStatus();
    std::optional<Breakpoint> breakpointOn(int line) const;
    void toggleBreakpoint(int line);
    QString pathOnDisk() const;
    TensorId tensorCalled(const QString& name, int line) const;
    QString describe(const QString& name, int line) const;

    ModelText& model_;
    QComboBox* frames_;
    QLabel* status_;
    QToolButton* edit_;
    CodeEditor* editor_;
    std::unordered_map<FileId, QTextDocument*> texts_;
    /// The selection's stack, and the frame of it that is shown.
    StackId stack_;
    StackId frame_;
    FileId file_;
    std::optional<CodeMark> problem_;
};

} // namespace retrograde
