#include "views/panels/saved_panel.h"

#include "core/analysis/findings/wording.h"
#include "views/panels/common/text.h"

#include <QBoxLayout>
#include <QCheckBox>

#include <algorithm>

namespace retrograde {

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
