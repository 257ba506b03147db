#pragma once

#include "views/document/job_runner.h"
#include "views/panels/common/table_panel.h"

class QCheckBox;

namespace retrograde {

/// The slots of the selected node, or of every node so far, with their saved and present versions.
class SavedPanel : public TablePanel {
    Q_OBJECT

public:
    explicit SavedPanel(Document& document);

private:
    void reset() override;
    void refresh() override;
    void choose(int row) override;
    void activate(int row) override;

    void showAll();
    void showNode(NodeId node);
    void sortBy(int column, Qt::SortOrder direction);
    SlotId slotAt(int row) const;
    Row rowOf(SlotId slot) const;

    QCheckBox* all_;
    /// None when all slots are listed.
    NodeId node_;
    /// All slots of the run, once the user has sorted them.
    std::vector<SlotId> order_;
    JobRunner sorter_;
};

} // namespace retrograde
