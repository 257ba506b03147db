#pragma once

#include "views/document/document.h"
#include "views/document/job_runner.h"

#include <QStatusBar>
#include <QTimer>

class QLabel;
class QProgressBar;

namespace retrograde {

/// Says what the current step does and whether all of the run was examined, and shows the progress of background work
/// with a way to cancel it.
class StatusBar : public QStatusBar {
    Q_OBJECT

public:
    StatusBar(Document& document, QAction* cancel);

    /// Shows progress whenever the runner is busy. The runner's object name says with what.
    void follow(JobRunner& runner);
    /// The run options that are on.
    /// For a few seconds.
    void showHint(const QString& text) { showMessage(text, 6000); }
    void setModes(const QString& text);

private:
    void showStep();
    void showCoverage();
    void showProgress();

    Document& document_;
    QLabel* step_;
    QLabel* coverage_;
    QLabel* modes_;
    QWidget* busy_;
    QLabel* activity_;
    QProgressBar* progress_;
    std::vector<JobRunner*> runners_;
    QTimer timer_;
};

} // namespace retrograde
