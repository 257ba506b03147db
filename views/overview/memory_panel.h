#pragma once

#include "core/analysis/stats/peak_memory.h"
#include "views/document/job_runner.h"
#include "views/panels/common/panel.h"

class QComboBox;
class QLabel;
class QTreeWidget;

namespace retrograde {

class Plot;
struct MemoryPart;

/// The memory in use over one iteration, above what is alive at its peak, at this step or when memory ran out.
class MemoryPanel : public Panel {
    Q_OBJECT

public:
    explicit MemoryPanel(Document& document);

    bool isBusy() const { return levelJobs_.isBusy() || partJobs_.isBusy(); }

private:
    /// In the order of its combo box, which has the last only for a run that ran out of memory.
    enum class Moment : std::uint8_t { Peak, Step, Error };

    void reset() override;
    void refresh() override;

    void plotIteration();
    EventId chosenEvent() const;
    void showParts(const MemoryPart& whole, EventId event);

    Plot* plot_;
    QLabel* heading_;
    QComboBox* moment_;
    QComboBox* grouping_;
    QTreeWidget* tree_;

    /// None until they are measured.
    std::optional<std::vector<stats::MemoryLevel>> levels_;
    IterationId plotted_;
    EventId peak_;
    EventId error_;
    std::pair<EventId, int> listed_;
    JobRunner levelJobs_;
    JobRunner partJobs_;
};

} // namespace retrograde
