#include "core/analysis/diagnosis/recurrence.h"

#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/wording.h"
#include "core/trace/iterations.h"
#include "core/trace/ledger.h"

namespace retrograde {
namespace {

/// Of the whole run, in which a kept iteration stands for those that were dropped as its repeats.
std::int64_t iterationsThatRun(const Trace& trace, StackId stack) {
    const Sources& sources = trace.sources();
    const StackId line = sources.userFrame(stack);
    std::int64_t count = 0;
    for (const IterationRecord& iteration : trace.iterations) {
        bool runsIt = false;
        for (OpId op(firstOpFrom(trace, iteration.first));
             !runsIt && op.index < trace.ops.size() && trace.ops[op].start <= iteration.last; ++op.index) {
            runsIt = sources.userFrame(trace.ops[op].stack) == line && iterationAt(trace, trace.ops[op].end);
        }
        if (runsIt) {
            const bool isRepeated = trace.ledger && trace.ledger->repeats.contains(iteration.number);
            count += 1 + (isRepeated ? trace.ledger->repeats.at(iteration.number) : 0);
        }
    }
    return count;
}

} // namespace

void addRecurrence(const Trace& trace, Finding& finding) {
    if (finding.iteration || !finding.step) {
        return;
    }
    const EventId event = finding.failure ? trace.failures[finding.failure].event : trace.steps[finding.step].event;
    finding.iteration = iterationAt(trace, event);
    const std::int64_t total = iterationCount(trace);
    if (!finding.iteration || total < 2) {
        return;
    }
    const std::int64_t often = finding.failure ? 0 : std::min(iterationsThatRun(trace, finding.causedAt), total);
    if (often == 0) {
        finding.notes.push_back(compose("It first happens in iteration {}, counting from 0.", *finding.iteration));
    } else {
        finding.notes.push_back(compose("It first happens in iteration {}, and that line runs in {} of {}.",
                                        *finding.iteration, often, counted(total, "iteration")));
    }
}

} // namespace retrograde
