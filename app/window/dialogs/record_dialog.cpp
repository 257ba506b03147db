#include "app/window/dialogs/record_dialog.h"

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

RecordDialog::RecordDialog(const QString& script, const QString& python, QWidget* parent)
    : QDialog(parent), script_(new PathField(tr("Script"), tr("Python scripts (*.py)"))), arguments_(new QLineEdit),
      python_(new PathField(tr("Interpreter"), {})),
      recording_(new PathField(tr("Recording"), tr("Recordings (*.rgz)"), PathField::Purpose::Write)),
      own_(new QLineEdit), eager_(new QCheckBox(tr("Run torch.compile regions &uncompiled, to look inside them"))),
      form_(createForm()), output_(new QPlainTextEdit), status_(plainLabel()) {
    setWindowTitle(tr("Record a Script"));
    setAttribute(Qt::WA_DeleteOnClose);
    resize(760, 500);
    output_->setAccessibleName(tr("Output of the script"));
    output_->setPlaceholderText(tr("What the script prints appears here."));
    output_->setReadOnly(true);
    output_->setFont(codeFont());
    output_->setMaximumBlockCount(kMostOutputLines);
    status_->setAccessibleName(tr("Status"));
    status_->setWordWrap(true);
    status_->setText(tr("Recording runs the script, in its own folder, with all that it can do on this computer. "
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
    connect(script_->edit(), &QLineEdit::textChanged, this, &RecordDialog::updateControls);
    script_->edit()->setText(script);
    python_->edit()->setText(python);
    updateControls();
}

RecordDialog::~RecordDialog() {
    process_.disconnect(this);
    signalScript(SIGKILL);
    process_.waitForFinished();
}

QWidget* RecordDialog::createForm() {
    arguments_->setAccessibleName(tr("Arguments"));
    own_->setAccessibleName(tr("Own packages"));
    own_->setPlaceholderText(tr("Installed packages to count as your code, with spaces between"));
    python_->edit()->setPlaceholderText(recorder::defaultPython());
    auto* form = new QWidget;
    auto* layout = new QFormLayout(form);
    layout->setContentsMargins(0, 0, 0, 0);
    layout->addRow(tr("&Script:"), script_);
    layout->addRow(tr("&Arguments:"), arguments_);
    layout->addRow(tr("&Interpreter:"), python_);
    layout->addRow(tr("Recor&ding:"), recording_);
    layout->addRow(tr("&Own packages:"), own_);
    layout->addRow(QString(), eager_);
    return form;
}

QString RecordDialog::python() const {
    // A bare name is looked up on the PATH.
    return python_->path().contains(u'/') ? QFileInfo(python_->path()).absoluteFilePath() : python_->path();
}

QString RecordDialog::output() const {
    return output_->toPlainText();
}

/// Unless the user names one, a file beside the script that is not there yet.
QString RecordDialog::recordingPath() const {
    if (!recording_->path().isEmpty()) {
        return QFileInfo(recording_->path()).absoluteFilePath();
    }
    const QFileInfo script(script_->path());
    const QString stem = script.absoluteDir().filePath(script.completeBaseName());
    QString path = stem + QStringLiteral(".rgz");
    for (int number = 2; QFileInfo::exists(path); ++number) {
        path = stem + QStringLiteral("-%1.rgz").arg(number);
    }
    return path;
}

void RecordDialog::updateControls() {
    const bool isRunning = process_.state() != QProcess::NotRunning;
    const bool hasScript = QFileInfo(script_->path()).isFile();
    form_->setEnabled(!isRunning);
    record_->setText(isRunning ? tr("Sto&p and Open") : tr("&Record"));
    record_->setEnabled(isRunning || hasScript);
    if (!isRunning) {
        recording_->edit()->setPlaceholderText(hasScript ? recordingPath() : tr("Beside the script"));
    }
}

void RecordDialog::start() {
    const QFileInfo script(script_->path());
    try {
        launch_.emplace(
            recorder::Request{.python = python(),
                              .script = script.absoluteFilePath(),
                              .arguments = QProcess::splitCommand(arguments_->text()),
                              .output = recordingPath(),
                              .eager = eager_->isChecked(),
                              .ownPackages = own_->text().replace(u',', u' ').split(u' ', Qt::SkipEmptyParts)});
    } catch (const InputError& error) {
        status_->setText(toQString(error.what()));
        return;
    }
    isStopping_ = false;

    QProcessEnvironment environment = QProcessEnvironment::systemEnvironment();
    environment.insert(QStringLiteral("PYTHONUNBUFFERED"), QStringLiteral("1"));
    process_.setProcessEnvironment(environment);
    process_.setWorkingDirectory(script.absolutePath());
    output_->clear();
    status_->setText(tr("Recording %1…").arg(script.fileName()));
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
