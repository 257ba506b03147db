#pragma once

#include "views/panels/common/panel.h"

class QComboBox;
class QLabel;
class QToolButton;

namespace retrograde {

class TensorView;

/// The selected or pinned tensor's value at the current step, and against the value that a node saved.
class TensorPanel : public Panel {
    Q_OBJECT

public:
    explicit TensorPanel(Document& document);

private:
    /// In the order of its combo box.
    enum class Moment : std::uint8_t { Against, Now, Saved };

    void reset() override;
    void refresh() override;

    SlotId slotToCompare() const;
    void describe(const Layout& layout);

    /// The document's, until it is pinned.
    Selection shown_;
    QLabel* name_;
    QLabel* facts_;
    QToolButton* pin_;
    QComboBox* moment_;
    TensorView* view_;
};

} // namespace retrograde
