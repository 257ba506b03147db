#pragma once

#include "core/analysis/partition/memory.h"
#include "views/document/document.h"

#include <QSplitter>

class QComboBox;
class QTableView;

namespace retrograde {

class Plot;
class RowModel;

/// Memory along the timeline, eager against partitioned, beside the saved tensors that make up each peak.
class MemoryView : public QSplitter {
    Q_OBJECT

public:
    struct Curves {
        TracePtr trace;
        partition::MemoryCurve eager;
        /// Empty for a cut that cannot work.
        partition::MemoryCurve partitioned;
    };

    explicit MemoryView(Document& document);

    /// Null clears the view.
    void setCurves(std::shared_ptr<const Curves> curves);
    Plot& plot() const { return *plot_; }
    QTableView& table() const { return *table_; }

private:
    struct Share {
        QString label;
        std::array<std::int64_t, 2> bytes{};
        StackId stack;
    };

    bool showsDocument() const { return curves_ && curves_->trace == document_.trace(); }
    void listShares();
    void showStep();

    Document& document_;
    std::shared_ptr<const Curves> curves_;
    std::vector<Share> shares_;
    Plot* plot_;
    QComboBox* grouping_;
    QTableView* table_;
    RowModel* model_;
};

} // namespace retrograde
