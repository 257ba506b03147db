#pragma once

#include "app/recorder/launcher.h"
#include "app/window/settings.h"

#include <QDialog>
#include <QProcess>
#include <QStringDecoder>

class QCheckBox;
class QLabel;
class QLineEdit;
class QPlainTextEdit;

namespace retrograde {

class CommandForm;
class PathField;

/// Runs a script under the recorder, and shows its output as it comes. Nothing runs until the user asks.
class RecordDialog : public QDialog {
    Q_OBJECT

public:
    RecordDialog(const ProgramCommand& command, QWidget* parent);
    ~RecordDialog() override;

    /// Does what the Record button does.
    void start();
    ProgramCommand command() const;
    QString output() const;
    /// Stops the script, if it is running, before the dialog closes.
    void reject() override;

Q_SIGNALS:
    void recorded(const QString& path);

private:
    QString recordingPath() const;
    void stop();
    void signalScript(int signal) const;
    void finish();
    void updateControls();

    CommandForm* form_;
    PathField* recording_;
    QLineEdit* own_;
    QCheckBox* eager_;
    QPlainTextEdit* output_;
    QLabel* status_;
    QPushButton* record_ = nullptr;

    std::optional<recorder::Launch> launch_;
    QProcess process_;
    QStringDecoder decoder_{QStringDecoder::Utf8};

    bool wasOutputThere_ = false;
    bool isStopping_ = false;
    bool isCancelled_ = false;
};

} // namespace retrograde
