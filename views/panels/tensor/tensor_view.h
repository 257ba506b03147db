#pragma once

#include "core/trace/trace.h"
#include "views/document/job_runner.h"

#include <QWidget>

class QComboBox;
class QHBoxLayout;
class QLabel;
class QSpinBox;
class QStackedWidget;
class QTableView;
class QToolButton;

namespace retrograde {

class HeatMap;
class Histogram;
class TensorModel;

/// An array as a table, a heat map or a histogram, above its statistics. It knows nothing of the document.
class TensorView : public QWidget {
    Q_OBJECT

public:
    TensorView();

    void showMessage(const QString& text);
    /// Where `before` has values, the table shows both and the charts show the difference. The sources of `origin` are
    /// never saved over.
    void showValues(TracePtr origin, const Array& values, const Array& before = {});
    bool showsTable() const;
    /// For the owner's controls, after the view's own.
    QHBoxLayout* controls() const { return controls_; }

    /// Selects the first NaN, or with none the first Inf.
    void goToNonFinite();
    /// The selected cells, or else the matrix on show, with tabs between them.
    void copy() const;
    /// The whole tensor, as an .npy file. What comes of it is said under the values.
    void save(const QString& path);

Q_SIGNALS:
    void formChanged();

private:
    /// In the order of its combo box.
    enum class Form : std::uint8_t { Table, HeatMap, Histogram };
    struct Measured;

    void setUpTable();
    void createTools();
    void askWhereToSave();
    Form form() const;
    std::int64_t slice() const;
    void listIndices();
    void redraw();
    void showMeasured(Measured measured);

    TracePtr origin_;
    Array values_;
    Array before_;
    std::optional<std::int64_t> firstNonFinite_;

    QHBoxLayout* controls_;
    QComboBox* form_;
    QToolButton* nonFinite_;
    QToolButton* tools_;
    QWidget* indexBar_;
    /// One for each dimension before the last two; the rest are hidden.
    std::vector<QSpinBox*> indices_;
    QStackedWidget* pages_;
    QTableView* table_;
    TensorModel* model_;
    HeatMap* heatMap_;
    Histogram* histogram_;
    QLabel* message_;
    QLabel* summary_;
    JobRunner measurer_;
    JobRunner saver_;
};

} // namespace retrograde
