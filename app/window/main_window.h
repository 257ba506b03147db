#pragma once

#include "app/window/session.h"
#include "app/window/settings.h"

#include <QMainWindow>

class QStackedWidget;

namespace retrograde {

class FixDialog;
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

    void openWith(void (Session::*opening)(const QString&), const QString& path);
    void createPages();
    void connectSession();
    void showFile();
    void showRun();
    void showFailure(const InputError& error);
    void showRefusal(const QString& path, const InputError& error);
    void rememberFile();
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
    void chooseInputs();
    void openInEditor(const QString& path, int line);
    bool chooseEditor();
    void exportReport();
    void shrink();
    void compare();
    void showPartition();
    /// Names the task in the status bar, and returns what reports its failure.
    JobRunner::OnError beginTask(const QString& activity);

    // main_window_fixing.cpp
    /// The command of the open file: as it was typed here, or else as the file says. With none, the last one.
    ProgramCommand commandOfFile();
    /// With `isAgain`, a command that was typed here starts at once.
    void record(bool isAgain);
    void previewFix(int index);
    void tryFix(FixDialog* preview, int index);
    void applyFix(const Fix& fix);
    void undoFix();

    QSettings& store_;
    Settings settings_;

    Session session_;
    /// Exports, shrinks and comparisons.
    JobRunner task_;

    /// The file has had no run yet, and its first chooses the page.
    bool isNewFile_ = false;
    bool hadProblems_ = false;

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
    QAction* recordAgain_ = nullptr;
    QAction* runAgain_ = nullptr;
    QAction* cancel_ = nullptr;
    QAction* keepGoing_ = nullptr;
    QAction* shapesOnly_ = nullptr;
    QAction* gradcheck_ = nullptr;
    std::vector<std::pair<QAction*, Condition>> conditions_;
};

} // namespace retrograde
