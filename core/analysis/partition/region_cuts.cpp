#include "core/analysis/partition/region_cuts.h"

#include "core/analysis/diagnosis/json.h"
#include "core/analysis/findings/regions.h"
#include "core/analysis/findings/wording.h"
#include "core/engine/compiled/graph_run.h"
#include "core/trace/gap_kind.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

namespace retrograde::partition {
namespace {

struct RegionCut {
    const Region* region = nullptr;
    std::size_t calls = 0;
    /// Each storage counts once, inputs included.
    std::int64_t savedBytes = 0;
    std::int64_t inputBytes = 0;
    std::int64_t donatedBytes = 0;
    std::optional<std::int64_t> eagerBytes;
};

/// What the nodes of the source ops would save.
std::optional<std::int64_t> eagerBytesOf(const Trace& trace, const Region& region, const RegionCall& call) {
    if (!region.source || region.source->inputs.size() != call.inputs.size()) {
        return std::nullopt;
    }
    std::set<Register> needGradients;
    for (const TensorRecord& tensor : trace.tensors) {
        if (tensor.requiresGrad && tensor.reg) {
            needGradients.insert(tensor.reg);
        }
    }
    GraphRun run({.shapesOnly = true}, GraphRun::Precision::AsGiven);
    std::vector<Tensor> inputs;
    for (std::size_t i = 0; i < call.inputs.size(); ++i) {
        const Register input = region.source->inputs[i];
        inputs.push_back(input ? run.input(region.source->values[input].array, needGradients.contains(call.inputs[i]))
                               : Tensor());
    }
    const GraphRun::Values values = run.run(*region.source, inputs, {});
    if (!run.lacking().empty()) {
        return std::nullopt;
    }
    const Trace& eager = run.engine().trace();
    std::set<StorageId> storages;
    std::int64_t bytes = 0;
    for (const SlotRecord& slot : eager.slots) {
        if (slot.tensor && eager.tensors[slot.tensor].origin != Origin::Number &&
            storages.insert(slot.storage).second) {
            bytes += eager.storages[slot.storage].bytes;
        }
    }
    return bytes;
}

std::vector<RegionCut> regionCutsOf(const Trace& trace) {
    const Compilation* compilation = trace.program->compilation.get();
    std::map<RegionId, RegionCut> cuts;
    for (const RegionCall& call :
         compilation != nullptr ? std::span(compilation->calls) : std::span<const RegionCall>()) {
        const Region& region = compilation->regions[call.region];
        if (!region.backward || cuts[call.region].calls++ > 0) {
            continue;
        }
        RegionCut& cut = cuts[call.region];
        cut.region = &region;
        cut.eagerBytes = eagerBytesOf(trace, region, call);
        std::set<std::int64_t> storages;
        for (const RegionSlot& slot : region.slots) {
            if (storages.insert(slot.storage).second) {
                cut.savedBytes += slot.bytes;
                cut.inputBytes += slot.isInInput ? slot.bytes : 0;
                cut.donatedBytes += slot.isDonated ? slot.bytes : 0;
            }
        }
    }
    std::vector<RegionCut> all;
    all.reserve(cuts.size());
    for (const auto& [id, cut] : cuts) {
        all.push_back(cut);
    }
    return all;
}

/// The line that makes a saved value, or that first uses an input.
std::vector<StackId> stacksOfValues(const Region& region) {
    std::vector<StackId> stacks(region.forward.values.size());
    for (const GraphOp& op : region.forward.ops) {
        const auto place = [&](Register value) {
            if (value && !stacks[value.index]) {
                stacks[value.index] = region.stackOf(op);
            }
        };
        op.forEachInput(place);
        std::ranges::for_each(op.outputs, place);
    }
    std::ranges::replace(stacks, StackId(), region.stack);
    return stacks;
}

std::span<const CompilerNotice> noticesOf(const Trace& trace) {
    const Compilation* compilation = trace.program->compilation.get();
    return compilation != nullptr ? std::span(compilation->notices) : std::span<const CompilerNotice>();
}

} // namespace

nlohmann::ordered_json regionsJson(const Trace& trace) {
    auto regions = nlohmann::ordered_json::array();
    for (const RegionCut& cut : regionCutsOf(trace)) {
        const Region& region = *cut.region;
        const std::vector<StackId> stacks = stacksOfValues(region);
        auto saved = nlohmann::ordered_json::array();
        for (const RegionSlot& slot : region.slots) {
            saved.push_back({{"name", region.forward.values[slot.value].name.str()},
                             {"bytes", slot.bytes},
                             {"donated", slot.isDonated},
                             {"input", slot.isInInput},
                             {"at", locationJson(trace, stacks[slot.value.index])}});
        }
        regions.push_back(
            {{"name", region.name.str()},
             {"backend", region.backend.str()},
             {"at", locationJson(trace, region.stack)},
             {"calls", cut.calls},
             {"saved_bytes", cut.savedBytes},
             {"eager_saved_bytes", cut.eagerBytes ? nlohmann::ordered_json(*cut.eagerBytes) : nlohmann::ordered_json()},
             {"saved", std::move(saved)}});
    }
    return regions;
}

nlohmann::ordered_json compilerNoticesJson(const Trace& trace) {
    auto notices = nlohmann::ordered_json::array();
    for (const CompilerNotice& notice : noticesOf(trace)) {
        notices.push_back({{"kind", notice.isGraphBreak ? "graph-break" : "recompile"},
                           {"reason", notice.reason},
                           {"at", locationJson(trace, notice.stack)}});
    }
    return notices;
}

std::string regionsText(const Trace& trace) {
    std::string text;
    for (const RegionCut& cut : regionCutsOf(trace)) {
        text += fmt::format("  {} at {}, {}: saves {} in {}, of which {} are inputs and {} donated{}\n",
                            printable(asCode(cut.region->name.str()).text()), locationText(trace, cut.region->stack),
                            printable(cut.region->backend.str()), bytesText(cut.savedBytes),
                            counted(cut.region->slots.size(), "tensor"), bytesText(cut.inputBytes),
                            bytesText(cut.donatedBytes),
                            cut.eagerBytes ? "; eager mode saves " + bytesText(*cut.eagerBytes) : "");
    }
    for (const Gap& gap : trace.gaps) {
        if (gap.kind == GapKind::CompiledRegion) {
            text += fmt::format("  The graphs of a region at {} were not recorded, so it counts as one op.\n",
                                locationText(trace, gap.stack));
        }
    }
    for (const CompilerNotice& notice : noticesOf(trace)) {
        text += fmt::format("  {} at {}: {}\n", notice.isGraphBreak ? "Graph break" : "Compiled again",
                            locationText(trace, notice.stack), printable(notice.reason));
    }
    return text.empty() ? text : "\nCompiled regions\n" + text;
}

std::string differencesText(const Partition& real, const Partition& own) {
    const JointGraph& graph = *real.graph;
    const auto onlyIn = [&](const Partition& one, const Partition& other) {
        std::vector<JointId> nodes;
        std::ranges::copy_if(one.saved, std::back_inserter(nodes), [&](JointId id) {
            return other.decisions[id].fate != Fate::Saved && !graph.liesInInput(id);
        });
        std::ranges::stable_sort(nodes, std::greater(), [&](JointId id) { return graph.nodes[id].bytes; });
        std::vector<std::string> names;
        names.reserve(nodes.size());
        for (const JointId id : nodes) {
            names.push_back(
                fmt::format("{} ({})", graph.nodes[id].name, locationText(*graph.trace, graph.nodes[id].stack)));
        }
        return names;
    };
    const std::vector<std::string> theirs = onlyIn(real, own);
    const std::vector<std::string> ours = onlyIn(own, real);
    if (theirs.empty() && ours.empty()) {
        return "\nPyTorch's cut and ours save the same activations.\n";
    }
    std::string text = "\n";
    text += theirs.empty() ? "" : "Only PyTorch's cut saves " + listText(theirs) + ".\n";
    text += ours.empty() ? "" : "Only ours saves " + listText(ours) + ".\n";
    const Message advice = adviceFor(own, real);
    return advice.empty() ? text : text + advice.text() + "\n";
}

} // namespace retrograde::partition
