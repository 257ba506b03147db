#include "views/panels/tensor/tensor_panel.h"

#include "core/analysis/findings/wording.h"
#include "views/document/theme.h"
#include "views/panels/common/text.h"
#include "views/panels/tensor/charts.h"
#include "views/panels/tensor/tensor_model.h"

#include <QBoxLayout>
#include <QComboBox>
#include <QHeaderView>
#include <QLabel>
#include <QSpinBox>
#include <QStackedWidget>
#include <QTableView>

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

struct TensorPanel::Measured {
    Statistics statistics;
    /// Of the difference from the saved value, when comparing.
    std::optional<Statistics> change;
    Array matrix;
    Thumbnail thumbnail;
    std::vector<std::int64_t> histogram;
};

TensorPanel::TensorPanel(Document& document)
    : Panel(document, tr("Tensor")), name_(elidedLabel()), facts_(elidedLabel(QPalette::PlaceholderText)),
      moment_(new QComboBox), form_(new QComboBox), sliceLabel_(mutedLabel()), slice_(new QSpinBox),
      pages_(new QStackedWidget), table_(new QTableView), model_(new TensorModel(table_)), heatMap_(new HeatMap),
      histogram_(new Histogram), message_(mutedLabel()), summary_(plainLabel()) {
    QFont bold = font();
    bold.setBold(true);
    name_->setFont(bold);
    for (QLabel* label : {name_, facts_, summary_}) {
        label->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
        label->setIndent(6);
    }
    summary_->setTextFormat(Qt::RichText);
    summary_->setAccessibleName(tr("Statistics"));
    summary_->setFixedHeight(3 * fontMetrics().lineSpacing() + 6);
    message_->setAlignment(Qt::AlignCenter);
    message_->setWordWrap(true);
    message_->setMargin(12);
    moment_->addItems({tr("Saved → now"), tr("Now"), tr("As saved")});
    moment_->setAccessibleName(tr("Moment"));
    form_->addItems({tr("Table"), tr("Heat map"), tr("Histogram")});
    form_->setAccessibleName(tr("Form"));
    slice_->setAccessibleName(tr("Slice"));
    slice_->setToolTip(tr("Which matrix of the leading dimensions to show"));
    setUpTable();
    for (QWidget* page : std::initializer_list<QWidget*>{table_, heatMap_, histogram_, message_}) {
        pages_->addWidget(page);
    }

    auto* controls = new QHBoxLayout;
    controls->setContentsMargins(6, 2, 4, 2);
    controls->setSpacing(4);
    controls->addWidget(form_);
    controls->addWidget(moment_);
    controls->addStretch();
    controls->addWidget(sliceLabel_);
    controls->addWidget(slice_);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins(0, 3, 0, 0);
    layout->setSpacing(1);
    layout->addWidget(name_);
    layout->addWidget(facts_);
    layout->addLayout(controls);
    layout->addWidget(pages_, 1);
    layout->addWidget(summary_);
    setFocusProxy(form_);

    connect(moment_, &QComboBox::currentIndexChanged, this, &TensorPanel::invalidate);
    connect(form_, &QComboBox::currentIndexChanged, this, &TensorPanel::invalidate);
    connect(slice_, &QSpinBox::valueChanged, this, &TensorPanel::invalidate);
}

void TensorPanel::setUpTable() {
    table_->setModel(model_);
    table_->setAccessibleName(tr("Elements"));
    table_->setFrameShape(QFrame::NoFrame);
    table_->viewport()->setBackgroundRole(QPalette::Window);
    table_->setWordWrap(false);
    table_->setTabKeyNavigation(false);
    table_->verticalHeader()->setMinimumSectionSize(1);
    table_->verticalHeader()->setDefaultSectionSize(fontMetrics().height() + 5);
    for (QHeaderView* header : {table_->verticalHeader(), table_->horizontalHeader()}) {
        header->setSectionResizeMode(QHeaderView::Fixed);
        header->setHighlightSections(false);
        header->setResizeContentsPrecision(0);
    }
}

void TensorPanel::reset() {
    showMessage({});
    heatMap_->setMatrix({}, {});
}

/// The selected slot, or else the last one that has saved the selected tensor.
SlotId TensorPanel::slotToCompare() const {
    const Selection& selection = document().selection();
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
    const TensorId tensor = document().selection().tensor;
    if (!tensor) {
        name_->clear();
        facts_->clear();
        showMessage(document().trace() ? tr("Select a node, a saved tensor or a gradient.") : QString());
        return;
    }
    const Array now = trace().valueAt(tensor, document().moment());
    describe(tensor, now);

    const SlotId slot = slotToCompare();
    const Array saved = slot ? trace().valueAt(tensor, trace().slots[slot].saved) : Array();
    const bool differs = saved.hasValues() && (saved.buffer != now.buffer || saved.layout() != now.layout());
    const auto moment = differs ? static_cast<Moment>(moment_->currentIndex()) : Moment::Now;
    moment_->setVisible(differs);
    const bool isTable = static_cast<Form>(form_->currentIndex()) == Form::Table;
    moment_->setItemText(static_cast<int>(Moment::Against), isTable ? tr("Saved → now") : tr("Now − saved"));
    const Array& shown = moment == Moment::Saved ? saved : now;
    if (!shown.hasValues()) {
        const std::uint8_t flags = trace().tensors[tensor].nonFinite;
        const QString held =
            (flags & kHasNan) != 0 ? tr("It held a NaN when it was made.") : tr("It held an Inf when it was made.");
        showMessage(tr("No values were kept for this tensor; only its shape is known.") +
                    (flags != kFinite ? u'\n' + held : QString()));
    } else if (shown.numel() == 0) {
        showMessage(tr("This tensor has no elements."));
    } else {
        showValues(shown, moment == Moment::Against && saved.sizes == now.sizes ? saved : Array());
    }
}

