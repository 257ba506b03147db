#include "views/report/evidence.h"

#include "core/analysis/findings/wording.h"
#include "core/trace/state.h"
#include "views/document/document.h"
#include "views/graph/outline.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace retrograde::report {
namespace {

/// Keeps the key items, then the latest of the others, and counts the gaps.
template <class Item>
std::vector<Item> thinned(const std::vector<Item>& items, std::size_t atMost) {
    const auto keys = static_cast<std::size_t>(std::count_if(items.begin(), items.end(), std::mem_fn(&Item::isKey)));
    std::size_t surplus = items.size() - std::min(items.size(), std::max(atMost, keys));
    std::vector<Item> kept;
    std::size_t skipped = 0;
    for (const Item& item : items) {
        if (!item.isKey && surplus > 0) {
            --surplus;
            ++skipped;
        } else {
            kept.push_back(item);
            kept.back().skipped = std::exchange(skipped, 0);
        }
    }
    return kept;
}

bool storyHas(const Finding& finding, StepId step) {
    return step == finding.step ||
           std::any_of(finding.story.begin(), finding.story.end(), [&](const auto& told) { return told.step == step; });
}

std::string firstValues(const Array& array) {
    constexpr std::int64_t kShown = 3;
    std::string text;
    for (std::int64_t i = 0; array.hasValues() && i < std::min(array.numel(), kShown); ++i) {
        text += (i == 0 ? "" : ", ") + elementText(array, i, 4);
    }
    return !text.empty() && array.numel() > kShown ? text + ", …" : text;
}

/// A StorageEvent before it is put into words, which only those that are shown need.
struct Moment {
    enum Kind : std::uint8_t { Made, Aliased, Saved, Written, Read, Released } kind;
    EventId event;
    TensorId tensor;
    StackId stack;
    SlotId slot;
    WriteId write;
    bool isKey = false;
    std::size_t skipped = 0;
};

void addSlotMoments(const Trace& trace, const Finding& finding, SlotId id, std::vector<Moment>& moments) {
    const SlotRecord& slot = trace.slots[id];
    const auto add = [&](Moment::Kind kind, EventId event, StackId stack) {
        moments.push_back({kind, event, slot.tensor, stack, id, {}, id == finding.slot});
    };
    add(Moment::Saved, slot.saved, slot.stack);
    for (const UnpackId unpack : trace.unpacksOf(id)) {
        const RunId run = trace.unpacks[unpack].run;
        add(Moment::Read, trace.unpacks[unpack].event, run ? trace.calls[trace.runs[run].call].stack : StackId());
    }
    if (slot.releasedBy) {
        add(Moment::Released, slot.released, trace.calls[slot.releasedBy].stack);
    }
}

std::vector<Moment> momentsOf(const Trace& trace, const Finding& finding, StorageId storage) {
    std::vector<Moment> moments;
    for (const TensorId id : trace.aliasesOf(storage)) {
        const TensorRecord& tensor = trace.tensors[id];
        const bool isFirst = id == trace.storages[storage].firstTensor;
        const bool isUsers =
            tensor.origin != Origin::Unpacked && (!tensor.op || trace.ops[tensor.op].phase == Phase::Program);
        if (isFirst || isUsers) {
            moments.push_back(
                {isFirst ? Moment::Made : Moment::Aliased, tensor.born, id, tensor.stack, {}, {}, isFirst});
        }
    }
    for (const WriteId id : trace.writesTo(storage)) {
        const WriteRecord& write = trace.writes[id];
        moments.push_back({Moment::Written, write.event, write.through, write.stack, {}, id, id == finding.write});
    }
    for (const SlotId slot : trace.slotsOn(storage)) {
        addSlotMoments(trace, finding, slot, moments);
    }
    // An unpacking that fails is recorded after its step's own event.
    const StepId next(closingStep(trace, &finding).index + std::size_t{1});
    const EventId end = next.index < trace.steps.size() ? trace.steps[next].event : EventId();
    std::erase_if(moments, [&](const Moment& moment) { return !moment.isKey && moment.event >= end; });
    std::stable_sort(moments.begin(), moments.end(), [](const auto& a, const auto& b) { return a.event < b.event; });
    return moments;
}

Message describeWrite(const Trace& trace, const WriteRecord& write) {
    const Message target = describeTensor(trace, write.through);
    const Message op = write.op ? asCode(opName(trace.ops[write.op].name)) : Message("Something");
    switch (write.kind) {
    case WriteKind::InPlace:
        return compose("{} writes to {}", op, target);
    case WriteKind::Unchecked:
        return compose("{} writes to {} and leaves its version alone", op, target);
    case WriteKind::External:
        return compose("Code outside PyTorch writes to {}", target);
    case WriteKind::MarkDirty:
        return compose("`mark_dirty` bumps the version of {}", target);
    case WriteKind::Metadata:
        return compose("{} changes the layout of {}", op, target);
    }
    return {};
}

Message describeSlotMoment(const Trace& trace, const Moment& moment) {
    const SlotRecord& slot = trace.slots[moment.slot];
    const Message node = asCode(trace.nodes[slot.node].name.str());
    const Message name = asCode(slot.name.str());
    if (moment.kind == Moment::Saved) {
        return compose("{} saves {} as {}", node, describeTensor(trace, slot.tensor), name);
    }
    if (moment.kind == Moment::Read) {
        return compose("{} needs its {}, saved at version {}", node, name, slot.version);
    }
    return compose("Backward releases the {} of {}", name, node);
}

Message describe(const Trace& trace, const Moment& moment) {
    if (moment.slot) {
        return describeSlotMoment(trace, moment);
    }
    if (moment.write) {
        return describeWrite(trace, trace.writes[moment.write]);
    }
    const Message tensor = asCode(tensorLabel(trace, moment.tensor));
    if (moment.kind == Moment::Made) {
        return compose("{} is made, {}", tensor, typeText(trace.layoutOf(moment.tensor)));
    }
    const bool ownCounter = trace.tensors[moment.tensor].origin == Origin::Data;
    return compose("{} shares the storage{}", tensor, Message(ownCounter ? ", with a version counter of its own" : ""));
}

std::optional<double> incomingNorm(const Trace& trace, const Step& step) {
    if (step.kind != StepKind::Node) {
        return {};
    }
    std::optional<double> norm;
    for (const TensorId gradient : trace.incomingOf(RunId(step.subject))) {
        if (!gradient) {
            continue;
        }
        const Array array = trace.valueAt(gradient, step.event);
        if (!array.hasValues()) {
            return {};
        }
        double squares = 0;
        for (const double value : array.toDoubles()) {
            squares += value * value;
        }
        norm = std::sqrt(squares + norm.value_or(0) * norm.value_or(0));
    }
    return norm;
}

} // namespace

