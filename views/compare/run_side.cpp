#include "views/compare/run_side.h"

#include "core/analysis/findings/wording.h"
#include "views/graph/graph_panel.h"
#include "views/panels/common/text.h"
#include "views/panels/source/code_editor.h"
#include "views/panels/source/python_highlighter.h"

#include <QFileInfo>
#include <QLabel>
#include <QSplitter>
#include <QVBoxLayout>

namespace retrograde {

RunSide::RunSide(const QString& letter, QWidget* parent)
    : QWidget(parent), letter_(letter), title_(plainLabel()), graph_(new GraphPanel(document_)),
      editor_(new CodeEditor), text_(new QTextDocument(this)) {
    setAccessibleName(tr("Run %1").arg(letter));
    editor_->setAccessibleName(tr("Source of run %1").arg(letter));
    text_->setDocumentLayout(new QPlainTextDocumentLayout(text_));
    text_->setDefaultFont(codeFont());
    highlighter_ = new PythonHighlighter(text_, Theme::of(palette()));
    editor_->showDocument(text_, false);
    // There are two graphs in this window, so each answers only to its own keys.
    for (QAction* action : graph_->actions()) {
        action->setShortcutContext(Qt::WidgetWithChildrenShortcut);
    }
    QFont bold = title_->font();
    bold.setBold(true);
    title_->setFont(bold);
    title_->setContentsMargins(6, 4, 6, 0);

    auto* splitter = new QSplitter(Qt::Vertical);
    splitter->addWidget(graph_);
    splitter->addWidget(editor_);
    splitter->setSizes({2400, 1000});
    auto* column = new QVBoxLayout(this);
    column->setContentsMargins({});
    column->setSpacing(0);
    column->addWidget(title_);
    column->addWidget(splitter, 1);

    connect(&document_, &Document::runChanged, this, &RunSide::showRun);
    connect(&document_, &Document::selectionChanged, this, &RunSide::showSource);
}

void RunSide::changeEvent(QEvent* event) {
    if (event->type() == QEvent::PaletteChange) {
        highlighter_->setTheme(Theme::of(palette()));
    }
}

void RunSide::showRun() {
    const QString path = toQString(document_.trace()->path);
    title_->setText(QStringLiteral("%1: %2").arg(letter_, QFileInfo(path).fileName()));
    title_->setToolTip(plainToolTip(path));
    file_ = {};
    showSource();
}

void RunSide::showSource() {
    const Trace& trace = *document_.trace();
    const Location selected = locateCode(trace, document_.selection().stack);
    if (!selected) {
        return;
    }
    if (std::exchange(file_, selected.file) != selected.file) {
        text_->setPlainText(toQString(trace.sources().file(file_).text()));
    }
    CodeMarks marks{.selected = {.line = selected.span.line}};
    if (const Finding* parting = document_.finding()) {
        const StoryStep& told = parting->story.front();
        if (const Location place = locateCode(trace, told.stack); place.file == file_) {
            marks.story.push_back(
                {.line = place.span.line, .role = told.role, .number = 1, .label = plainText(told.label)});
        }
    }
    editor_->setMarks(std::move(marks));
    editor_->reveal(selected.span.line);
}

} // namespace retrograde
