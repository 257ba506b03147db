#include "core/load/formats/numpy.h"
#include "core/load/input_error.h"
#include "tests/fuzz/harness.h"

using namespace retrograde;
using namespace retrograde::fuzz;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    try {
        parseNpy(textOf(data, size), "inputs.npy").toDoubles();
    } catch (const InputError&) {
        return 0;
    }
    return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t maxSize,
                                               unsigned seed) {
    return mutateText(data, size, maxSize, seed);
}
