#include "app/window/main_window.h"

#include "app/window/dialogs/export_dialog.h"
#include "app/window/dialogs/inputs_dialog.h"
#include "app/window/editor.h"
#include "app/window/notices.h"
#include "core/analysis/findings/wording.h"
#include "core/analysis/shrink/shrink.h"
#include "core/load/formats/output_file.h"
#include "core/load/load.h"
#include "views/compare/compare_view.h"
#include "views/panels/common/text.h"
#include "views/partition/partition_panel.h"
#include "views/report/export.h"

#include <QDesktopServices>
#include <QFileDialog>
#include <QInputDialog>
#include <QMessageBox>

namespace retrograde {
namespace {

/// For a view that needs more room than the centre has.
void showAsWindow(QWidget* view) {
    if (!view->isWindow()) {
        view->setWindowFlag(Qt::Window);
        view->resize(view->parentWidget()->size() * 0.94);
        view->addAction(MainWindow::tr("Close"), QKeySequence::Close, view, &QWidget::close);
    }
    view->show();
    view->raise();
    view->activateWindow();
}

} // namespace

bool MainWindow::settleEdits() {
    if (!session_.model().isModified() && !session_.isGoneFromDisk()) {
        return true;
    }
    QMessageBox question(
        QMessageBox::Warning, tr("Unsaved edits"),
        (session_.isGoneFromDisk() ? tr("%1 is no longer on the disk. Save it?") : tr("Save your edits to %1?"))
            .arg(session_.fileName()),
        QMessageBox::Save | QMessageBox::Discard | QMessageBox::Cancel, this);
    question.setTextFormat(Qt::PlainText);
    question.setDefaultButton(QMessageBox::Save);
    const int answer = question.exec();
    return answer == QMessageBox::Discard || (answer == QMessageBox::Save && save());
}

bool MainWindow::save() {
    if (session_.isChangedOnDisk()) {
        QMessageBox question(
            QMessageBox::Warning, tr("Changed on disk"),
            tr("Another program has changed %1. Replace its changes with yours?").arg(session_.fileName()),
            QMessageBox::Save | QMessageBox::Cancel, this);
        question.setTextFormat(Qt::PlainText);
        question.setDefaultButton(QMessageBox::Cancel);
        if (question.exec() != QMessageBox::Save) {
            return false;
        }
    }
    return session_.isExample() ? saveAs() : saveTo(session_.path());
}

bool MainWindow::saveAs() {
    const QString path = askWhereToSave(tr("Save As"), session_.fileName(), tr("Python scripts (*.py)"));
    return !path.isEmpty() && saveTo(path);
}

bool MainWindow::saveTo(const QString& path) {
    try {
        session_.save(path);
    } catch (const InputError& error) {
        notices_->post(Notices::Topic::File, Severity::Error, toQString(error.what()),
                       {{tr("Save as…"), [this] { saveAs(); }}});
        return false;
    }
    for (const auto topic : {Notices::Topic::File, Notices::Topic::Disk, Notices::Topic::Fix}) {
        notices_->dismiss(topic);
    }
    return true;
}

QString MainWindow::folder() const {
    return session_.isOpen() && !session_.isExample() ? QFileInfo(session_.path()).path() : QDir::currentPath();
}

QString MainWindow::askForFile(const QString& title) {
    return QFileDialog::getOpenFileName(this, title, folder(),
                                        tr("Scripts, recordings and models (*.py *.rgz *.pt2 *.onnx);;All files (*)"));
}

QString MainWindow::askWhereToSave(const QString& title, const QString& name, const QString& filter) {
    QFileDialog dialog(this, title, QDir(folder()).filePath(name), filter);
    dialog.setAcceptMode(QFileDialog::AcceptSave);
    dialog.setDefaultSuffix(QFileInfo(name).suffix());
    return dialog.exec() == QDialog::Accepted ? dialog.selectedFiles().constFirst() : QString();
}

void MainWindow::chooseInputs() {
    auto* dialog = new InputsDialog(session_.path(), session_.options(), this);
    connect(dialog, &QDialog::accepted, this, [this, dialog] {
        dialog->applyTo(session_.options());
        session_.run();
    });
    dialog->open();
}

bool MainWindow::chooseEditor() {
    bool isChosen = false;
    const QString command = QInputDialog::getText(
        this, tr("Your Editor"), tr("The command that opens {file} at {line}:"), QLineEdit::Normal,
        settings_.editor.isEmpty() ? suggestEditor() : settings_.editor, &isChosen);
    if (isChosen) {
        settings_.editor = command;
        storeSettings();
    }
    return isChosen && !command.isEmpty();
}

void MainWindow::openInEditor(const QString& path, int line) {
    if ((!settings_.editor.isEmpty() || chooseEditor()) && !startEditor(settings_.editor, path, line)) {
        notices_->post(Notices::Topic::Task, Severity::Error, tr("The editor does not start: %1").arg(settings_.editor),
                       {{tr("Choose another…"), [this] { chooseEditor(); }}});
    }
}

JobRunner::OnError MainWindow::beginTask(const QString& activity) {
    task_.setObjectName(activity);
    notices_->dismiss(Notices::Topic::Task);
    return [this](const std::exception& error) {
        notices_->post(Notices::Topic::Task, Severity::Error, toQString(error.what()));
    };
}

void MainWindow::exportReport() {
    const Document& document = session_.document();
    auto* dialog = new ExportDialog(QDir(folder()).filePath(QFileInfo(session_.path()).completeBaseName()), this);
    // What is exported is what was on show when the user asked, whatever is reloaded meanwhile.
    connect(
        dialog, &QDialog::accepted, this,
        [this, dialog, trace = document.trace(), findings = document.findings(), pictured = document.findingIndex()] {
            const report::Options options{dialog->redacts(), dialog->addsPartition(),
                                          static_cast<std::size_t>(std::max(pictured, 0)), session_.options()};
            const auto work = [trace, findings, options,
                               path = dialog->path()](const JobRunner::ProgressPtr& progress) {
                report::Options watched = options;
                watched.run.progress = progress;
                report::writeReport(trace, findings, path.toStdString(), watched);
                return path;
            };
            const auto done = [this](const QString& path) {
                notices_->post(Notices::Topic::Task, Severity::Note, tr("The report is in %1").arg(path),
                               {{tr("Open it"), [path] { QDesktopServices::openUrl(QUrl::fromLocalFile(path)); }}});
            };
            task_.start(work, done, beginTask(tr("Exporting")));
        });
    dialog->open();
}

void MainWindow::shrink() {
    const TracePtr trace = session_.document().trace();
    const QString name = QFileInfo(session_.path()).completeBaseName() + QStringLiteral("_minimal.py");
    const QString path = askWhereToSave(tr("Save the Minimal Script"), name, tr("Python scripts (*.py)"));
    if (path.isEmpty()) {
        return;
    }
    const auto work = [trace, path,
                       options = ShrinkOptions{session_.options()}](const JobRunner::ProgressPtr& progress) {
        ShrinkOptions watched = options;
        watched.engine.progress = progress;
        const OutputFile output(path.toStdString(), FileType::Python, {trace->path});
        Repro repro = retrograde::shrink(*trace, watched);
        output.write(*trace, repro.script);
        return repro;
    };
    const auto done = [this, path](const Repro& repro) {
        const QString sameIn = repro.severity == Severity::Error ? tr("%1 has the same error in %2.")
                                                                 : tr("%1 has the same warning in %2.");
        const QString text = repro.opaqueOps.empty()
                                 ? sameIn
                                 : tr("%1 has %2. It needs ops that only PyTorch has, so it was not checked.");
        notices_->post(Notices::Topic::Task, Severity::Note,
                       text.arg(QFileInfo(path).fileName(), toQString(counted(repro.statements, "statement"))),
                       {{tr("Open it"), [this, path] { open(path); }}});
    };
    task_.start(work, done, beginTask(tr("Shrinking")));
}

void MainWindow::compare() {
    const QString path = askForFile(tr("Compare with"));
    if (path.isEmpty()) {
        return;
    }
    task_.start(
        [path = path.toStdString(), options = session_.options()](const JobRunner::ProgressPtr& progress) mutable {
            options.progress = progress;
            options.print = {};
            return runFile(path, options);
        },
        [this, shown = session_.document().trace()](const TracePtr& other) {
            auto* view = new CompareView(shown, other, this);
            view->setAttribute(Qt::WA_DeleteOnClose);
            showAsWindow(view);
        },
        beginTask(tr("Running %1").arg(QFileInfo(path).fileName())));
}

void MainWindow::showPartition() {
    auto* view = findChild<PartitionPanel*>();
    if (view == nullptr) {
        view = new PartitionPanel(session_.document(), this);
        view->setLimits(session_.options().limits);
        connect(view, &PartitionPanel::debuggingStarted, this, [this] {
            notices_->post(
                Notices::Topic::Run, Severity::Note,
                Message("This is the partitioned run: `Compiled` saves the cut, and its backward recomputes the rest."),
                {{tr("Back to the Eager Run"), [this] { session_.run(); }}});
            raise();
            activateWindow();
        });
    }
    showAsWindow(view);
}

} // namespace retrograde
