#pragma once

#include "views/document/job_runner.h"
#include "views/panels/common/panel.h"

class QComboBox;
class QLabel;
class QSpinBox;
class QStackedWidget;
class QTableView;

namespace retrograde {

class HeatMap;
class Histogram;
class TensorModel;

/// The selected tensor's value at the current step, and against the value that a node saved.
class TensorPanel : public Panel {
    Q_OBJECT

public:
    explicit TensorPanel(Document& document);

private:
    /// In the order of their combo boxes.
    enum class Moment : std::uint8_t { Against, Now, Saved };
    enum class Form : std::uint8_t { Table, HeatMap, Histogram };
    struct Measured;

    void reset() override;
    void refresh() override;

    void setUpTable();
    SlotId slotToCompare() const;
    void describe(TensorId tensor, const Layout& layout);
    void showMessage(const QString& text);
    void showValues(const Array& values, const Array& before);
    void measure(const Array& values, const Array& before);
    void showMeasured(Measured measured);

    QLabel* name_;
    QLabel* facts_;
    QComboBox* moment_;
    QComboBox* form_;
    QLabel* sliceLabel_;
    QSpinBox* slice_;
    QStackedWidget* pages_;
    QTableView* table_;
    TensorModel* model_;
    HeatMap* heatMap_;
    Histogram* histogram_;
    QLabel* message_;
    QLabel* summary_;
    JobRunner measurer_;
};

} // namespace retrograde
