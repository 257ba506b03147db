#pragma once

#include "views/panels/common/table_panel.h"

namespace retrograde {

/// Gives a table its model, and the look that all tables share.
void showRows(QTableView& table, RowModel& model, const std::vector<Column>& columns, const QString& name);

/// The same with a new model, which the table owns.
RowModel* showRows(QTableView& table, const std::vector<Column>& columns, const QString& name);

} // namespace retrograde
