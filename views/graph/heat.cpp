#include "views/graph/heat.h"

#include "core/analysis/findings/wording.h"
#include "core/trace/iterations.h"
#include "core/trace/ledger.h"
#include "views/graph/labels.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

namespace retrograde::graph {
namespace {

std::optional<double> normOf(const Trace& trace, std::span<const TensorId> gradients, EventId time) {
    std::optional<double> squares;
    for (const TensorId gradient : gradients) {
        const Array array = gradient ? trace.valueAt(gradient, time) : Array();
        if (array.hasValues()) {
            double sum = 0;
            for (const double value : array.toDoubles()) {
                sum += value * value;
            }
            squares = squares.value_or(0) + sum;
        }
    }
    return squares ? std::optional(std::sqrt(*squares)) : std::nullopt;
}

/// Where the values were not kept, the ledger still has a parameter's norm.
std::optional<double> incomingNorm(const Trace& trace, RunId run) {
    const RunRecord& record = trace.runs[run];
    const std::optional<double> norm = normOf(trace, trace.incomingOf(run), record.start);
    const NodeRecord& node = trace.nodes[record.node];
    const IterationId iteration = iterationHolding(trace, record.start);
    if (norm || !trace.ledger || !iteration || node.kind != NodeKind::AccumulateGrad) {
        return norm;
    }
    const LedgerRow* row = trace.ledger->rowOf(trace.iterations[iteration].number);
    const LeafId leaf = trace.ledger->leafNamed(trace.tensors[node.tensor].name.str());
    const Measure* measure = row != nullptr && leaf ? trace.ledger->measureOf(*row, leaf) : nullptr;
    return measure != nullptr && Measure::has(measure->gradNorm) ? std::optional<double>(measure->gradNorm)
                                                                 : std::nullopt;
}

} // namespace

Heat::Heat(const Picture& picture, Colouring colouring, const std::atomic<bool>& cancel) : colouring_(colouring) {
    if (colouring == Colouring::GradientNorm) {
        readGradients(picture, cancel);
    } else if (colouring == Colouring::SavedBytes) {
        readSavedBytes(picture);
    }
    std::stable_sort(readings_.begin(), readings_.end(), [](const Reading& a, const Reading& b) {
        return std::pair(a.box, a.since) < std::pair(b.box, b.since);
    });
    std::vector<double> values;
    for (const Reading& reading : readings_) {
        for (const double value : {reading.least, reading.value}) {
            if (value > 0 && std::isfinite(value)) {
                values.push_back(value);
            }
        }
    }
    if (!values.empty()) {
        std::ranges::sort(values);
        lowest_ = values.front();
        median_ = values[values.size() / 2];
        highest_ = values.back();
    }
}

/// One reading for each box and call, which holds from the start of the call, so that the picture is coloured as a
/// whole before any step is taken. A collapsed scope shows the range of its parameters, or with none of its nodes.
void Heat::readGradients(const Picture& picture, const std::atomic<bool>& cancel) {
    const Trace& trace = picture.outline->trace;
    struct Latest {
        CallId call;
        size_t reading = 0;
        bool isOfLeaves = false;
    };
    std::vector<Latest> latest(picture.scene.boxes.size());
    for (size_t i = 0; i < trace.runs.size() && !cancel; ++i) {
        const RunRecord& run = trace.runs[RunId(i)];
        const int box = picture.outline->covers(run.start) ? picture.boxOf(picture.outline->placeOf(run.node)) : -1;
        const std::optional<double> norm = box < 0 ? std::nullopt : incomingNorm(trace, RunId(i));
        if (!norm) {
            continue;
        }
        const bool isLeaf = trace.nodes[run.node].kind == NodeKind::AccumulateGrad;
        Latest& last = latest[box];
        if (last.call != run.call) {
            last = {run.call, readings_.size(), isLeaf};
            readings_.push_back({box, trace.calls[run.call].start, *norm, *norm});
        }
        Reading& reading = readings_[last.reading];
        if (isLeaf && !std::exchange(last.isOfLeaves, true)) {
            reading.least = reading.value = *norm;
        } else if (isLeaf == last.isOfLeaves) {
            reading.value = std::isnan(*norm) ? *norm : std::max(reading.value, *norm);
            reading.least = std::min(reading.least, *norm);
        }
    }
}

/// A storage counts once in a box, however many of its slots hold it.
void Heat::readSavedBytes(const Picture& picture) {
    const Trace& trace = picture.outline->trace;
    struct Change {
        EventId time;
        int holders;
        int box;
        StorageId storage;
    };
    std::vector<Change> changes;
    for (const SlotRecord& slot : trace.slots) {
        const int box = picture.boxOf(picture.outline->placeOf(slot.node));
        if (box >= 0 && slot.storage && slot.keeping == Keeping::Checked &&
            trace.tensors[slot.tensor].origin != Origin::Number) {
            changes.push_back({slot.saved, 1, box, slot.storage});
            changes.push_back({std::min(slot.released, trace.nodes[slot.node].died), -1, box, slot.storage});
        }
    }
    std::stable_sort(changes.begin(), changes.end(), [](const Change& a, const Change& b) { return a.time < b.time; });
    std::unordered_map<std::uint64_t, int> holders;
    std::vector<double> held(picture.scene.boxes.size());
    for (const Change& change : changes) {
        int& count = holders[static_cast<std::uint64_t>(change.box) << 32U | change.storage.index];
        count += change.holders;
        if (count == (change.holders > 0 ? 1 : 0)) {
            held[change.box] += change.holders * static_cast<double>(trace.storages[change.storage].bytes);
            readings_.push_back({change.box, change.time, held[change.box], held[change.box]});
        }
    }
}

void Heat::apply(Look& look, int box, EventId now) const {
    const auto next = std::partition_point(readings_.begin(), readings_.end(), [&](const Reading& reading) {
        return std::pair(reading.box, reading.since) <= std::pair(box, now);
    });
    if (next == readings_.begin() || std::prev(next)->box != box) {
        return;
    }
    const Reading& reading = *std::prev(next);
    if (reading.value == 0 && colouring_ == Colouring::SavedBytes) {
        return;
    }
    const double low = shareOf(reading.least);
    const double high = shareOf(reading.value);
    look.heat = static_cast<float>(0.5 - low > high - 0.5 && isTwoSided() ? low : high);
    look.isTwoSided = isTwoSided();
    look.figure = format(reading.value);
    if (const QString least = format(reading.least); least != look.figure && std::isfinite(reading.value)) {
        look.figure.prepend(least + QStringLiteral(" to "));
    }
}

double Heat::shareOf(double value) const {
    if (!std::isfinite(value) || value <= 0) {
        return value <= 0 ? 0 : 1;
    }
    if (isTwoSided()) {
        // A factor of 100 at least, so that norms which are all alike do not look like outliers.
        const double reach = std::log(std::max({highest_ / median_, median_ / lowest_, 100.0}));
        return 0.5 + 0.5 * std::log(value / median_) / reach;
    }
    const double range = std::log(highest_ / lowest_);
    return range > 0 ? std::log(value / lowest_) / range : 0.5;
}

QString Heat::format(double value) const {
    return colouring_ == Colouring::SavedBytes ? QString::fromStdString(bytesText(std::llround(value)))
                                               : QString::number(value, 'g', 3);
}

} // namespace retrograde::graph
