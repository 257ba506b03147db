#include "views/report/appendices.h"

#include "core/analysis/partition/execution.h"
#include "core/analysis/shrink/shrink.h"

namespace retrograde::report {

std::optional<std::string> reproOf(const Trace& trace, const std::vector<Finding>& findings, const Options& options) {
    if (findings.empty() || findings.front().severity != Severity::Error) {
        return {};
    }
    // A report is still worth having without a repro.
    try {
        return shrink(trace, {.engine = options.run, .anonymous = options.redact}).script;
    } catch (const CannotShrink&) {
        return {};
    } catch (const Refusal&) {
        return {};
    }
}

TriedPartition partitionOf(const TracePtr& trace, const Options& options) {
    TriedPartition tried;
    try {
        tried.cut = partition::cut(partition::buildJointGraph(trace), {.progress = options.run.progress});
        if (tried.cut->fault) {
            tried.objection = tried.cut->fault->finding.message;
        } else {
            tried.gradientsMatch = partition::gradientsMatch(*tried.cut, options.run);
        }
    } catch (const Refusal& refusal) {
        tried.objection = Message::quoted(refusal.what());
    }
    return tried;
}

} // namespace retrograde::report
