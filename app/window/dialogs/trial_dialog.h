#pragma once

#include "app/trial/trials.h"
#include "app/window/settings.h"
#include "views/document/job_runner.h"

#include <QDialog>
#include <QTimer>

class QLabel;
class QPlainTextEdit;

namespace retrograde {

class CommandForm;

/// Tries one patch under the user's Python. It shows the command first, and nothing runs until the user agrees.
class TrialDialog : public QDialog {
    Q_OBJECT

public:
    struct Subject {
        trial::CheckedRun run;
        std::size_t finding = 0;
        std::size_t fix = 0;
        RunOptions options;
    };

    TrialDialog(Subject subject, const ProgramCommand& command, QWidget* parent);

    ProgramCommand command() const;

Q_SIGNALS:
    /// The finding's fixes afterwards, and where the one that was tried now stands among them.
    void tried(const std::vector<retrograde::Fix>& fixes, int position);

private:
    struct Report;

    void start();
    void showReport();
    void finish(std::vector<Fix> fixes);
    void updateControls();

    Subject subject_;
    /// How long a trial takes, in words. Empty if that is not known.
    std::string estimate_;
    CommandForm* form_;
    QLabel* plan_;
    QPlainTextEdit* log_;
    QLabel* status_;
    QPushButton* try_ = nullptr;
    std::shared_ptr<Report> report_;
    QTimer reportTimer_;
    JobRunner runner_;
};

} // namespace retrograde
