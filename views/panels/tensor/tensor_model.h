#pragma once

#include "core/tensor/array.h"

#include <QAbstractTableModel>

namespace retrograde {

/// One of the matrices that the last two dimensions make. A vector is one column.
Array sliceOf(const Array& array, std::int64_t slice);

/// A matrix whose cells are worded on demand.
class TensorModel : public QAbstractTableModel {
    Q_OBJECT

public:
    /// Qt's headers keep a record for each row and column, so a longer side is cut here.
    static constexpr std::int64_t kLongestSide = 1 << 18;

    explicit TensorModel(QWidget* view);

    /// Where `before` has values, the cells that differ from it read "before → now".
    void setMatrix(const Array& matrix, const Array& before = {});

    int rowCount(const QModelIndex& parent = {}) const override;
    int columnCount(const QModelIndex& parent = {}) const override;
    QVariant data(const QModelIndex& index, int role) const override;
    QVariant headerData(int section, Qt::Orientation orientation, int role) const override;

private:
    QString cellText(std::int64_t position, int digits) const;
    bool isChanged(std::int64_t position) const;

    QWidget* view_;
    Array matrix_;
    Array before_;
};

} // namespace retrograde
