#include "core/load/formats/unsigned.h"

namespace retrograde {

Array unsignedFromBytes(const Shape& sizes, DType signedType, std::span<const std::byte> bytes) {
    std::vector<std::int64_t> values = Array::fromBytes(sizes, signedType, bytes).toIntegers();
    for (std::int64_t& value : values) {
        if (value < 0 && signedType == DType::Int64) {
            throw OpError("it holds an unsigned number that does not fit in int64");
        }
        if (value < 0) {
            value += std::int64_t{1} << (8 * itemSize(signedType));
        }
    }
    return Array::fromIntegers(sizes, DType::Int64, values);
}

} // namespace retrograde
