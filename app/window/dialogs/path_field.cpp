#include "app/window/dialogs/path_field.h"

#include <QBoxLayout>
#include <QFileDialog>
#include <QLineEdit>
#include <QToolButton>

namespace retrograde {

PathField::PathField(const QString& name, const QString& filter, Purpose purpose) : edit_(new QLineEdit) {
    edit_->setAccessibleName(name);
    auto* browse = new QToolButton;
    browse->setText(tr("Browse…"));
    browse->setAccessibleName(tr("Browse: %1").arg(name));
    connect(browse, &QToolButton::clicked, this, [this, name, filter, purpose] {
        QString chosen;
        if (purpose == Purpose::Read) {
            // A virtual environment's Python is a link, and works only by the link's own path.
            chosen =
                QFileDialog::getOpenFileName(this, name, path(), filter, nullptr, QFileDialog::DontResolveSymlinks);
        } else if (purpose == Purpose::Write) {
            chosen = QFileDialog::getSaveFileName(this, name, path(), filter);
        } else {
            chosen = QFileDialog::getExistingDirectory(this, name, path());
        }
        if (!chosen.isEmpty()) {
            edit_->setText(chosen);
        }
    });
    auto* layout = new QHBoxLayout(this);
    layout->setContentsMargins(0, 0, 0, 0);
    layout->addWidget(edit_);
    layout->addWidget(browse);
    setFocusProxy(edit_);
    // Without this, a label's key passes it by.
    setFocusPolicy(Qt::StrongFocus);
}

QString PathField::path() const {
    const QString text = edit_->text();
    return text.startsWith(u"~/") ? QDir::homePath() + text.mid(1) : text;
}

} // namespace retrograde
