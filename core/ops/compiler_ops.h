#pragma once

namespace retrograde {

class Registry;

/// The ops that only the graphs of torch.compile hold.
const Registry& compilerOps();

} // namespace retrograde
