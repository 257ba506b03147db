// The lexer, parser and interpreter of model files, and the analyses of what they ran.

#include "tests/fuzz/harness.h"

using namespace retrograde::fuzz;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    examine(writeInput("model.py", textOf(data, size)));
    return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t maxSize,
                                               unsigned seed) {
    return mutateText(data, size, maxSize, seed);
}
