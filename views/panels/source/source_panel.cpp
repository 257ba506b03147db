#include "views/panels/source/source_panel.h"

#include "core/analysis/findings/wording.h"
#include "views/panels/common/text.h"
#include "views/panels/source/model_text.h"
#include "views/panels/source/python_highlighter.h"

#include <QBoxLayout>
#include <QComboBox>
#include <QFileInfo>
#include <QLabel>

namespace retrograde {
namespace {

/// A deep recursion is listed only this far.
constexpr int kMostFrames = 100;

int utf16Column(std::string_view line, int byteColumn) {
    return byteColumn < 0 ? -1 : static_cast<int>(toQString(line.substr(0, byteColumn)).size());
}

QString frameText(const Sources& sources, StackId id) {
    const Frame& frame = sources.frame(id);
    QString text =
        QFileInfo(toQString(sources.file(frame.file).path())).fileName() + u':' + QString::number(frame.span.line);
    if (!frame.function.empty() && frame.function != "<module>") {
        text += QStringLiteral(" in ") + toQString(frame.function.str());
    }
    return text;
}

/// The line in an installed package if its source is at hand, and else the user's own.
StackId frameToShow(const Trace& trace, StackId stack) {
    const Sources& sources = trace.sources();
    const FileId file = locateCode(trace, stack).file;
    for (StackId frame = stack; file && frame; frame = sources.frame(frame).caller) {
        if (sources.frame(frame).file == file) {
            return frame;
        }
    }
    return sources.userFrame(stack);
}

} // namespace

SourcePanel::SourcePanel(Document& document, ModelText& model)
    : Panel(document, tr("Source")), model_(model), frames_(new QComboBox), status_(mutedLabel()),
      editor_(new CodeEditor) {
    frames_->setAccessibleName(tr("Stack frame"));
    frames_->setToolTip(tr("The call stack of the selection, innermost first"));
    frames_->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
    status_->setMargin(4);
    status_->setWordWrap(true);
    status_->hide();
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins(0, 0, 0, 0);
    layout->setSpacing(0);
    layout->addWidget(frames_);
    layout->addWidget(editor_, 1);
    layout->addWidget(status_);
    setFocusProxy(editor_);
    new PythonHighlighter(model.textDocument(), Theme::of(palette()));

    connect(frames_, &QComboBox::activated, this, [this](int row) {
        if (const QVariant frame = frames_->itemData(row); frame.isValid()) {
            showFrame(StackId(frame.toUInt()));
            editor_->reveal(editor_->marks().selected.line);
        }
    });
    connect(editor_, &CodeEditor::breakpointClicked, this, &SourcePanel::toggleBreakpoint);
    connect(editor_, &CodeEditor::storyStepClicked, this,
            [&document](int number) { document.showStoryStep(number - 1); });
    connect(&document, &Document::breakpointsChanged, this, &SourcePanel::invalidate);
    connect(&document, &Document::findingChanged, this, [this] {
        stack_ = {};
        invalidate();
    });
    // Queued, because the text is still changing when it says so.
    connect(&model, &ModelText::changed, this, &SourcePanel::invalidate, Qt::QueuedConnection);
}

void SourcePanel::reset() {
    editor_->showDocument(model_.textDocument(), model_.isOpen() && model_.isEditable());
    for (const auto& [file, text] : std::exchange(texts_, {})) {
        delete text;
    }
    stack_ = {};
    frame_ = {};
    file_ = {};
    problem_.reset();
    frames_->clear();
}

void SourcePanel::showProblem(int line, int column, const QString& reason) {
    problem_ = CodeMark{line, column - 1, -1, Role::Failed, 0, reason};
    invalidate();
    editor_->reveal(line);
}

void SourcePanel::refresh() {
    const StackId stack = document().selection().stack;
    const bool moved = stack && stack != stack_;
    if (moved) {
        stack_ = stack;
        listFrames(stack);
    } else if (!stack_) {
        frames_->clear();
        frames_->addItem(QFileInfo(model_.path()).fileName());
    }
    showFrame(frame_);
    if (moved) {
        editor_->reveal(editor_->marks().selected.line);
    }
}

void SourcePanel::listFrames(StackId stack) {
    const Sources& sources = trace().sources();
    frame_ = frameToShow(trace(), stack);
    frames_->clear();
    const Symbol module = sources.moduleOf(stack);
    for (StackId frame = stack; frame && frames_->count() < kMostFrames; frame = sources.frame(frame).caller) {
        if (!sources.frame(frame).file) {
            continue;
        }
        const int row = frames_->count();
        const bool namesModule = frame == frame_ && !module.empty();
        frames_->addItem(frameText(sources, frame) + (namesModule ? toQString("  ·  " + module.str()) : QString()),
                         frame.index);
        const SourceFile& file = sources.file(sources.frame(frame).file);
        frames_->setItemData(row, plainToolTip(toQString(file.path())), Qt::ToolTipRole);
        if (!file.isUser()) {
            frames_->setItemData(row, Theme::of(palette()).mutedText, Qt::ForegroundRole);
        }
        if (frame == frame_) {
            frames_->setCurrentIndex(row);
        }
    }
}

bool SourcePanel::isModel(FileId file) const {
    return model_.isOpen() && (!file || trace().sources().file(file).path() == trace().path);
}

std::string SourcePanel::shownPath() const {
    return file_ ? trace().sources().file(file_).path() : model_.path().toStdString();
}

QTextDocument* SourcePanel::textOf(FileId file) {
    if (!file || isModel(file)) {
        return model_.textDocument();
    }
    QTextDocument*& text = texts_[file];
    if (text == nullptr) {
        text = new QTextDocument(this);
        text->setDocumentLayout(new QPlainTextDocumentLayout(text));
        text->setDefaultFont(codeFont());
        text->setPlainText(toQString(trace().sources().file(file).text()));
        new PythonHighlighter(text, Theme::of(palette()));
    }
    return text;
}

void SourcePanel::showFrame(StackId frame) {
    frame_ = frame;
    file_ = frame ? trace().sources().frame(frame).file : FileId();
    QTextDocument* text = textOf(file_);
    editor_->showDocument(text, isModel(file_) && model_.isEditable());
    text->findChild<PythonHighlighter*>()->setTheme(Theme::of(palette()));
    updateMarks();
    updateStatus();
}

CodeMark SourcePanel::markAt(StackId id) const {
    const Frame& frame = trace().sources().frame(id);
    const Span& span = frame.span;
    const bool isEdited = isModel(frame.file) && model_.isAheadOfRun();
    if (isEdited) {
        return {.line = model_.lineNow(span.line)};
    }
    const std::string_view line = trace().sources().file(frame.file).line(span.line);
    return {span.line, utf16Column(line, span.column),
            span.endLine > span.line ? -1 : utf16Column(line, span.endColumn)};
}

/// At the innermost frame of a stack that is in the file on show; at line 0 if there is none.
CodeMark SourcePanel::markIn(StackId stack) const {
    for (StackId id = stack; id; id = trace().sources().frame(id).caller) {
        if (const FileId file = trace().sources().frame(id).file; file && (file_ ? file == file_ : isModel(file))) {
            return markAt(id);
        }
    }
    return {};
}

void SourcePanel::updateMarks() {
    CodeMarks marks;
    if (problem_) {
        marks.selected = *problem_;
        marks.selected.line = model_.lineNow(problem_->line);
        marks.story.push_back(marks.selected);
    }
    if (frame_ && file_) {
        marks.selected = markAt(frame_);
    }
    if (const StepId step = document().step()) {
        marks.stepLine = markIn(trace().steps[step].stack).line;
    }
    const Finding* finding = document().finding();
    for (int i = 0; finding != nullptr && i < std::ssize(finding->story); ++i) {
        const StoryStep& told = finding->story[i];
        CodeMark mark = markIn(told.stack);
        mark.role = told.role;
        mark.number = i + 1;
        mark.label = plainText(told.label);
        marks.story.push_back(mark);
    }
    std::erase_if(marks.story, [](const CodeMark& mark) { return mark.line <= 0; });
    for (const Breakpoint& breakpoint : document().timeline().breakpoints()) {
        if (breakpoint.kind == Breakpoint::Kind::Line && breakpoint.name == shownPath()) {
            marks.breakpoints.push_back(isModel(file_) ? model_.lineNow(breakpoint.line) : breakpoint.line);
        }
    }
    editor_->setMarks(std::move(marks));
}

void SourcePanel::updateStatus() {
    QString status;
    if (isModel(file_) && !model_.isEditable()) {
        status = tr("This file is not UTF-8, so it cannot be edited here.");
    } else if (isModel(file_) && model_.isAheadOfRun()) {
        status = tr("Edited since this run. F5 runs it again.");
    } else if (!isModel(file_) && document().trace() && editor_->document()->isEmpty()) {
        status = file_ ? tr("The text of %1 was not kept with this run.").arg(toQString(shownPath()))
                       : tr("This step has no source line.");
    } else if (file_ && !trace().sources().file(file_).isUser() && locateInner(trace(), stack_).file == file_) {
        const Location own = locate(trace(), stack_);
        status = tr("In an installed package, called from %1:  %2")
                     .arg(toQString(locationText(own)),
                          toQString(trace().sources().file(own.file).line(own.span.line)).trimmed());
    }
    status_->setText(status);
    status_->setVisible(!status.isEmpty());
}

void SourcePanel::toggleBreakpoint(int line) {
    const int lineInRun = isModel(file_) ? model_.lineInRun(line) : line;
    if (lineInRun > 0 && !shownPath().empty()) {
        document().toggleBreakpoint(Breakpoint::onLine(shownPath(), lineInRun));
    }
}

void SourcePanel::toggleBreakpointAtCursor() {
    toggleBreakpoint(editor_->textCursor().blockNumber() + 1);
}

} // namespace retrograde
