#include "views/panels/tensor/tensor_view.h"

#include "core/load/formats/numpy.h"
#include "core/load/formats/output_file.h"
#include "views/document/theme.h"
#include "views/panels/common/text.h"
#include "views/panels/tensor/charts.h"
#include "views/panels/tensor/tensor_model.h"

#include <QApplication>
#include <QBoxLayout>
#include <QClipboard>
#include <QComboBox>
#include <QFileDialog>
#include <QHeaderView>
#include <QLabel>
#include <QMenu>
#include <QSpinBox>
#include <QStackedWidget>
#include <QTableView>
#include <QToolButton>

#include <algorithm>

namespace retrograde {
namespace {

/// More is for a file, not for the clipboard.
constexpr std::int64_t kMostCopiedCells = 100'000;

std::size_t leadingDimensions(const Shape& sizes) {
    return std::max<std::size_t>(sizes.size(), 2) - 2;
}

} // namespace

struct TensorView::Measured {
    Statistics statistics;
    /// Of the difference, when comparing.
    std::optional<Statistics> change;
    std::optional<std::int64_t> firstNonFinite;
    Array matrix;
    Thumbnail thumbnail;
    std::vector<std::int64_t> histogram;
};

TensorView::TensorView()
    : controls_(new QHBoxLayout), form_(new QComboBox), nonFinite_(new QToolButton), tools_(new QToolButton),
      indexBar_(new QWidget), pages_(new QStackedWidget), table_(new QTableView), model_(new TensorModel(table_)),
      heatMap_(new HeatMap), histogram_(new Histogram), message_(mutedLabel()), summary_(plainLabel()) {
    summary_->setTextFormat(Qt::RichText);
    summary_->setAccessibleName(tr("Statistics"));
    summary_->setWordWrap(true);
    summary_->setContentsMargins(6, 2, 2, 2);
    summary_->setMinimumHeight(2 * fontMetrics().lineSpacing() + 4);
    message_->setAlignment(Qt::AlignCenter);
    message_->setWordWrap(true);
    message_->setMargin(12);
    form_->addItems({tr("Table"), tr("Heat map"), tr("Histogram")});
    form_->setAccessibleName(tr("Form"));
    setUpTable();
    createTools();
    for (QWidget* page : std::initializer_list<QWidget*>{table_, heatMap_, histogram_, message_}) {
        pages_->addWidget(page);
    }
    auto* indices = new QHBoxLayout(indexBar_);
    indices->setContentsMargins({});
    indices->setSpacing(2);

    controls_->setContentsMargins(6, 2, 4, 2);
    controls_->setSpacing(4);
    controls_->addWidget(form_);
    controls_->addWidget(indexBar_);
    controls_->addWidget(nonFinite_);
    controls_->addStretch();
    controls_->addWidget(tools_);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->setSpacing(1);
    layout->addLayout(controls_);
    layout->addWidget(pages_, 1);
    layout->addWidget(summary_);
    setFocusProxy(form_);

    connect(form_, &QComboBox::currentIndexChanged, this, [this] {
        redraw();
        Q_EMIT formChanged();
    });
    showMessage({});
}

void TensorView::setUpTable() {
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

void TensorView::createTools() {
    connect(nonFinite_, &QToolButton::clicked, this, &TensorView::goToNonFinite);
    auto* menu = new QMenu(this);
    QAction* copying = menu->addAction(tr("&Copy"), QKeySequence::Copy, this, &TensorView::copy);
    copying->setShortcutContext(Qt::WidgetWithChildrenShortcut);
    menu->addAction(tr("&Save as .npy…"), this, &TensorView::askWhereToSave);
    addActions(menu->actions());
    table_->addActions(menu->actions());
    table_->setContextMenuPolicy(Qt::ActionsContextMenu);
    tools_->setText(tr("Export"));
    tools_->setMenu(menu);
    tools_->setPopupMode(QToolButton::InstantPopup);
}

TensorView::Form TensorView::form() const {
    return static_cast<Form>(form_->currentIndex());
}

bool TensorView::showsTable() const {
    return form() == Form::Table;
}

void TensorView::showMessage(const QString& text) {
    measurer_.cancel();
    origin_.reset();
    values_ = {};
    before_ = {};
    firstNonFinite_.reset();
    model_->setMatrix({});
    heatMap_->setMatrix({}, {});
    message_->setText(text);
    pages_->setCurrentWidget(message_);
    summary_->clear();
    for (QWidget* control : std::initializer_list<QWidget*>{form_, indexBar_, nonFinite_, tools_}) {
        control->hide();
    }
}

void TensorView::showValues(TracePtr origin, const Array& values, const Array& before) {
    origin_ = std::move(origin);
    values_ = values;
    before_ = before;
    form_->show();
    tools_->show();
    listIndices();
    redraw();
}

void TensorView::listIndices() {
    const std::size_t count = leadingDimensions(values_.sizes);
    while (indices_.size() < count) {
        auto* index = new QSpinBox;
        index->setAccessibleName(tr("Index in dimension %1").arg(indices_.size()));
        index->setToolTip(index->accessibleName());
        connect(index, &QSpinBox::valueChanged, this, &TensorView::redraw);
        indexBar_->layout()->addWidget(index);
        indices_.push_back(index);
    }
    for (std::size_t dim = 0; dim < indices_.size(); ++dim) {
        const QSignalBlocker blocker(indices_[dim]);
        indices_[dim]->setVisible(dim < count);
        indices_[dim]->setMaximum(
            dim < count ? static_cast<int>(std::min<std::int64_t>(values_.sizes[dim], INT_MAX)) - 1 : 0);
    }
}

std::int64_t TensorView::slice() const {
    std::int64_t position = 0;
    for (std::size_t dim = 0; dim < leadingDimensions(values_.sizes); ++dim) {
        position = position * values_.sizes[dim] + indices_[dim]->value();
    }
    return position;
}

void TensorView::redraw() {
    if (!values_.hasValues()) {
        return;
    }
    indexBar_->setVisible(leadingDimensions(values_.sizes) > 0 && form() != Form::Histogram);
    const int characters = (before_.hasValues() ? 24 : 11) * (isComplex(values_.dtype) ? 7 : 4) / 4;
    table_->horizontalHeader()->setDefaultSectionSize(characters * fontMetrics().horizontalAdvance(u'0') + 6);
    model_->setMatrix(sliceOf(values_, slice()), before_.hasValues() ? sliceOf(before_, slice()) : Array());
    pages_->setCurrentIndex(form_->currentIndex());

    const auto work = [values = values_, before = before_, form = form(),
                       slice = slice()](const JobRunner::ProgressPtr& progress) {
        const Array real = isComplex(values.dtype) ? magnitudesOf(values) : values;
        Measured measured{.statistics = statisticsOf(real, progress.get())};
        measured.firstNonFinite = firstNonFinite(real, measured.statistics, progress.get());
        const Array charted = before.hasValues() ? changeBetween(before, values, progress.get()) : real;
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
    if (values_.numel() <= kQuickToMeasure) {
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

void TensorView::goToNonFinite() {
    if (!firstNonFinite_) {
        return;
    }
    const Array matrix = sliceOf(values_, 0);
    const std::int64_t cell = *firstNonFinite_ % matrix.numel();
    std::int64_t rest = *firstNonFinite_ / matrix.numel();
    for (std::size_t dim = leadingDimensions(values_.sizes); dim-- > 0;) {
        indices_[dim]->setValue(static_cast<int>(rest % values_.sizes[dim]));
        rest /= values_.sizes[dim];
    }
    form_->setCurrentIndex(static_cast<int>(Form::Table));
    table_->setCurrentIndex(
        model_->index(static_cast<int>(cell / matrix.sizes[1]), static_cast<int>(cell % matrix.sizes[1])));
    table_->scrollTo(table_->currentIndex(), QAbstractItemView::PositionAtCenter);
}

void TensorView::copy() const {
    const QItemSelection selected = table_->selectionModel()->selection();
    QRect cells(0, 0, model_->columnCount(), model_->rowCount());
    if (!selected.isEmpty()) {
        cells = {selected.first().left(), selected.first().top(), selected.first().width(), selected.first().height()};
    }
    if (std::int64_t{cells.width()} * cells.height() > kMostCopiedCells) {
        summary_->setText(tr("That is too much to copy. Select fewer cells, or save the tensor."));
        return;
    }
    QString text;
    for (int row = cells.top(); row <= cells.bottom(); ++row) {
        for (int column = cells.left(); column <= cells.right(); ++column) {
            text +=
                model_->index(row, column).data(Qt::ToolTipRole).toString() + (column < cells.right() ? u'\t' : u'\n');
        }
    }
    QApplication::clipboard()->setText(text);
}

void TensorView::askWhereToSave() {
    QFileDialog dialog(this, tr("Save the Tensor"), QStringLiteral("tensor.npy"), tr("NumPy arrays (*.npy)"));
    dialog.setAcceptMode(QFileDialog::AcceptSave);
    dialog.setDefaultSuffix(QStringLiteral("npy"));
    if (dialog.exec() == QDialog::Accepted) {
        save(dialog.selectedFiles().constFirst());
    }
}

void TensorView::save(const QString& path) {
    if (!values_.hasValues()) {
        return;
    }
    saver_.start(
        [origin = origin_, values = values_, path](const JobRunner::ProgressPtr&) {
            OutputFile(path.toStdString(), FileType::NumPy, {origin->path}).write(*origin, npyBytes(values));
            return path;
        },
        [this](const QString& saved) { summary_->setText(tr("Saved as %1").arg(saved.toHtmlEscaped())); },
        [this](const std::exception& error) { summary_->setText(toQString(error.what()).toHtmlEscaped()); });
}

void TensorView::showMeasured(Measured measured) {
    const Statistics& s = measured.statistics;
    const Statistics& charted = measured.change ? *measured.change : s;
    heatMap_->setMatrix(measured.matrix, std::move(measured.thumbnail));
    histogram_->setCounts(std::move(measured.histogram), charted.min, charted.max);

    firstNonFinite_ = measured.firstNonFinite;
    nonFinite_->setText(s.nanCount > 0 ? tr("First NaN") : tr("First Inf"));
    nonFinite_->setVisible(firstNonFinite_.has_value());

    const Theme& theme = Theme::of(palette());
    const auto figure = [&](const QString& name, const QString& value, bool alarming = false) {
        const QString pattern = alarming
                                    ? QStringLiteral("<nobr><b style='color:%1'>%2 %3</b></nobr>&nbsp;&nbsp; ")
                                    : QStringLiteral("<nobr><span style='color:%1'>%2</span> %3</nobr>&nbsp;&nbsp; ");
        return pattern.arg((alarming ? theme.red.ink : theme.mutedText).name(), name, value);
    };
    const auto finite = [&](double value) { return s.finiteCount > 0 ? numberText(value) : QStringLiteral("–"); };
    QString html = isComplex(values_.dtype) ? figure(tr("Magnitudes:"), {}) : QString();
    html += figure(tr("min"), finite(s.min)) + figure(tr("max"), finite(s.max)) +
            figure(tr("norm"), numberText(s.norm)) + figure(tr("mean"), finite(s.mean)) +
            figure(tr("std"), finite(s.deviation)) + figure(tr("zeros"), countText(s.zeroCount)) +
            figure(tr("NaN"), countText(s.nanCount), s.nanCount > 0) +
            figure(tr("Inf"), countText(s.infCount), s.infCount > 0);
    if (measured.change) {
        const std::int64_t elements = s.finiteCount + s.nanCount + s.infCount;
        html += figure(tr("changed"), tr("%1 of %2").arg(countText(elements - charted.zeroCount), countText(elements)));
    }
    summary_->setText(html);
}

} // namespace retrograde
