#pragma once

#include <QDialog>

class QCheckBox;
class QComboBox;
class QLabel;

namespace retrograde {

class PathField;

/// Asks where a report goes and what it holds. As for the `report` command, the extension picks the format.
class ExportDialog : public QDialog {
    Q_OBJECT

public:
    /// `stem` is the suggested path, without an extension.
    ExportDialog(const QString& stem, QWidget* parent);

    QString path() const;
    bool redacts() const;
    bool addsPartition() const;

private:
    void changeExtension(int format);
    void checkPath();

    QComboBox* format_;
    PathField* path_;
    QCheckBox* redact_;
    QCheckBox* partition_;
    QLabel* remark_;
    QPushButton* export_;
};

} // namespace retrograde
