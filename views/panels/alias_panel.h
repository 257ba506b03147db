#pragma once

#include "views/panels/common/table_panel.h"

namespace retrograde {

class CoveragePicture;

/// The tensors that share the selected one's storage, each under the one it was made from, with a
/// picture of the elements that it covers.
class AliasPanel : public TablePanel {
    Q_OBJECT

public:
    explicit AliasPanel(Document& document);

private:
    struct Entry {
        TensorId tensor;
        int depth = 0;
    };

    void reset() override;
    void refresh() override;
    void choose(int row) override;

    void listEntries();
    Layout layoutNow(TensorId tensor) const;
    std::int64_t storageElements(const Layout& layout) const;
    Row rowOf(const Entry& entry) const;

    CoveragePicture* picture_;
    StorageId storage_;
    std::vector<Entry> entries_;
};

} // namespace retrograde
