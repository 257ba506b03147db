#pragma once

#include "app/recorder/launcher.h"

#include <QDialog>
#include <QProcess>
#include <QStringDecoder>

class QCheckBox;
class QLabel;
class QLineEdit;
class QPlainTextEdit;

namespace retrograde {

class PathField;

/// Runs a script under the recorder, and shows its output as it comes. This is the only place
/// where the window runs outside code, and it does so only when the user presses Record.
class RecordDialog : public QDialog {
    Q_OBJECT

public:
    RecordDialog(const QString& script, const QString& python, QWidget* parent);
    ~RecordDialog() override;

    QString python() const;
    QString output() const;
    /// Stops the script, if it is running, before the dialog closes.
    void reject() override;

Q_SIGNALS:
    void recorded(const QString& path);

private:
    QWidget* createForm();
    QString recordingPath() const;
    void start();
    void stop();
    void signalScript(int signal) const;
    void finish();
    void updateControls();

    PathField* script_;
    QLineEdit* arguments_;
    PathField* python_;
    PathField* recording_;
    QLineEdit* own_;
    QCheckBox* eager_;
    QWidget* form_;
    QPlainTextEdit* output_;
    QLabel* status_;
    QPushButton* record_ = nullptr;

    std::optional<recorder::Launch> launch_;
    QProcess process_;
    QStringDecoder decoder_{QStringDecoder::Utf8};

    bool isStopping_ = false;
    bool isCancelled_ = false;
};

} // namespace retrograde
