#pragma once

#include "core/analysis/inspection/variables.h"
#include "views/panels/common/table_panel.h"

namespace retrograde {

/// The tensors that the function of the current step can name.
class VariablesPanel : public TablePanel {
    Q_OBJECT

public:
    explicit VariablesPanel(Document& document);

private:
    void refresh() override;
    void choose(int row) override;

    Row rowOf(const SourceVariable& variable) const;

    std::vector<SourceVariable> variables_;
};

} // namespace retrograde
