#include "app/window/workbench.h"

#include "app/window/settings.h"
#include "views/graph/graph_panel.h"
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

#include <QBoxLayout>
#include <QDockWidget>
#include <QEvent>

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
    : graph_(new GraphPanel(document)), source_(new SourcePanel(document, model)),
      findings_(new FindingsPanel(document)), breakpoints_(new BreakpointsPanel(document)),
      output_(new QPlainTextEdit) {
    setWindowFlags(Qt::Widget);
    setContextMenuPolicy(Qt::NoContextMenu);
    setDockOptions(AllowNestedDocks | AllowTabbedDocks);
    setDocumentMode(true);
    setTabPosition(Qt::AllDockWidgetAreas, QTabWidget::North);
    setCorner(Qt::BottomRightCorner, Qt::RightDockWidgetArea);

    setCentralWidget(graph_);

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
              addDock(output_, "output")};
    resetLayout();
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
    for (QDockWidget* each : std::as_const(docks_)) {
        each->setFloating(false);
        removeDockWidget(each);
    }
    addDockWidget(Qt::LeftDockWidgetArea, dock("source"));
    addDockWidget(Qt::RightDockWidgetArea, dock("findings"));
    addDockWidget(Qt::RightDockWidgetArea, dock("tensor"));
    addDockWidget(Qt::BottomDockWidgetArea, dock("saved"));
    addDockWidget(Qt::BottomDockWidgetArea, dock("history"));
    for (const char* name : {"gradients", "scheduler"}) {
        tabifyDockWidget(dock("saved"), dock(name));
    }
    for (const char* name : {"aliases", "breakpoints", "output"}) {
        tabifyDockWidget(dock("history"), dock(name));
    }
    for (QDockWidget* each : std::as_const(docks_)) {
        each->show();
    }
    dock("saved")->raise();
    dock("history")->raise();
    updateTitleBars();
    isProportional_ = true;
    hasSizes_ = false;
    if (isVisible()) {
        shareOutSpace();
    }
}

void Workbench::shareOutSpace() {
    hasSizes_ = true;
    const auto across = [this](int percent) { return width() * percent / 100; };
    const auto down = [this](int percent) { return height() * percent / 100; };
    resizeDocks({dock("source"), dock("findings")}, {across(35), across(23)}, Qt::Horizontal);
    resizeDocks({dock("saved"), dock("history")}, {across(38), across(39)}, Qt::Horizontal);
    resizeDocks({dock("findings"), dock("tensor")}, {down(50), down(50)}, Qt::Vertical);
    resizeDocks({dock("saved")}, {down(27)}, Qt::Vertical);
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
    return hasSizes_ ? saveState(Settings::kVersion) : QByteArray();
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

void Workbench::reveal(QWidget* panel) {
    if (auto* holder = qobject_cast<QDockWidget*>(panel->parentWidget())) {
        holder->show();
        holder->raise();
    }
    panel->setFocus(Qt::ShortcutFocusReason);
}

} // namespace retrograde
