#include "views/panels/tensor/tensor_model.h"

#include "views/document/theme.h"
#include "views/panels/common/text.h"

#include <QWidget>

#include <cmath>

namespace retrograde {
namespace {

Shape leadingIndex(const Shape& sizes, std::int64_t slice) {
    Shape index(sizes.size() > 2 ? sizes.size() - 2 : 0);
    for (std::size_t dim = index.size(); dim-- > 0 && sizes[dim] > 0;) {
        index[dim] = slice % sizes[dim];
        slice /= sizes[dim];
    }
    return index;
}

QString valueText(const Array& array, std::int64_t position, int digits) {
    if (array.dtype == DType::Bool) {
        return array.integerAt(position) != 0 ? QStringLiteral("True") : QStringLiteral("False");
    }
    return isInteger(array.dtype) ? QString::number(array.integerAt(position))
                                  : toQString(elementText(array, position, digits));
}

int shownSide(const Array& matrix, std::size_t dim) {
    return matrix.hasValues() ? static_cast<int>(std::min(matrix.sizes[dim], TensorModel::kLongestSide)) : 0;
}

} // namespace

Array sliceOf(const Array& array, std::int64_t slice) {
    Layout matrix = array.layout();
    const Shape index = leadingIndex(array.sizes, slice);
    for (std::size_t dim = 0; dim < index.size(); ++dim) {
        matrix.offset += index[dim] * array.strides[dim];
    }
    matrix.sizes.erase(matrix.sizes.begin(), matrix.sizes.begin() + std::ssize(index));
    matrix.strides.erase(matrix.strides.begin(), matrix.strides.begin() + std::ssize(index));
    matrix.sizes.resize(2, 1);
    matrix.strides.resize(2, 1);
    return array.viewed(matrix);
}

TensorModel::TensorModel(QWidget* view) : QAbstractTableModel(view), view_(view) {}

void TensorModel::setMatrix(const Array& matrix, const Array& before) {
    const bool sameSize = shownSide(matrix, 0) == rowCount() && shownSide(matrix, 1) == columnCount();
    if (!sameSize) {
        beginResetModel();
    }
    matrix_ = matrix;
    before_ = before;
    if (!sameSize) {
        endResetModel();
    } else if (rowCount() > 0 && columnCount() > 0) {
        Q_EMIT dataChanged(index(0, 0), index(rowCount() - 1, columnCount() - 1));
    }
}

int TensorModel::rowCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : shownSide(matrix_, 0);
}

int TensorModel::columnCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : shownSide(matrix_, 1);
}

bool TensorModel::isChanged(std::int64_t position) const {
    if (!before_.hasValues()) {
        return false;
    }
    const auto differ = [](double a, double b) { return a != b && !(std::isnan(a) && std::isnan(b)); };
    const std::complex<double> before = before_.complexAt(position);
    const std::complex<double> now = matrix_.complexAt(position);
    return differ(before.real(), now.real()) || differ(before.imag(), now.imag());
}

QString TensorModel::cellText(std::int64_t position, int digits) const {
    const QString now = valueText(matrix_, position, digits);
    return isChanged(position) ? tr("%1 → %2").arg(valueText(before_, position, digits), now) : now;
}

QVariant TensorModel::data(const QModelIndex& index, int role) const {
    if (!index.isValid()) {
        return {};
    }
    const std::int64_t position = index.row() * matrix_.sizes[1] + index.column();
    switch (role) {
    case Qt::DisplayRole:
        return cellText(position, 4);
    case Qt::ToolTipRole:
        return cellText(position, realTypeOf(matrix_.dtype) == DType::Float64 ? 17 : 9);
    case Qt::TextAlignmentRole:
        return static_cast<int>(Qt::AlignRight | Qt::AlignVCenter);
    case Qt::BackgroundRole:
        if (!std::isfinite(std::abs(matrix_.complexAt(position)))) {
            return Theme::of(view_->palette()).red.fill;
        }
        return isChanged(position) ? Theme::of(view_->palette()).amber.fill : Theme::of(view_->palette()).base;
    default:
        return {};
    }
}

QVariant TensorModel::headerData(int section, Qt::Orientation /*orientation*/, int role) const {
    return role == Qt::DisplayRole ? QString::number(section) : QVariant();
}

} // namespace retrograde
