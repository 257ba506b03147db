// What the window sends to the layout process.

#include "core/layout/piece.h"

#include <algorithm>
#include <cstdlib>

using namespace retrograde::layout;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    std::vector<std::int32_t> words(size / sizeof(std::int32_t));
    std::copy_n(data, words.size() * sizeof(std::int32_t), reinterpret_cast<std::uint8_t*>(words.data()));
    if (const std::optional<Piece> piece = decode(words)) {
        Placement placement = placeByBarycenter(*piece);
        separate(*piece, placement);
        if (encode(*piece) != words || placement.size() != piece->vertices.size()) {
            std::abort();
        }
    }
    return 0;
}
