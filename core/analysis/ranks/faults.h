#pragma once

// The faults that lie between ranks. `trace` is the run that is shown, and has a job.

#include "core/analysis/ranks/alignment.h"
#include "core/analysis/ranks/job_story.h"

namespace retrograde::ranks {

// collective_mismatch.cpp
Finding explainParting(const Trace& trace, const Parting& parting, const std::vector<Lane>& lanes);
/// For a collective that broke, when no file shows why.
Finding explainLostPeer(const Trace& trace, const Process& process);

// reduction_unfinished.cpp
std::optional<Finding> findUnfinishedReduction(const Trace& trace, bool haveParted);

// replica_drift.cpp
std::vector<Finding> findReplicaDrift(const Trace& trace);

// foreign_nan.cpp
/// If the first NaN of a rank came through a collective, puts a finding that says so in the place of all that follow
/// from it.
void markForeignNan(const Trace& run, std::vector<Finding>& findings);
bool isForeignNan(const Finding& finding);
bool isNonFinite(const Finding& finding);
/// Adds to the finding of the rank that bore a NaN how it reaches the others.
void addSpread(const Process& bearer, Finding& finding, std::size_t otherRanks);

} // namespace retrograde::ranks
