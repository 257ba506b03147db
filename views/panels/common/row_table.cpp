#include "views/panels/common/row_table.h"

#include <QHeaderView>
#include <QTableView>

namespace retrograde {

void showRows(QTableView& table, RowModel& model, const std::vector<Column>& columns, const QString& name) {
    table.setModel(&model);
    table.setAccessibleName(name);
    table.setFrameShape(QFrame::NoFrame);
    table.setShowGrid(false);
    table.setWordWrap(false);
    table.setTextElideMode(Qt::ElideMiddle);
    table.setTabKeyNavigation(false);
    table.setSelectionBehavior(QAbstractItemView::SelectRows);
    table.setSelectionMode(QAbstractItemView::SingleSelection);
    table.setHorizontalScrollMode(QAbstractItemView::ScrollPerPixel);
    table.verticalHeader()->hide();
    table.verticalHeader()->setMinimumSectionSize(1);
    table.verticalHeader()->setDefaultSectionSize(table.fontMetrics().height() + 6);

    // Fixed widths keep the columns still while stepping.
    QHeaderView* header = table.horizontalHeader();
    const int character = table.fontMetrics().horizontalAdvance(u'0');
    header->setHighlightSections(false);
    header->setMinimumSectionSize(4 * character);
    for (int i = 0; i < std::ssize(columns); ++i) {
        if (columns[i].width == 0) {
            header->setSectionResizeMode(i, QHeaderView::Stretch);
        } else {
            header->resizeSection(i, columns[i].width * character + 8);
        }
    }
}

RowModel* showRows(QTableView& table, const std::vector<Column>& columns, const QString& name) {
    auto* model = new RowModel(columns, &table);
    showRows(table, *model, columns, name);
    return model;
}

} // namespace retrograde
