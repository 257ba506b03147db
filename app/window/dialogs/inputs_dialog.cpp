#include "app/window/dialogs/inputs_dialog.h"

#include "app/window/dialogs/path_field.h"
#include "core/load/exported/exported.h"
#include "views/panels/common/text.h"

#include <QComboBox>
#include <QDialogButtonBox>
#include <QFileInfo>
#include <QFormLayout>
#include <QLabel>
#include <QLineEdit>
#include <QPushButton>
#include <QRegularExpressionValidator>

namespace retrograde {
namespace {

const QRegularExpression& sizePattern() {
    static const QRegularExpression pattern(QStringLiteral(R"(\s*([^=,]*[^=,\s])\s*=\s*(\d{1,12})\s*(?:,|$))"));
    return pattern;
}

QLineEdit* field(const QString& name, const QString& text, const QString& placeholder, const QString& pattern) {
    auto* edit = new QLineEdit(text);
    edit->setAccessibleName(name);
    edit->setPlaceholderText(placeholder);
    edit->setValidator(new QRegularExpressionValidator(QRegularExpression(pattern), edit));
    return edit;
}

QString sizesText(const RunOptions& options) {
    QStringList sizes;
    for (const auto& [name, size] : options.dynamicSizes) {
        sizes.append(toQString(name) + u'=' + QString::number(size));
    }
    return sizes.join(QStringLiteral(", "));
}

} // namespace

InputsDialog::InputsDialog(const QString& model, const RunOptions& options, QWidget* parent)
    : QDialog(parent), declared_(plainLabel(tr("Reading the model…"))),
      inputs_(new PathField(tr("Inputs"), tr("Arrays (*.npz *.npy *.safetensors)"))),
      sizes_(field(tr("Dynamic sizes"), sizesText(options), tr("Such as batch=8, sequence=128"),
                   QStringLiteral(R"((?:%1)*\s*)").arg(sizePattern().pattern()))),
      loss_(new QComboBox),
      seed_(field(tr("Seed"), QString::number(options.seed), QStringLiteral("0"), QStringLiteral(R"(\d{0,19})"))) {
    setWindowTitle(tr("Inputs of %1").arg(QFileInfo(model).fileName()));
    setAttribute(Qt::WA_DeleteOnClose);
    setMinimumWidth(520);
    inputs_->edit()->setText(toQString(options.inputsPath));
    inputs_->edit()->setPlaceholderText(tr("Seeded random values of the declared shapes"));

    declared_->setAccessibleName(tr("The model's inputs"));
    loss_->setAccessibleName(tr("Loss"));
    loss_->addItem(tr("The sum of all floating outputs"), QString());
    if (!options.loss.empty()) {
        loss_->addItem(toQString(options.loss), toQString(options.loss));
        loss_->setCurrentIndex(1);
    }

    auto* buttons = new QDialogButtonBox(QDialogButtonBox::Cancel);
    QPushButton* run = buttons->addButton(tr("&Run"), QDialogButtonBox::AcceptRole);

    auto* form = new QFormLayout(this);
    form->addRow(tr("The model takes:"), declared_);
    form->addRow(tr("&Inputs:"), inputs_);
    form->addRow(tr("&Dynamic sizes:"), sizes_);
    form->addRow(tr("&Loss:"), loss_);
    form->addRow(tr("&Seed:"), seed_);
    form->addRow(buttons);
    run->setDefault(true);

    connect(sizes_, &QLineEdit::textChanged, run, [this, run] { run->setEnabled(sizes_->hasAcceptableInput()); });
    connect(buttons, &QDialogButtonBox::accepted, this, &QDialog::accept);
    connect(buttons, &QDialogButtonBox::rejected, this, &QDialog::reject);
    reader_.start([path = model.toStdString(),
                   limits = options.limits](const JobRunner::ProgressPtr&) { return describeExported(path, limits); },
                  [this](const ModelInterface& described) { offer(described); },
                  [this](const std::exception&) { declared_->setText(tr("Unknown: the model could not be read.")); });
}

void InputsDialog::offer(const ModelInterface& model) {
    constexpr int kMostInputsListed = 8;
    QStringList inputs;
    for (const DeclaredInput& input : model.inputs) {
        inputs.append(toQString(input.name + ": " + input.typeText()));
    }
    declared_->setText(inputs.mid(0, kMostInputsListed).join(u'\n') +
                       (inputs.size() > kMostInputsListed ? tr("\n…") : QString()));
    QStringList sizes;
    for (const DynamicSize& size : model.dynamicSizes) {
        sizes.append(toQString(size.name) + u'=' + QString::number(size.usual));
    }
    sizes_->setPlaceholderText(sizes.isEmpty() ? tr("This model has none") : sizes.join(QStringLiteral(", ")));
    for (const std::string& output : model.outputs) {
        if (loss_->findData(toQString(output)) < 0) {
            loss_->addItem(toQString(output), toQString(output));
        }
    }
    adjustSize();
}

void InputsDialog::applyTo(RunOptions& options) const {
    options.inputsPath = inputs_->path().toStdString();
    options.loss = loss_->currentData().toString().toStdString();
    options.seed = seed_->text().toULongLong();
    options.dynamicSizes.clear();
    for (const QRegularExpressionMatch& size : sizePattern().globalMatch(sizes_->text())) {
        options.dynamicSizes[size.captured(1).toStdString()] = size.captured(2).toLongLong();
    }
}

} // namespace retrograde
