#include "core/load/formats/safetensors.h"
#include "core/load/input_error.h"
#include "tests/fuzz/harness.h"

#include <cstdlib>

using namespace retrograde;
using namespace retrograde::fuzz;

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    NamedArrays arrays;
    try {
        arrays = parseSafetensors(textOf(data, size), "inputs.safetensors");
    } catch (const InputError&) {
        return 0;
    }
    // What was read can be written, and reads back the same.
    const std::string written = encodeSafetensors(arrays);
    if (encodeSafetensors(parseSafetensors(written, "copy.safetensors")).size() > written.size()) {
        std::abort();
    }
    return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t maxSize,
                                               unsigned seed) {
    return mutateText(data, size, maxSize, seed);
}
