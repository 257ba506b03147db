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
        // A virtual environment's Python is a link, and works only by the link's own path.
        const QString chosen =
            purpose == Purpose::Read
                ? QFileDialog::getOpenFileName(this, name, path(), filter, nullptr, QFileDialog::DontResolveSymlinks)
                : QFileDialog::getSaveFileName(this, name, path(), filter);
        if (!chosen.isEmpty()) {
            edit_->setText(chosen);
        }
    });
    auto* layout = new QHBoxLayout(this);
    layout->setContentsMargins(0, 0, 0, 0);
    layout->addWidget(edit_);
    layout->addWidget(browse);
    setFocusProxy(edit_);
}

QString PathField::path() const {
    const QString text = edit_->text();
    return text.startsWith(u"~/") ? QDir::homePath() + text.mid(1) : text;
}

} // namespace retrograde
