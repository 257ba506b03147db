// Autocast casts a weight once and keeps the copy until its outermost block ends. An update inside the block
// changes the weight, and forward goes on with the copy.

#include "core/analysis/findings/queries.h"
#include "core/analysis/findings/story.h"
#include "core/analysis/warnings/warnings.h"
#include "core/ops/ops.h"

#include <algorithm>
#include <unordered_map>

namespace retrograde {
namespace {

struct Cast {
    TensorId weight;
    OpId op;
    bool isUsed = false;
};

struct StaleUse {
    Cast cast;
    OpId use;
    WriteId update;
};

/// The leaf that an op converts to half precision, if it does.
TensorId castWeight(const Trace& trace, OpId id) {
    const auto outputs = trace.outputsOf(id);
    if (factsOf(trace.ops[id].name).spelling.idiom != Spelling::Idiom::Cast || outputs.empty() || !outputs[0]) {
        return {};
    }
    const TensorId source = tensorArgument(trace, id, 0);
    const DType type = trace.layoutOf(outputs[0]).dtype;
    const bool isLeaf = source && trace.tensors[source].requiresGrad && !trace.tensors[source].gradFn;
    return isLeaf && (type == DType::Half || type == DType::BFloat16) ? source : TensorId();
}

std::vector<StaleUse> findStaleUses(const Trace& trace) {
    std::unordered_map<TensorId, Cast> casts;
    std::vector<StaleUse> uses;
    for (const OpRecord& op : trace.ops) {
        const OpId id = trace.ops.idOf(op);
        if (op.phase != Phase::Program || op.run) {
            continue;
        }
        if (const TensorId weight = castWeight(trace, id)) {
            casts[trace.outputsOf(id).front()] = {weight, id};
        }
        if (casts.empty()) {
            continue;
        }
        forEachInput(trace, id, [&](std::size_t, TensorId input) {
            const auto found = casts.find(input);
            if (found == casts.end()) {
                return;
            }
            Cast& cast = found->second;
            // Autocast makes its copy inside the call that first uses it. Any other is the user's own snapshot.
            if (!std::exchange(cast.isUsed, true) && trace.ops[cast.op].stack != op.stack) {
                casts.erase(found);
                return;
            }
            const auto updates = writesBetween(trace, trace.writesTo(trace.tensors[cast.weight].storage),
                                               trace.ops[cast.op].end, op.start);
            if (!updates.empty()) {
                uses.push_back({cast, id, updates.front()});
                casts.erase(found);
            }
        });
    }
    return uses;
}

} // namespace

std::vector<Finding> findStaleWeights(const Trace& trace) {
    const std::vector<StaleUse> uses = findStaleUses(trace);
    if (uses.empty()) {
        return {};
    }
    // One block spoils every layer, so the first use stands for all.
    std::vector<TensorId> weights;
    for (const StaleUse& use : uses) {
        if (std::ranges::count(weights, use.cast.weight) == 0) {
            weights.push_back(use.cast.weight);
        }
    }
    const StaleUse& first = uses.front();
    const OpRecord& cast = trace.ops[first.cast.op];
    const OpRecord& use = trace.ops[first.use];
    const WriteRecord& update = trace.writes[first.update];
    const Message weight = describeTensor(trace, first.cast.weight);

    Story story(trace);
    story.say(
        "forward at {} never sees the updates of {}, because autocast keeps using the copies that it made before them",
        describePlace(trace, use.stack), listText(describeTensors(trace, weights), 3));
    story.add(Role::Saved, compose("autocast casts {} here, and caches the copy", weight), cast.stack, cast.end,
              cast.node, first.cast.weight);
    story.add(Role::Context, "updated here, inside the same autocast block", update.stack, update.event, {},
              first.cast.weight);
    story.blame("the next pass still uses the old copy", use.stack, use.end, use.instruction, first.cast.weight);
    story.note("the cache is emptied only when the outermost autocast block ends, so {} train on gradients taken at "
               "their old values",
               counted(weights.size(), "parameter"));
    story.finding.tensor = first.cast.weight;
    story.finding.step = trace.stepOf(use.end);
    return {story.finish(evidence::StaleWeights{first.use, first.update})};
}

} // namespace retrograde
