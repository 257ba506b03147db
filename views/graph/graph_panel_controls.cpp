// The graph panel's actions, tool bar and context menu.

#include "views/graph/canvas.h"
#include "views/graph/graph_panel.h"

#include <QApplication>
#include <QComboBox>
#include <QLabel>
#include <QLineEdit>
#include <QMenu>
#include <QShortcut>
#include <QToolBar>

namespace retrograde {

using namespace graph;

namespace {

constexpr int kTypingPauseMs = 200;

QComboBox* choiceOf(const QString& name, const QStringList& choices) {
    auto* box = new QComboBox;
    box->addItems(choices);
    box->setAccessibleName(name);
    box->setToolTip(name);
    box->setFocusPolicy(Qt::TabFocus);
    return box;
}

} // namespace

void GraphPanel::createActions() {
    const auto add = [this](const QString& text, const QKeySequence& keys, auto run) {
        QAction* action = addAction(text, keys);
        // Plain keys belong to whichever panel has the focus.
        if (keys[0].keyboardModifiers() != Qt::ControlModifier) {
            action->setShortcutContext(Qt::WidgetWithChildrenShortcut);
        }
        action->setToolTip(QStringLiteral("%1 (%2)").arg(action->iconText(), keys.toString(QKeySequence::NativeText)));
        connect(action, &QAction::triggered, this, run);
        return action;
    };
    const auto separate = [this] { addAction(QString())->setSeparator(true); };
    add(tr("&Find in Graph"), QKeySequence::Find, [this] {
        searchBox_->setFocus();
        searchBox_->selectAll();
    });
    ancestorsAction_ =
        add(tr("Only This Node's &Ancestors"), Qt::Key_A, [this](bool only) { showOnlyAncestors(only); });
    ancestorsAction_->setCheckable(true);
    ancestorsAction_->setIconText(tr("Ancestors"));
    separate();
    add(tr("Next &Graph: Backward, Forward, Both"), Qt::Key_G,
        [this] { modeBox_->setCurrentIndex((modeBox_->currentIndex() + 1) % modeBox_->count()); });
    add(tr("Next &Colouring"), Qt::Key_C,
        [this] { colourBox_->setCurrentIndex((colourBox_->currentIndex() + 1) % colourBox_->count()); });
    separate();
    add(tr("Give &Views Boxes"), Qt::Key_V, [this](bool shows) { setShowsViews(shows); })->setCheckable(true);
    add(tr("Collapse &Enclosing Group"), Qt::Key_Backspace, [this] {
        if (canvas_->selected() >= 0) {
            collapseAround(canvas_->selected());
        }
    });
    add(tr("E&xpand All"), Qt::Key_E, [this] { setAllOpen(true); });
    add(tr("Co&llapse All"), Qt::SHIFT | Qt::Key_E, [this] { setAllOpen(false); });
    separate();
    add(tr("Zoom &In"), Qt::CTRL | Qt::Key_Plus, [this] {
        canvas_->zoomIn();
    })->setShortcuts({Qt::CTRL | Qt::Key_Plus, Qt::CTRL | Qt::Key_Equal});
    add(tr("Zoom &Out"), Qt::CTRL | Qt::Key_Minus, [this] { canvas_->zoomOut(); });
    fitAction_ = add(tr("Fi&t Graph"), Qt::CTRL | Qt::Key_0, [this] { canvas_->fitAll(); });
    fitAction_->setIconText(tr("Fit"));
}

QToolBar* GraphPanel::createToolBar() {
    iterationBox_ = choiceOf(tr("Iteration to show"), {});
    iterationBox_->setSizeAdjustPolicy(QComboBox::AdjustToMinimumContentsLengthWithIcon);
    iterationBox_->setMinimumContentsLength(11);
    connect(iterationBox_, &QComboBox::activated, this, [this](int index) {
        document_.enter(IterationId(index));
        showIteration(document_.iteration());
    });
    modeBox_ = choiceOf(tr("Graph to show"), {tr("Backward"), tr("Forward"), tr("Both")});
    connect(modeBox_, &QComboBox::currentIndexChanged, this, [this](int index) { setMode(static_cast<Mode>(index)); });
    colourBox_ = choiceOf(tr("Colour by"), {tr("State"), tr("Gradient norm"), tr("Saved bytes")});
    connect(colourBox_, &QComboBox::currentIndexChanged, this,
            [this](int index) { setColouring(static_cast<Colouring>(index)); });

    searchBox_ = new QLineEdit;
    searchBox_->setAccessibleName(tr("Find in graph"));
    searchBox_->setPlaceholderText(tr("Find"));
    searchBox_->setToolTip(tr(
        "A node, op, variable, module or class name, or \"line 12\". Enter goes to the next match, Shift+Enter back."));
    searchBox_->setClearButtonEnabled(true);
    searchBox_->setMinimumWidth(70);
    auto* typingPause = new QTimer(this);
    typingPause->setSingleShot(true);
    typingPause->setInterval(kTypingPauseMs);
    connect(typingPause, &QTimer::timeout, this, [this] { findNext(0); });
    connect(searchBox_, &QLineEdit::textChanged, this, [this, typingPause] {
        matches_.clear();
        match_ = -1;
        typingPause->start();
    });
    connect(searchBox_, &QLineEdit::returnPressed, this, [this, typingPause] {
        typingPause->stop();
        findNext(QApplication::keyboardModifiers().testFlag(Qt::ShiftModifier) ? -1 : 1);
    });
    auto* leave = new QShortcut(QKeySequence::Cancel, searchBox_, nullptr, nullptr, Qt::WidgetShortcut);
    connect(leave, &QShortcut::activated, this, [this] {
        searchBox_->clear();
        canvas_->setFocus();
    });

    status_ = new QLabel;
    status_->setForegroundRole(QPalette::PlaceholderText);
    status_->setContentsMargins(4, 0, 4, 0);

    auto* bar = new QToolBar(this);
    bar->setAccessibleName(tr("Graph tools"));
    iterationAction_ = bar->addWidget(iterationBox_);
    bar->addWidget(modeBox_);
    bar->addWidget(colourBox_);
    bar->addAction(ancestorsAction_);
    bar->addAction(fitAction_);
    bar->addWidget(searchBox_);
    bar->addWidget(status_);
    return bar;
}

void GraphPanel::listIterations() {
    QStringList names;
    if (const TracePtr& trace = document_.trace()) {
        for (const IterationRecord& iteration : trace->iterations) {
            names << tr("Iteration %1").arg(iteration.number);
        }
    }
    iterationBox_->clear();
    iterationBox_->addItems(names);
    iterationBox_->setCurrentIndex(static_cast<int>(iteration_.index));
    iterationAction_->setVisible(names.size() > 1);
}

void GraphPanel::showMenu(int box, QPoint position) {
    auto* menu = new QMenu(this);
    menu->setAttribute(Qt::WA_DeleteOnClose);
    if (box >= 0) {
        const bool isGroup = picture_->subjects[box].scope >= 0;
        // The picture may be replaced while the menu is up, so the entries act on the selection.
        menu->addAction(isGroup ? tr("&Expand") : tr("&Go to Its Step"), this, [this] {
            if (canvas_->selected() >= 0) {
                activate(canvas_->selected());
            }
        });
        if (const NodeId node = highlightedNode()) {
            QAction* breakpoint = menu->addAction(tr("&Break on This Node"), this, [this] {
                if (highlightedNode()) {
                    document_.toggleBreakpoint(Breakpoint::onNode(highlightedNode()));
                }
            });
            breakpoint->setCheckable(true);
            breakpoint->setChecked(document_.hasBreakpoint(Breakpoint::onNode(node)));
        }
        menu->addSeparator();
    }
    menu->addActions(actions());
    menu->popup(position);
}

} // namespace retrograde
