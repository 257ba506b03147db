#pragma once

namespace retrograde {

class Registry;

namespace devices {

void defineAttention(Registry& registry);
void defineRecurrent(Registry& registry);
void defineRmsNorm(Registry& registry);

/// Ops that are composites on the CPU, as they are on a device that has a kernel of its own for them.
const Registry& ownKernels();

} // namespace devices
} // namespace retrograde
