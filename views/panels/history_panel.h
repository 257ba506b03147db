#pragma once

#include "views/panels/common/table_panel.h"

class QToolButton;

namespace retrograde {

/// Everything that happened to the selected tensor's storage, through whichever alias.
class HistoryPanel : public TablePanel {
    Q_OBJECT

public:
    explicit HistoryPanel(Document& document);

private:
    enum class Kind : std::uint8_t { Made, Aliased, Saved, Written, Detached, Needed, Released, Freed };

    struct Entry {
        EventId event;
        Kind kind;
        /// A tensor, slot, write, action or unpack, as the kind says.
        std::uint32_t subject;
    };

    /// What a row says, and where choosing it leads.
    struct Told {
        QString text;
        const Tint* tint = nullptr;
        TensorId through;
        NodeId node;
        StackId stack;
        StepId step;
    };

    void reset() override;
    void refresh() override;
    void choose(int row) override;

    void listEntries();
    Told tell(const Entry& entry) const;
    Told tellWrite(WriteId id) const;
    Told tellUnpack(UnpackId id) const;
    Row rowOf(const Entry& entry) const;

    QToolButton* watch_;
    StorageId storage_;
    std::vector<Entry> entries_;
    /// Every `detach_` of the run; found on first use.
    std::optional<std::vector<ActionId>> detaches_;
};

} // namespace retrograde
