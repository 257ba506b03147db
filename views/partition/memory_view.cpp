#include "views/partition/memory_view.h"

#include "core/analysis/findings/wording.h"
#include "views/panels/common/plot.h"
#include "views/panels/common/row_table.h"
#include "views/panels/common/text.h"

#include <QComboBox>
#include <QHash>
#include <QTableView>
#include <QVBoxLayout>

#include <algorithm>

namespace retrograde {

using namespace partition;

namespace {

enum Grouping { ByLine, ByModule, ByTensor };

QString axisLabel(double bytes) {
    return toQString(bytesText(std::llround(bytes)));
}

Plot::Series seriesOf(const QString& name, const MemoryCurve& curve, Tint Theme::* tint, bool isDashed) {
    const auto pointOf = [](const MemorySample& sample) {
        return QPointF(sample.step.index, static_cast<double>(sample.bytes));
    };
    Plot::Series series{
        name.arg(toQString(bytesText(curve.peak.bytes))), {}, tint, isDashed, false, pointOf(curve.peak)};
    std::transform(curve.samples.begin(), curve.samples.end(), std::back_inserter(series.points), pointOf);
    return series;
}

/// Each module takes in those inside it, up to the depth at which the list is still short.
std::vector<MemoryShare> rolledUp(const std::vector<MemoryShare>& modules, std::size_t depth) {
    std::vector<MemoryShare> shares;
    for (MemoryShare share : modules) {
        share.label = toQString(share.label).section(u'.', 0, static_cast<qsizetype>(depth)).toStdString();
        const auto known = std::ranges::find(shares, share.label, &MemoryShare::label);
        if (known == shares.end()) {
            shares.push_back(std::move(share));
        } else {
            known->bytes += share.bytes;
        }
    }
    std::ranges::stable_sort(shares, std::greater(), &MemoryShare::bytes);
    return shares;
}

std::size_t depthToShow(const std::vector<MemoryShare>& modules) {
    constexpr std::size_t kMostRows = 16;
    constexpr std::size_t kDeepest = 8;
    std::size_t depth = 0;
    while (depth < kDeepest &&
           (rolledUp(modules, depth).size() <= 3 || rolledUp(modules, depth + 1).size() <= kMostRows)) {
        ++depth;
    }
    return depth;
}

std::vector<MemoryShare> sharesOf(const MemoryView::Curves& curves, const MemoryCurve& curve, int grouping) {
    const Trace& trace = *curves.trace;
    if (grouping == ByLine) {
        return savedByLine(trace, curve);
    }
    if (grouping == ByModule) {
        return rolledUp(savedByModule(trace, curve), depthToShow(savedByModule(trace, curves.eager)));
    }
    std::vector<MemoryShare> shares;
    for (const Holding& holding : curve.atPeak) {
        if (holding.saved) {
            const std::string name = holding.tensor ? tensorLabel(trace, holding.tensor) : holding.name;
            shares.push_back({name + ", " + locationText(trace, holding.stack), holding.bytes, 1, holding.stack});
        }
    }
    return shares;
}

} // namespace

MemoryView::MemoryView(Document& document)
    : document_(document),
      plot_(new Plot(
          tr("Memory along the run, without inputs"),
          [](double step) { return tr("step %1").arg(countText(std::llround(step) + 1)); }, axisLabel)),
      grouping_(new QComboBox), table_(new QTableView),
      model_(showRows(*table_,
                      {{tr("At the peak"), tr("What is saved for backward when memory is highest, and then the rest")},
                       {tr("As run"), tr("Bytes at the peak of the run as it was made"), 10, true},
                       {tr("Partitioned"), tr("Bytes at the partitioned run's peak"), 12, true}},
                      tr("Saved tensors at the peak"))) {

    grouping_->addItems({tr("By source line"), tr("By module"), tr("By tensor")});
    grouping_->setAccessibleName(tr("Group the saved tensors"));
    auto* peak = new QWidget;
    auto* column = new QVBoxLayout(peak);
    column->setContentsMargins({});
    column->setSpacing(0);
    column->addWidget(grouping_);
    column->addWidget(table_);
    addWidget(plot_);
    addWidget(peak);
    setSizes({1200, 1000});

    connect(grouping_, &QComboBox::currentIndexChanged, this, &MemoryView::listShares);
    connect(&document, &Document::stepChanged, this, &MemoryView::showStep);
    connect(&document, &Document::runChanged, this, &MemoryView::showStep);
    connect(plot_, &Plot::pointChosen, this, [this](int index) {
        if (showsDocument()) {
            document_.setStep(curves_->eager.samples[index].step);
        }
    });
    connect(table_->selectionModel(), &QItemSelectionModel::selectionChanged, this, [this](const QItemSelection& rows) {
        if (!rows.isEmpty() && showsDocument()) {
            document_.select({.stack = shares_[rows.first().top()].stack});
        }
    });
}

void MemoryView::setCurves(std::shared_ptr<const Curves> curves) {
    curves_ = std::move(curves);
    std::vector<Plot::Series> series;
    if (curves_ && !curves_->eager.samples.empty()) {
        series.push_back(seriesOf(tr("as run, peak %1"), curves_->eager, &Theme::grey, true));
        if (!curves_->partitioned.samples.empty()) {
            series.push_back(seriesOf(tr("partitioned, peak %1"), curves_->partitioned, &Theme::violet, false));
        }
    }
    plot_->setSeries(std::move(series));
    listShares();
    showStep();
}

void MemoryView::listShares() {
    model_->setRows(0, {});
    shares_.clear();
    QHash<QString, size_t> known;
    for (size_t side = 0; curves_ && side < 2; ++side) {
        for (const MemoryShare& share :
             sharesOf(*curves_, side == 0 ? curves_->eager : curves_->partitioned, grouping_->currentIndex())) {
            const QString label = toQString(share.label);
            if (!known.contains(label)) {
                known.insert(label, shares_.size());
                shares_.push_back({label, {}, share.stack});
            }
            shares_[known.value(label)].bytes[side] += share.bytes;
        }
    }
    if (curves_) {
        Share rest{tr("gradients and temporaries"), {curves_->eager.peak.bytes, curves_->partitioned.peak.bytes}};
        for (const Share& share : shares_) {
            rest.bytes = {rest.bytes[0] - share.bytes[0], rest.bytes[1] - share.bytes[1]};
        }
        shares_.push_back(rest);
    }
    model_->setRows(static_cast<int>(shares_.size()), [this](int row) {
        const auto cell = [&](int side) {
            return shares_[row].bytes[side] > 0 ? toQString(bytesText(shares_[row].bytes[side])) : QString();
        };
        return Row{{shares_[row].label, cell(0), cell(1)}};
    });
}

void MemoryView::showStep() {
    plot_->setCursorAt(showsDocument() && document_.step() ? std::optional<double>(document_.step().index)
                                                           : std::nullopt);
}

} // namespace retrograde
