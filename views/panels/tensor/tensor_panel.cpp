#include "views/panels/tensor/tensor_panel.h"

#include "core/analysis/findings/wording.h"
#include "core/trace/iterations.h"
#include "views/panels/common/text.h"
#include "views/panels/tensor/tensor_view.h"

#include <QBoxLayout>
#include <QComboBox>
#include <QLabel>
#include <QToolButton>

#include <algorithm>

namespace retrograde {
namespace {

/// A gradient has no name of its own, so it is called after the selected node that it passes through.
std::optional<QString> gradientName(const Trace& trace, const Selection& selection, StepId step) {
    const RunId run = selection.node && step ? latestRunAt(trace, selection.node, step) : RunId();
    if (!run) {
        return std::nullopt;
    }
    const auto isAmong = [&](std::span<const TensorId> tensors) {
        return std::find(tensors.begin(), tensors.end(), selection.tensor) != tensors.end();
    };
    const QString node = toQString(trace.nodes[selection.node].name.str());
    if (isAmong(trace.incomingOf(run))) {
        return TensorPanel::tr("gradient into %1").arg(node);
    }
    return isAmong(trace.outgoingOf(run)) ? std::optional(TensorPanel::tr("gradient out of %1").arg(node))
                                          : std::nullopt;
}

} // namespace

TensorPanel::TensorPanel(Document& document)
    : Panel(document, tr("Tensor")), name_(elidedLabel()), facts_(elidedLabel(QPalette::PlaceholderText)),
      pin_(new QToolButton), moment_(new QComboBox), view_(new TensorView) {
    QFont bold = font();
    bold.setBold(true);
    name_->setFont(bold);
    name_->setAccessibleName(tr("Name of the tensor"));
    name_->setIndent(6);
    facts_->setIndent(6);
    pin_->setText(tr("Pin"));
    pin_->setToolTip(tr("Keep this tensor on show while the step and the selection move"));
    pin_->setCheckable(true);
    moment_->addItems({tr("Saved → now"), tr("Now"), tr("As saved")});
    moment_->setAccessibleName(tr("Moment"));
    view_->controls()->insertWidget(1, moment_);

    auto* heading = new QGridLayout;
    heading->setContentsMargins(0, 0, 4, 0);
    heading->setSpacing(1);
    heading->addWidget(name_, 0, 0);
    heading->addWidget(facts_, 1, 0);
    heading->addWidget(pin_, 0, 1, 2, 1);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins(0, 3, 0, 0);
    layout->setSpacing(1);
    layout->addLayout(heading);
    layout->addWidget(view_, 1);
    setFocusProxy(view_);

    connect(moment_, &QComboBox::currentIndexChanged, this, &TensorPanel::invalidate);
    connect(pin_, &QToolButton::clicked, this, &TensorPanel::invalidate);
    connect(view_, &TensorView::formChanged, this, &TensorPanel::invalidate);
}

void TensorPanel::reset() {
    shown_ = {};
    pin_->setChecked(false);
    view_->showMessage({});
}

/// The selected slot, or else the last one that has saved the selected tensor.
SlotId TensorPanel::slotToCompare() const {
    const Selection& selection = shown_;
    const EventId now = document().moment();
    if (selection.slot && trace().slots[selection.slot].tensor == selection.tensor) {
        return trace().slots[selection.slot].saved <= now ? selection.slot : SlotId();
    }
    const auto slots = trace().slotsOn(trace().tensors[selection.tensor].storage);
    const auto found = std::find_if(slots.rbegin(), slots.rend(), [&](SlotId slot) {
        return trace().slots[slot].tensor == selection.tensor && trace().slots[slot].saved <= now;
    });
    return found == slots.rend() ? SlotId() : *found;
}

void TensorPanel::refresh() {
    if (!pin_->isChecked()) {
        shown_ = document().selection();
    }
    const TensorId tensor = shown_.tensor;
    pin_->setVisible(static_cast<bool>(tensor));
    if (!tensor) {
        moment_->hide();
        name_->clear();
        facts_->clear();
        view_->showMessage(document().trace() ? tr("Select a node, a saved tensor or a gradient.") : QString());
        return;
    }
    const Array now = trace().valueAt(tensor, document().moment());
    describe(now);

    const SlotId slot = slotToCompare();
    const Array saved = slot ? trace().valueAt(tensor, trace().slots[slot].saved) : Array();
    const bool differs = saved.hasValues() && (saved.buffer != now.buffer || saved.layout() != now.layout());
    const auto moment = differs ? static_cast<Moment>(moment_->currentIndex()) : Moment::Now;
    moment_->setVisible(differs);
    moment_->setItemText(static_cast<int>(Moment::Against),
                         view_->showsTable() ? tr("Saved → now") : tr("Now − saved"));
    const Array& shown = moment == Moment::Saved ? saved : now;
    if (!shown.hasValues()) {
        const std::uint8_t flags = trace().tensors[tensor].nonFinite;
        const QString held =
            (flags & kHasNan) != 0 ? tr("It held a NaN when it was made.") : tr("It held an Inf when it was made.");
        view_->showMessage(tr("No values were kept for this tensor; only its shape is known.") +
                           (flags != kFinite ? u'\n' + held : QString()));
    } else if (shown.numel() == 0) {
        view_->showMessage(tr("This tensor has no elements."));
    } else {
        view_->showValues(document().trace(), shown,
                          moment == Moment::Against && saved.sizes == now.sizes ? saved : Array());
    }
}

void TensorPanel::describe(const Layout& layout) {
    const TensorId tensor = shown_.tensor;
    const TensorRecord& record = trace().tensors[tensor];
    const EventId now = document().moment();
    QStringList facts{toQString(typeText(layout)), tr("version %1").arg(trace().versionAt(tensor, now))};
    if (record.storage && !trace().storages[record.storage].device.empty()) {
        facts.append(toQString(trace().storages[record.storage].device.str()));
    }
    if (const std::optional<std::int64_t> iteration =
            record.isParameter ? std::nullopt : iterationAt(trace(), record.born)) {
        facts.append(tr("iteration %1").arg(*iteration));
    }
    if (record.born > now && stepShowing(trace(), record.op, record.born) > document().step()) {
        facts.append(tr("not yet made"));
    } else if (record.base) {
        facts.append(tr("view of %1").arg(toQString(tensorLabel(trace(), record.base))));
    } else if (record.requiresGrad && !record.gradFn) {
        facts.append(record.isParameter ? tr("parameter") : tr("leaf"));
    }
    name_->setText(gradientName(trace(), shown_, document().step()).value_or(toQString(tensorLabel(trace(), tensor))));
    facts_->setText(facts.join(QStringLiteral(" · ")));
    name_->setToolTip(plainToolTip(name_->text()));
    facts_->setToolTip(plainToolTip(facts_->text()));
}

} // namespace retrograde
