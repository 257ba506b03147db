#pragma once

#include "core/load/run_options.h"

#include <QDialog>

class QLineEdit;

namespace retrograde {

class PathField;

/// What an exported model runs on: the choices of --inputs, --size, --loss and --seed.
class InputsDialog : public QDialog {
    Q_OBJECT

public:
    InputsDialog(const QString& model, const RunOptions& options, QWidget* parent);

    void applyTo(RunOptions& options) const;

private:
    PathField* inputs_;
    QLineEdit* sizes_;
    QLineEdit* loss_;
    QLineEdit* seed_;
};

} // namespace retrograde
