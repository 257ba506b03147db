#include "views/partition/partition_panel.h"

#include "views/graph/canvas.h"
#include "views/graph/legend.h"
#include "views/graph/shared_layouter.h"
#include "views/panels/common/text.h"
#include "views/panels/timeline_strip.h"

#include <QComboBox>
#include <QFileInfo>
#include <QLabel>
#include <QSlider>
#include <QTableView>
#include <QToolBar>
#include <QVBoxLayout>

namespace retrograde {

using namespace partition;

namespace {

constexpr std::chrono::milliseconds kLayoutWait{800};

} // namespace

PartitionPanel::PartitionPanel(Document& document, QWidget* parent)
    : QWidget(parent), document_(document), layouter_(std::make_shared<graph::SharedLayouter>()) {
    setAccessibleName(tr("Partition"));
    auto* column = new QVBoxLayout(this);
    column->setContentsMargins({});
    column->setSpacing(0);
    column->addWidget(createToolBar());
    column->addWidget(createBody(), 1);
    // This window covers the main one, whose step the memory curve follows.
    column->addWidget(new TimelineStrip(document));
    setFocusProxy(canvas_);
    connect(&document, &Document::runChanged, this, &PartitionPanel::followDocument);
    clear(tr("Open a model to see its partition."));
}

void PartitionPanel::showEvent(QShowEvent* /*event*/) {
    followDocument();
}

void PartitionPanel::followDocument() {
    const TracePtr& trace = document_.trace();
    if (!isVisible() || trace == trace_ || (trace && trace == debugged_.lock())) {
        return;
    }
    if (!trace || !trace_ || trace->path != trace_->path) {
        pins_.clear();
        opened_.clear();
    }
    trace_ = trace;
    setWindowTitle(trace ? tr("Partition of %1").arg(QFileInfo(toQString(trace->path)).fileName()) : tr("Partition"));
    listCalls();
    clear(trace ? tr("Partitioning…") : tr("Open a model to see its partition."));
    recut();
}

/// Forgets the joint graph and all that was made from it.
void PartitionPanel::clear(const QString& reason) {
    for (JobRunner* jobs : {&cutJobs_, &curveJobs_, &checkJobs_}) {
        jobs->cancel();
    }
    canvas_->setScene(nullptr);
    canvas_->setPlaceholder(reason);
    graph_.reset();
    cut_.reset();
    curve_.clear();
    curveIsStale_ = true;
    executed_ = {};
    selected_ = {};
    turn_ = -1;
    memory_->setCurves(nullptr);
    listNodes();
    showBudgetCurve();
    showExplanation();
    summary_->setText(reason.toHtmlEscaped());
    updateActions();
}

void PartitionPanel::recut() {
    if (!trace_) {
        return;
    }
    checkJobs_.cancel();
    executed_ = {};
    updateActions();
    const Options wanted{.method = static_cast<Method>(methodBox_->currentIndex()),
                         .budget = static_cast<double>(budget_->value()) / budget_->maximum()};
    cutJobs_.start(
        [trace = trace_, call = calls_.empty() ? CallId() : calls_[callBox_->currentIndex()], graph = graph_,
         options = wanted, pins = pins_, opened = opened_,
         layouter = layouter_](const JobRunner::ProgressPtr& progress) mutable {
            graph = graph ? graph : buildJointGraph(trace, call);
            options.progress = progress;
            for (const auto& [name, pin] : pins) {
                if (const JointId node = graph->find(name)) {
                    options.pins[node] = pin;
                }
            }
            if (options.method == Method::Compiled && !graph->isCompiled) {
                options.method = Method::MinCut;
            }
            auto made = std::make_shared<Cut>(cut(graph, options), opened);
            if (graph->isCompiled) {
                const bool isReal = options.method == Method::Compiled && options.pins.empty();
                made->other = cut(graph, {.method = isReal ? Method::MinCut : Method::Compiled});
            }
            made->partition.options.progress.reset();
            made->curves = {trace, eagerMemory(*graph),
                            made->partition.fault ? MemoryCurve() : partitionedMemory(made->partition)};
            if (!layouter->arrange(made->picture.scene, {kLayoutWait, &progress->cancelled})) {
                throw Cancelled();
            }
            return made;
        },
        [this](std::shared_ptr<Cut> made) { showCut(std::move(made)); },
        [this](const std::exception& error) { clear(toQString(error.what())); });
}

void PartitionPanel::showCut(std::shared_ptr<const Cut> cut) {
    const int held = cut_ && !canvas_->isPresenting() ? cut_->picture.boxOf(selected_) : -1;
    const QPointF position = held >= 0 ? canvas_->toViewport(canvas_->scene().boxRect(held).center()) : QPointF();
    const bool keepsView = cut_ && !canvas_->isPresenting();
    cut_ = std::move(cut);
    graph_ = cut_->partition.graph;
    turn_ = -1;
    const graph::Scene& scene = cut_->picture.scene;
    canvas_->setScene({cut_, &scene});
    canvas_->setLookSource([this](int box) { return cut_->picture.lookAt(box, turn_); });
    legend_->explain(scene);
    const int box = cut_->picture.boxOf(selected_);
    canvas_->setSelected(box);
    listNodes();
    if (scene.focus >= 0 || !keepsView) {
        const int largest = listed_.empty() ? -1 : cut_->picture.boxOf(listed_.front());
        canvas_->present(scene.focus >= 0 ? scene.focus : box >= 0 ? box : largest);
    } else if (held >= 0 && box >= 0) {
        canvas_->pin(scene.boxRect(box).center(), position);
    }
    memory_->setCurves({cut_, &cut_->curves});
    traceBudgets();
    checkGradients();
    showBudgetCurve();
    showSummary();
    showExplanation();
    updateActions();
}

void PartitionPanel::traceBudgets() {
    if (!std::exchange(curveIsStale_, false)) {
        return;
    }
    curveJobs_.start(
        [graph = graph_, pins = cut_->partition.options.pins](const JobRunner::ProgressPtr& progress) {
            return budgetCurve(graph, {.pins = pins, .progress = progress});
        },
        [this](std::vector<BudgetPoint> curve) {
            curve_ = std::move(curve);
            std::reverse(curve_.begin(), curve_.end());
            showBudgetCurve();
        });
}

void PartitionPanel::checkGradients() {
    if (cut_->partition.fault) {
        return;
    }
    check_ = tr("Running both graphs…");
    checkJobs_.start(
        [cut = cut_, limits = limits_](const JobRunner::ProgressPtr& progress) {
            const Execution execution = execute(cut->partition, {.limits = limits, .progress = progress});
            return std::pair(execution, Run(execution.trace));
        },
        [this](std::pair<Execution, Run> result) {
            const Execution& execution = result.first;
            executed_ = std::move(result.second);
            check_ =
                !execution.gradientsMatch ? tr("The run has no values with which to check the gradients.")
                : *execution.gradientsMatch
                    ? tr("✓ The gradients match the run's.")
                    : tr("✕ The gradients differ from the run's, by %1.").arg(numberText(execution.gradientError, 2));
            showSummary();
            updateActions();
        },
        [this](const std::exception& error) {
            check_ = tr("The two graphs cannot be run: %1").arg(toQString(error.what()));
            showSummary();
        });
}

void PartitionPanel::setBudget(double budget) {
    budget_->setValue(qRound(budget * budget_->maximum()));
}

void PartitionPanel::select(JointId node) {
    if (const int box = cut_ ? cut_->picture.boxOf(node) : -1; box >= 0) {
        turn_ = -1;
        selectNode(node, box);
    }
}

void PartitionPanel::openModule(const std::string& module) {
    if (!module.empty()) {
        opened_.insert(module);
        recut();
    }
}

void PartitionPanel::selectBox(int box) {
    selectNode(cut_->picture.subjects[box].node, box);
}

void PartitionPanel::selectNode(JointId chosen, int box) {
    selected_ = chosen;
    canvas_->setSelected(box);
    canvas_->reveal(box);
    const auto row = std::find(listed_.begin(), listed_.end(), selected_);
    row == listed_.end() ? table_->clearSelection() : table_->selectRow(static_cast<int>(row - listed_.begin()));
    showExplanation();
    updateActions();
    if (showsDocument()) {
        const JointNode& node = graph_->nodes[selected_];
        const NodeId made = node.source && !node.madeInBackward ? trace_->ops[node.source].node : NodeId();
        document_.select({.node = made, .tensor = node.tensor, .stack = node.stack});
    }
}

void PartitionPanel::pinSelected(std::optional<Pin> pin) {
    if (!selected_) {
        return;
    }
    const std::string& name = graph_->nodes[selected_].name;
    if (pin) {
        pins_[name] = *pin;
    } else {
        pins_.erase(name);
    }
    curveIsStale_ = true;
    recut();
}

void PartitionPanel::step(Direction direction) {
    if (!cut_) {
        return;
    }
    // One past the last op shows the backward graph finished.
    const std::vector<JointId>& order = cut_->partition.backward;
    turn_ = std::clamp(turn_ + (direction == Direction::Forward ? 1 : -1), -1, static_cast<int>(order.size()));
    if (turn_ >= 0 && turn_ < std::ssize(order)) {
        selectNode(order[turn_], cut_->picture.backwardBoxes[order[turn_]]);
    }
    canvas_->viewport()->update();
    showExplanation();
    updateActions();
}

void PartitionPanel::debugPartitionedRun() {
    if (!executed_.trace) {
        return;
    }
    debugged_ = executed_.trace;
    document_.setRun(executed_);
    if (!executed_.trace->calls.empty()) {
        document_.setStep(executed_.trace->stepOf(executed_.trace->calls.back().start));
    }
    Q_EMIT debuggingStarted();
}

} // namespace retrograde
