#include "app/window/workbench.h"

#include "app/window/settings.h"
#include "views/graph/graph_panel.h"
#include "views/overview/memory_panel.h"
#include "views/overview/overview_panel.h"
#include "views/panels/alias_panel.h"
#include "views/panels/breakpoints_panel.h"
#include "views/panels/common/text.h"
#include "views/panels/findings_panel.h"
#include "views/panels/gradients_panel.h"
#include "views/panels/history_panel.h"
#include "views/panels/saved_panel.h"
#include "views/panels/scheduler_panel.h"
#include "views/panels/source/source_panel.h"
#include "views/panels/tensor/tensor_panel.h"
#include "views/panels/variables_panel.h"
#include "views/ranks/ranks_panel.h"

#include <QBoxLayout>
#include <QComboBox>
#include <QDockWidget>
#include <QEvent>
#include <QTabWidget>

namespace retrograde {
namespace {

constexpr int kMostOutputLines = 10'000;

QWidget* blankTitleBar() {
    auto* blank = new QWidget;
    // A bare widget's size hint is negative; with a layout it is zero.
    (new QHBoxLayout(blank))->setContentsMargins(0, 0, 0, 0);
    return blank;
}

} // namespace

Workbench::Workbench(Document& document, ModelText& model)
    : pages_(new QTabWidget), overview_(new OverviewPanel(document)), graph_(new GraphPanel(document)),
      memory_(new MemoryPanel(document)), ranks_(new RanksPanel(document)), rankBox_(new QComboBox),
      source_(new SourcePanel(document, model)), findings_(new FindingsPanel(document)),
      breakpoints_(new BreakpointsPanel(document)), output_(new QPlainTextEdit) {
    setWindowFlags(Qt::Widget);
    setContextMenuPolicy(Qt::NoContextMenu);
    setDockOptions(AllowNestedDocks | AllowTabbedDocks);
    setDocumentMode(true);
    setTabPosition(Qt::AllDockWidgetAreas, QTabWidget::North);
    setCorner(Qt::BottomLeftCorner, Qt::LeftDockWidgetArea);

    pages_->setDocumentMode(true);
    pages_->addTab(overview_, tr("Overview"));
    pages_->addTab(graph_, tr("Graph"));
    pages_->addTab(memory_, tr("Memory"));
    pages_->addTab(ranks_, tr("Ranks"));
    rankBox_->setAccessibleName(tr("Rank"));
    rankBox_->setToolTip(tr("The rank whose run the panels show"));
    rankBox_->setSizeAdjustPolicy(QComboBox::AdjustToContents);
    pages_->setCornerWidget(rankBox_);
    showJob(nullptr);
    pages_->setCurrentWidget(graph_);
    setCentralWidget(pages_);

    output_->setWindowTitle(tr("Output"));
    output_->setAccessibleName(tr("Output"));
    output_->setPlaceholderText(tr("What the model prints appears here."));
    output_->setReadOnly(true);
    output_->setFont(codeFont());
    output_->setFrameShape(QFrame::NoFrame);
    output_->setMaximumBlockCount(kMostOutputLines);

    docks_ = {addDock(source_, "source"),
              addDock(findings_, "findings"),
              addDock(new TensorPanel(document), "tensor"),
              addDock(new SavedPanel(document), "saved"),
              addDock(new GradientsPanel(document), "gradients"),
              addDock(new SchedulerPanel(document), "scheduler"),
              addDock(new HistoryPanel(document), "history"),
              addDock(new AliasPanel(document), "aliases"),
              addDock(breakpoints_, "breakpoints"),
              addDock(output_, "output"),
              addDock(new VariablesPanel(document), "variables")};
    connectPages(document);
    resetLayout();
}

void Workbench::connectPages(Document& document) {
    connect(pages_, &QTabWidget::currentChanged, this, &Workbench::pageChanged);
    connect(&document, &Document::runChanged, this, [this, &document] { showJob(document.trace()); });
    connect(ranks_, &RanksPanel::rankRequested, this, &Workbench::rankRequested);
    connect(rankBox_, &QComboBox::activated, this, [this] { Q_EMIT rankRequested(rankBox_->currentData().toInt()); });
    connect(&document, &Document::graphRequested, this, [this] { reveal(graph_); });
    connect(&document, &Document::findingChanged, this, [this] { pages_->setCurrentWidget(graph_); });
    connect(overview_, &OverviewPanel::memoryRequested, this, [this] { reveal(memory_); });
    connect(source_, &SourcePanel::tensorChosen, this, [this] {
        if (unmaximised_.isEmpty()) {
            bringToFront(dock("tensor")->widget());
        }
    });
}

void Workbench::showJob(const TracePtr& trace) {
    const bool hasRanks = trace && trace->job && trace->rank;
    rankBox_->clear();
    for (const auto& process : hasRanks ? trace->job->processes : decltype(Job::processes)()) {
        if (const std::optional<int> rank = process->rank) {
            rankBox_->addItem(tr("Rank %1").arg(*rank), *rank);
        }
    }
    rankBox_->setCurrentIndex(hasRanks ? rankBox_->findData(trace->rank.value_or(0)) : -1);
    rankBox_->setVisible(hasRanks);
    pages_->setTabVisible(pages_->indexOf(ranks_), hasRanks);
}

bool Workbench::hasRanks() const {
    return pages_->isTabVisible(pages_->indexOf(ranks_));
}

QWidget* Workbench::currentPage() const {
    return pages_->currentWidget();
}

void Workbench::toggleMaximised() {
    if (!unmaximised_.isEmpty()) {
        leaveMaximised();
        return;
    }
    QWidget* focused = window()->focusWidget();
    const auto holder =
        std::ranges::find_if(docks_, [&](const QDockWidget* each) { return each->isAncestorOf(focused); });
    unmaximised_ = saveState(Settings::kVersion);
    for (QDockWidget* each : std::as_const(docks_)) {
        if (holder == docks_.end() || each != *holder) {
            each->hide();
        }
    }
    pages_->setVisible(holder == docks_.end());
}

void Workbench::leaveMaximised() {
    if (!unmaximised_.isEmpty()) {
        pages_->show();
        restoreState(std::exchange(unmaximised_, {}), Settings::kVersion);
    }
}

QDockWidget* Workbench::addDock(QWidget* panel, const char* name) {
    auto* dock = new QDockWidget(panel->windowTitle(), this);
    dock->setObjectName(QLatin1String(name));
    dock->setWidget(panel);
    if (auto* view = qobject_cast<Panel*>(panel)) {
        connect(dock, &QDockWidget::visibilityChanged, view, [view](bool isInView) { view->setCovered(!isInView); });
    }
    connect(dock, &QDockWidget::visibilityChanged, this, &Workbench::updateTitleBars, Qt::QueuedConnection);
    return dock;
}

QDockWidget* Workbench::dock(const char* name) const {
    return findChild<QDockWidget*>(QLatin1String(name));
}

void Workbench::resetLayout() {
    leaveMaximised();
    for (QDockWidget* each : std::as_const(docks_)) {
        each->setFloating(false);
        removeDockWidget(each);
    }
    addDockWidget(Qt::LeftDockWidgetArea, dock("source"));
    addDockWidget(Qt::LeftDockWidgetArea, dock("findings"));
    addDockWidget(Qt::BottomDockWidgetArea, dock("saved"));
    for (const char* name : {"tensor", "variables", "output"}) {
        tabifyDockWidget(dock("findings"), dock(name));
    }
    for (const char* name : {"gradients", "scheduler", "history", "aliases", "breakpoints"}) {
        tabifyDockWidget(dock("saved"), dock(name));
    }
    // The graph needs the room more than the panels below it do.
    for (QDockWidget* each : std::as_const(docks_)) {
        each->setVisible(dockWidgetArea(each) == Qt::LeftDockWidgetArea);
    }
    dock("findings")->raise();
    updateTitleBars();
    isProportional_ = true;
    hasSizes_ = false;
    if (isVisible()) {
        shareOutSpace();
    }
}

void Workbench::shareOutSpace() {
    if (!unmaximised_.isEmpty()) {
        return;
    }
    hasSizes_ = true;
    const auto across = [this](int percent) { return width() * percent / 100; };
    const auto down = [this](int percent) { return height() * percent / 100; };
    resizeDocks({dock("source")}, {across(36)}, Qt::Horizontal);
    resizeDocks({dock("source"), dock("findings")}, {down(55), down(45)}, Qt::Vertical);
}

bool Workbench::event(QEvent* event) {
    if (event->type() == QEvent::MouseButtonPress) {
        isProportional_ = false;
    } else if (event->type() == QEvent::Resize && isProportional_) {
        QMetaObject::invokeMethod(this, &Workbench::shareOutSpace, Qt::QueuedConnection);
    }
    return QMainWindow::event(event);
}

QByteArray Workbench::saveLayout() const {
    if (!hasSizes_) {
        return {};
    }
    return unmaximised_.isEmpty() ? saveState(Settings::kVersion) : unmaximised_;
}

void Workbench::restoreLayout(const QByteArray& layout) {
    if (restoreState(layout, Settings::kVersion)) {
        isProportional_ = false;
        hasSizes_ = true;
        updateTitleBars();
    }
}

void Workbench::setRearranging(bool rearranging) {
    rearranging_ = rearranging;
    updateTitleBars();
}

void Workbench::updateTitleBars() {
    for (QDockWidget* each : std::as_const(docks_)) {
        const QList<QDockWidget*> beside = tabifiedDockWidgets(each);
        const bool hasTab =
            std::any_of(beside.begin(), beside.end(), [](QDockWidget* other) { return !other->isHidden(); });
        const bool isBare = hasTab && !rearranging_;
        if (QWidget* blank = each->titleBarWidget(); isBare != (blank != nullptr)) {
            each->setTitleBarWidget(isBare ? blankTitleBar() : nullptr);
            delete blank;
        }
    }
}

void Workbench::bringToFront(QWidget* panel) {
    auto* holder = qobject_cast<QDockWidget*>(panel->parentWidget());
    if (holder != nullptr ? holder->isHidden() : pages_->isHidden()) {
        leaveMaximised();
    }
    if (holder == nullptr) {
        pages_->setCurrentWidget(panel);
        return;
    }
    const auto isOpenBelow = [this](QDockWidget* each) {
        return dockWidgetArea(each) == Qt::BottomDockWidgetArea && !each->isHidden();
    };
    const bool opensArea =
        dockWidgetArea(holder) == Qt::BottomDockWidgetArea && std::ranges::none_of(docks_, isOpenBelow);
    holder->show();
    holder->raise();
    if (opensArea) {
        resizeDocks({holder}, {height() * 3 / 10}, Qt::Vertical);
    }
}

void Workbench::reveal(QWidget* panel) {
    bringToFront(panel);
    panel->setFocus(Qt::ShortcutFocusReason);
}

} // namespace retrograde
