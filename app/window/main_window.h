#pragma once

#include "app/window/session.h"
#include "app/window/settings.h"

#include <QMainWindow>

class QStackedWidget;

namespace retrograde {

class Notices;
class StatusBar;
class Transport;
class VerdictBar;
class WelcomePage;
class Workbench;

/// Puts the session, the panels and the menus together, and asks the user what needs asking.
class MainWindow : public QMainWindow {
    Q_OBJECT

public:
    explicit MainWindow(QSettings& store, RunOptions options = {});
    ~MainWindow() override;

    /// Asks first if there are unsaved edits.
    void open(const QString& path);

    Session& session() { return session_; }
    Workbench& workbench() const { return *workbench_; }
    Notices& notices() const { return *notices_; }

private:
    void closeEvent(QCloseEvent* event) override;
    void dragEnterEvent(QDragEnterEvent* event) override;
    void dropEvent(QDropEvent* event) override;

    void createPages();
    void connectSession();
    void showFile();
    void showRun();
    void showFailure(const InputError& error);
    void updateState();
    void storeSettings();

    // main_window_menus.cpp
    using Condition = std::function<bool()>;
    QAction* command(QMenu* menu, const QString& text, const QKeySequence& key, std::function<void()> run,
                     Condition isEnabled = {});
    QAction* option(QMenu* menu, const QString& text, bool isOn, std::function<void(bool)> set);
    void createFileMenu();
    void createEditMenu();
    void createViewMenu();
    void createRunMenu();
    void createStepMenu();
    void createFindingMenu();
    void createHelpMenu();
    void fillRecentMenu(QMenu* menu);
    void fillExamplesMenu(QMenu* menu);
    void toggleBreakpoint();
    bool hasRun() { return session_.document().trace() != nullptr; }

    // main_window_tasks.cpp
    /// False if the user wants to go on editing.
    bool settleEdits();
    bool save();
    bool saveAs();
    bool saveTo(const QString& path);
    /// Empty if the user cancels.
    QString askForFile(const QString& title);
    QString askWhereToSave(const QString& title, const QString& name, const QString& filter);
    QString folder() const;
    void record(const QString& script);
    void chooseInputs();
    void previewFix(int index);
    void exportReport();
    void shrink();
    void compare();
    void showPartition();
    /// Names the task in the status bar, and returns what reports its failure.
    JobRunner::OnError beginTask(const QString& activity);

    QSettings& store_;
    Settings settings_;

    Session session_;
    /// Exports, shrinks and comparisons.
    JobRunner task_;

    Notices* notices_ = nullptr;
    QStackedWidget* pages_ = nullptr;
    WelcomePage* welcome_ = nullptr;
    QWidget* runPage_ = nullptr;
    VerdictBar* verdict_ = nullptr;
    Workbench* workbench_ = nullptr;
    Transport* transport_ = nullptr;
    StatusBar* status_ = nullptr;

    QAction* open_ = nullptr;
    QAction* record_ = nullptr;
    QAction* runAgain_ = nullptr;
    QAction* cancel_ = nullptr;
    QAction* keepGoing_ = nullptr;
    QAction* shapesOnly_ = nullptr;
    QAction* gradcheck_ = nullptr;
    std::vector<std::pair<QAction*, Condition>> conditions_;
};

} // namespace retrograde
