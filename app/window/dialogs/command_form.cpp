#include "app/window/dialogs/command_form.h"

#include "app/recorder/launcher.h"
#include "app/window/dialogs/interpreters.h"
#include "app/window/dialogs/path_field.h"
#include "views/panels/common/text.h"

#include <QCheckBox>
#include <QDir>
#include <QFormLayout>
#include <QLineEdit>
#include <QMenu>
#include <QProcess>
#include <QToolButton>

namespace retrograde {
namespace {

/// As QProcess::splitCommand reads it.
QString quotedArgument(QString word) {
    const bool hasSpace = std::ranges::any_of(word, [](QChar letter) { return letter.isSpace(); });
    word.replace(u'"', QStringLiteral(R"(""")"));
    return hasSpace ? u'"' + word + u'"' : word;
}

} // namespace

ProgramCommand recordedCommand(const Trace& trace) {
    const trial::Job job = trial::recordedJob(trace).job;
    if (job.command.empty()) {
        return {};
    }
    ProgramCommand command{.script = toQString(job.command.front()),
                           .isModule = job.start == trial::Job::Start::Module};
    QStringList arguments;
    for (const std::string& word : std::span(job.command).subspan(1)) {
        arguments << quotedArgument(toQString(word));
    }
    command.arguments = arguments.join(u' ');
    // The working folder is what the path of the script's source has before the name that it was started by.
    const QString tail = u'/' + (command.isModule ? QString(command.script).replace(u'.', u'/') + QStringLiteral(".py")
                                                  : QDir::cleanPath(command.script));
    for (std::size_t file = 0; file < trace.sources().fileCount(); ++file) {
        if (const QString path = toQString(trace.sources().file(FileId(file)).path()); path.endsWith(tail)) {
            command.folder = path.chopped(tail.size());
            break;
        }
    }
    return command;
}

CommandForm::CommandForm(const ProgramCommand& command)
    : rows_(new QFormLayout(this)), script_(new PathField(tr("Script"), tr("Python scripts (*.py)"))),
      isModule_(new QCheckBox(tr("It is a &module, as in python -m"))), arguments_(new QLineEdit),
      folder_(new PathField(tr("Working folder"), {}, PathField::Purpose::Folder)),
      python_(new PathField(tr("Interpreter"), {})) {
    script_->edit()->setText(command.script);
    isModule_->setChecked(command.isModule);
    arguments_->setAccessibleName(tr("Arguments"));
    arguments_->setText(command.arguments);
    folder_->edit()->setPlaceholderText(tr("The script's own"));
    folder_->edit()->setText(command.folder);
    python_->edit()->setPlaceholderText(recorder::defaultPython());
    python_->edit()->setText(command.python);

    auto* environments = new QToolButton;
    auto* menu = new QMenu(environments);
    environments->setText(tr("&Environments"));
    environments->setMenu(menu);
    environments->setPopupMode(QToolButton::InstantPopup);
    python_->layout()->addWidget(environments);
    connect(menu, &QMenu::aboutToShow, this, [this, menu] { listInterpreters(menu); });

    rows_->setContentsMargins({});
    rows_->addRow(tr("&Script:"), script_);
    rows_->addRow(QString(), isModule_);
    rows_->addRow(tr("&Arguments:"), arguments_);
    rows_->addRow(tr("&Working folder:"), folder_);
    rows_->addRow(tr("&Interpreter:"), python_);
    for (const QLineEdit* edit : {script_->edit(), arguments_, folder_->edit(), python_->edit()}) {
        connect(edit, &QLineEdit::textChanged, this, &CommandForm::changed);
    }
    connect(isModule_, &QCheckBox::toggled, this, &CommandForm::changed);
}

void CommandForm::listInterpreters(QMenu* menu) {
    menu->clear();
    for (const QString& python : findInterpreters(workingFolder())) {
        menu->addAction(withoutMnemonics(python), this, [this, python] { python_->edit()->setText(python); });
    }
    if (menu->isEmpty()) {
        menu->addAction(tr("No conda or virtual environment was found"))->setEnabled(false);
    }
}

QString CommandForm::workingFolder() const {
    if (!folder_->path().isEmpty()) {
        return QFileInfo(folder_->path()).absoluteFilePath();
    }
    return isModule_->isChecked() || script_->path().isEmpty() ? QDir::currentPath()
                                                               : QFileInfo(script_->path()).absolutePath();
}

QString CommandForm::script() const {
    return isModule_->isChecked() ? script_->path()
                                  : QFileInfo(QDir(folder_->path()), script_->path()).absoluteFilePath();
}

bool CommandForm::isComplete() const {
    return QFileInfo(workingFolder()).isDir() &&
           (isModule_->isChecked() ? !script().isEmpty() : QFileInfo(script()).isFile());
}

ProgramCommand CommandForm::command() const {
    // A bare name is looked up on the PATH.
    const QString python =
        python_->path().contains(u'/') ? QFileInfo(python_->path()).absoluteFilePath() : python_->path();
    const bool needsFolder = !folder_->path().isEmpty() || isModule_->isChecked();
    return {python, script(), isModule_->isChecked(), arguments_->text(), needsFolder ? workingFolder() : QString()};
}

trial::Job CommandForm::job() const {
    trial::Job job{.python = command().python.toStdString(),
                   .start = isModule_->isChecked() ? trial::Job::Start::Module : trial::Job::Start::Script,
                   .command = {script().toStdString()},
                   .workingFolder = workingFolder().toStdString()};
    for (const QString& word : QProcess::splitCommand(arguments_->text())) {
        job.command.push_back(word.toStdString());
    }
    return job;
}

} // namespace retrograde
