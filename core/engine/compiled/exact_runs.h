#pragma once

// One call of a compiled region, computed again in float64 by each of its graphs.

#include "core/autograd/options.h"
#include "core/program/compilation.h"
#include "core/trace/region_mismatch.h"

#include <map>

namespace retrograde::referee {

/// What a call was given.
struct Givens {
    const Region& region;
    const RegionCall& call;
    /// One for each argument, with no values for one that is not a tensor.
    std::vector<Array> inputs;
    std::vector<bool> needGradients;
    /// One for each of the region's tangents. Empty if backward did not run.
    std::vector<Array> tangents;
};

/// A result by its position among the region's returns, or an updated input or a gradient by that of the input.
using Key = std::pair<RegionMismatch::Subject, std::size_t>;

/// Enough to know values again, whatever their shape.
struct Fingerprint {
    explicit Fingerprint(const Array& values);

    double norm = 0;
    double sum = 0;
    std::int64_t count = 0;
};

struct Outcome {
    std::map<Key, Array> results;
    /// The op of the source that could not be run, if any.
    Symbol lacking;
    /// Of all that was computed on the way, if that was asked for.
    std::vector<Fingerprint> fingerprints;
    /// For the two halves: the values of each.
    Table<Register, Array> forward;
    Table<Register, Array> backward;
};

Outcome runSource(const Givens& givens, const CompiledGraph& source, const EngineOptions& options,
                  bool takesFingerprints);
Outcome runJoint(const Givens& givens, const CompiledGraph& joint, const EngineOptions& options);
Outcome runHalves(const Givens& givens, const EngineOptions& options);

} // namespace retrograde::referee
