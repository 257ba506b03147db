#pragma once

#include "views/panels/common/table_panel.h"

class QLineEdit;
class QToolButton;

namespace retrograde {

/// Lists the breakpoints and watches, and adds those that have no place in the source or the graph.
class BreakpointsPanel : public TablePanel {
    Q_OBJECT

public:
    explicit BreakpointsPanel(Document& document);

    /// Puts the cursor in the field for an op type.
    void askForOpType();

private:
    void reset() override;
    void refresh() override;
    void choose(int /*row*/) override {}
    void activate(int row) override;

    void offerOpTypes();
    void removeCurrent();
    QString describe(const Breakpoint& breakpoint) const;

    QLineEdit* opType_;
    QToolButton* nonFinite_;
};

} // namespace retrograde
