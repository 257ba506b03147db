#include "app/window/dialogs/record_dialog.h"

#include "app/window/dialogs/command_form.h"
#include "app/window/dialogs/path_field.h"
#include "core/load/input_error.h"
#include "views/panels/common/text.h"

#include <QBoxLayout>
#include <QCheckBox>
#include <QDialogButtonBox>
#include <QDir>
#include <QFormLayout>
#include <QLabel>
#include <QLineEdit>
#include <QPlainTextEdit>
#include <QPushButton>

#include <csignal>
#include <unistd.h>

namespace retrograde {
namespace {

constexpr int kMostOutputLines = 5000;

} // namespace

RecordDialog::RecordDialog(const ProgramCommand& command, QWidget* parent)
    : QDialog(parent), form_(new CommandForm(command)),
      recording_(new PathField(tr("Recording"), tr("Recordings (*.rgz)"), PathField::Purpose::Write)),
      own_(new QLineEdit), eager_(new QCheckBox(tr("Run torch.compile regions &uncompiled, to look inside them"))),
      output_(new QPlainTextEdit), status_(plainLabel()) {
    setWindowTitle(tr("Record a Script"));
    setAttribute(Qt::WA_DeleteOnClose);
    resize(760, 560);
    own_->setAccessibleName(tr("Own packages"));
    own_->setPlaceholderText(tr("Installed packages to count as your code, with spaces between"));
    form_->rows()->addRow(tr("Recor&ding:"), recording_);
    form_->rows()->addRow(tr("&Own packages:"), own_);
    form_->rows()->addRow(QString(), eager_);
    output_->setAccessibleName(tr("Output of the script"));
    output_->setPlaceholderText(tr("What the script prints appears here."));
    output_->setReadOnly(true);
    output_->setFont(codeFont());
    output_->setMaximumBlockCount(kMostOutputLines);
    status_->setAccessibleName(tr("Status"));
    status_->setWordWrap(true);
    status_->setText(tr("Recording runs the script, with all that it can do on this computer. "
                        "The recording holds source code and data."));

    auto* buttons = new QDialogButtonBox(QDialogButtonBox::Cancel);
    record_ = buttons->addButton(QString(), QDialogButtonBox::ActionRole);

    auto* layout = new QVBoxLayout(this);
    layout->addWidget(form_);
    layout->addWidget(output_, 1);
    layout->addWidget(status_);
    layout->addWidget(buttons);
    record_->setDefault(true);

    // Its own process group, so that stopping it also stops its data loaders.
    process_.setChildProcessModifier([] { ::setsid(); });
    process_.setProcessChannelMode(QProcess::MergedChannels);
    process_.setStandardInputFile(QProcess::nullDevice());
    connect(&process_, &QProcess::readyRead, this, [this] {
        output_->moveCursor(QTextCursor::End);
        output_->insertPlainText(decoder_(process_.readAll()));
    });
    connect(&process_, &QProcess::finished, this, &RecordDialog::finish);
    connect(&process_, &QProcess::stateChanged, this, &RecordDialog::updateControls);
    connect(&process_, &QProcess::errorOccurred, this, [this](QProcess::ProcessError error) {
        if (error == QProcess::FailedToStart) {
            status_->setText(tr("Python could not be started: %1").arg(process_.errorString()));
        }
    });
    connect(record_, &QPushButton::clicked, this,
            [this] { process_.state() == QProcess::NotRunning ? start() : stop(); });
    connect(buttons, &QDialogButtonBox::rejected, this, &RecordDialog::reject);
    connect(form_, &CommandForm::changed, this, &RecordDialog::updateControls);
    updateControls();
}

RecordDialog::~RecordDialog() {
    process_.disconnect(this);
    signalScript(SIGKILL);
    process_.waitForFinished();
}

ProgramCommand RecordDialog::command() const {
    return form_->command();
}

QString RecordDialog::output() const {
    return output_->toPlainText();
}

/// Unless the user names one, a file in the working folder that is not there yet.
QString RecordDialog::recordingPath() const {
    if (!recording_->path().isEmpty()) {
        return QFileInfo(recording_->path()).absoluteFilePath();
    }
    const ProgramCommand command = form_->command();
    const QString name =
        command.isModule ? command.script.section(u'.', -1) : QFileInfo(command.script).completeBaseName();
    const QString stem = QDir(toQString(form_->job().workingFolder)).filePath(name);
    QString path = stem + QStringLiteral(".rgz");
    for (int number = 2; QFileInfo::exists(path); ++number) {
        path = stem + QStringLiteral("-%1.rgz").arg(number);
    }
    return path;
}

void RecordDialog::updateControls() {
    const bool isRunning = process_.state() != QProcess::NotRunning;
    const bool hasScript = form_->isComplete();
    form_->setEnabled(!isRunning);
    record_->setText(isRunning ? tr("Sto&p and Open") : tr("&Record"));
    record_->setEnabled(isRunning || hasScript);
    if (!isRunning) {
        recording_->edit()->setPlaceholderText(hasScript ? recordingPath() : tr("In the working folder"));
    }
}

void RecordDialog::start() {
    const ProgramCommand command = form_->command();
    if (!form_->isComplete()) {
        return;
    }
    try {
        launch_.emplace(
            recorder::Request{.python = command.python,
                              .script = command.script,
                              .arguments = QProcess::splitCommand(command.arguments),
                              .output = recordingPath(),
                              .eager = eager_->isChecked(),
                              .isModule = command.isModule,
                              .ownPackages = own_->text().replace(u',', u' ').split(u' ', Qt::SkipEmptyParts)});
    } catch (const InputError& error) {
        status_->setText(toQString(error.what()));
        return;
    }
    wasOutputThere_ = QFileInfo::exists(launch_->output());
    isStopping_ = false;

    QProcessEnvironment environment = QProcessEnvironment::systemEnvironment();
    environment.insert(QStringLiteral("PYTHONUNBUFFERED"), QStringLiteral("1"));
    process_.setProcessEnvironment(environment);
    process_.setWorkingDirectory(toQString(form_->job().workingFolder));
    output_->clear();
    status_->setText(tr("Recording %1…").arg(QFileInfo(command.script).fileName()));
    process_.start(launch_->program(), launch_->arguments());
}

void RecordDialog::signalScript(int signal) const {
    if (const auto group = static_cast<pid_t>(process_.processId()); group > 0 && ::kill(-group, signal) != 0) {
        // It has not made its group yet.
        ::kill(group, signal);
    }
}

/// The first request lets the recorder write what it has; a second does not wait for that.
void RecordDialog::stop() {
    signalScript(std::exchange(isStopping_, true) ? SIGKILL : SIGTERM);
    status_->setText(tr("Stopping. Press again to stop at once, with only what is already saved."));
}

void RecordDialog::reject() {
    if (process_.state() == QProcess::NotRunning) {
        QDialog::reject();
    } else {
        isCancelled_ = true;
        stop();
    }
}

void RecordDialog::finish() {
    if (isCancelled_) {
        if (!wasOutputThere_) {
            QFile::remove(launch_->output());
        }
        QDialog::reject();
    } else if (launch_->wroteRecording()) {
        Q_EMIT recorded(launch_->output());
        accept();
    } else {
        status_->setText(isStopping_ ? tr("Stopped before a recording was written.")
                                     : tr("No recording was written. The output above says why."));
    }
}

} // namespace retrograde
