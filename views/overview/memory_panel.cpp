#include "views/overview/memory_panel.h"

#include "core/analysis/findings/kinds.h"
#include "core/analysis/findings/wording.h"
#include "core/trace/iterations.h"
#include "views/overview/figure_item.h"
#include "views/overview/memory_parts.h"
#include "views/panels/common/plot.h"
#include "views/panels/common/text.h"

#include <QBoxLayout>
#include <QComboBox>
#include <QLabel>
#include <QSplitter>

#include <algorithm>
#include <cmath>

namespace retrograde {
namespace {

enum Column : std::uint8_t { kName, kDetail, kBytes, kShare };

constexpr int kTensorRole = Qt::UserRole + 1;
constexpr int kBarLength = 10;

QTreeWidgetItem* itemFor(const MemoryPart& part, std::int64_t whole) {
    auto* item = new FigureItem;
    const double share = static_cast<double>(part.bytes) / static_cast<double>(std::max<std::int64_t>(whole, 1));
    item->setText(kName, part.label);
    item->setText(kDetail, part.detail);
    item->setToolTip(kName, plainToolTip(part.label));
    item->setToolTip(kDetail, plainToolTip(part.detail));
    item->setData(kName, kTensorRole, part.tensor.index);
    item->setFigure(kBytes, static_cast<double>(part.bytes), toQString(bytesText(part.bytes)));
    item->setText(kShare, QStringLiteral("%1% ").arg(qRound(100 * share), 3, 10, QChar(u'\u2007')) +
                              QString(qRound(share * kBarLength), u'■'));
    for (const MemoryPart& inner : part.parts) {
        item->addChild(itemFor(inner, whole));
    }
    return item;
}

} // namespace

MemoryPanel::MemoryPanel(Document& document)
    : Panel(document, tr("Memory")),
      plot_(new Plot(
          tr("Memory in use, without parameters and inputs"),
          [](double step) { return tr("step %1").arg(countText(std::llround(step) + 1)); },
          [](double bytes) { return toQString(bytesText(std::llround(bytes))); })),
      heading_(elidedLabel()), moment_(new QComboBox), grouping_(new QComboBox), tree_(new QTreeWidget) {
    heading_->setAccessibleName(tr("Memory in use"));
    moment_->setAccessibleName(tr("Moment to list"));
    moment_->setSizeAdjustPolicy(QComboBox::AdjustToContents);
    grouping_->setAccessibleName(tr("Group the memory"));
    grouping_->addItems({tr("By module"), tr("By line")});
    setUpTree(*tree_, tr("What holds the memory"), {tr("Holder"), {}, tr("Bytes"), tr("Share")}, {36, 9, 20});

    auto* controls = new QHBoxLayout;
    controls->setContentsMargins(8, 3, 4, 3);
    controls->addWidget(heading_, 1);
    controls->addWidget(moment_);
    controls->addWidget(grouping_);
    auto* lower = new QWidget;
    auto* column = new QVBoxLayout(lower);
    column->setContentsMargins({});
    column->setSpacing(0);
    column->addLayout(controls);
    column->addWidget(tree_, 1);
    auto* body = new QSplitter(Qt::Vertical);
    body->addWidget(plot_);
    body->addWidget(lower);
    body->setSizes({3400, 6600});
    (new QVBoxLayout(this))->addWidget(body);
    layout()->setContentsMargins({});
    setFocusProxy(tree_);

    connect(moment_, &QComboBox::activated, this, &MemoryPanel::invalidate);
    connect(grouping_, &QComboBox::currentIndexChanged, this, &MemoryPanel::invalidate);
    connect(plot_, &Plot::pointChosen, this, [this](int index) {
        moment_->setCurrentIndex(static_cast<int>(Moment::Step));
        this->document().scrubTo(StepId(static_cast<std::size_t>(plot_->series().front().points[index].x())));
        invalidate();
    });
    connect(tree_, &QTreeWidget::currentItemChanged, this, [this](const QTreeWidgetItem* item) {
        if (item != nullptr && this->document().trace() && listed_.first) {
            this->document().selectTensor(TensorId(item->data(kName, kTensorRole).toUInt()));
        }
    });
}

void MemoryPanel::reset() {
    levelJobs_.cancel();
    partJobs_.cancel();
    levels_.reset();
    plotted_ = {};
    peak_ = {};
    listed_ = {};
    plot_->setSeries({});
    tree_->clear();
    heading_->clear();

    const std::vector<Finding>& findings = document().findings();
    const auto ranOut = std::ranges::find(findings, FindingKind::OutOfMemory, &Finding::kind);
    error_ = ranOut != findings.end() && ranOut->failure ? trace().failures[ranOut->failure].event : EventId();
    moment_->clear();
    moment_->addItems({tr("At the peak"), tr("At this step")});
    if (error_) {
        moment_->addItem(tr("When memory ran out"));
        moment_->setCurrentIndex(static_cast<int>(Moment::Error));
    }
}

void MemoryPanel::refresh() {
    if (!document().step() || levelJobs_.isBusy()) {
        return;
    }
    if (!levels_) {
        levelJobs_.start(
            [run = document().trace()](const JobRunner::ProgressPtr&) { return stats::memoryLevels(*run); },
            [this](std::vector<stats::MemoryLevel> levels) {
                levels_ = std::move(levels);
                invalidate();
            });
        return;
    }
    if (std::exchange(plotted_, document().iteration()) != document().iteration()) {
        plotIteration();
    }
    plot_->setCursorAt(document().step().index);
    const std::pair wanted(chosenEvent(), grouping_->currentIndex());
    if (std::exchange(listed_, wanted) != wanted) {
        partJobs_.start(
            [run = document().trace(), wanted](const JobRunner::ProgressPtr&) {
                return memoryPartsAt(*run, wanted.first, static_cast<MemoryGrouping>(wanted.second));
            },
            [this, wanted](const MemoryPart& whole) { showParts(whole, wanted.first); });
    }
}

void MemoryPanel::plotIteration() {
    const IterationRecord& iteration = trace().iterations[plotted_];
    const std::span<const stats::MemoryLevel> all = levels_ ? *levels_ : std::span<const stats::MemoryLevel>();
    const auto first = std::ranges::upper_bound(all, iteration.first, {}, &stats::MemoryLevel::since);
    const auto end = std::ranges::upper_bound(all, iteration.last, {}, &stats::MemoryLevel::since);
    stats::MemoryLevel highest{iteration.first, first == all.begin() ? 0 : std::prev(first)->bytes};
    StepId step = trace().stepOf(iteration.first);
    Plot::Series series{.points = {QPointF(step.index, static_cast<double>(highest.bytes))}};
    for (const stats::MemoryLevel& level : std::span(first, end)) {
        while (trace().steps[step].event < level.since && step.index + 1 < trace().steps.size()) {
            ++step.index;
        }
        series.points.emplace_back(step.index, static_cast<double>(level.bytes));
        highest = level.bytes > highest.bytes ? level : highest;
    }
    series.points.emplace_back(trace().stepOf(iteration.last).index, series.points.back().y());
    peak_ = highest.since;
    series.mark = QPointF(trace().stepOf(peak_).index, static_cast<double>(highest.bytes));
    series.name = tr("peak %1").arg(toQString(bytesText(highest.bytes)));
    if (iterationCount(trace()) > 1) {
        series.name = tr("iteration %1, %2").arg(countText(iteration.number), series.name);
    }
    plot_->setSeries({std::move(series)});
}

EventId MemoryPanel::chosenEvent() const {
    switch (static_cast<Moment>(moment_->currentIndex())) {
    case Moment::Peak:
        return peak_;
    case Moment::Error:
        return error_;
    case Moment::Step:
        break;
    }
    return document().moment();
}

void MemoryPanel::showParts(const MemoryPart& whole, EventId event) {
    const StepId step = trace().stepOf(event);
    heading_->setText(
        tr("%1 at step %2: %3")
            .arg(toQString(bytesText(whole.bytes)), countText(step.index + 1), plainText(describeStep(trace(), step))));
    tree_->clear();
    for (const MemoryPart& part : whole.parts) {
        tree_->addTopLevelItem(itemFor(part, whole.bytes));
    }
    for (QTreeWidgetItem* largest = tree_->topLevelItem(0); largest != nullptr; largest = largest->child(0)) {
        largest->setExpanded(largest->parent() == nullptr ||
                             (largest->childCount() > 0 && largest->child(0)->childCount() > 0));
    }
}

} // namespace retrograde
