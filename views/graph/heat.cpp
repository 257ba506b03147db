#include "views/graph/heat.h"

#include "core/analysis/findings/wording.h"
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
    for (const Reading& reading : readings_) {
        if (reading.value > 0 && std::isfinite(reading.value)) {
            lowest_ = lowest_ > 0 ? std::min(lowest_, reading.value) : reading.value;
            highest_ = std::max(highest_, reading.value);
        }
    }
}

/// One reading for each box and call, which holds from the start of the call, so that the picture is coloured as a
/// whole before any step is taken. A collapsed scope shows its largest norm.
void Heat::readGradients(const Picture& picture, const std::atomic<bool>& cancel) {
    const Trace& trace = picture.outline->trace;
    std::vector<std::pair<CallId, size_t>> latest(picture.scene.boxes.size());
    for (size_t i = 0; i < trace.runs.size() && !cancel; ++i) {
        const RunRecord& run = trace.runs[RunId(i)];
        const int box = picture.boxOf(picture.outline->placeOf(run.node));
        if (const auto norm = box < 0 ? std::nullopt : normOf(trace, trace.incomingOf(RunId(i)), run.start)) {
            auto& [call, index] = latest[box];
            if (std::exchange(call, run.call) != run.call) {
                index = readings_.size();
                readings_.push_back({box, trace.calls[run.call].start, *norm});
            }
            double& value = readings_[index].value;
            value = std::isnan(*norm) ? *norm : std::max(value, *norm);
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
            readings_.push_back({change.box, change.time, held[change.box]});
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
    const double value = std::prev(next)->value;
    if (value == 0 && colouring_ == Colouring::SavedBytes) {
        return;
    }
    const double range = std::log(highest_ / lowest_);
    const double share = !std::isfinite(value) ? 1
                         : value <= 0          ? 0
                         : range > 0           ? std::log(value / lowest_) / range
                                               : 0.5;
    look.heat = static_cast<float>(share);
    look.figure = format(value);
}

QString Heat::format(double value) const {
    return colouring_ == Colouring::SavedBytes ? QString::fromStdString(bytesText(std::llround(value)))
                                               : QString::number(value, 'g', 3);
}

} // namespace retrograde::graph
