#pragma once

#include "core/analysis/findings/finding.h"

#include <QDialog>

class QComboBox;
class QLabel;
class QPlainTextEdit;

namespace retrograde {

/// Shows each of a finding's fixes with its patch. Accepting it means: apply fix().
class FixDialog : public QDialog {
    Q_OBJECT

public:
    FixDialog(std::vector<Fix> fixes, int first, bool canApply, QWidget* parent);

    const Fix& fix() const;
    void setFixes(std::vector<Fix> fixes, int current);

Q_SIGNALS:
    /// For a recording, by the fix's position.
    void trialRequested(int fix);

private:
    void showFix();

    std::vector<Fix> fixes_;
    bool canApply_;
    QComboBox* choice_;
    QLabel* description_;
    QPlainTextEdit* patch_;
    QPushButton* try_;
    QPushButton* apply_;
};

} // namespace retrograde
