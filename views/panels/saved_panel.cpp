#include "views/panels/saved_panel.h"

#include "core/analysis/findings/wording.h"
#include "views/panels/common/text.h"

#include <QBoxLayout>
#include <QCheckBox>
#include <QHeaderView>
#include <QTableView>

#include <algorithm>

namespace retrograde {
namespace {

enum ColumnIndex : std::uint8_t { kSlot, kTensor, kSaved, kNow, kBytes, kState };

std::vector<SlotId> sortedSlots(const Trace& trace, StepId step, int column, Qt::SortOrder direction) {
    using Key = std::pair<std::int64_t, std::string>;
    const auto keyOf = [&](SlotId id) -> Key {
        const SlotRecord& slot = trace.slots[id];
        switch (column) {
        case kSlot:
            return {0, trace.nodes[slot.node].name.str() + "." + slot.name.str()};
        case kTensor:
            return {0, tensorLabel(trace, slot.tensor)};
        case kSaved:
            return {slot.version, {}};
        case kNow:
            return {slotVersionAt(trace, id, step), {}};
        case kBytes:
            return {slot.storage && slot.keeping == Keeping::Checked ? trace.storages[slot.storage].bytes : 0, {}};
        default:
            return {static_cast<std::int64_t>(slotStateAt(trace, id, step)), {}};
        }
    };
    std::vector<Key> keys;
    std::vector<SlotId> order;
    for (std::size_t slot = 0; slot < trace.slots.size(); ++slot) {
        keys.push_back(keyOf(order.emplace_back(slot)));
    }
    std::ranges::stable_sort(order, [&](SlotId a, SlotId b) {
        return direction == Qt::AscendingOrder ? keys[a.index] < keys[b.index] : keys[b.index] < keys[a.index];
    });
    return order;
}

} // namespace

SavedPanel::SavedPanel(Document& document)
    : TablePanel(document, tr("Saved tensors"),
                 {{tr("Slot"), tr("The name under which the derivative reads it")},
                  {tr("Tensor"), tr("What was saved")},
                  {tr("Saved"), tr("Its version when it was saved"), 6, true},
                  {tr("Now"), tr("Its version at this step. Backward fails if the two differ."), 4, true},
                  {tr("Bytes"), tr("The size of the storage that the slot keeps alive"), 8, true},
                  {tr("State"), {}, 14}}),
      all_(new QCheckBox(tr("All nodes"))) {
    headingLayout()->addWidget(all_);
    connect(all_, &QCheckBox::toggled, this, &SavedPanel::invalidate);
    QHeaderView* header = table()->horizontalHeader();
    header->setSortIndicator(-1, Qt::AscendingOrder);
    header->setSortIndicatorShown(true);
    header->setSortIndicatorClearable(true);
    connect(header, &QHeaderView::sortIndicatorChanged, this, &SavedPanel::sortBy);
}

void SavedPanel::reset() {
    TablePanel::reset();
    sorter_.cancel();
    order_.clear();
    table()->horizontalHeader()->setSortIndicator(-1, Qt::AscendingOrder);
}

void SavedPanel::sortBy(int column, Qt::SortOrder direction) {
    if (column < 0 || !document().step()) {
        TablePanel::reset();
        sorter_.cancel();
        order_.clear();
        invalidate();
        return;
    }
    sorter_.start([trace = document().trace(), step = document().step(), column,
                   direction](const JobRunner::ProgressPtr&) { return sortedSlots(*trace, step, column, direction); },
                  [this](std::vector<SlotId> order) {
                      order_ = std::move(order);
                      all_->setChecked(true);
                      invalidate();
                      table()->scrollToTop();
                  });
}

SlotId SavedPanel::slotAt(int row) const {
    if (node_) {
        return trace().slotsOf(node_)[row];
    }
    return order_.empty() ? SlotId(row) : order_[row];
}

void SavedPanel::refresh() {
    const NodeId selected = document().selection().node;
    node_ = all_->isChecked() ? NodeId() : selected;
    if (!document().trace()) {
        setHeading({});
        setEmpty({});
    } else if (node_) {
        showNode(node_);
    } else {
        showAll();
    }
}

void SavedPanel::showAll() {
    if (!order_.empty()) {
        setHeading(tr("%1 in the run").arg(toQString(counted(order_.size(), "slot"))));
        const auto selected = std::ranges::find(order_, document().selection().slot) - order_.begin();
        setRows(
            static_cast<int>(order_.size()), [this](int row) { return rowOf(order_[row]); },
            static_cast<int>(selected));
        return;
    }
    const auto& slots = trace().slots;
    const auto unsaved = std::partition_point(
        slots.begin(), slots.end(), [&](const SlotRecord& slot) { return slot.saved <= document().moment(); });
    const auto count = static_cast<int>(unsaved - slots.begin());
    setHeading(tr("%1 so far").arg(toQString(counted(count, "slot"))));
    if (count == 0) {
        setEmpty(tr("Nothing has been saved for backward yet."));
        return;
    }
    const SlotId selected = document().selection().slot;
    setRows(count, [this](int row) { return rowOf(SlotId(row)); }, selected ? static_cast<int>(selected.index) : -1);
}

void SavedPanel::showNode(NodeId node) {
    const QString name = toQString(trace().nodes[node].name.str());
    const auto slots = trace().slotsOf(node);
    setHeading(tr("Saved by %1").arg(name));
    if (slots.empty()) {
        setEmpty(tr("%1 saves no tensors.").arg(name));
        return;
    }
    const auto selected = std::find(slots.begin(), slots.end(), document().selection().slot) - slots.begin();
    setRows(
        static_cast<int>(slots.size()), [this, slots](int row) { return rowOf(slots[row]); },
        static_cast<int>(selected));
}

Row SavedPanel::rowOf(SlotId id) const {
    const SlotRecord& slot = trace().slots[id];
    const SlotState state = slotStateAt(trace(), id, document().step());
    const QColor ink = Theme::of(palette()).tint(state).ink;
    const QString name =
        toQString(node_ ? slot.name.str() : trace().nodes[slot.node].name.str() + "." + slot.name.str());
    const QString tensor = slot.tensor ? toQString(tensorLabel(trace(), slot.tensor)) : tr("None");
    const QString type = slot.tensor ? toQString(typeText(trace().layoutOf(slot.tensor))) : QString();
    const bool holdsMemory = slot.storage && slot.keeping == Keeping::Checked;
    return {.cells = {name,
                      tensor,
                      countText(slot.version),
                      {countText(slotVersionAt(trace(), id, document().step())),
                       state == SlotState::Overwritten ? ink : QColor()},
                      holdsMemory ? toQString(bytesText(trace().storages[slot.storage].bytes)) : QString(),
                      {glyph(state) + u' ' + toQString(stateName(state)), ink}},
            .isMuted = state == SlotState::NotYetSaved,
            .toolTip = tr("%1: %2 %3\nSaved at %4. Double-click to go there.")
                           .arg(name, tensor, type, placeText(trace(), slot.stack))};
}

void SavedPanel::choose(int row) {
    // With no node selected all slots are listed, and choosing one should not take that list away.
    const SlotId slot = slotAt(row);
    if (!node_) {
        all_->setChecked(true);
    }
    document().select({.slot = slot});
}

void SavedPanel::activate(int row) {
    const SlotId slot = slotAt(row);
    const SlotRecord& record = trace().slots[slot];
    document().goTo(stepShowing(trace(), trace().nodes[record.node].op, record.saved), {.slot = slot});
}

} // namespace retrograde
