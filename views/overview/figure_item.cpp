#include "views/overview/figure_item.h"

#include <QHeaderView>

namespace retrograde {

bool FigureItem::operator<(const QTreeWidgetItem& other) const {
    const int column = treeWidget()->sortColumn();
    const QVariant mine = data(column, kFigureRole);
    const QVariant theirs = other.data(column, kFigureRole);
    if (mine.isValid() != theirs.isValid()) {
        return mine.isValid() == (treeWidget()->header()->sortIndicatorOrder() == Qt::AscendingOrder);
    }
    return mine.isValid() ? mine.toDouble() < theirs.toDouble() : text(column) < other.text(column);
}

void setUpTree(QTreeWidget& tree, const QString& name, const QStringList& titles, const std::vector<int>& widths) {
    tree.setAccessibleName(name);
    tree.setHeaderLabels(titles);
    tree.setFrameShape(QFrame::NoFrame);
    tree.setUniformRowHeights(true);
    tree.setIndentation(14);
    tree.setTextElideMode(Qt::ElideMiddle);
    tree.setExpandsOnDoubleClick(false);
    tree.header()->setStretchLastSection(false);
    tree.header()->setSectionResizeMode(0, QHeaderView::Stretch);
    for (int column = 1; column <= std::ssize(widths); ++column) {
        tree.header()->resizeSection(column, widths[column - 1] * tree.fontMetrics().horizontalAdvance(u'0') + 8);
    }
}

} // namespace retrograde
