#pragma once

#include "views/panels/common/panel.h"
#include "views/ranks/lanes_model.h"

class QComboBox;
class QLabel;
class QTableView;

namespace retrograde {

/// A lane for each rank of a job, with the collectives of one group lined up.
class RanksPanel : public Panel {
    Q_OBJECT

public:
    explicit RanksPanel(Document& document);

    QTableView& table() const { return *table_; }

Q_SIGNALS:
    /// The user wants that rank's run in the other panels.
    void rankRequested(int rank);

private:
    void reset() override;
    void refresh() override;
    void showGroup(int index);
    void choose(const QModelIndex& index);

    /// Keeps alive what the lanes point into. Null until they are made.
    TracePtr shown_;
    Table<GroupId, std::vector<ranks::Lane>> lanes_;
    std::optional<ranks::Parting> parting_;

    QComboBox* groups_;
    QLabel* summary_;
    QTableView* table_;
    LanesModel* model_;
    QLabel* detail_;
};

} // namespace retrograde
