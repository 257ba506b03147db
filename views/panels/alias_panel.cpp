#include "views/panels/alias_panel.h"

#include "core/analysis/findings/wording.h"
#include "views/panels/common/text.h"
#include "views/panels/tensor/statistics.h"

#include <QBoxLayout>
#include <QPainter>
#include <QStyledItemDelegate>
#include <QTableView>

#include <algorithm>
#include <cmath>

namespace retrograde {
namespace {

constexpr int kCoversColumn = 3;

std::int64_t divideUp(std::int64_t count, std::int64_t by) {
    return (count + by - 1) / by;
}

/// Paints a storage as a grid in memory order, with the elements that `layout` covers filled in.
void paintCoverage(QPainter& painter, const QRectF& box, const Layout& layout, std::int64_t binWidth, QSize grid,
                   const Theme& theme) {
    const std::vector<bool> covered = coverageOf(layout, binWidth, grid.width() * grid.height());
    const QSizeF cell(box.width() / grid.width(), box.height() / grid.height());
    const double gap = std::min(cell.width(), cell.height()) >= 5 ? 1 : 0;
    if (gap == 0) {
        painter.fillRect(box, theme.border);
    }
    for (int bin = 0; bin < std::ssize(covered); ++bin) {
        if (covered[bin] || gap > 0) {
            const int row = bin / grid.width();
            const QPointF corner(box.left() + bin % grid.width() * cell.width(), box.top() + row * cell.height());
            painter.fillRect(QRectF(corner, cell - QSizeF(gap, gap)), covered[bin] ? theme.accent : theme.border);
        }
    }
}

class CoverageDelegate : public QStyledItemDelegate {
public:
    /// A row's layout, and the number of such elements in its storage.
    using Source = std::function<std::pair<Layout, std::int64_t>(int)>;

    CoverageDelegate(Source source, QObject* parent) : QStyledItemDelegate(parent), source_(std::move(source)) {}

    void paint(QPainter* painter, const QStyleOptionViewItem& option, const QModelIndex& index) const override {
        QStyledItemDelegate::paint(painter, option, index);
        const auto [layout, elements] = source_(index.row());
        const QRect box = option.rect.adjusted(3, 5, -3, -5);
        if (elements > 0 && box.width() > 0) {
            const std::int64_t binWidth = divideUp(elements, box.width());
            const QSize grid(static_cast<int>(divideUp(elements, binWidth)), 1);
            paintCoverage(*painter, box, layout, binWidth, grid, Theme::of(option.palette));
        }
    }

    /// The text is for tooltips and screen readers.
    QString displayText(const QVariant& /*value*/, const QLocale& /*locale*/) const override { return {}; }

private:
    Source source_;
};

} // namespace

/// The selected alias on the rows of the tensor that first owned the storage.
class CoveragePicture : public QWidget {
public:
    CoveragePicture() {
        setFixedWidth(kSide + 2 * kMargin);
        setAccessibleName(tr("Elements that the selected alias covers"));
        setToolTip(tr("The storage in memory order, with the elements of the selected alias filled in"));
    }

    void showLayout(const Layout& layout, std::int64_t elements, std::int64_t rowLength) {
        layout_ = layout;
        elements_ = elements;
        rowLength_ = rowLength;
        update();
    }

private:
    static constexpr int kSide = 96;
    static constexpr int kMargin = 6;
    static constexpr double kLargestCell = 18;

    void paintEvent(QPaintEvent* /*event*/) override {
        QPainter painter(this);
        painter.fillRect(rect(), palette().base());
        if (elements_ <= 0) {
            return;
        }
        const bool rowsFit = rowLength_ > 0 && rowLength_ <= kSide && divideUp(elements_, rowLength_) <= kSide;
        const std::int64_t binWidth = rowsFit ? 1 : divideUp(elements_, kSide * kSide / 4);
        const std::int64_t bins = divideUp(elements_, binWidth);
        const auto columns = static_cast<int>(rowsFit ? rowLength_ : std::ceil(std::sqrt(bins)));
        const QSize grid(columns, static_cast<int>(divideUp(bins, columns)));
        const double room = std::min(kSide, height() - 2 * kMargin);
        const double cell = std::min({kLargestCell, 1.0 * kSide / grid.width(), room / grid.height()});
        QRectF box(QPointF(), QSizeF(grid) * (cell >= 1 ? std::floor(cell) : cell));
        box.moveTopLeft(QPointF(std::floor((width() - box.width()) / 2), kMargin));
        paintCoverage(painter, box, layout_, binWidth, grid, Theme::of(palette()));
    }

