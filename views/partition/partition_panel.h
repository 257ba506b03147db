#pragma once

#include "core/analysis/partition/execution.h"
#include "views/document/document.h"
#include "views/document/job_runner.h"
#include "views/partition/cut_picture.h"
#include "views/partition/memory_view.h"

class QLabel;
class QSlider;
class QToolBar;

namespace retrograde {

namespace graph {
class Canvas;
class Legend;
class SharedLayouter;
} // namespace graph

/// What torch.compile's partitioner would save and recompute for the document's run, and why. Cuts, layouts and
/// the check of the gradients are made on worker threads.
class PartitionPanel : public QWidget {
    Q_OBJECT

public:
    explicit PartitionPanel(Document& document, QWidget* parent = nullptr);

    /// For the run of the two graphs, which needs about what the eager run did.
    void setLimits(const Limits& limits) { limits_ = limits; }
    void setBudget(double budget);
    void select(partition::JointId node);
    /// Pins the selected node, or with no pin frees it.
    void pinSelected(std::optional<partition::Pin> pin);
    /// Moves through the partitioned backward graph, op by op.
    void step(Direction direction);
    /// Puts the run of the two graphs into the document, for all its panels. This view keeps to the eager run.
    void debugPartitionedRun();

    bool isBusy() const { return cutJobs_.isBusy() || curveJobs_.isBusy() || checkJobs_.isBusy(); }
    /// Null if there is no cut to show.
    const partition::Partition* partition() const { return cut_ ? &cut_->partition : nullptr; }
    graph::Canvas& canvas() const { return *canvas_; }
    Plot& budgetPlot() const { return *budgetPlot_; }
    MemoryView& memory() const { return *memory_; }
    QString summary() const;
    QString explanation() const;

Q_SIGNALS:
    /// The document now holds the partitioned run.
    void debuggingStarted();

protected:
    void showEvent(QShowEvent* event) override;

private:
    struct Cut {
        Cut(partition::Partition made, const CutPicture::Modules& opened)
            : partition(std::move(made)), picture(partition, opened) {}

        partition::Partition partition;
        CutPicture picture;
        MemoryView::Curves curves;
        /// For a compiled run: beside PyTorch's cut our own, and beside any other PyTorch's.
        std::optional<partition::Partition> other;
    };

    // partition_panel_controls.cpp
    QToolBar* createToolBar();
    void addPinActions(QToolBar* bar);
    void addStepActions(QToolBar* bar);
    QWidget* createBody();
    void listCalls();
    void listNodes();
    void showSummary();
    void showExplanation();
    void showBudgetCurve();
    void updateActions();

    void followDocument();
    void clear(const QString& reason);
    void recut();
    void showCut(std::shared_ptr<const Cut> cut);
    void traceBudgets();
    void checkGradients();
    void selectBox(int box);
    void selectNode(partition::JointId node, int box);
    void openModule(const std::string& module);
    QString comparison() const;
    bool showsDocument() const { return trace_ && trace_ == document_.trace(); }

    Document& document_;
    Limits limits_;
    TracePtr trace_;
    std::vector<CallId> calls_;
    partition::JointGraphPtr graph_;
    /// By name, so that they outlast an edit and a new run.
    std::map<std::string, partition::Pin> pins_;
    CutPicture::Modules opened_;
    std::shared_ptr<const Cut> cut_;
    std::vector<partition::BudgetPoint> curve_;
    bool curveIsStale_ = true;
    /// The partitioned run, once it has been made, and what came of comparing its gradients.
    Run executed_;
    QString check_;
    std::weak_ptr<const Trace> debugged_;
    partition::JointId selected_;
    /// The position in the backward graph while stepping, else -1.
    int turn_ = -1;
    std::vector<partition::JointId> listed_;

    JobRunner cutJobs_;
    JobRunner curveJobs_;
    JobRunner checkJobs_;
    std::shared_ptr<graph::SharedLayouter> layouter_;

    QComboBox* callBox_ = nullptr;
    QAction* callAction_ = nullptr;
    QComboBox* methodBox_ = nullptr;
    QSlider* budget_ = nullptr;
    std::map<partition::Pin, QAction*> pinActions_;
    QAction* unpinAll_ = nullptr;
    QAction* foldAll_ = nullptr;
    QAction* stepBack_ = nullptr;
    QAction* stepOn_ = nullptr;
    QAction* debug_ = nullptr;
    QLabel* summary_ = nullptr;
    QLabel* explanation_ = nullptr;
    graph::Canvas* canvas_ = nullptr;
    graph::Legend* legend_ = nullptr;
    QTableView* table_ = nullptr;
    RowModel* model_ = nullptr;
    Plot* budgetPlot_ = nullptr;
    MemoryView* memory_ = nullptr;
};

} // namespace retrograde
