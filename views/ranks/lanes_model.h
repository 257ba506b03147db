#pragma once

#include "core/analysis/ranks/alignment.h"

#include <QAbstractTableModel>

class QWidget;

namespace retrograde {

/// One process group: a row for each rank, and a column for each collective. The last column says how the rank ended.
class LanesModel : public QAbstractTableModel {
    Q_OBJECT

public:
    explicit LanesModel(QWidget* view);

    /// `parting` is given only if it is in this group.
    void setLanes(TracePtr trace, std::vector<ranks::Lane> lanes, std::optional<ranks::Parting> parting);
    /// That of the first mismatch, or -1.
    int partingColumn() const;
    int rankAt(int row) const { return lanes_[row].rank(); }
    /// Where a cell's collective is issued, or its rank ended.
    StackId stackAt(const QModelIndex& index) const;
    /// Plain text, in a few lines.
    QString describe(const QModelIndex& index) const;

    int rowCount(const QModelIndex& parent = {}) const override;
    int columnCount(const QModelIndex& parent = {}) const override;
    QVariant data(const QModelIndex& index, int role) const override;
    QVariant headerData(int section, Qt::Orientation orientation, int role) const override;

private:
    bool isEnding(int column) const { return column == std::ssize(sequences_); }
    const Collective* collectiveAt(const QModelIndex& index) const;
    bool isNonFinite(const QModelIndex& index) const;
    QString textAt(const QModelIndex& index) const;

    QWidget* view_;
    TracePtr trace_;
    std::vector<ranks::Lane> lanes_;
    std::optional<ranks::Parting> parting_;
    /// Those that any rank kept.
    std::vector<std::int64_t> sequences_;
};

} // namespace retrograde
