#pragma once

#include "core/analysis/compare/compare.h"
#include "views/document/job_runner.h"

#include <QWidget>

class QLabel;
class QPushButton;
class QTableView;

namespace retrograde {

class RowModel;
class RunSide;
class TensorView;

/// Two runs side by side, opened where they part, above the outputs and gradients that were compared.
/// Selecting an op in one run selects the op that gives the same values in the other.
class CompareView : public QWidget {
    Q_OBJECT

public:
    CompareView(const TracePtr& a, const TracePtr& b, QWidget* parent = nullptr);

    bool isBusy() const { return jobs_.isBusy(); }
    QString verdict() const;
    /// 0 for run A, 1 for run B.
    RunSide& side(int index) const { return *sides_[index]; }
    QTableView& table() const { return *table_; }

private:
    struct Result;

    void createTable();
    void showResult(Result result);
    void listTensors();
    void showTensor(int row);
    void showParting();
    void follow(int leader);

    JobRunner jobs_;
    Comparison comparison_;
    QLabel* verdict_;
    QLabel* hint_;
    QPushButton* partingButton_;
    std::array<RunSide*, 2> sides_;
    QTableView* table_;
    TensorView* difference_;
    RowModel* model_ = nullptr;
    bool isFollowing_ = false;
};

} // namespace retrograde