void TensorPanel::describe(TensorId tensor, const Layout& layout) {
    const TensorRecord& record = trace().tensors[tensor];
    const EventId now = document().moment();
    QStringList facts{toQString(typeText(layout)), tr("version %1").arg(trace().versionAt(tensor, now))};
    if (record.storage && !trace().storages[record.storage].device.empty()) {
        facts.append(toQString(trace().storages[record.storage].device.str()));
    }
    if (record.born > now && stepShowing(trace(), record.op, record.born) > document().step()) {
        facts.append(tr("not yet made"));
    } else if (record.base) {
        facts.append(tr("view of %1").arg(toQString(tensorLabel(trace(), record.base))));
    } else if (record.requiresGrad && !record.gradFn) {
        facts.append(record.isParameter ? tr("parameter") : tr("leaf"));
    }
    name_->setText(gradientName(trace(), document().selection(), document().step())
                       .value_or(toQString(tensorLabel(trace(), tensor))));
    facts_->setText(facts.join(QStringLiteral(" · ")));
    name_->setToolTip(plainToolTip(name_->text()));
    facts_->setToolTip(plainToolTip(facts_->text()));
}

void TensorPanel::showMessage(const QString& text) {
    measurer_.cancel();
    model_->setMatrix({});
    message_->setText(text);
    pages_->setCurrentWidget(message_);
    summary_->clear();
    for (QWidget* control : std::initializer_list<QWidget*>{form_, moment_, sliceLabel_, slice_}) {
        control->hide();
    }
}

void TensorPanel::showValues(const Array& values, const Array& before) {
    const std::int64_t slices = sliceCount(values.sizes);
    const bool isSliced = slices > 1 && static_cast<Form>(form_->currentIndex()) != Form::Histogram;
    const QSignalBlocker blocker(slice_);
    slice_->setMaximum(static_cast<int>(std::min<std::int64_t>(slices, INT_MAX)) - 1);
    slice_->setVisible(isSliced);
    sliceLabel_->setVisible(isSliced);
    sliceLabel_->setText(sliceText(values.sizes, slice_->value()));
    form_->show();

    const int characters = before.hasValues() ? 21 : 10;
    table_->horizontalHeader()->setDefaultSectionSize(characters * fontMetrics().horizontalAdvance(u'0') + 6);
    model_->setMatrix(sliceOf(values, slice_->value()),
                      before.hasValues() ? sliceOf(before, slice_->value()) : Array());
    pages_->setCurrentIndex(form_->currentIndex());
    measure(values, before);
}

void TensorPanel::measure(const Array& values, const Array& before) {
    const auto work = [values, before, form = static_cast<Form>(form_->currentIndex()),
                       slice = slice_->value()](const JobRunner::ProgressPtr& progress) {
        Measured measured{.statistics = statisticsOf(values, progress.get())};
        const Array charted = before.hasValues() ? changeBetween(before, values, progress.get()) : values;
        if (before.hasValues()) {
            measured.change = statisticsOf(charted, progress.get());
        }
        if (form == Form::HeatMap) {
            measured.matrix = sliceOf(charted, slice);
            measured.thumbnail = thumbnailOf(measured.matrix, HeatMap::kLongestSide, progress.get());
        } else if (form == Form::Histogram) {
            measured.histogram =
                histogramOf(charted, measured.change.value_or(measured.statistics), Histogram::kBins, progress.get());
        }
        return measured;
    };
    if (values.numel() <= kQuickToMeasure) {
        measurer_.cancel();
        showMeasured(work(nullptr));
        return;
    }
    // Until the new figures come, those of another tensor must not stand under this one's name.
    showMeasured({});
    summary_->setText(tr("Measuring…"));
    measurer_.start(
        work, [this](Measured measured) { showMeasured(std::move(measured)); },
        [this](const std::exception& error) { summary_->setText(toQString(error.what()).toHtmlEscaped()); });
}

void TensorPanel::showMeasured(Measured measured) {
    const Statistics& s = measured.statistics;
    const Statistics& charted = measured.change ? *measured.change : s;
    heatMap_->setMatrix(measured.matrix, std::move(measured.thumbnail));
    histogram_->setCounts(std::move(measured.histogram), charted.min, charted.max);

    const Theme& theme = Theme::of(palette());
    const auto figure = [&](const QString& name, const QString& value, bool alarming = false) {
        const QString pattern = alarming ? QStringLiteral("<b style='color:%1'>%2 %3</b>&nbsp;&nbsp; ")
                                         : QStringLiteral("<span style='color:%1'>%2</span> %3&nbsp;&nbsp; ");
        return pattern.arg((alarming ? theme.red.ink : theme.mutedText).name(), name, value);
    };
    const auto finite = [&](double value) { return s.finiteCount > 0 ? numberText(value) : QStringLiteral("–"); };
    QString html = figure(tr("min"), finite(s.min)) + figure(tr("max"), finite(s.max)) +
                   figure(tr("norm"), numberText(s.norm)) + QStringLiteral("<br>") +
                   figure(tr("mean"), finite(s.mean)) + figure(tr("std"), finite(s.deviation)) +
                   figure(tr("zeros"), countText(s.zeroCount)) + QStringLiteral("<br>") +
                   figure(tr("NaN"), countText(s.nanCount), s.nanCount > 0) +
                   figure(tr("Inf"), countText(s.infCount), s.infCount > 0);
    if (measured.change) {
        const std::int64_t elements = s.finiteCount + s.nanCount + s.infCount;
        html += figure(tr("changed"), tr("%1 of %2").arg(countText(elements - charted.zeroCount), countText(elements)));
    }
    summary_->setText(html);
}

} // namespace retrograde
