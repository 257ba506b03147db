#include "views/ranks/lanes_model.h"

#include "core/analysis/findings/wording.h"
#include "core/analysis/ranks/job_story.h"
#include "views/document/theme.h"
#include "views/panels/common/text.h"

#include <QWidget>

#include <algorithm>

namespace retrograde {

LanesModel::LanesModel(QWidget* view) : QAbstractTableModel(view), view_(view) {}

void LanesModel::setLanes(TracePtr trace, std::vector<ranks::Lane> lanes, std::optional<ranks::Parting> parting) {
    beginResetModel();
    trace_ = std::move(trace);
    lanes_ = std::move(lanes);
    parting_ = parting;
    sequences_.clear();
    if (!lanes_.empty()) {
        const auto [shortest, longest] = std::ranges::minmax_element(lanes_, {}, &ranks::Lane::count);
        for (const auto& lane : {shortest, longest}) {
            std::ranges::transform(lane->collectives, std::back_inserter(sequences_), &Collective::sequence);
        }
        std::ranges::sort(sequences_);
        sequences_.erase(std::ranges::unique(sequences_).begin(), sequences_.end());
    }
    endResetModel();
}

int LanesModel::partingColumn() const {
    return parting_ ? static_cast<int>(std::ranges::lower_bound(sequences_, parting_->sequence) - sequences_.begin())
                    : -1;
}

int LanesModel::rowCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : static_cast<int>(lanes_.size());
}

int LanesModel::columnCount(const QModelIndex& parent) const {
    return parent.isValid() || lanes_.empty() ? 0 : static_cast<int>(sequences_.size()) + 1;
}

const Collective* LanesModel::collectiveAt(const QModelIndex& index) const {
    return isEnding(index.column()) ? nullptr : lanes_[index.row()].at(sequences_[index.column()]);
}

bool LanesModel::isNonFinite(const QModelIndex& index) const {
    const Collective* collective = collectiveAt(index);
    return collective != nullptr && std::ranges::count(lanes_[index.row()].process->nonFinite, collective->position,
                                                       &NonFiniteSpell::position) > 0;
}

StackId LanesModel::stackAt(const QModelIndex& index) const {
    const Process& process = *lanes_[index.row()].process;
    const Collective* collective = collectiveAt(index);
    return collective != nullptr ? process.callOf(*collective).stack : process.endedAt;
}

QString LanesModel::textAt(const QModelIndex& index) const {
    const ranks::Lane& lane = lanes_[index.row()];
    const Collective* collective = collectiveAt(index);
    if (isEnding(index.column())) {
        const StackId stack = lane.process->endedAt;
        return toQString(endingName(lane.process->ending)) +
               (stack ? u'\n' + toQString(locationText(*trace_, stack)) : QString());
    }
    if (collective == nullptr) {
        return sequences_[index.column()] < lane.count() ? tr("not kept") : tr("—");
    }
    const CollectiveCall& call = lane.process->callOf(*collective);
    const QString place = call.origin ? tr("∂ of line %1").arg(locate(*trace_, call.origin).span.line)
                                      : tr("line %1").arg(locate(*trace_, call.stack).span.line);
    return toQString(call.op.str()) + u'\n' +
           (isNonFinite(index) ? tr("not finite") : toQString(shapeText(call.sizes))) + u'\n' + place;
}

QString LanesModel::describe(const QModelIndex& index) const {
    const Process& process = *lanes_[index.row()].process;
    const Collective* collective = collectiveAt(index);
    if (collective == nullptr) {
        const QString end = tr("Rank %1: %2").arg(rankAt(index.row())).arg(toQString(endingName(process.ending)));
        return process.endedAt ? tr("%1, at %2").arg(end, placeText(*trace_, process.endedAt)) : end;
    }
    const CollectiveCall& call = process.callOf(*collective);
    Message text = compose("Rank {} issues {} at {}", rankAt(index.row()), ranks::describeCollective(call),
                           describePlace(*trace_, call.stack));
    text += collective->iteration ? compose(", in iteration {}", *collective->iteration) : "";
    text += call.node.empty() ? "" : ", from " + asCode(call.node.str());
    text += call.origin ? ", for the derivative of the one at " + describePlace(*trace_, call.origin) : "";
    text += isNonFinite(index) ? ". What it sends is not finite." : ".";
    return plainText(text);
}

QVariant LanesModel::data(const QModelIndex& index, int role) const {
    const Theme& theme = Theme::of(view_->palette());
    const Collective* collective = collectiveAt(index);
    const Process& process = *lanes_[index.row()].process;
    const Tint* tint = &theme.faded;
    if (index.column() == partingColumn()) {
        tint = &theme.red;
    } else if (isNonFinite(index) || (isEnding(index.column()) && process.ending != Process::Ending::Finished)) {
        tint = &theme.amber;
    } else if (collective != nullptr) {
        tint = process.callOf(*collective).node.empty() ? &theme.blue : &theme.violet;
    }
    switch (role) {
    case Qt::DisplayRole:
        return textAt(index);
    case Qt::ToolTipRole:
        return plainToolTip(describe(index));
    case Qt::AccessibleTextRole:
        return describe(index);
    case Qt::TextAlignmentRole:
        return Qt::AlignCenter;
    case Qt::BackgroundRole:
        return tint->fill;
    case Qt::ForegroundRole:
        return tint == &theme.faded ? theme.mutedText : tint->ink;
    default:
        return {};
    }
}

QVariant LanesModel::headerData(int section, Qt::Orientation orientation, int role) const {
    if (role != Qt::DisplayRole) {
        return {};
    }
    if (orientation == Qt::Vertical) {
        return tr("Rank %1").arg(rankAt(section));
    }
    if (isEnding(section)) {
        return tr("End");
    }
    return section == partingColumn() ? tr("✕ %1").arg(sequences_[section]) : QString::number(sequences_[section]);
}

} // namespace retrograde
