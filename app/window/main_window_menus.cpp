#include "app/window/main_window.h"

#include "app/window/appearance.h"
#include "app/window/dialogs/shortcuts_dialog.h"
#include "app/window/notices.h"
#include "app/window/status_bar.h"
#include "app/window/transport.h"
#include "app/window/welcome_page.h"
#include "app/window/workbench.h"
#include "core/analysis/diagnosis/terminal.h"
#include "views/graph/graph_panel.h"
#include "views/overview/memory_panel.h"
#include "views/overview/overview_panel.h"
#include "views/panels/breakpoints_panel.h"
#include "views/panels/common/text.h"
#include "views/panels/source/source_panel.h"
#include "views/ranks/ranks_panel.h"

#include <QActionGroup>
#include <QApplication>
#include <QClipboard>
#include <QDockWidget>
#include <QFileInfo>
#include <QMenuBar>
#include <QMessageBox>

namespace retrograde {
namespace {

constexpr int kStoryKeys = 9;

QKeySequence digitKey(Qt::Modifier modifier, int digit) {
    return modifier | static_cast<Qt::Key>(Qt::Key_0 + digit);
}

} // namespace

QAction* MainWindow::command(QMenu* menu, const QString& text, const QKeySequence& key, std::function<void()> run,
                             Condition isEnabled) {
    QAction* action = menu->addAction(text, key, this, std::move(run));
    if (isEnabled) {
        conditions_.emplace_back(action, std::move(isEnabled));
    }
    return action;
}

QAction* MainWindow::option(QMenu* menu, const QString& text, bool isOn, std::function<void(bool)> set) {
    QAction* action = menu->addAction(text);
    action->setCheckable(true);
    action->setChecked(isOn);
    connect(action, &QAction::toggled, this, std::move(set));
    return action;
}

void MainWindow::createFileMenu() {
    const auto isModel = [this] { return session_.model().isOpen(); };
    const auto canStartTask = [this] { return hasRun() && !task_.isBusy(); };
    QMenu* menu = menuBar()->addMenu(tr("&File"));
    open_ = command(menu, tr("&Open…"), Qt::CTRL | Qt::Key_O, [this] {
        if (const QString path = askForFile(tr("Open")); !path.isEmpty()) {
            open(path);
        }
    });
    QMenu* recent = menu->addMenu(tr("Open &Recent"));
    connect(recent, &QMenu::aboutToShow, this, [this, recent] { fillRecentMenu(recent); });
    fillExamplesMenu(menu->addMenu(tr("E&xamples")));
    record_ = command(menu, tr("Recor&d…"), Qt::CTRL | Qt::Key_R, [this] { record(false); });
    recordAgain_ = command(
        menu, tr("Record A&gain"), Qt::CTRL | Qt::SHIFT | Qt::Key_R, [this] { record(true); },
        [this] { return session_.isOpen(); });
    menu->addSeparator();
    command(menu, tr("&Save"), Qt::CTRL | Qt::Key_S, [this] { save(); }, isModel);
    command(menu, tr("Save &As…"), Qt::CTRL | Qt::SHIFT | Qt::Key_S, [this] { saveAs(); }, isModel);
    option(menu, tr("Re&load on Change"), settings_.reloadOnChange, [this](bool isOn) {
        settings_.reloadOnChange = isOn;
        session_.setReloadOnChange(isOn);
        storeSettings();
    });
    menu->addSeparator();
    command(menu, tr("&Export…"), Qt::CTRL | Qt::Key_E, [this] { exportReport(); }, canStartTask);
    command(menu, tr("Co&mpare With…"), {}, [this] { compare(); }, canStartTask);
    menu->addSeparator();
    command(
        menu, tr("&Close"), Qt::CTRL | Qt::Key_W,
        [this] {
            if (settleEdits()) {
                session_.close();
            }
        },
        [this] { return session_.isOpen(); });
    command(menu, tr("&Quit"), Qt::CTRL | Qt::Key_Q, [this] { close(); });
}

void MainWindow::fillRecentMenu(QMenu* menu) {
    menu->clear();
    for (const QString& path : std::as_const(settings_.recentFiles)) {
        command(menu, withoutMnemonics(path), {}, [this, path] { open(path); });
    }
    menu->addSeparator();
    command(menu, tr("&Clear the List"), {}, [this] {
        settings_.recentFiles.clear();
        welcome_->setRecentFiles({});
        storeSettings();
    })->setEnabled(!settings_.recentFiles.isEmpty());
}

void MainWindow::fillExamplesMenu(QMenu* menu) {
    auto* fixed = new QMenu(tr("&Corrected Twins"), menu);
    QString group;
    for (const Example& example : bundledExamples()) {
        if (std::exchange(group, example.group) != example.group) {
            menu->addSection(group);
        }
        command(menu, withoutMnemonics(example.title), {}, [this, &example] { open(example.path); });
        if (!example.fixedPath.isEmpty()) {
            command(fixed, withoutMnemonics(example.title), {}, [this, &example] { open(example.fixedPath); });
        }
    }
    menu->addSeparator();
    menu->addMenu(fixed);
}

void MainWindow::createEditMenu() {
    QMenu* menu = menuBar()->addMenu(tr("&Edit"));
    QTextDocument* text = session_.model().textDocument();
    command(
        menu, tr("&Undo"), Qt::CTRL | Qt::Key_Z, [text] { text->undo(); }, [text] { return text->isUndoAvailable(); });
    command(
        menu, tr("&Redo"), Qt::CTRL | Qt::SHIFT | Qt::Key_Z, [text] { text->redo(); },
        [text] { return text->isRedoAvailable(); });
    menu->addSeparator();
    command(
        menu, tr("Open in My &Editor"), Qt::CTRL | Qt::SHIFT | Qt::Key_E,
        [this] { workbench_->source().openInEditor(); }, [this] { return hasRun(); });
    command(menu, tr("C&hoose the Editor…"), {}, [this] { chooseEditor(); });
    menu->addSeparator();
    command(
        menu, tr("&Copy the Findings as Text"), Qt::CTRL | Qt::SHIFT | Qt::Key_C,
        [this] {
            const Document& document = session_.document();
            QApplication::clipboard()->setText(toQString(renderFindings(*document.trace(), document.findings())));
        },
        [this] { return hasRun(); });
}

void MainWindow::createViewMenu() {
    const auto isOpen = [this] { return session_.isOpen(); };
    QMenu* menu = menuBar()->addMenu(tr("&View"));
    command(
        menu, tr("&Overview"), Qt::CTRL | Qt::Key_H, [this] { workbench_->reveal(&workbench_->overview()); }, isOpen);
    command(menu, tr("&Graph"), Qt::CTRL | Qt::Key_G, [this] { workbench_->reveal(&workbench_->graph()); }, isOpen);
    command(menu, tr("&Memory"), Qt::CTRL | Qt::Key_Y, [this] { workbench_->reveal(&workbench_->memory()); }, isOpen);
    command(
        menu, tr("Ran&ks"), Qt::CTRL | Qt::Key_K, [this] { workbench_->reveal(&workbench_->ranks()); },
        [this] { return workbench_->hasRanks(); });
    command(menu, tr("&Partition"), Qt::CTRL | Qt::Key_P, [this] { showPartition(); }, [this] { return hasRun(); });
    menu->addSeparator();
    constexpr std::string_view kPanelKeys = "123456789LJ";
    std::size_t position = 0;
    for (QDockWidget* dock : workbench_->docks()) {
        const QKeySequence key = Qt::CTRL | static_cast<Qt::Key>(kPanelKeys.at(position++));
        command(menu, dock->windowTitle(), key, [this, dock] { workbench_->reveal(dock->widget()); }, isOpen);
    }
    menu->addSeparator();
    Document& document = session_.document();
    command(
        menu, tr("Go &Back"), Qt::CTRL | Qt::Key_BracketLeft, [&document] { document.retrace(Direction::Back); },
        [&document] { return document.canRetrace(Direction::Back); });
    command(
        menu, tr("Go &Forward"), Qt::CTRL | Qt::Key_BracketRight, [&document] { document.retrace(Direction::Forward); },
        [&document] { return document.canRetrace(Direction::Forward); });
    menu->addSeparator();
    command(menu, tr("Ma&ximise This Panel"), Qt::CTRL | Qt::Key_M, [this] { workbench_->toggleMaximised(); }, isOpen);
    option(menu, tr("Re&arrange Panels"), false, [this](bool isOn) { workbench_->setRearranging(isOn); });
    command(menu, tr("&Reset Layout"), {}, [this] { workbench_->resetLayout(); });

    QMenu* themes = menu->addMenu(tr("&Theme"));
    auto* group = new QActionGroup(themes);
    for (const auto& [choice, name] :
         {std::pair(ThemeChoice::System, tr("As the &Desktop")), std::pair(ThemeChoice::Light, tr("&Light")),
          std::pair(ThemeChoice::Dark, tr("Dar&k"))}) {
        group->addAction(option(themes, name, settings_.theme == choice, [this, choice](bool isOn) {
            if (isOn) {
                settings_.theme = choice;
                applyTheme(choice);
                storeSettings();
            }
        }));
    }
    menuBar()->addMenu(tr("&Graph"))->addActions(workbench_->graph().actions());
}

void MainWindow::createRunMenu() {
    QMenu* menu = menuBar()->addMenu(tr("&Run"));
    runAgain_ =
        command(menu, tr("&Run Again"), Qt::Key_F5, [this] { session_.run(); }, [this] { return session_.isOpen(); });
    runAgain_->setIcon(themedIcon("rerun"));
    cancel_ = command(
        menu, tr("&Cancel"), Qt::SHIFT | Qt::Key_F5,
        [this] {
            if (session_.runner().isBusy()) {
                notices_->post(Notices::Topic::Run, Severity::Note, tr("The run was cancelled."),
                               {{tr("Run again"), [this] { session_.run(); }}});
            }
            session_.cancel();
            task_.cancel();
        },
        [this] { return session_.runner().isBusy() || task_.isBusy(); });
    menu->addSeparator();

    const auto runOption = [&](const QString& text, bool isOn, const std::function<void(bool)>& set) {
        return option(menu, text, isOn, [this, set](bool now) {
            set(now);
            session_.run();
            updateState();
        });
    };
    RunOptions& options = session_.options();
    keepGoing_ = runOption(tr("&Keep Going After Errors"), options.keepGoing,
                           [&options](bool isOn) { options.keepGoing = isOn; });
    gradcheck_ = runOption(tr("Check Custom &Gradients"), false, [this](bool isOn) { session_.setGradcheck(isOn); });
    shapesOnly_ =
        runOption(tr("&Shapes Only"), options.shapesOnly, [&options](bool isOn) { options.shapesOnly = isOn; });
    command(menu, tr("&Inputs…"), {}, [this] { chooseInputs(); }, [this] { return session_.isExportedModel(); });
}

void MainWindow::createStepMenu() {
    Document& document = session_.document();
    const auto isRun = [this] { return hasRun(); };
    QMenu* menu = menuBar()->addMenu(tr("&Step"));
    menu->addActions(transport_->actions());
    command(
        menu, tr("Run to C&ursor"), Qt::CTRL | Qt::Key_F10,
        [this] {
            if (!workbench_->source().runToCursor()) {
                status_->showHint(tr("No op of this run is on the cursor's line."));
            }
        },
        isRun);
    menu->addSeparator();
    command(menu, tr("&Toggle Breakpoint"), Qt::Key_F9, [this] { toggleBreakpoint(); }, isRun);
    command(
        menu, tr("Break on an Op T&ype…"), Qt::CTRL | Qt::Key_B,
        [this] {
            workbench_->reveal(&workbench_->breakpoints());
            workbench_->breakpoints().askForOpType();
        },
        isRun);
    QAction* nonFinite = command(
        menu, tr("Break on the First &NaN or Inf"), Qt::SHIFT | Qt::Key_F9,
        [&document] { document.toggleBreakpoint(Breakpoint::onNonFinite()); }, isRun);
    nonFinite->setCheckable(true);
    connect(&document, &Document::breakpointsChanged, nonFinite,
            [&document, nonFinite] { nonFinite->setChecked(document.hasBreakpoint(Breakpoint::onNonFinite())); });
    command(
        menu, tr("Watch the Selected &Storage"), Qt::SHIFT | Qt::Key_F7,
        [&document] { document.toggleBreakpoint(Breakpoint::onWrite(document.selectedStorage())); },
        [&document] { return static_cast<bool>(document.selectedStorage()); });
    command(
        menu, tr("&Remove All Breakpoints"), Qt::CTRL | Qt::SHIFT | Qt::Key_F9,
        [&document] { document.clearBreakpoints(); },
        [&document] { return !document.timeline().breakpoints().empty(); });
}

/// On the cursor's line while the source has the keyboard, and otherwise on the selected node.
void MainWindow::toggleBreakpoint() {
    const NodeId node = session_.document().selection().node;
    if (node && focusWidget() != workbench_->source().editor()) {
        session_.document().toggleBreakpoint(Breakpoint::onNode(node));
    } else {
        workbench_->source().toggleBreakpointAtCursor();
    }
}

void MainWindow::createFindingMenu() {
    Document& document = session_.document();
    const auto hasFinding = [&document] { return document.finding() != nullptr; };
    const auto showNeighbour = [&document](int offset) {
        const auto count = static_cast<int>(document.findings().size());
        document.showFinding((document.findingIndex() + count + offset) % count);
    };
    QMenu* menu = menuBar()->addMenu(tr("Fin&ding"));
    command(menu, tr("&Back to the Finding"), Qt::Key_F2, [showNeighbour] { showNeighbour(0); }, hasFinding);
    command(menu, tr("&Next Finding"), Qt::Key_F4, [showNeighbour] { showNeighbour(1); }, hasFinding);
    command(menu, tr("&Previous Finding"), Qt::SHIFT | Qt::Key_F4, [showNeighbour] { showNeighbour(-1); }, hasFinding);
    QMenu* story = menu->addMenu(tr("S&tory"));
    for (int i = 0; i < kStoryKeys; ++i) {
        command(
            story, tr("Story Step &%1").arg(i + 1), digitKey(Qt::ALT, i + 1),
            [&document, i] { document.showStoryStep(i); },
            [&document, i] { return document.finding() != nullptr && i < std::ssize(document.finding()->story); });
    }
    menu->addSeparator();
    command(
        menu, tr("Preview the &Fix…"), Qt::Key_F6, [this] { previewFix(0); },
        [&document] { return document.finding() != nullptr && !document.finding()->fixes.empty(); });
    command(
        menu, tr("&Undo the Fix"), Qt::SHIFT | Qt::Key_F6, [this] { undoFix(); },
        [this] { return session_.canUndoFix(); });
    command(
        menu, tr("&Shrink to a Minimal Script…"), {}, [this] { shrink(); },
        [this, &document] {
            return !document.findings().empty() && document.findings().front().severity != Severity::Note &&
                   !task_.isBusy();
        });
}

void MainWindow::createHelpMenu() {
    QMenu* menu = menuBar()->addMenu(tr("&Help"));
    command(menu, tr("&Keyboard Shortcuts"), Qt::Key_F1, [this] { showShortcuts(*menuBar(), this); });
    command(menu, tr("&About Retrograde"), {}, [this] {
        QMessageBox::about(this, tr("About Retrograde"),
                           tr("Retrograde %1\nA debugger for autograd graphs\n\nRunning on Qt %2")
                               .arg(QApplication::applicationVersion(), QLatin1String(qVersion())));
    });
}

} // namespace retrograde
