#include "views/panels/common/table_panel.h"

#include "views/panels/common/row_table.h"
#include "views/panels/common/text.h"

#include <QApplication>
#include <QBoxLayout>
#include <QLabel>
#include <QScopedValueRollback>
#include <QTableView>

namespace retrograde {
namespace {

constexpr std::size_t kMostWordedRows = 512;

/// Keeps the selected row in view as the panel finds its size.
class RowView : public QTableView {
    void resizeEvent(QResizeEvent* event) override {
        QTableView::resizeEvent(event);
        if (selectionModel()->hasSelection()) {
            scrollTo(currentIndex());
        }
    }
};

QVariant alignmentOf(const Column& column) {
    return static_cast<int>((column.isNumeric ? Qt::AlignRight : Qt::AlignLeft) | Qt::AlignVCenter);
}

} // namespace

RowModel::RowModel(std::vector<Column> columns, QWidget* view)
    : QAbstractTableModel(view), columns_(std::move(columns)), view_(view) {}

void RowModel::setRows(int count, RowSource source) {
    // The old source may refer to data that its panel has already replaced.
    const int kept = std::min(count, count_);
    worded_.clear();
    source_ = [source, count](int row) { return row < count ? source(row) : Row(); };
    if (count < count_) {
        beginRemoveRows({}, count, count_ - 1);
        count_ = count;
        endRemoveRows();
    } else if (count > count_) {
        beginInsertRows({}, count_, count - 1);
        count_ = count;
        endInsertRows();
    }
    source_ = std::move(source);
    if (kept > 0) {
        Q_EMIT dataChanged(index(0, 0), index(kept - 1, columnCount() - 1));
    }
}

int RowModel::rowCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : count_;
}

int RowModel::columnCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : static_cast<int>(columns_.size());
}

const Row& RowModel::rowAt(int row) const {
    if (const auto found = worded_.find(row); found != worded_.end()) {
        return found->second;
    }
    if (worded_.size() == kMostWordedRows) {
        worded_.clear();
    }
    Row worded = source_(row);
    worded.cells.resize(columns_.size());
    return worded_[row] = std::move(worded);
}

QVariant RowModel::data(const QModelIndex& index, int role) const {
    if (!index.isValid()) {
        return {};
    }
    const Row& row = rowAt(index.row());
    const Cell& cell = row.cells[index.column()];
    switch (role) {
    case Qt::DisplayRole:
        return cell.text;
    case Qt::ToolTipRole:
        return plainToolTip(row.toolTip.isEmpty() ? cell.text.trimmed() : row.toolTip);
    case Qt::TextAlignmentRole:
        return alignmentOf(columns_[index.column()]);
    case Qt::ForegroundRole:
        if (row.isMuted) {
            return Theme::of(view_->palette()).mutedText;
        }
        return cell.colour.isValid() ? cell.colour : QVariant();
    case Qt::FontRole: {
        QFont font = view_->font();
        font.setBold(row.isBold);
        font.setItalic(row.isMuted);
        return font;
    }
    default:
        return {};
    }
}

QVariant RowModel::headerData(int section, Qt::Orientation orientation, int role) const {
    if (orientation != Qt::Horizontal || section < 0 || section >= columnCount()) {
        return {};
    }
    switch (role) {
    case Qt::DisplayRole:
        return columns_[section].title;
    case Qt::ToolTipRole:
        return plainToolTip(columns_[section].help);
    case Qt::TextAlignmentRole:
        return alignmentOf(columns_[section]);
    default:
        return {};
    }
}

TablePanel::TablePanel(Document& document, const QString& title, const std::vector<Column>& columns)
    : Panel(document, title), heading_(elidedLabel(QPalette::PlaceholderText)), headingLayout_(new QHBoxLayout),
      bodyLayout_(new QHBoxLayout), table_(new RowView), placeholder_(mutedLabel()),
      model_(new RowModel(columns, table_)) {
    heading_->setMinimumHeight(fontMetrics().height() + 6);
    headingLayout_->setContentsMargins(6, 2, 4, 2);
    headingLayout_->setSpacing(6);
    headingLayout_->addWidget(heading_, 1);
    bodyLayout_->addWidget(table_, 1);

    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins(0, 0, 0, 0);
    layout->setSpacing(0);
    layout->addLayout(headingLayout_);
    layout->addLayout(bodyLayout_, 1);

    placeholder_->setAlignment(Qt::AlignCenter);
    placeholder_->setWordWrap(true);
    (new QVBoxLayout(table_->viewport()))->addWidget(placeholder_);
    setUpTable(columns);
    setFocusProxy(table_);
}

void TablePanel::setUpTable(const std::vector<Column>& columns) {
    showRows(*table_, *model_, columns, windowTitle());
    connect(table_->selectionModel(), &QItemSelectionModel::currentRowChanged, this, [this](const QModelIndex& now) {
        // Qt also makes a row current when the table merely gains the focus; that one is not selected.
        if (!updating_ && now.isValid() && QApplication::mouseButtons() == Qt::NoButton &&
            table_->selectionModel()->isSelected(now)) {
            choose(now.row());
        }
    });
    connect(table_, &QTableView::clicked, this, [this](const QModelIndex& index) { choose(index.row()); });
    connect(table_, &QTableView::activated, this, [this](const QModelIndex& index) { activate(index.row()); });
}

void TablePanel::reset() {
    setEmpty({});
}

void TablePanel::setRows(int count, RowModel::RowSource source, int current) {
    const QScopedValueRollback guard(updating_, true);
    model_->setRows(count, std::move(source));
    placeholder_->setVisible(count == 0);
    if (current < 0 || current >= count) {
        table_->clearSelection();
    } else if (!table_->selectionModel()->isRowSelected(current)) {
        table_->setCurrentIndex(model_->index(current, 0));
        table_->scrollTo(table_->currentIndex());
    }
}

void TablePanel::setEmpty(const QString& reason) {
    setRows(0, [](int) { return Row(); });
    placeholder_->setText(reason);
}

int TablePanel::currentRow() const {
    return table_->currentIndex().row();
}

void TablePanel::setHeading(const QString& text) {
    heading_->setText(text);
    heading_->setToolTip(plainToolTip(text));
}

} // namespace retrograde
