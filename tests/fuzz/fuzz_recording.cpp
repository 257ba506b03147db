// The manifest, events and values of a recording, and its replay.

#include "tests/fuzz/harness.h"

using namespace retrograde::fuzz;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    examine(writeArchive("run.rgz", textOf(data, size)));
    return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t maxSize,
                                               unsigned seed) {
    return mutateText(data, size, maxSize, seed);
}
