#include "core/autograd/value_history.h"

namespace retrograde {

void ValueHistory::keep(StorageId storage, WriteId write, const BufferPtr& values) {
    if (!values || values->bytes() > budget_) {
        return;
    }
    placeOf({storage, write}) = values;
    // Values no larger than the record that holds them are not worth evicting.
    if (values->bytes() <= static_cast<std::int64_t>(sizeof(TensorRecord))) {
        return;
    }
    kept_.push_back({storage, write});
    keptBytes_ += values->bytes();
    while (keptBytes_ > budget_) {
        BufferPtr& oldest = placeOf(kept_.front());
        keptBytes_ -= oldest->bytes();
        oldest = nullptr;
        kept_.pop_front();
    }
}

BufferPtr& ValueHistory::placeOf(Entry entry) {
    return entry.write ? trace_.writes[entry.write].values : trace_.storages[entry.storage].values;
}

} // namespace retrograde
