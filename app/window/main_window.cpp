#include "app/window/main_window.h"

#include "app/window/appearance.h"
#include "app/window/notices.h"
#include "app/window/status_bar.h"
#include "app/window/transport.h"
#include "app/window/welcome_page.h"
#include "app/window/workbench.h"
#include "core/analysis/diagnosis/diagnose.h"
#include "core/analysis/findings/kinds.h"
#include "core/analysis/stats/stats.h"
#include "views/graph/graph_panel.h"
#include "views/overview/overview_panel.h"
#include "views/panels/common/text.h"
#include "views/panels/findings_panel.h"
#include "views/panels/source/source_panel.h"
#include "views/panels/verdict_bar.h"
#include "views/ranks/ranks_panel.h"

#include <QBoxLayout>
#include <QDragEnterEvent>
#include <QFileInfo>
#include <QMimeData>
#include <QScreen>
#include <QSettings>
#include <QStackedWidget>

namespace retrograde {
namespace {

QVBoxLayout* tightColumn(QWidget* parent) {
    auto* layout = new QVBoxLayout(parent);
    layout->setContentsMargins(0, 0, 0, 0);
    layout->setSpacing(0);
    return layout;
}

QString droppedFile(const QMimeData& data) {
    return data.urls().isEmpty() ? QString() : data.urls().constFirst().toLocalFile();
}

} // namespace

MainWindow::MainWindow(QSettings& store, RunOptions options)
    : store_(store), settings_(Settings::load(store)), session_(std::move(options)) {
    applyTheme(settings_.theme);
    setAcceptDrops(true);
    setContextMenuPolicy(Qt::NoContextMenu);
    session_.setReloadOnChange(settings_.reloadOnChange);
    session_.runner().setObjectName(tr("Running"));

    workbench_ = new Workbench(session_.document(), session_.model());
    createFileMenu();
    createEditMenu();
    createViewMenu();
    createRunMenu();
    createPages();
    createStepMenu();
    createFindingMenu();
    createHelpMenu();
    connectSession();

    if (!restoreGeometry(settings_.geometry)) {
        constexpr QSize kRoomy(1680, 1000);
        resize(kRoomy.boundedTo(screen()->availableSize() * 0.9));
        setWindowState(size() == kRoomy ? Qt::WindowNoState : Qt::WindowMaximized);
    }
    workbench_->restoreLayout(settings_.docks);
    showFile();
}

MainWindow::~MainWindow() {
    // The panels look at the session, which as a member would otherwise go before them.
    delete takeCentralWidget();
    delete status_;
    for (const QWidget* child : findChildren<QWidget*>(Qt::FindDirectChildrenOnly)) {
        if (child->isWindow()) {
            delete child;
        }
    }
}

void MainWindow::createPages() {
    notices_ = new Notices;
    welcome_ = new WelcomePage(open_, record_);
    verdict_ = new VerdictBar(session_.document());
    transport_ = new Transport(session_.document(), runAgain_);
    status_ = new StatusBar(session_.document(), cancel_);
    status_->follow(session_.runner());
    status_->follow(task_);
    setStatusBar(status_);

    runPage_ = new QWidget;
    QVBoxLayout* run = tightColumn(runPage_);
    run->addWidget(verdict_);
    run->addWidget(workbench_, 1);
    run->addWidget(transport_);
    pages_ = new QStackedWidget;
    pages_->addWidget(welcome_);
    pages_->addWidget(runPage_);

    setCentralWidget(new QWidget);
    QVBoxLayout* whole = tightColumn(centralWidget());
    whole->addWidget(notices_);
    whole->addWidget(pages_, 1);

    connect(welcome_, &WelcomePage::openRequested, this, &MainWindow::open);
    connect(transport_, &Transport::hinted, status_, &StatusBar::showHint);
    connect(&workbench_->overview(), &OverviewPanel::hinted, status_, &StatusBar::showHint);
    connect(&workbench_->source(), &SourcePanel::editorRequested, this, &MainWindow::openInEditor);
    connect(workbench_, &Workbench::pageChanged, this,
            [this] { session_.setFollowing(workbench_->currentPage() == &workbench_->overview()); });
    connect(workbench_, &Workbench::rankRequested, this, [this](int rank) {
        session_.options().rank = rank;
        session_.run();
    });
    connect(verdict_, &VerdictBar::fixRequested, this, &MainWindow::previewFix);
    connect(&workbench_->findings(), &FindingsPanel::fixRequested, this, &MainWindow::previewFix);
    connect(&workbench_->findings(), &FindingsPanel::runFirstRequested, this,
            [this](int finding) { session_.runWithFirst(session_.document().findings()[finding].node); });
}

void MainWindow::connectSession() {
    Document& document = session_.document();
    connect(&session_, &Session::fileChanged, this, &MainWindow::showFile);
    connect(&session_, &Session::runFailed, this, &MainWindow::showFailure);
    connect(&session_, &Session::openFailed, this, &MainWindow::showRefusal);
    connect(&document, &Document::runChanged, this, &MainWindow::showRun);
    connect(&session_, &Session::tryingFixesChanged, &workbench_->findings(), &FindingsPanel::setTryingFixes);
    connect(&session_, &Session::runStarted, this, [this] {
        notices_->dismiss(Notices::Topic::Run);
        if (session_.model().isOpen()) {
            workbench_->output().clear();
        } else {
            notices_->dismiss(Notices::Topic::Disk);
        }
        pages_->setCurrentWidget(runPage_);
    });
    connect(&session_, &Session::printed, this, [this](const QString& text) {
        workbench_->output().moveCursor(QTextCursor::End);
        workbench_->output().insertPlainText(text);
    });
    connect(&session_, &Session::changedOnDisk, this, [this] {
        notices_->post(Notices::Topic::Disk, Severity::Warning,
                       session_.model().isModified()
                           ? tr("%1 changed on disk, and you have unsaved edits here.").arg(session_.fileName())
                           : tr("%1 changed on disk.").arg(session_.fileName()),
                       {{tr("Reload"), [this] { session_.reload(); }}});
    });
    connect(&session_, &Session::goneFromDisk, this, [this] {
        std::vector<Notices::Offer> offers;
        if (session_.model().isOpen()) {
            offers.push_back({tr("Save it again"), [this] { save(); }});
        }
        notices_->post(Notices::Topic::Disk, Severity::Warning,
                       tr("%1 was moved or deleted. It is still open here.").arg(session_.fileName()), offers);
    });
    connect(&session_, &Session::draftRestored, this, [this] {
        notices_->post(Notices::Topic::Disk, Severity::Note, tr("Your unsaved edits from last time are back."),
                       {{tr("Use the saved file"), [this] { session_.reload(); }}});
    });

    for (const auto signal : {&Document::findingChanged, &Document::findingsUpdated, &Document::selectionChanged,
                              &Document::stepChanged, &Document::breakpointsChanged}) {
        connect(&document, signal, this, &MainWindow::updateState);
    }
    connect(&session_.model(), &ModelText::changed, this, &MainWindow::updateState, Qt::QueuedConnection);
    connect(&session_.runner(), &JobRunner::busyChanged, this, &MainWindow::updateState);
    connect(&task_, &JobRunner::busyChanged, this, &MainWindow::updateState);
}

void MainWindow::open(const QString& path) {
    openWith(&Session::open, path);
}

void MainWindow::openWith(void (Session::*opening)(const QString&), const QString& path) {
    if (!settleEdits()) {
        return;
    }
    try {
        (session_.*opening)(path);
    } catch (const InputError& error) {
        notices_->post(Notices::Topic::File, Severity::Error, toQString(error.what()));
    }
}

void MainWindow::showFile() {
    notices_->dismissAll();
    isNewFile_ = session_.isOpen();
    workbench_->output().clear();
    rememberFile();
    pages_->setCurrentWidget(session_.isOpen() ? runPage_ : welcome_);
    // "[*]" is where Qt marks unsaved edits; doubled, it is text.
    setWindowTitle(session_.isOpen() ? session_.fileName().replace(QStringLiteral("[*]"), QStringLiteral("[*][*]")) +
                                           QStringLiteral("[*]")
                                     : QString());
    if (session_.isOpen()) {
        workbench_->reveal(&workbench_->graph());
    } else {
        welcome_->setFocus();
    }
    showRun();
}

void MainWindow::showRun() {
    const Document& document = session_.document();
    verdict_->setVisible(document.trace() != nullptr);
    if (document.trace()) {
        const bool isFirstRun = std::exchange(isNewFile_, false);
        const bool isFaulty = hasProblems(document.findings());
        if (!std::exchange(hadProblems_, isFaulty) && isFaulty && workbench_->currentPage() != &workbench_->graph()) {
            workbench_->reveal(&workbench_->graph());
        } else if (isFirstRun && !isFaulty && stats::isTraining(*document.trace())) {
            workbench_->reveal(&workbench_->overview());
        }
        if (isFirstRun && isFaulty && document.findings().front().kind == FindingKind::CollectiveMismatch) {
            workbench_->reveal(&workbench_->ranks());
        }
        if (isFirstRun) {
            rememberFile();
        }
    }
    updateState();
}

/// A file that does not open is not worth going back to.
void MainWindow::rememberFile() {
    if ((hasRun() || session_.model().isOpen()) && !session_.isExample()) {
        settings_.addRecentFile(session_.path());
        storeSettings();
    }
    welcome_->setRecentFiles(settings_.recentFiles);
}

void MainWindow::showRefusal(const QString& path, const InputError& error) {
    std::vector<Notices::Offer> offers;
    if (error.remedy == InputError::Remedy::ShapesOnly || isExportedModel(path)) {
        offers.push_back({tr("Open it anyway"), [this, path] { openWith(&Session::switchTo, path); }});
    }
    notices_->post(Notices::Topic::File, Severity::Error,
                   QFileInfo(path).fileName() + QStringLiteral(": ") + toQString(error.reason), offers);
}

void MainWindow::showFailure(const InputError& error) {
    std::vector<Notices::Offer> offers;
    if (error.remedy == InputError::Remedy::Record && session_.model().isOpen()) {
        // For nearly every real script this is the first step, and no mishap.
        const QString line = error.line > 0 ? tr(", for what is on line %1").arg(error.line) : QString();
        notices_->post(Notices::Topic::Run, Severity::Note,
                       tr("%1 needs your own PyTorch%2. Record it to see its graph.").arg(session_.fileName(), line),
                       {{tr("Record it…"), [this] { record_->trigger(); }}});
        return;
    }
    if (error.remedy == InputError::Remedy::Record) {
        offers.push_back({tr("Record it…"), [this] { record_->trigger(); }});
    } else if (error.remedy == InputError::Remedy::ShapesOnly && !shapesOnly_->isChecked()) {
        offers.push_back({tr("Run on shapes only"), [this] { shapesOnly_->setChecked(true); }});
    } else if (shapesOnly_->isChecked()) {
        offers.push_back({tr("Run with values"), [this] { shapesOnly_->setChecked(false); }});
    }
    if (session_.isExportedModel()) {
        offers.push_back({tr("Choose inputs…"), [this] { chooseInputs(); }});
    }
    QString place = QFileInfo(toQString(error.file)).fileName();
    if (error.line > 0) {
        place += QStringLiteral(":%1:%2").arg(error.line).arg(error.column);
    }
    notices_->post(Notices::Topic::Run, Severity::Error, place + QStringLiteral(": ") + toQString(error.reason),
                   offers);

    if (!session_.model().isOpen()) {
        pages_->setCurrentWidget(hasRun() ? runPage_ : welcome_);
    } else if (error.line > 0) {
        workbench_->reveal(&workbench_->source());
        workbench_->source().showProblem(error.line, error.column, toQString(error.reason));
    }
}

void MainWindow::updateState() {
    for (const auto& [action, isEnabled] : conditions_) {
        action->setEnabled(isEnabled());
    }
    setWindowModified(session_.model().isModified());
    if (!session_.canUndoFix()) {
        notices_->dismiss(Notices::Topic::Fix);
    }
    QStringList modes;
    for (const QAction* mode : {keepGoing_, shapesOnly_, gradcheck_}) {
        if (mode->isChecked()) {
            modes.append(mode->iconText());
        }
    }
    status_->setModes(modes.join(QStringLiteral(" · ")));
}

void MainWindow::storeSettings() {
    settings_.save(store_);
}

void MainWindow::closeEvent(QCloseEvent* event) {
    if (!settleEdits()) {
        event->ignore();
        return;
    }
    session_.cancel();
    session_.discardDraft();
    task_.cancel();
    settings_.geometry = saveGeometry();
    settings_.docks = workbench_->saveLayout();
    storeSettings();
}

void MainWindow::dragEnterEvent(QDragEnterEvent* event) {
    if (!droppedFile(*event->mimeData()).isEmpty()) {
        event->setDropAction(Qt::CopyAction);
        event->accept();
    }
}

void MainWindow::dropEvent(QDropEvent* event) {
    event->setDropAction(Qt::CopyAction);
    event->accept();
    // Later, because a question about unsaved edits would hold up the program that the file came from.
    QMetaObject::invokeMethod(
        this, [this, path = droppedFile(*event->mimeData())] { open(path); }, Qt::QueuedConnection);
}

} // namespace retrograde
