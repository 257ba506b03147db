#include "core/analysis/shrink/fault.h"

#include "core/analysis/diagnosis/diagnose.h"
#include "core/analysis/errors/errors.h"
#include "core/analysis/findings/evidence.h"
#include "core/analysis/findings/queries.h"
#include "core/analysis/shrink/fills.h"
#include "core/analysis/shrink/shrink.h"

#include <fmt/format.h>

#include <algorithm>

namespace retrograde::shrinking {
namespace {

TensorId savedTensor(const Trace& trace, SlotId slot) {
    return slot ? trace.slots[slot].tensor : TensorId();
}

TensorId writtenTensor(const Trace& trace, WriteId write) {
    return write ? trace.writes[write].through : TensorId();
}

Fault ofError(const Trace& trace, const Failure& failure) {
    Fault fault{.finding = explainFailure(trace, trace.failures.idOf(failure)),
                .failure = &failure,
                .node = failure.slot ? trace.slots[failure.slot].node : failure.node,
                .run = failure.run,
                .showsAt = failure.instruction,
                .event = failure.event};
    fault.tensors = {savedTensor(trace, failure.slot), writtenTensor(trace, fault.finding.write), failure.tensor,
                     failure.other};
    const auto* freed = std::get_if<evidence::GraphFreed>(fault.finding.evidence.get());
    if (freed != nullptr && freed->calls.first) {
        fault.freedBy = trace.calls[freed->calls.first].instruction;
    }
    return fault;
}

Fault inRun(const Trace& trace, const Finding& finding, RunId run) {
    const RunRecord& record = trace.runs[run];
    return {.finding = finding,
            .node = record.node,
            .run = run,
            .showsAt = trace.calls[outermostCall(trace, record.call)].instruction,
            .event = record.start};
}

std::optional<Fault> ofMutation(const Trace& trace, const Finding& finding, const evidence::Overwrite& overwrite) {
    for (const RunId run : trace.runsOf(overwrite.node)) {
        if (outermostCall(trace, trace.runs[run].call) == overwrite.reader) {
            Fault fault = inRun(trace, finding, run);
            fault.tensors = {savedTensor(trace, overwrite.slot), writtenTensor(trace, overwrite.write), finding.tensor};
            return fault;
        }
    }
    return std::nullopt;
}

/// The op's own node makes the shortest repro. Without one, backward meets the bad value at the finding's.
std::optional<Fault> ofNonFinite(const Trace& trace, const Finding& finding, OpId op) {
    for (const NodeId node : {trace.ops[op].node, finding.node}) {
        if (node && !trace.runsOf(node).empty()) {
            Fault fault = inRun(trace, finding, trace.runsOf(node).front());
            fault.fills = fillsFor(trace, op, finding.tensor);
            return fault;
        }
    }
    return std::nullopt;
}

/// Other warnings need an optimizer, a long loop or the run's data.
std::optional<Fault> ofWarning(const Trace& trace, const Finding& finding) {
    if (!finding.culprit) {
        return std::nullopt;
    }
    if (const auto* mutation = std::get_if<evidence::SilentMutation>(finding.evidence.get())) {
        return ofMutation(trace, finding, mutation->overwrite);
    }
    const auto* gradient = std::get_if<evidence::NonFiniteGradient>(finding.evidence.get());
    if (gradient != nullptr && gradient->birth.op && finding.tensor) {
        return ofNonFinite(trace, finding, gradient->birth.op);
    }
    return std::nullopt;
}

} // namespace

Fault faultOf(const Trace& trace, const EngineOptions& options) {
    const auto error = std::find_if(trace.failures.begin(), trace.failures.end(),
                                    [](const Failure& failure) { return failure.outcome != Outcome::Caught; });
    if (error != trace.failures.end()) {
        return ofError(trace, *error);
    }
    std::vector<Finding> warnings = diagnose(trace, {.engine = options, .measure = false});
    std::erase_if(warnings, [](const Finding& finding) { return finding.severity != Severity::Warning; });
    for (const Finding& warning : warnings) {
        if (std::optional<Fault> fault = ofWarning(trace, warning)) {
            return std::move(*fault);
        }
    }
    if (warnings.empty()) {
        throw CannotShrink("the run has no error to reproduce, and no warning");
    }
    throw CannotShrink(fmt::format("the run has no error to reproduce, and its warning {} needs more than a few ops on "
                                   "made-up values to show",
                                   kindId(warnings.front().kind)));
}

} // namespace retrograde::shrinking