    Layout layout_;
    std::int64_t elements_ = 0;
    std::int64_t rowLength_ = 0;
};

AliasPanel::AliasPanel(Document& document)
    : TablePanel(document, tr("Aliases"),
                 {{tr("Tensor"), tr("Each alias is listed under the tensor that it was made from")},
                  {tr("Shape"), {}, 10},
                  {tr("Ver."), tr("Views and detach() share a version counter; .data has its own"), 4, true},
                  {tr("Covers"), tr("The part of the storage that it covers"), 10}}),
      picture_(new CoveragePicture) {
    bodyLayout()->addWidget(picture_);
    const auto coverage = [this](int row) {
        const Layout layout = layoutNow(entries_[row].tensor);
        return std::pair(layout, storageElements(layout));
    };
    table()->setItemDelegateForColumn(kCoversColumn, new CoverageDelegate(coverage, this));
}

void AliasPanel::reset() {
    TablePanel::reset();
    storage_ = {};
    entries_.clear();
    picture_->showLayout({}, 0, 0);
}

void AliasPanel::listEntries() {
    // What a slot gives back is the saved tensor again, so it has no row; its own views hang from the original.
    const auto shown = [&](TensorId tensor) {
        while (tensor && trace().tensors[tensor].origin == Origin::Unpacked && trace().tensors[tensor].source &&
               trace().tensors[trace().tensors[tensor].source].storage == storage_) {
            tensor = trace().tensors[tensor].source;
        }
        return tensor && trace().tensors[tensor].storage == storage_ ? tensor : TensorId();
    };
    std::vector<std::pair<TensorId, TensorId>> children;
    for (const TensorId alias : trace().aliasesOf(storage_)) {
        if (shown(alias) == alias) {
            children.emplace_back(shown(trace().tensors[alias].source), alias);
        }
    }
    std::sort(children.begin(), children.end());

    entries_.clear();
    std::vector<Entry> pending{{TensorId(), -1}};
    while (!pending.empty()) {
        const Entry entry = pending.back();
        pending.pop_back();
        if (entry.tensor) {
            entries_.push_back(entry);
        }
        auto child = std::upper_bound(children.begin(), children.end(), std::pair(entry.tensor, TensorId()));
        while (child != children.begin() && (--child)->first == entry.tensor) {
            pending.push_back({child->second, entry.depth + 1});
        }
    }
}

Layout AliasPanel::layoutNow(TensorId tensor) const {
    const Placement now = trace().placementAt(tensor, document().moment());
    return now.storage == storage_ ? trace().layouts[now.layout] : trace().layoutOf(tensor);
}

std::int64_t AliasPanel::storageElements(const Layout& layout) const {
    return std::max(trace().storages[storage_].bytes / itemSize(layout.dtype), layout.extent());
}

void AliasPanel::refresh() {
    const StorageId storage = document().selectedStorage();
    if (!storage) {
        reset();
        setHeading({});
        setEmpty(document().trace() ? tr("Select a tensor to see what shares its memory.") : QString());
        return;
    }
    if (storage != std::exchange(storage_, storage)) {
        listEntries();
    }
    const TensorId selected = document().selection().tensor;
    const TensorId owner = trace().storages[storage].firstTensor;
    const QString ownerName = storageLabel(trace(), storage);
    setHeading(entries_.size() == 1
                   ? tr("Nothing shares memory with %1").arg(ownerName)
                   : tr("%1 tensors share the storage of %2").arg(countText(std::ssize(entries_)), ownerName));

    const Layout layout = layoutNow(selected);
    const Shape& ownerSizes = trace().layoutOf(owner).sizes;
    picture_->showLayout(layout, storageElements(layout), ownerSizes.empty() ? 1 : ownerSizes.back());
    const auto current =
        std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) { return entry.tensor == selected; });
    setRows(
        static_cast<int>(entries_.size()), [this](int row) { return rowOf(entries_[row]); },
        static_cast<int>(current - entries_.begin()));
}

Row AliasPanel::rowOf(const Entry& entry) const {
    constexpr int kDeepestShown = 10;
    const TensorRecord& tensor = trace().tensors[entry.tensor];
    const Layout layout = layoutNow(entry.tensor);
    const QString name = toQString(tensorLabel(trace(), entry.tensor));
    const QString branch =
        entry.depth == 0 ? QString() : QString(3 * (std::min(entry.depth, kDeepestShown) - 1), u' ') + tr("└ ");
    return {.cells = {branch + name, toQString(shapeText(layout.sizes)),
                      countText(trace().versionAt(entry.tensor, document().moment())),
                      tr("%1 of %2 elements").arg(countText(layout.numel()), countText(storageElements(layout)))},
            .isMuted = tensor.born > document().moment(),
            .toolTip = tr("%1: %2, strides %3, offset %4\nMade at %5")
                           .arg(name, toQString(typeText(layout)), toQString(shapeText(layout.strides)),
                                countText(layout.offset), placeText(trace(), tensor.stack))};
}

void AliasPanel::choose(int row) {
    document().selectTensor(entries_[row].tensor);
}

} // namespace retrograde
