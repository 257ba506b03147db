#pragma once

#include <QTreeWidget>

namespace retrograde {

/// A row of a tree that sorts by the number behind a cell, where it has one.
class FigureItem : public QTreeWidgetItem {
public:
    static constexpr int kFigureRole = Qt::UserRole;

    void setFigure(int column, double figure, const QString& text) {
        setText(column, text);
        setData(column, kFigureRole, figure);
        setTextAlignment(column, Qt::AlignRight | Qt::AlignVCenter);
    }

    /// A cell with no number comes last, whichever way the tree is sorted.
    bool operator<(const QTreeWidgetItem& other) const override;
};

/// Gives a tree the look of the tables. Its first column takes the room that the others, of so many characters, leave.
void setUpTree(QTreeWidget& tree, const QString& name, const QStringList& titles, const std::vector<int>& widths);

} // namespace retrograde
