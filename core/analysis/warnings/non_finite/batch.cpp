#include "core/analysis/findings/queries.h"
#include "core/analysis/warnings/non_finite/explanation.h"
#include "core/trace/iterations.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace retrograde {
namespace {

constexpr std::size_t kMostOps = 20'000;
constexpr std::size_t kMostTensorsShown = 3;

/// The tensors without a graph that the graph behind an op was computed from, in the order of the run.
std::set<TensorId> dataBehind(const Trace& trace, OpId start) {
    std::set<TensorId> data;
    std::set<OpId> seen{start};
    std::vector<OpId> pending{start};
    while (!pending.empty() && seen.size() < kMostOps) {
        const OpId op = pending.back();
        pending.pop_back();
        forEachInput(trace, op, [&](std::size_t, TensorId input) {
            const TensorRecord& record = trace.tensors[input];
            const bool isOwnStep = !record.requiresGrad && record.op && record.stack == trace.ops[op].stack;
            if (record.op && (record.gradFn || isOwnStep)) {
                if (seen.insert(record.op).second) {
                    pending.push_back(record.op);
                }
            } else if (!record.requiresGrad && !record.isParameter && trace.layoutOf(input).numel() > 1) {
                data.insert(namedAlias(trace, input));
            }
        });
    }
    return data;
}

Message describeData(const Trace& trace, TensorId tensor, EventId event) {
    Message what = compose("{} is {}", describeTensor(trace, tensor), typeText(trace.layoutOf(tensor)));
    const Array array = trace.valueAt(tensor, event);
    std::vector<double> values =
        array.hasValues() && !isComplex(array.dtype) ? array.toDoubles() : std::vector<double>();
    std::erase_if(values, [](double value) { return !std::isfinite(value); });
    if (values.empty()) {
        return what;
    }
    const auto [low, high] = std::ranges::minmax(values);
    return low == high ? what + compose(", all {:.4g}", low) : what + compose(", from {:.4g} to {:.4g}", low, high);
}

} // namespace

void showBatch(const Trace& trace, const Birth& birth, Story& story) {
    const OpId op = birth.run ? makerOf(trace, trace.runs[birth.run].node) : birth.op;
    const std::optional<std::int64_t> iteration = iterationAt(trace, birth.event);
    if (!op || iteration.value_or(0) == 0) {
        return;
    }
    Message shown;
    std::size_t count = 0;
    for (const TensorId tensor : dataBehind(trace, op)) {
        if (!tensorName(trace, tensor).empty() && count++ < kMostTensorsShown) {
            shown += (shown.empty() ? "" : "; ") + describeData(trace, tensor, trace.ops[op].start);
        }
    }
    if (!shown.empty()) {
        story.note("in that batch, {}", shown);
    }
}

} // namespace retrograde
