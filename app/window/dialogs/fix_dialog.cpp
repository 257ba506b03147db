#include "app/window/dialogs/fix_dialog.h"

#include "views/document/theme.h"
#include "views/panels/common/text.h"

#include <QBoxLayout>
#include <QComboBox>
#include <QDialogButtonBox>
#include <QLabel>
#include <QPlainTextEdit>
#include <QPushButton>
#include <QTextBlock>

namespace retrograde {
namespace {

void shadeDiff(QPlainTextEdit& view, const Theme& theme) {
    QList<QTextEdit::ExtraSelection> lines;
    for (QTextBlock block = view.document()->begin(); block.isValid(); block = block.next()) {
        QTextCharFormat format;
        format.setProperty(QTextFormat::FullWidthSelection, true);
        const QString line = block.text();
        if (line.startsWith(u"@@") || line.startsWith(u"--- a/") || line.startsWith(u"+++ b/")) {
            format.setBackground(theme.grey.fill);
        } else if (line.startsWith(u'+') || line.startsWith(u'-')) {
            format.setBackground(line.startsWith(u'+') ? theme.green.fill : theme.red.fill);
        }
        lines.append({QTextCursor(block), format});
    }
    view.setExtraSelections(lines);
}

} // namespace

FixDialog::FixDialog(std::vector<Fix> fixes, int first, bool canApply, QWidget* parent)
    : QDialog(parent), canApply_(canApply), choice_(new QComboBox), description_(new QLabel),
      patch_(new QPlainTextEdit) {
    setWindowTitle(tr("Fix"));
    setAttribute(Qt::WA_DeleteOnClose);
    choice_->setAccessibleName(tr("Fixes, best first"));
    choice_->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
    description_->setTextFormat(Qt::RichText);
    description_->setWordWrap(true);
    description_->setTextInteractionFlags(Qt::TextSelectableByMouse);
    description_->setAlignment(Qt::AlignTop);
    patch_->setAccessibleName(tr("Patch"));
    patch_->setReadOnly(true);
    patch_->setFont(codeFont());
    patch_->setLineWrapMode(QPlainTextEdit::NoWrap);

    auto* buttons = new QDialogButtonBox(QDialogButtonBox::Close);
    try_ = buttons->addButton(tr("&Try Under PyTorch…"), QDialogButtonBox::ActionRole);
    apply_ = buttons->addButton(QString(), QDialogButtonBox::AcceptRole);

    auto* layout = new QVBoxLayout(this);
    layout->setSpacing(10);
    layout->addWidget(choice_);
    layout->addWidget(description_);
    layout->addWidget(patch_, 1);
    layout->addWidget(buttons);

    connect(choice_, &QComboBox::currentIndexChanged, this, &FixDialog::showFix);
    connect(buttons, &QDialogButtonBox::accepted, this, &QDialog::accept);
    connect(buttons, &QDialogButtonBox::rejected, this, &QDialog::reject);
    connect(try_, &QPushButton::clicked, this, [this] { Q_EMIT trialRequested(choice_->currentIndex()); });
    setFixes(std::move(fixes), first);
    resize(760, fix().patch ? 440 : 200);
}

void FixDialog::setFixes(std::vector<Fix> fixes, int current) {
    const QSignalBlocker blocker(choice_);
    fixes_ = std::move(fixes);
    choice_->clear();
    for (const Fix& each : fixes_) {
        choice_->addItem(tr("%1. %2").arg(QString::number(choice_->count() + 1), plainText(each.summary)));
    }
    choice_->setCurrentIndex(current);
    choice_->setHidden(fixes_.size() == 1);
    showFix();
}

const Fix& FixDialog::fix() const {
    return fixes_[choice_->currentIndex()];
}

void FixDialog::showFix() {
    const Theme& theme = Theme::of(palette());
    QStringList paragraphs{QStringLiteral("<b>%1</b>").arg(toHtml(fix().summary))};
    if (!fix().caveat.empty()) {
        paragraphs.append(toHtml(fix().caveat));
    }
    const QString standing = (fix().verified ? tr("✓ ") : QString()) + toHtml(standingOf(fix()));
    paragraphs.append(QStringLiteral("<span style='color:%1'>%2</span>")
                          .arg((fix().verified ? theme.green : theme.amber).ink.name(), standing));
    if (!fix().patch) {
        paragraphs.append(tr("There is no patch for this fix; make the edit in your own source."));
    } else if (fix().patchedSource && !canApply_) {
        paragraphs.append(tr("The text is not the one that was run. Run it again (F5) for a patch that fits."));
    }
    description_->setText(paragraphs.join(QStringLiteral("<br>")));

    // For a model file, the two lines that name it say nothing.
    const QString patch = toQString(fix().patch.value_or(std::string())).remove(u'\r');
    patch_->setPlainText(fix().patchedSource ? patch.mid(patch.indexOf(u"\n@@") + 1) : patch);
    patch_->setVisible(fix().patch.has_value());
    shadeDiff(*patch_, theme);
    const bool isForFiles = !fix().patchedSource && !fix().changes.empty();
    try_->setVisible(isForFiles && fix().plan && !fix().verified);
    apply_->setText(isForFiles ? tr("&Apply to My Files") : tr("&Apply and Run"));
    apply_->setVisible(isForFiles || fix().patchedSource);
    apply_->setEnabled(isForFiles || canApply_);
    (try_->isHidden() ? apply_ : try_)->setDefault(true);
}

} // namespace retrograde
