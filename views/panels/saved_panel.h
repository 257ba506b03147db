#pragma once

#include "views/panels/common/table_panel.h"

class QCheckBox;

namespace retrograde {

/// The slots of the selected node, or of every node so far, with their saved and present versions.
class SavedPanel : public TablePanel {
    Q_OBJECT

public:
    explicit SavedPanel(Document& document);

private:
    void refresh() override;
    void choose(int row) override;
    void activate(int row) override;

    void showAll();
    void showNode(NodeId node);
    SlotId slotAt(int row) const { return node_ ? trace().slotsOf(node_)[row] : SlotId(row); }
    Row rowOf(SlotId slot) const;

    QCheckBox* all_;
    /// None when all slots are listed.
    NodeId node_;
};

} // namespace retrograde
