#include "app/window/dialogs/export_dialog.h"

#include "app/window/dialogs/path_field.h"
#include "core/load/input_error.h"
#include "views/panels/common/text.h"
#include "views/report/export.h"

#include <QCheckBox>
#include <QComboBox>
#include <QDialogButtonBox>
#include <QFileInfo>
#include <QFormLayout>
#include <QLabel>
#include <QLineEdit>
#include <QPushButton>

namespace retrograde {

ExportDialog::ExportDialog(const QString& stem, QWidget* parent)
    : QDialog(parent), format_(new QComboBox), path_(new PathField(tr("Report"), {}, PathField::Purpose::Write)),
      redact_(new QCheckBox(tr("&Leave out tensor values and the folders of files"))),
      partition_(new QCheckBox(tr("Add the &partition summary"))), remark_(mutedLabel()) {
    setWindowTitle(tr("Export a Report"));
    setAttribute(Qt::WA_DeleteOnClose);
    setMinimumWidth(560);
    remark_->setWordWrap(true);
    format_->setAccessibleName(tr("Format"));
    for (const report::FormatName& name : report::formats()) {
        format_->addItem(tr("%1 (.%2)").arg(toQString(name.title), toQString(name.extension)),
                         static_cast<int>(name.format));
    }

    auto* buttons = new QDialogButtonBox(QDialogButtonBox::Cancel);
    export_ = buttons->addButton(QString(), QDialogButtonBox::AcceptRole);

    auto* form = new QFormLayout(this);
    form->addRow(tr("&Format:"), format_);
    form->addRow(tr("Save &as:"), path_);
    form->addRow(QString(), redact_);
    form->addRow(QString(), partition_);
    form->addRow(QString(), remark_);
    form->addRow(buttons);
    export_->setDefault(true);

    connect(format_, &QComboBox::activated, this, &ExportDialog::changeExtension);
    connect(path_->edit(), &QLineEdit::textChanged, this, &ExportDialog::checkPath);
    connect(buttons, &QDialogButtonBox::accepted, this, &QDialog::accept);
    connect(buttons, &QDialogButtonBox::rejected, this, &QDialog::reject);
    path_->edit()->setText(stem + u'.' + toQString(report::formats().front().extension));
}

QString ExportDialog::path() const {
    return QFileInfo(path_->path()).absoluteFilePath();
}

bool ExportDialog::redacts() const {
    return redact_->isChecked();
}

bool ExportDialog::addsPartition() const {
    return partition_->isChecked();
}

void ExportDialog::changeExtension(int format) {
    const QString before = path();
    const QString stem = report::formatOf(before.toStdString()) ? before.section(u'.', 0, -2) : before;
    path_->edit()->setText(stem + u'.' + toQString(report::formats()[format].extension));
}

void ExportDialog::checkPath() {
    const auto format = report::formatOf(path().toStdString());
    const bool exists = QFileInfo::exists(path());
    export_->setEnabled(false);
    export_->setText(exists ? tr("&Replace") : tr("&Export"));
    if (!format) {
        remark_->setText(tr("End the name with the extension of one of the formats."));
        return;
    }
    format_->setCurrentIndex(format_->findData(static_cast<int>(*format)));
    try {
        report::outputFor(path().toStdString(), {});
    } catch (const InputError& error) {
        remark_->setText(tr("This file %1").arg(toQString(error.reason)));
        return;
    }
    export_->setEnabled(true);
    remark_->setText(exists ? tr("This file exists, and will be replaced.") : QString());
}

} // namespace retrograde
