#pragma once

#include "core/load/run_options.h"
#include "views/document/job_runner.h"

#include <QDialog>

class QComboBox;
class QLabel;
class QLineEdit;

namespace retrograde {

class PathField;
struct ModelInterface;

/// What an exported model runs on: the choices of --inputs, --size, --loss and --seed.
class InputsDialog : public QDialog {
    Q_OBJECT

public:
    InputsDialog(const QString& model, const RunOptions& options, QWidget* parent);

    void applyTo(RunOptions& options) const;

private:
    void offer(const ModelInterface& model);

    QLabel* declared_;
    PathField* inputs_;
    QLineEdit* sizes_;
    QComboBox* loss_;
    QLineEdit* seed_;
    JobRunner reader_;
};

} // namespace retrograde
