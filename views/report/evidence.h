#pragma once

// What a report shows of a run beside a finding's own words. Each list has a bounded length, whatever the run's size.

#include "core/analysis/findings/finding.h"
#include "core/trace/trace.h"

namespace retrograde::report {

/// Something that happened to a storage.
struct StorageEvent {
    /// "made", "aliased", "saved", "written", "read" or "released".
    std::string_view kind;
    Message description;
    /// Of the tensor that it happened through, afterwards.
    std::int64_t version = 0;
    StackId stack;
    /// The first few elements of that tensor afterwards, if they changed and are known.
    std::string values;
    /// The story tells of it.
    bool isKey = false;
    /// How many events just before it are left out.
    std::size_t skipped = 0;
};

struct StorageHistory {
    /// The tensor that the finding is about; none if there is none.
    TensorId tensor;
    std::vector<StorageEvent> events;
};

StorageHistory storageHistory(const Trace& trace, const Finding& finding, std::size_t atMost, bool withValues);

struct ShownStep {
    StepId step;
    /// Of the gradients that reach the node, if the step runs one and they are known.
    std::optional<double> gradientNorm;
    bool isKey = false;
    std::size_t skipped = 0;
};

/// The last steps of backward up to a finding, or with none up to the end of the run, and the steps of its story.
std::vector<ShownStep> backwardSteps(const Trace& trace, const Finding* finding, std::size_t atMost, bool withValues);

/// The step at which a finding's story has been told; with no finding, the last one.
StepId closingStep(const Trace& trace, const Finding* finding);

/// " in `encoder.layers.2`", or nothing outside modules. One line of the user's code often runs a whole model.
Message inModule(const Trace& trace, StackId stack);

/// The names and versions of this program and of whatever made its input.
std::vector<std::pair<std::string, std::string>> versionsOf(const Trace& trace);

} // namespace retrograde::report
