#include "views/ranks/ranks_panel.h"

#include "core/analysis/findings/wording.h"
#include "views/panels/common/text.h"

#include <QBoxLayout>
#include <QComboBox>
#include <QHeaderView>
#include <QLabel>
#include <QTableView>

namespace retrograde {

RanksPanel::RanksPanel(Document& document)
    : Panel(document, tr("Ranks")), groups_(new QComboBox), summary_(plainLabel()), table_(new QTableView),
      model_(new LanesModel(table_)), detail_(plainLabel()) {
    constexpr int kColumnLetters = 15;
    groups_->setAccessibleName(tr("Process group"));
    groups_->setSizeAdjustPolicy(QComboBox::AdjustToContents);
    summary_->setWordWrap(true);
    detail_->setWordWrap(true);
    table_->setModel(model_);
    table_->setAccessibleName(tr("Collectives by rank"));
    table_->setFrameShape(QFrame::NoFrame);
    table_->setSelectionMode(QAbstractItemView::SingleSelection);
    table_->setTabKeyNavigation(false);
    table_->horizontalHeader()->setDefaultSectionSize(kColumnLetters * fontMetrics().averageCharWidth() +
                                                      fontMetrics().height());
    table_->verticalHeader()->setDefaultSectionSize(4 * fontMetrics().height());
    table_->verticalHeader()->setSectionResizeMode(QHeaderView::Fixed);
    setFocusProxy(table_);

    auto* heading = new QHBoxLayout;
    heading->addWidget(groups_);
    heading->addWidget(summary_, 1);
    auto* column = new QVBoxLayout(this);
    column->addLayout(heading);
    column->addWidget(table_, 1);
    column->addWidget(detail_);
    column->addWidget(
        mutedLabel(tr("Blue is forward, violet backward. Double-click a lane to show that rank in the other panels.")));

    connect(groups_, &QComboBox::activated, this, &RanksPanel::showGroup);
    connect(table_->selectionModel(), &QItemSelectionModel::currentChanged, this, &RanksPanel::choose);
    connect(table_, &QTableView::activated, this,
            [this](const QModelIndex& index) { Q_EMIT rankRequested(model_->rankAt(index.row())); });
}

void RanksPanel::reset() {
    model_->setLanes({}, {}, {});
    lanes_.clear();
    groups_->clear();
    detail_->clear();
    shown_.reset();
}

void RanksPanel::refresh() {
    if (shown_ || !document().trace() || !trace().job) {
        return;
    }
    shown_ = document().trace();
    const Job& job = *trace().job;
    lanes_ = ranks::lanesOf(job);
    parting_ = ranks::firstParting(job, lanes_);
    for (const ProcessGroup& group : *job.groups) {
        groups_->addItem(
            (group.isPair ? tr("Sends between %1") : tr("Group of %1")).arg(toQString(ranksText(group.ranks))));
    }
    groups_->setVisible(!job.groups->empty());
    QString summary = parting_ ? tr("The ranks part at collective %1, which is marked ✕.").arg(parting_->sequence)
                               : tr("The collectives that were issued line up.");
    if (job.groups->empty()) {
        summary = tr("No collective was issued.");
    } else if (const std::vector<int> missing = job.missingRanks(); !missing.empty()) {
        summary += u' ' + tr("No file of %1 was given.").arg(toQString(ranksText(missing)));
    }
    summary_->setText(summary);
    if (!job.groups->empty()) {
        groups_->setCurrentIndex(parting_ ? static_cast<int>(parting_->group.index) : 0);
        showGroup(groups_->currentIndex());
    }
}

void RanksPanel::showGroup(int index) {
    const GroupId group(index);
    model_->setLanes(shown_, lanes_[group], parting_ && parting_->group == group ? parting_ : std::nullopt);
    detail_->clear();
    if (const int column = model_->partingColumn(); column >= 0) {
        table_->setCurrentIndex(model_->index(0, column));
        QMetaObject::invokeMethod(
            table_, [this, column] { table_->scrollTo(model_->index(0, column), QAbstractItemView::PositionAtCenter); },
            Qt::QueuedConnection);
    }
}

void RanksPanel::choose(const QModelIndex& index) {
    if (index.isValid()) {
        detail_->setText(model_->describe(index));
        if (table_->hasFocus()) {
            document().select({.stack = model_->stackAt(index)});
        }
    }
}

} // namespace retrograde
