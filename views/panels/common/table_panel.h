#pragma once

#include "views/document/theme.h"
#include "views/panels/common/panel.h"

#include <QAbstractTableModel>

#include <functional>
#include <unordered_map>

class QHBoxLayout;
class QLabel;
class QTableView;

namespace retrograde {

struct Column {
    QString title;
    QString help;
    /// In characters; 0 shares what the others leave.
    int width = 0;
    bool isNumeric = false;
};

struct Cell {
    Cell() = default;
    Cell(QString text, QColor colour = {}) : text(std::move(text)), colour(colour) {}

    QString text;
    QColor colour;
};

struct Row {
    std::vector<Cell> cells;
    /// It has not happened yet at this step.
    bool isMuted = false;
    bool isBold = false;
    /// Plain text; without it each cell's tooltip is its own text.
    QString toolTip;
};

/// A table whose rows are worded only when they come into view.
class RowModel : public QAbstractTableModel {
    Q_OBJECT

public:
    using RowSource = std::function<Row(int)>;

    RowModel(std::vector<Column> columns, QWidget* view);

    /// Rows that remain keep their selection and scroll position.
    void setRows(int count, RowSource source);

    int rowCount(const QModelIndex& parent = {}) const override;
    int columnCount(const QModelIndex& parent = {}) const override;
    QVariant data(const QModelIndex& index, int role) const override;
    QVariant headerData(int section, Qt::Orientation orientation, int role) const override;

private:
    const Row& rowAt(int row) const;

    std::vector<Column> columns_;
    QWidget* view_;
    int count_ = 0;
    RowSource source_;
    mutable std::unordered_map<int, Row> worded_;
};

/// A panel that is a heading above a table.
class TablePanel : public Panel {
    Q_OBJECT

public:
    TablePanel(Document& document, const QString& title, const std::vector<Column>& columns);

    QTableView* table() const { return table_; }

protected:
    /// The user clicked a row or moved to it with the keyboard.
    virtual void choose(int row) = 0;
    /// A double click or Enter.
    virtual void activate(int row) { choose(row); }

    void reset() override;
    /// `source` is called until the next setRows or reset. `current` is highlighted and brought into view.
    void setRows(int count, RowModel::RowSource source, int current = -1);
    /// Empties the table and says why.
    void setEmpty(const QString& reason);
    void setHeading(const QString& text);
    /// -1 if there is none.
    int currentRow() const;
    /// For controls to the right of the heading, and for a picture to the right of the table.
    QHBoxLayout* headingLayout() const { return headingLayout_; }
    QHBoxLayout* bodyLayout() const { return bodyLayout_; }

private:
    void setUpTable(const std::vector<Column>& columns);

    QLabel* heading_;
    QHBoxLayout* headingLayout_;
    QHBoxLayout* bodyLayout_;
    QTableView* table_;
    QLabel* placeholder_;
    RowModel* model_;
    bool updating_ = false;
};

} // namespace retrograde
