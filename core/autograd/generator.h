#pragma once

#include <cstdint>
#include <optional>
#include <random>

namespace retrograde {

/// The state of PyTorch's CPU generator: a Mersenne twister and the spare half of a Box-Muller pair.
struct Generator {
    explicit Generator(std::uint64_t seed = 0) : twister(static_cast<std::uint32_t>(seed)) {}

    std::uint32_t next32() { return static_cast<std::uint32_t>(twister()); }
    std::uint64_t next64() {
        const std::uint64_t high = next32();
        return (high << 32) | next32();
    }

    std::mt19937 twister;
    std::optional<float> spareFloatNormal;
    std::optional<double> spareDoubleNormal;
};

} // namespace retrograde
