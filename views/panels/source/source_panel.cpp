#include "views/panels/source/source_panel.h"

#include "core/analysis/findings/wording.h"
#include "core/analysis/inspection/variables.h"
#include "views/panels/common/text.h"
#include "views/panels/source/find_bar.h"
#include "views/panels/source/frames.h"
#include "views/panels/source/model_text.h"
#include "views/panels/source/python_highlighter.h"

#include <QBoxLayout>
#include <QComboBox>
#include <QFileInfo>
#include <QLabel>
#include <QTextBlock>
#include <QToolButton>

namespace retrograde {
namespace {

/// A deep recursion is listed only this far.
constexpr int kMostFrames = 100;

int utf16Column(std::string_view line, int byteColumn) {
    return byteColumn < 0 ? -1 : static_cast<int>(toQString(line.substr(0, byteColumn)).size());
}

} // namespace

SourcePanel::SourcePanel(Document& document, ModelText& model)
    : Panel(document, tr("Source")), model_(model), frames_(new QComboBox), status_(mutedLabel()),
      edit_(new QToolButton), editor_(new CodeEditor) {
    edit_->setText(tr("Open in Editor"));
    edit_->setAutoRaise(true);
    frames_->setAccessibleName(tr("Stack frame"));
    frames_->setToolTip(tr("The call stack of the selection, innermost first"));
    frames_->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
    status_->setMargin(4);
    status_->setWordWrap(true);
    status_->hide();
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins(0, 0, 0, 0);
    layout->setSpacing(0);
    auto* heading = new QHBoxLayout;
    heading->addWidget(frames_, 1);
    heading->addWidget(edit_);
    layout->addLayout(heading);
    layout->addWidget(editor_, 1);
    layout->addWidget(new FindBar(*editor_));
    layout->addWidget(status_);
    setFocusProxy(editor_);
    new PythonHighlighter(model.textDocument(), Theme::of(palette()));

    connect(frames_, &QComboBox::activated, this, [this](int row) {
        if (const QVariant frame = frames_->itemData(row); frame.isValid()) {
            showFrame(StackId(frame.toUInt()));
            editor_->reveal(editor_->marks().selected.line);
        }
    });
    editor_->setDescriber([this](const QString& name, int line) { return describe(name, line); });
    connect(editor_, &CodeEditor::nameClicked, this, [this](const QString& name, int line) {
        if (const TensorId tensor = tensorCalled(name, line)) {
            this->document().select({.tensor = tensor, .stack = stack_});
            Q_EMIT tensorChosen();
        }
    });
    connect(edit_, &QToolButton::clicked, this, &SourcePanel::openInEditor);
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
        if (!sources.frame(frame).file || (isModuleCall(sources.frame(frame)) && frame != frame_)) {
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
        const SourceFile& source = trace().sources().file(file);
        QFile onDisk(source.text().empty() ? sourceOnDisk(source) : QString());
        const bool isRead = !onDisk.fileName().isEmpty() && onDisk.open(QIODevice::ReadOnly);
        text->setPlainText(isRead ? QString::fromUtf8(onDisk.readAll()) : toQString(source.text()));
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
    edit_->setVisible(!pathOnDisk().isEmpty());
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
    if (trace().sources().file(frame.file).text().empty()) {
        return {.line = span.line};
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
    } else if (!isModel(file_) && file_ && trace().sources().file(file_).text().empty()) {
        status = tr("Read from the disk, where it may have changed since the run.");
    } else if (file_ && !trace().sources().file(file_).isUser() && locateInner(trace(), stack_).file == file_) {
        const Location own = locate(trace(), stack_);
        status = tr("In an installed package, called from %1:  %2")
                     .arg(toQString(locationText(own)),
                          toQString(trace().sources().file(own.file).line(own.span.line)).trimmed());
    }
    status_->setText(status);
    status_->setVisible(!status.isEmpty());
}

std::optional<Breakpoint> SourcePanel::breakpointOn(int line) const {
    const int lineInRun = isModel(file_) ? model_.lineInRun(line) : line;
    return lineInRun > 0 && !shownPath().empty() ? std::optional(Breakpoint::onLine(shownPath(), lineInRun))
                                                 : std::nullopt;
}

void SourcePanel::toggleBreakpoint(int line) {
    if (const std::optional<Breakpoint> breakpoint = breakpointOn(line)) {
        document().toggleBreakpoint(*breakpoint);
    }
}

void SourcePanel::toggleBreakpointAtCursor() {
    toggleBreakpoint(editor_->textCursor().blockNumber() + 1);
}

bool SourcePanel::runToCursor() {
    const std::optional<Breakpoint> place = breakpointOn(editor_->textCursor().blockNumber() + 1);
    return place && document().runTo(*place);
}

QString SourcePanel::pathOnDisk() const {
    return file_ ? sourceOnDisk(trace().sources().file(file_)) : QString();
}

void SourcePanel::openInEditor() {
    if (const QString path = pathOnDisk(); !path.isEmpty()) {
        Q_EMIT editorRequested(path, editor_->textCursor().blockNumber() + 1);
    }
}

/// A name is looked up in the function of the frame on show, so one in another function means nothing.
TensorId SourcePanel::tensorCalled(const QString& name, int line) const {
    if (!frame_ || !isInFunctionOf(trace().sources(), frame_, line) || name.isEmpty() ||
        (isModel(file_) && model_.isAheadOfRun())) {
        return {};
    }
    return tensorNamed(trace(), document().step(), frame_, name.toStdString());
}

QString SourcePanel::describe(const QString& name, int line) const {
    const TensorId tensor = tensorCalled(name, line);
    if (!tensor) {
        return {};
    }
    const TensorRecord& record = trace().tensors[tensor];
    QStringList lines{tr("%1: %2, version %3")
                          .arg(name, toQString(typeText(trace().layoutOf(tensor))),
                               countText(trace().versionAt(tensor, document().moment())))};
    if (record.gradFn) {
        lines << tr("grad_fn %1, from %2")
                     .arg(toQString(trace().nodes[record.gradFn].name.str()), placeText(trace(), record.stack));
    }
    if (const Array values = trace().valueAt(tensor, document().moment()); values.hasValues() && values.numel() > 0) {
        constexpr std::int64_t kShownElements = 6;
        QStringList elements;
        for (std::int64_t i = 0; i < std::min(values.numel(), kShownElements); ++i) {
            elements << toQString(elementText(values, i, 4));
        }
        lines << elements.join(QStringLiteral(", ")) +
                     (values.numel() > kShownElements ? QStringLiteral(", …") : QString());
    }
    return (lines << tr("Click to inspect it.")).join(u'\n');
}

} // namespace retrograde
