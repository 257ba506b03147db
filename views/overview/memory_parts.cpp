#include "views/overview/memory_parts.h"

#include "core/analysis/findings/wording.h"
#include "core/analysis/stats/peak_memory.h"
#include "views/panels/common/text.h"

#include <QCoreApplication>

#include <algorithm>
#include <map>

namespace retrograde {
namespace {

constexpr std::size_t kMostTensors = 30;
/// Bounds the recursion over a path from a file.
constexpr std::size_t kMostLevels = 32;

QString tr(const char* text) {
    return QCoreApplication::translate("memory", text);
}

struct Group {
    std::string detail;
    std::map<std::string, Group> groups;
    std::vector<StorageId> storages;
};

Group& groupOf(const Trace& trace, const stats::HeldStorage& held, MemoryGrouping grouping, Group& root) {
    if (held.use != stats::Use::Result) {
        return root.groups[tr(held.use == stats::Use::Gradient ? "gradients" : "the optimizer's state and temporaries")
                               .toStdString()];
    }
    if (grouping == MemoryGrouping::Line) {
        const Location place = locateCode(trace, held.stack);
        Group& line = root.groups[locationText(place)];
        line.detail = place ? trace.sources().file(place.file).line(place.span.line) : "";
        return line;
    }
    const std::string& path = trace.sources().moduleOf(held.stack).str();
    Group* group = path.empty() ? &root.groups[tr("outside modules").toStdString()] : &root;
    for (std::size_t end = 0, level = 0; end < path.size() && level < kMostLevels; ++level) {
        end = std::min(path.find('.', end + 1), path.size());
        group = &group->groups[path.substr(0, end)];
        group->detail = trace.sources().classOf(Symbol(path.substr(0, end))).str();
    }
    return *group;
}

MemoryPart partOf(const Trace& trace, const std::string& label, Group& group) {
    // A container that holds just one module says nothing more.
    if (!label.empty() && group.groups.size() == 1 && group.storages.empty()) {
        return partOf(trace, group.groups.begin()->first, group.groups.begin()->second);
    }
    MemoryPart part{toQString(label), toQString(group.detail).trimmed()};
    for (auto& [name, inner] : group.groups) {
        part.parts.push_back(partOf(trace, name, inner));
    }
    std::ranges::stable_sort(group.storages, std::greater(), [&](StorageId id) { return trace.storages[id].bytes; });
    for (std::size_t i = 0; i < group.storages.size(); ++i) {
        const StorageRecord& storage = trace.storages[group.storages[i]];
        if (i < kMostTensors) {
            part.parts.push_back({storageLabel(trace, group.storages[i]),
                                  toQString(typeText(trace.layoutOf(storage.firstTensor))), storage.bytes,
                                  storage.firstTensor});
        } else if (i == kMostTensors) {
            part.parts.push_back({toQString(counted(group.storages.size() - i, "smaller tensor")),
                                  {},
                                  storage.bytes,
                                  storage.firstTensor});
        } else {
            part.parts.back().bytes += storage.bytes;
        }
    }
    std::ranges::stable_sort(part.parts, std::greater(), &MemoryPart::bytes);
    for (const MemoryPart& inner : part.parts) {
        part.bytes += inner.bytes;
    }
    part.tensor = part.parts.empty() ? TensorId() : part.parts.front().tensor;
    return part;
}

} // namespace

MemoryPart memoryPartsAt(const Trace& trace, EventId event, MemoryGrouping grouping) {
    Group root;
    for (const stats::HeldStorage& held : stats::heldAt(trace, event)) {
        groupOf(trace, held, grouping, root).storages.push_back(held.storage);
    }
    return partOf(trace, {}, root);
}

} // namespace retrograde
