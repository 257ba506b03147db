#pragma once

#include "app/trial/job.h"
#include "app/window/settings.h"

#include <QWidget>

class QCheckBox;
class QFormLayout;
class QLineEdit;
class QMenu;

namespace retrograde {

class PathField;

/// The command that made a recording, as far as the recording says. Secrets among its arguments are masked.
ProgramCommand recordedCommand(const Trace& trace);

/// The fields that say how the user's program is started.
class CommandForm : public QWidget {
    Q_OBJECT

public:
    explicit CommandForm(const ProgramCommand& command);

    ProgramCommand command() const;
    /// With absolute paths.
    trial::Job job() const;
    /// Whether the script and the folder are there.
    bool isComplete() const;
    /// For further rows.
    QFormLayout* rows() const { return rows_; }

Q_SIGNALS:
    void changed();

private:
    QString workingFolder() const;
    QString script() const;
    void listInterpreters(QMenu* menu);

    QFormLayout* rows_;
    PathField* script_;
    QCheckBox* isModule_;
    QLineEdit* arguments_;
    PathField* folder_;
    PathField* python_;
};

} // namespace retrograde