StorageHistory storageHistory(const Trace& trace, const Finding& finding, std::size_t atMost, bool withValues) {
    constexpr std::string_view kKinds[] = {"made", "aliased", "saved", "written", "read", "released"};
    StorageHistory history{finding.slot ? trace.slots[finding.slot].tensor : finding.tensor};
    if (!history.tensor) {
        return history;
    }
    const StorageId storage = finding.slot ? trace.slots[finding.slot].storage : trace.tensors[history.tensor].storage;
    if (!storage) {
        return history;
    }
    for (const Moment& moment : thinned(momentsOf(trace, finding, storage), atMost)) {
        const bool showsValues = withValues && (moment.kind == Moment::Made || moment.kind == Moment::Written);
        history.events.push_back({.kind = kKinds[moment.kind],
                                  .description = describe(trace, moment),
                                  .version = trace.versionAt(moment.tensor, moment.event),
                                  .stack = moment.stack,
                                  .values = showsValues ? firstValues(trace.valueAt(moment.tensor, moment.event)) : "",
                                  .isKey = moment.isKey && moment.kind != Moment::Made,
                                  .skipped = moment.skipped});
    }
    return history;
}

std::vector<ShownStep> backwardSteps(const Trace& trace, const Finding* finding, std::size_t atMost, bool withValues) {
    const StepId last = closingStep(trace, finding);
    const std::vector<IterationId> pictured = graph::iterationsToDraw(trace, finding);
    std::vector<ShownStep> steps;
    for (std::size_t index = 0; last && index <= last.index; ++index) {
        const Step& step = trace.steps[StepId(index)];
        const bool isKey = finding != nullptr && storyHas(*finding, StepId(index));
        const bool isOfBackward = step.kind == StepKind::Node || step.kind == StepKind::CallStart;
        if (isKey || (isOfBackward && std::ranges::binary_search(pictured, iterationNear(trace, step.event)))) {
            steps.push_back({.step = StepId(index), .isKey = isKey});
        }
    }
    steps = thinned(steps, atMost);
    for (ShownStep& shown : steps) {
        shown.gradientNorm = withValues ? incomingNorm(trace, trace.steps[shown.step]) : std::nullopt;
    }
    return steps;
}

StepId closingStep(const Trace& trace, const Finding* finding) {
    if (trace.steps.empty()) {
        return {};
    }
    if (finding == nullptr || !finding->step) {
        return StepId(trace.steps.size() - 1);
    }
    StepId last = finding->step;
    for (const StoryStep& told : finding->story) {
        last = told.step ? std::max(last, told.step) : last;
    }
    return last;
}

Message inModule(const Trace& trace, StackId stack) {
    const Symbol module = trace.sources().moduleOf(stack);
    return module.empty() ? Message() : compose(" in `{}`", module.str());
}

std::vector<std::pair<std::string, std::string>> versionsOf(const Trace& trace) {
    auto versions = trace.versions;
    versions.emplace_back("Retrograde", RETROGRADE_VERSION);
    return versions;
}

} // namespace retrograde::report
