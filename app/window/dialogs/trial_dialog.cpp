#include "app/window/dialogs/trial_dialog.h"

#include "app/window/dialogs/command_form.h"
#include "core/analysis/findings/wording.h"
#include "views/panels/common/text.h"

#include <QBoxLayout>
#include <QDialogButtonBox>
#include <QLabel>
#include <QPlainTextEdit>
#include <QPushButton>

#include <mutex>

namespace retrograde {

/// What the trial's thread has to say.
struct TrialDialog::Report {
    std::mutex mutex;
    QStringList sentences;
    std::int64_t begun = 0;
    std::int64_t wanted = 0;
};

TrialDialog::TrialDialog(Subject subject, const ProgramCommand& command, QWidget* parent)
    : QDialog(parent), subject_(std::move(subject)), form_(new CommandForm(command)), plan_(new QLabel),
      log_(new QPlainTextEdit), status_(plainLabel()) {
    const Trace& trace = *subject_.run.trace;
    estimate_ = trial::estimateTrial(trace, subject_.run.findings[subject_.finding], trial::recordedJob(trace).seconds);
    setWindowTitle(tr("Try the Patch"));
    setAttribute(Qt::WA_DeleteOnClose);
    resize(760, 480);
    plan_->setAccessibleName(tr("What will be run"));
    plan_->setTextFormat(Qt::RichText);
    plan_->setWordWrap(true);
    log_->setAccessibleName(tr("Progress of the trial"));
    log_->setReadOnly(true);
    status_->setAccessibleName(tr("Status"));
    status_->setWordWrap(true);
    auto* buttons = new QDialogButtonBox(QDialogButtonBox::Cancel);
    try_ = buttons->addButton(tr("&Run the Trial"), QDialogButtonBox::ActionRole);

    auto* layout = new QVBoxLayout(this);
    layout->addWidget(form_);
    layout->addWidget(plan_);
    layout->addWidget(log_, 1);
    layout->addWidget(status_);
    layout->addWidget(buttons);

    reportTimer_.setInterval(std::chrono::milliseconds(200));
    connect(&reportTimer_, &QTimer::timeout, this, &TrialDialog::showReport);
    connect(try_, &QPushButton::clicked, this, &TrialDialog::start);
    // Closing destroys the runner, which ends the trial.
    connect(buttons, &QDialogButtonBox::rejected, this, &QDialog::reject);
    connect(form_, &CommandForm::changed, this, &TrialDialog::updateControls);
    connect(&runner_, &JobRunner::busyChanged, this, &TrialDialog::updateControls);
    updateControls();
}

ProgramCommand TrialDialog::command() const {
    return form_->command();
}

void TrialDialog::updateControls() {
    form_->setEnabled(!runner_.isBusy());
    try_->setEnabled(!runner_.isBusy() && form_->isComplete());
    const trial::Job job = form_->job();
    const std::string python = job.python.empty() ? "python" : trial::shellWord(job.python);
    plan_->setText(
        toHtml(compose("This runs {} again, with the patch{}. {}", asCode(python + " " + trial::commandText(job)),
                       estimate_.empty() ? "" : ", which takes " + estimate_, trial::describeTrials())));
}

void TrialDialog::start() {
    log_->clear();
    report_ = std::make_shared<Report>();
    const trial::Listener listener{[report = report_](const Message& sentence) {
                                       const std::lock_guard lock(report->mutex);
                                       report->sentences << plainText(sentence);
                                   },
                                   [report = report_](std::int64_t begun, std::int64_t wanted) {
                                       const std::lock_guard lock(report->mutex);
                                       report->begun = begun;
                                       report->wanted = wanted;
                                   }};
    const auto work = [subject = subject_, job = form_->job(), listener](const JobRunner::ProgressPtr& progress) {
        RunOptions options = subject.options;
        options.progress = progress;
        options.print = {};
        trial::Trials trials(job, options, {.engine = options}, {}, listener);
        trial::CheckedRun run = trials.resume(subject.run);
        // With another command the fault is recorded anew, and the patch must be found among that run's.
        const Finding& chosen = subject.run.findings[subject.finding];
        for (std::size_t finding = 0; finding < run.findings.size(); ++finding) {
            const std::vector<Fix>& fixes = run.findings[finding].fixes;
            const auto fix = std::ranges::find(fixes, chosen.fixes[subject.fix].patch, &Fix::patch);
            if (run.findings[finding].kind == chosen.kind && fix != fixes.end()) {
                trials.verify(run, finding, fix - fixes.begin());
                return run.findings[finding].fixes;
            }
        }
        return std::vector<Fix>();
    };
    runner_.start(
        work, [this](std::vector<Fix> fixes) { finish(std::move(fixes)); },
        [this](const std::exception& error) {
            showReport();
            status_->setText(toQString(error.what()));
        });
    reportTimer_.start();
}

void TrialDialog::showReport() {
    const std::lock_guard lock(report_->mutex);
    for (const QString& sentence : std::exchange(report_->sentences, {})) {
        log_->appendPlainText(sentence);
    }
    if (!runner_.isBusy()) {
        reportTimer_.stop();
    } else if (report_->begun == 0) {
        status_->setText(tr("Starting…"));
    } else {
        const QString begun = tr("Iteration %1").arg(countText(report_->begun));
        status_->setText(report_->begun <= report_->wanted ? tr("%1 of %2").arg(begun, countText(report_->wanted))
                                                           : begun);
    }
}

void TrialDialog::finish(std::vector<Fix> fixes) {
    showReport();
    const std::vector<Fix>& before = subject_.run.findings[subject_.finding].fixes;
    // A trial may add to the patch and move it to the front, so it is known by not having been tried before.
    const auto wasTried = [&](const Fix& fix) {
        return fix.tried == Tried::PyTorch && std::ranges::none_of(before, [&](const Fix& old) {
                   return &old != &before[subject_.fix] && old.tried == Tried::PyTorch && old.patch == fix.patch;
               });
    };
    const auto found = std::ranges::find_if(fixes, wasTried);
    if (found == fixes.end()) {
        status_->setText(tr("The patch was not tried."));
        return;
    }
    Q_EMIT tried(fixes, static_cast<int>(found - fixes.begin()));
    accept();
}

} // namespace retrograde
