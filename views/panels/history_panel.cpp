#include "views/panels/history_panel.h"

#include "core/analysis/findings/wording.h"
#include "views/panels/common/text.h"

#include <QBoxLayout>
#include <QToolButton>

#include <algorithm>

namespace retrograde {
namespace {

std::vector<ActionId> findDetaches(const Trace& trace) {
    std::vector<ActionId> found;
    for (const ActionRecord& action : trace.actions) {
        if (action.opcode == Opcode::DetachInPlace && action.tensors.count > 0) {
            found.push_back(trace.actions.idOf(action));
        }
    }
    return found;
}

QString makerOf(const Trace& trace, const TensorRecord& tensor) {
    if (tensor.origin == Origin::Data) {
        return QStringLiteral(".data");
    }
    if (tensor.op) {
        return toQString(opName(trace.ops[tensor.op].name));
    }
    return tensor.origin == Origin::Detach ? QStringLiteral("detach") : QString();
}

} // namespace

HistoryPanel::HistoryPanel(Document& document)
    : TablePanel(document, tr("History"),
                 {{tr("Step"), {}, 6, true},
                  {tr("Event"), tr("Choose one to go to it. Events that are still to come are in italics.")},
                  {tr("Through"), tr("The alias that was used"), 17},
                  {tr("Ver."), tr("That alias's version afterwards"), 4, true},
                  {tr("Line"), {}, 5, true}}),
      watch_(new QToolButton) {
    watch_->setText(tr("Watch"));
    watch_->setToolTip(tr("Stop at every write to this storage"));
    watch_->setCheckable(true);
    watch_->setAutoRaise(true);
    headingLayout()->addWidget(watch_);
    connect(watch_, &QToolButton::clicked, this,
            [this] { this->document().toggleBreakpoint(Breakpoint::onWrite(storage_)); });
    connect(&document, &Document::breakpointsChanged, this, &HistoryPanel::invalidate);
}

void HistoryPanel::reset() {
    TablePanel::reset();
    storage_ = {};
    entries_.clear();
    detaches_.reset();
}

void HistoryPanel::listEntries() {
    entries_.clear();
    const StorageRecord& storage = trace().storages[storage_];
    for (const TensorId alias : trace().aliasesOf(storage_)) {
        if (const TensorRecord& tensor = trace().tensors[alias]; tensor.origin != Origin::Unpacked) {
            entries_.push_back({tensor.born, alias == storage.firstTensor ? Kind::Made : Kind::Aliased, alias.index});
        }
    }
    for (const WriteId write : trace().writesTo(storage_)) {
        entries_.push_back({trace().writes[write].event, Kind::Written, write.index});
    }
    for (const SlotId slot : trace().slotsOn(storage_)) {
        entries_.push_back({trace().slots[slot].saved, Kind::Saved, slot.index});
        entries_.push_back({trace().slots[slot].released, Kind::Released, slot.index});
        for (const UnpackId unpack : trace().unpacksOf(slot)) {
            entries_.push_back({trace().unpacks[unpack].event, Kind::Needed, unpack.index});
        }
    }
    if (!detaches_) {
        detaches_ = findDetaches(trace());
    }
    for (const ActionId action : *detaches_) {
        if (trace().tensors[trace().tensorsOf(action).front()].storage == storage_) {
            entries_.push_back({trace().actions[action].event, Kind::Detached, action.index});
        }
    }
    entries_.push_back({storage.died, Kind::Freed, 0});
    std::erase_if(entries_, [](const Entry& entry) { return !entry.event; });
    std::sort(entries_.begin(), entries_.end(), [](const Entry& a, const Entry& b) {
        return std::tie(a.event, a.kind, a.subject) < std::tie(b.event, b.kind, b.subject);
    });
}

void HistoryPanel::refresh() {
    const StorageId storage = document().selectedStorage();
    watch_->setEnabled(static_cast<bool>(storage));
    watch_->setChecked(storage && document().hasBreakpoint(Breakpoint::onWrite(storage)));
    if (!storage) {
        setHeading({});
        setEmpty(document().trace() ? tr("Select a tensor to see who saved it and who wrote to it.") : QString());
        return;
    }
    if (storage != std::exchange(storage_, storage)) {
        listEntries();
    }
    const StorageRecord& record = trace().storages[storage];
    setHeading(tr("Storage of %1: %2, %3")
                   .arg(storageLabel(trace(), storage), toQString(bytesText(record.bytes)),
                        toQString(counted(trace().writesTo(storage).size(), "write"))));

    const StepId now = document().step();
    const auto later = std::partition_point(entries_.begin(), entries_.end(),
                                            [&](const Entry& entry) { return tell(entry).step <= now; });
    const int chosen = currentRow();
    const bool keepChosen = chosen >= 0 && chosen < std::ssize(entries_) && tell(entries_[chosen]).step == now;
    setRows(
        static_cast<int>(entries_.size()), [this](int row) { return rowOf(entries_[row]); },
        keepChosen ? chosen : static_cast<int>(later - entries_.begin()) - 1);
}

HistoryPanel::Told HistoryPanel::tellWrite(WriteId id) const {
    const WriteRecord& write = trace().writes[id];
    const QString op = write.op ? toQString(opName(trace().ops[write.op].name)) : tr("an op");
    const QString texts[] = {tr("written by %1").arg(op), tr("written by %1, with no version bump").arg(op),
                             tr("written from outside PyTorch"), tr("marked dirty"), tr("reshaped by %1").arg(op)};
    const StepId step = stepShowing(trace(), write.op, write.event);
    return {texts[static_cast<std::size_t>(write.kind)],
            &Theme::of(palette()).tint(Role::Cause),
            write.through,
            step ? nodeOfStep(trace(), step) : NodeId(),
            write.stack,
            step};
}

HistoryPanel::Told HistoryPanel::tellUnpack(UnpackId id) const {
    const UnpackRecord& unpack = trace().unpacks[id];
    const SlotRecord& slot = trace().slots[unpack.slot];
    const QString node = toQString(trace().nodes[slot.node].name.str());
    return {unpack.result ? tr("read by %1").arg(node) : tr("✕ needed by %1").arg(node),
            unpack.result ? nullptr : &Theme::of(palette()).tint(Role::Failed),
            slot.tensor,
            slot.node,
            unpack.run ? trace().calls[trace().runs[unpack.run].call].stack : slot.stack,
            unpack.run ? trace().runs[unpack.run].step : trace().stepOf(unpack.event)};
}

HistoryPanel::Told HistoryPanel::tell(const Entry& entry) const {
    const Theme& theme = Theme::of(palette());
    switch (entry.kind) {
    case Kind::Made:
    case Kind::Aliased: {
        const TensorRecord& tensor = trace().tensors[TensorId(entry.subject)];
        const QString verb = entry.kind == Kind::Made ? tr("made") : tr("aliased");
        const QString maker = makerOf(trace(), tensor);
        return {maker.isEmpty() ? verb : tr("%1 by %2").arg(verb, maker),
                nullptr,
                TensorId(entry.subject),
                tensor.gradFn,
                tensor.stack,
                stepShowing(trace(), tensor.op, entry.event)};
    }
    case Kind::Saved: {
        const SlotRecord& slot = trace().slots[SlotId(entry.subject)];
        const NodeRecord& node = trace().nodes[slot.node];
        return {tr("saved by %1 as %2").arg(toQString(node.name.str()), toQString(slot.name.str())),
                &theme.tint(Role::Saved),
                slot.tensor,
                slot.node,
                slot.stack,
                stepShowing(trace(), node.op, entry.event)};
    }
    case Kind::Released: {
        const SlotRecord& slot = trace().slots[SlotId(entry.subject)];
        return {tr("released by %1").arg(toQString(trace().nodes[slot.node].name.str())),
                nullptr,
                slot.tensor,
                slot.node,
                slot.releasedBy ? trace().calls[slot.releasedBy].stack : slot.stack,
                trace().stepOf(entry.event)};
    }
    case Kind::Detached: {
        const ActionId action(entry.subject);
        return {tr("detached in place"),       &theme.tint(Role::Cause),   trace().tensorsOf(action).front(), NodeId(),
                trace().actions[action].stack, trace().stepOf(entry.event)};
    }
    case Kind::Written:
        return tellWrite(WriteId(entry.subject));
    case Kind::Needed:
        return tellUnpack(UnpackId(entry.subject));
    case Kind::Freed:
        break;
    }
    return {.text = tr("freed"), .step = trace().stepOf(entry.event)};
}

Row HistoryPanel::rowOf(const Entry& entry) const {
    const Told told = tell(entry);
    const Location location = locateCode(trace(), told.stack);
    const QString through = told.through ? toQString(tensorLabel(trace(), told.through)) : QString();
    return {.cells = {told.step ? countText(told.step.index + 1) : QString(),
                      {told.text, told.tint != nullptr ? told.tint->ink : QColor()},
                      through,
                      told.through ? countText(trace().versionAt(told.through, entry.event)) : QString(),
                      location ? QString::number(location.span.line) : QString()},
            .isMuted = told.step > document().step(),
            .toolTip = location ? tr("%1: %2\n%3  %4")
                                      .arg(through, told.text, placeText(trace(), told.stack),
                                           toQString(codeAt(trace(), told.stack)))
                                : QString()};
}

void HistoryPanel::choose(int row) {
    const Told told = tell(entries_[row]);
    const Selection& selected = document().selection();
    document().goTo(told.step,
                    {.node = told.node, .tensor = told.through ? told.through : selected.tensor, .stack = told.stack});
}

} // namespace retrograde
