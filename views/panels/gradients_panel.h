#pragma once

#include "views/document/job_runner.h"
#include "views/panels/common/table_panel.h"

namespace retrograde {

/// The gradients that the selected node received and passed on, in its latest run.
class GradientsPanel : public TablePanel {
    Q_OBJECT

public:
    explicit GradientsPanel(Document& document);

private:
    struct Entry {
        QString direction;
        QString peer;
        /// The node that an outgoing gradient goes to.
        NodeId target;
        TensorId gradient;
        EventId event;
        /// In place of a gradient that there is not.
        QString absence;
        std::optional<double> norm;
    };

    void reset() override;
    void refresh() override;
    void choose(int row) override;
    void activate(int row) override;

    void listEntries();
    void measure();
    void showEntries();
    Row rowOf(const Entry& entry) const;

    NodeId node_;
    RunId run_;
    std::vector<Entry> entries_;
    JobRunner measurer_;
};

} // namespace retrograde
