// From a fault to its cure: record, preview a patch, try it, apply it and record again.

#include "app/window/main_window.h"

#include "app/window/dialogs/command_form.h"
#include "app/window/dialogs/fix_dialog.h"
#include "app/window/dialogs/record_dialog.h"
#include "app/window/dialogs/trial_dialog.h"
#include "app/window/notices.h"
#include "app/window/workbench.h"
#include "core/analysis/findings/wording.h"
#include "views/panels/common/text.h"

#include <QPlainTextEdit>

namespace retrograde {

ProgramCommand MainWindow::commandOfFile() {
    const TracePtr& trace = session_.document().trace();
    ProgramCommand command;
    if (session_.model().isOpen() && !session_.isExample()) {
        command.script = session_.path();
    } else if (trace && trace->inputKind == InputKind::Recording && session_.path() != settings_.recording) {
        command = recordedCommand(*trace);
    }
    if (command.script.isEmpty() || (session_.model().isOpen() && command.script == settings_.command.script)) {
        return settings_.command;
    }
    command.python = settings_.command.python;
    return command;
}

void MainWindow::record(bool isAgain) {
    // Python reads the file, and the recording then replaces it in this window.
    if (!settleEdits()) {
        return;
    }
    auto* dialog = new RecordDialog(commandOfFile(), this);
    connect(dialog, &RecordDialog::recorded, this, [this, dialog](const QString& path) {
        settings_.command = dialog->command();
        settings_.recording = path;
        try {
            session_.switchTo(path);
            workbench_->output().setPlainText(dialog->output());
        } catch (const InputError& error) {
            notices_->post(Notices::Topic::File, Severity::Error, toQString(error.what()));
        }
    });
    dialog->open();
    // Anyone may have written the command in a recording, so only one that the user has typed starts unasked.
    if (isAgain && session_.isOpen() && session_.path() == settings_.recording) {
        dialog->start();
    }
}

void MainWindow::previewFix(int index) {
    const Finding* finding = session_.document().finding();
    if (finding == nullptr || index >= std::ssize(finding->fixes)) {
        return;
    }
    auto* dialog = new FixDialog(finding->fixes, index, session_.canApplyFix(), this);
    // The file may be reloaded behind the dialog, and its patches would then be for another text.
    connect(&session_, &Session::runStarted, dialog, [dialog] {
        if (dialog->isVisible()) {
            dialog->reject();
        }
    });
    connect(dialog, &FixDialog::trialRequested, this, [this, dialog](int fix) { tryFix(dialog, fix); });
    connect(dialog, &QDialog::accepted, this, [this, dialog] { applyFix(dialog->fix()); });
    dialog->open();
}

void MainWindow::tryFix(FixDialog* preview, int index) {
    Document& document = session_.document();
    const TrialDialog::Subject subject{{document.trace(), document.findings()},
                                       static_cast<std::size_t>(document.findingIndex()),
                                       static_cast<std::size_t>(index),
                                       session_.options()};
    auto* dialog = new TrialDialog(subject, commandOfFile(), preview);
    connect(dialog, &TrialDialog::tried, preview,
            [this, dialog, preview, &document](const std::vector<Fix>& fixes, int position) {
                settings_.command = dialog->command();
                settings_.recording = session_.path();
                storeSettings();
                std::vector<Finding> findings = document.findings();
                findings[document.findingIndex()].fixes = fixes;
                document.updateFindings(std::move(findings));
                preview->setFixes(fixes, position);
            });
    dialog->open();
}

void MainWindow::applyFix(const Fix& fix) {
    try {
        session_.applyFix(fix);
    } catch (const InputError& error) {
        notices_->post(Notices::Topic::File, Severity::Error, toQString(error.what()));
        return;
    }
    const Notices::Offer undo{tr("Undo"), [this] { undoFix(); }};
    if (fix.patchedSource) {
        notices_->post(Notices::Topic::Fix, Severity::Note, "Applied, and not yet saved: " + fix.summary,
                       {undo, {tr("Save"), [this] { save(); }}});
        return;
    }
    std::vector<Message> names;
    names.reserve(fix.changes.size());
    for (const FileChange& change : fix.changes) {
        names.push_back(Message::path(change.name));
    }
    notices_->post(Notices::Topic::Fix, Severity::Note,
                   compose("Patched {}. This recording is of the program before that.", listText(names)),
                   {undo, {tr("Record again"), [this] { recordAgain_->trigger(); }}});
    updateState();
}

void MainWindow::undoFix() {
    try {
        session_.undoFix();
    } catch (const InputError& error) {
        notices_->post(Notices::Topic::File, Severity::Error, toQString(error.what()));
    }
    updateState();
}

} // namespace retrograde
