#pragma once

#include "views/panels/common/table_panel.h"

namespace retrograde {

/// The backward calls under way, outermost first, each with its running node, its ready queue and
/// the nodes that wait for more gradients.
class SchedulerPanel : public TablePanel {
    Q_OBJECT

public:
    explicit SchedulerPanel(Document& document);

private:
    /// A call's own row has no node.
    struct Entry {
        CallId call;
        int depth = 0;
        QueuedNode queued;
        bool isRunning = false;
    };

    void refresh() override;
    void choose(int row) override;
    void activate(int row) override;

    void listEntries();
    Row callRow(const Entry& entry) const;
    Row nodeRow(const Entry& entry) const;

    std::vector<Entry> entries_;
};

} // namespace retrograde
